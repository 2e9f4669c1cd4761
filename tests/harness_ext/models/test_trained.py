import io
import os
import subprocess
import sys
import zlib
from copy import deepcopy
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_ext.corpora.published import DISAPERE
from harness_ext.corpora.sample import SAMPLE
from harness_ext.errors import ArgevalError
from harness_ext.files import get_cache_directory
from harness_ext.metrics.documents import get_spans, split_into_passages, tags_of
from harness_ext.models.trained import load_miner
from harness_ext.models.trained.features import MAX_CANDIDATES
from harness_ext.models.trained.miner import Transition, decode_arguments, get_transitions
from harness_ext.models.trained.training import train_miner
from support.documents import score_answers


@pytest.fixture(scope="module")
def miner():
    return train_miner(SAMPLE.dev())


@pytest.fixture
def trainings(miner, monkeypatch):
    """Makes training instant, and lists the documents of each one."""
    calls = []
    monkeypatch.setattr("harness_ext.models.trained.train_miner", lambda documents: calls.append(documents) or miner)
    return calls


def make_passage(role, lines, tags=None, paragraphs=()):
    return {"role": role, "lines": lines, "tags": tags or "O" * len(lines), "paragraphs": list(paragraphs)}


def make_document(*passages, pairs=()):
    return {"id": "mine", "submission": "1", "passages": list(passages), "pairs": list(pairs)}


def make_corpus(documents):
    return replace(SAMPLE, name="custom", dev=lambda: documents)


def get_passages(documents):
    return [part for pair in documents for part in pair["passages"]]


def compute_scores(miner, documents):
    predicted = score_answers(split_into_passages(documents), miner.tag(get_passages(documents)))
    return predicted | score_answers(documents, miner.pair(documents))


def assert_within(pairs, doc):
    for pair in pairs:
        for lines, part in zip(pair, doc["passages"], strict=True):
            assert lines == list(range(len(part["lines"])))[lines[0] : lines[-1] + 1]


@pytest.mark.slow
def test_reproduces_the_measured_scores_on_rrv2(rrv2):
    predicted = compute_scores(load_miner(rrv2), rrv2.test())
    documented = {"micro_f1": 0.866, "span_f1": 0.681, "binary_f1": 0.707, "pair_f1": 0.449}
    assert {name: predicted[name] for name in documented} == pytest.approx(documented, abs=0.015)
    assert predicted["micro_f1"] >= 0.85
    assert predicted["binary_f1"] >= 0.63


def test_learns_the_sample(miner):
    assert min(compute_scores(miner, SAMPLE.test()).values()) > 0.7


def test_answers_do_not_change_when_labels_are_scrambled(miner):
    documents, scrambled = SAMPLE.test(), deepcopy(SAMPLE.test())
    random = np.random.default_rng(0)
    for pair in scrambled:
        pair["pairs"] = [([0], [0])]
        for part in pair["passages"]:
            part["tags"] = "".join(random.choice(list("BIO"), len(part["lines"])))
    assert miner.tag(get_passages(scrambled)) == miner.tag(get_passages(documents))
    assert miner.pair(scrambled) == miner.pair(documents)


def test_answers_do_not_depend_on_the_batch(miner):
    documents, passages = SAMPLE.test(), get_passages(SAMPLE.test())
    assert miner.tag(passages) == [miner.tag([part])[0] for part in passages]
    assert miner.pair(documents) == [miner.pair([pair])[0] for pair in documents]


def test_leaves_its_input_alone(miner):
    documents = deepcopy(SAMPLE.test())
    untouched = deepcopy(documents)
    miner.tag(get_passages(documents))
    miner.pair(documents)
    assert documents == untouched


def generate_passages(role):
    line = st.text() | st.sampled_from([line for part in SAMPLE.test()[1]["passages"] for line in part["lines"]])
    lines = st.lists(line, max_size=8)
    return st.builds(make_passage, st.just(role), lines, paragraphs=st.sets(st.integers(0, 8)))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(review=generate_passages("review"), reply=generate_passages("reply"))
def test_any_text_gives_a_tag_for_each_line_and_pairs_of_spans(miner, review, reply):
    assert list(map(len, miner.tag([review, reply]))) == [len(review["lines"]), len(reply["lines"])]
    assert_within(*miner.pair([doc := make_document(review, reply)]), doc)


def test_pairs_passages_with_more_points_than_the_shortlist(miner):
    pairs = SAMPLE.test() + SAMPLE.dev()
    review, reply = (
        make_passage(role, [line for pair in pairs for line in pair["passages"][side]["lines"]])
        for side, role in enumerate(["review", "reply"])
    )
    (predicted,) = miner.pair([doc := make_document(review, reply)])
    assert_within(predicted, doc)
    assert len({point[0] for point, _ in predicted}) > MAX_CANDIDATES


@pytest.mark.parametrize(
    ("points", "answers", "pairs"),
    [
        ([[3], [5]], [[1], [3, 4]], [([3], [1]), ([5], [3, 4])]),
        ([[5], [3]], [[3, 4], [], [1]], [([3], [1]), ([5], [3, 4])]),
        ([], [[1]], []),
    ],
    ids=["in order", "out of order", "none"],
)
def test_pairs_the_given_arguments(miner, points, answers, pairs):
    review, reply = SAMPLE.test()[0]["passages"]
    assert miner.pair([make_document(review | {"arguments": points}, reply | {"arguments": answers})]) == [pairs]


@given(st.text("BIO", min_size=1).map(lambda tags: tags_of(get_spans(tags), len(tags))))
def test_decoding_recovers_certain_tags(tags):
    assert decode_arguments(np.eye(len(Transition))[get_transitions(tags)]) == get_spans(tags)


def test_decoding_never_continues_from_outside():
    most_probable_is_o_then_i = np.array([[0.55, 0, 0.45, 0, 0], [0.3, 0, 0.25, 0, 0.45]])
    assert decode_arguments(most_probable_is_o_then_i) == [[0, 1]]


def test_trains_once_and_says_so(trainings, capsys):
    trained = load_miner(SAMPLE)
    assert "Training baseline-trained on 16 pairs of sample-dev" in capsys.readouterr().err
    assert load_miner(SAMPLE).pair(SAMPLE.test()) == trained.pair(SAMPLE.test())
    assert len(trainings) == 1
    assert capsys.readouterr() == ("", "")


def test_retrains_when_one_label_changes(trainings):
    relabelled = deepcopy(SAMPLE.dev())
    relabelled[0]["pairs"].pop()
    load_miner(SAMPLE)
    load_miner(replace(SAMPLE, dev=lambda: relabelled))
    assert trainings == [SAMPLE.dev(), relabelled]


def test_retrains_for_another_library_version(trainings, monkeypatch):
    load_miner(SAMPLE)
    monkeypatch.setattr("harness_ext.models.trained.version", lambda _: "0.1")
    load_miner(SAMPLE)
    assert len(trainings) == 2


def test_retrains_for_another_model_version(trainings, monkeypatch):
    load_miner(SAMPLE)
    monkeypatch.setattr("harness_ext.models.trained.MODEL_VERSION", 0)
    load_miner(SAMPLE)
    assert len(trainings) == 2


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:]],
    ids=["empty", "cut short", "one bit"],
)
def test_replaces_a_damaged_cache_file(trainings, damage):
    load_miner(SAMPLE)
    (path,) = get_cache_directory("trained").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    load_miner(SAMPLE)
    load_miner(SAMPLE)
    assert len(trainings) == 2


def test_the_cache_holds_data_and_no_pickle(trainings):
    load_miner(SAMPLE)
    (path,) = get_cache_directory("trained").iterdir()
    tagger = msgspec.msgpack.decode(zlib.decompress(path.read_bytes()))["tagger"]
    assert np.load(io.BytesIO(tagger["output_bias"]), allow_pickle=False).shape == (len(Transition),)


def run_python(code, **environment):
    setup = "from harness_ext.corpora.sample import SAMPLE; from harness_ext.models.trained import load_miner"
    command = [sys.executable, "-c", f"{setup}; {code}"]
    return subprocess.run(command, env=os.environ | environment, check=True, capture_output=True, timeout=120).stdout


@pytest.mark.slow
def test_another_process_trains_the_same_model(miner):
    run_python("load_miner(SAMPLE)", PYTHONHASHSEED="1")
    other = load_miner(SAMPLE)
    for network in ("tagger", "pair_tagger", "matcher"):
        assert np.array_equal(getattr(other, network).hidden_weights, getattr(miner, network).hidden_weights)


@pytest.mark.usefixtures("trainings")
def test_a_cached_model_runs_without_the_slow_imports():
    load_miner(SAMPLE)
    modules = run_python("load_miner(SAMPLE).pair(SAMPLE.test()); import sys; print(*sys.modules)").split()
    assert not {b"sklearn", b"scipy", b"lm_eval"} & set(modules)


def test_learns_from_one_submission_with_one_class():
    tiny = [
        make_document(make_passage("review", [point], "B"), make_passage("reply", [answer], "B"), pairs=[([0], [0])])
        for point, answer in [("Why?", "Because."), ("", "Fixed")]
    ]
    miner = load_miner(make_corpus(tiny))
    assert miner.tag(get_passages(tiny)) == ["B"] * 4
    assert miner.pair(tiny) == [doc["pairs"] for doc in tiny]
    for pairs, doc in zip(miner.pair(SAMPLE.test()), SAMPLE.test(), strict=True):
        assert_within(pairs, doc)


@pytest.mark.usefixtures("data")
def test_learns_from_overlapping_links():
    documents = DISAPERE.dev()[:12]
    miner = load_miner(make_corpus(documents))
    assert score_answers(documents, miner.pair(documents))["binary_f1"] > 0.3


@pytest.mark.parametrize(
    "documents",
    [[], SAMPLE.dev()[:1], split_into_passages(SAMPLE.dev()), [pair | {"pairs": []} for pair in SAMPLE.dev()]],
    ids=["empty", "one pair", "no replies", "no links"],
)
def test_refuses_too_little_to_learn_from(documents):
    with pytest.raises(ArgevalError, match=r"at least 2 review-reply pairs.* custom-dev.*Label more"):
        load_miner(make_corpus(documents))
