from itertools import product

import pytest
lazy import torch

from harness_ext.corpora.sample import SAMPLE
lazy from harness_ext.models.neural.encoder import Encoder
lazy from harness_ext.models.neural.mlmc import Crf, TableGru

pytestmark = pytest.mark.slow
LINES = SAMPLE.test()[0]["passages"][0]["lines"]


@pytest.mark.parametrize("length", [1, 4])
def test_the_crf_agrees_with_listing_every_tagging(length):
    torch.manual_seed(length)
    crf, lines = Crf(5), 3 * torch.randn(length, 5)
    taggings = [tags for tags in map("".join, product("BIO", repeat=length)) if "OI" not in f"O{tags}"]
    probabilities = {tags: crf.compute_loss(lines, tags).neg().exp().item() for tags in taggings}
    assert sum(probabilities.values()) == pytest.approx(1, abs=1e-4)
    assert crf.decode_tags(lines) == max(probabilities, key=probabilities.get)


def test_a_cell_depends_on_the_two_corners_that_lead_to_it():
    torch.manual_seed(0)
    table = torch.randn(4, 6, 3, requires_grad=True)
    forwards, backwards = TableGru(3, 8)(table)[1, 2].chunk(2)
    for half, corner in [(forwards, (slice(2), slice(3))), (backwards, (slice(1, 4), slice(2, 6)))]:
        expected = torch.zeros(4, 6, dtype=torch.bool)
        expected[corner] = True
        [gradient] = torch.autograd.grad(half.sum(), table, retain_graph=True)
        assert torch.equal(gradient.abs().sum(-1) > 0, expected)


@pytest.mark.parametrize("family", ["bert", "longformer", "modernbert"])
def test_text_longer_than_the_window_is_read_to_its_end(encoders, family):
    encoder, long_line = Encoder(encoders[family]).eval(), " ".join(LINES)
    assert len(encoder.tokenizer.tokenize(long_line)) > encoder.max_length
    for encode in (encoder.encode_lines, lambda lines: encoder.encode_with_query(long_line, lines)[1:]):
        before, after = (encode([*LINES, "", f"{long_line} {word}"]) for word in ("paper", "model"))
        assert len(before) == len(LINES) + 2
        for line, tokens in zip([*LINES, "", long_line], before, strict=True):
            assert len(tokens) >= max(len(encoder.tokenizer.tokenize(line)), 1)
        assert torch.allclose(before[0], after[0])
        assert not torch.allclose(before[-1], after[-1])


@pytest.mark.parametrize("position", [0, 1, 2])
def test_every_query_token_reaches_distant_lines_in_one_longformer_layer(encoders, position):
    encoder, lines = Encoder(encoders["longformer"]).eval(), ["the paper " * 15, "the model"]
    words = ["the", "paper", "is"]
    changed_words = [*words[:position], "results", *words[position + 1 :]]
    before, after = (encoder.encode_with_query(" ".join(query), lines)[-1] for query in (words, changed_words))
    assert not torch.equal(before, after)
