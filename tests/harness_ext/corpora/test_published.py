import hashlib
from collections import Counter
from functools import partial

import pytest

from harness_ext import ArgevalError
from harness_ext.corpora import CORPORA
from harness_ext.corpora.published import DISAPERE, F1000RD, fetch_file
from harness_ext.corpora.sample import SAMPLE
from harness_ext.metrics.documents import get_linked_lines
from support.running import evaluate


def count_linked_cells(documents):
    rows = (get_linked_lines(pair["pairs"], len(pair["passages"][0]["lines"])) for pair in documents)
    return sum(len(row) for table in rows for row in table)


def get_submissions(documents):
    return {document["submission"] for document in documents}


@pytest.mark.parametrize(
    ("split", "sizes", "tags", "links"),
    [
        ("dev", (473, 107, 311_973), {"O": 8140, "B": 4121, "I": 10_352}, (1903, 26_889)),
        ("test", (474, 125, 310_168), {"O": 7904, "B": 4152, "I": 10_137}, (1889, 25_826)),
    ],
)
def test_rrv2_counts(rrv2, split, sizes, tags, links):
    documents = getattr(rrv2, split)()
    passages = [document["passages"] for document in documents]
    cell_count = sum(len(review["lines"]) * len(reply["lines"]) for review, reply in passages)
    assert (len(documents), len(get_submissions(documents)), cell_count) == sizes
    assert Counter("".join(review["tags"] + reply["tags"] for review, reply in passages)) == tags
    assert (sum(len(document["pairs"]) for document in documents), count_linked_cells(documents)) == links


def test_rrv2_has_no_markup_or_mojibake(rrv2):
    text = "\n".join(line for pair in rrv2.dev() + rrv2.test() for part in pair["passages"] for line in part["lines"])
    assert not [mark for mark in ("<sep>", "<tab>", "href=", "&gt;", "‚Ä", "Äú", "√ó") if mark in text]


def test_disapere_counts(data):
    assert len(DISAPERE.test()) == 167
    assert count_linked_cells(DISAPERE.test()) == 6421


@pytest.mark.parametrize(
    ("name", "line_count", "label_count", "majority_percent"),
    [
        ("disapere_review_action", 3246, 7, 35.5),
        ("disapere_fine_review_action", 3246, 10, 52.9),
        ("disapere_aspect", 3246, 9, 44.2),
        ("disapere_polarity", 3246, 3, 55.4),
        ("disapere_rebuttal_stance", 3283, 4, 48.8),
        ("disapere_rebuttal_action", 3283, 17, 31.8),
        ("f1000rd_pragmatics", 888, 6, 32.0),
    ],
)
def test_label_set_counts(data, name, line_count, label_count, majority_percent):
    counts = Counter(label for document in CORPORA[name].test() for label in document["labels"])
    assert counts.total() == line_count
    assert len(counts) == label_count
    assert round(100 * max(counts.values()) / line_count, 1) == majority_percent


@pytest.mark.parametrize("name", [name for name, corpus in CORPORA.items() if corpus.label_set])
def test_every_line_has_one_defined_label(request, name):
    if name != "sample_labels":
        request.getfixturevalue("data")
    corpus = CORPORA[name]
    documents = corpus.dev() + corpus.test() + [version for item in corpus.annotations().values() for version in item]
    assert {label for document in documents for label in document["labels"]} == corpus.label_set.definitions.keys()
    assert all(len(document["labels"]) == len(document["passages"][0]["lines"]) for document in documents)


def test_f1000rd_is_split_by_paper(data):
    assert (len(F1000RD.dev()), len(F1000RD.test())) == (22, 42)
    assert get_submissions(F1000RD.dev()).isdisjoint(get_submissions(F1000RD.test()))


def test_the_sample_is_split_by_submission():
    assert (len(SAMPLE.dev()), len(SAMPLE.test())) == (16, 9)
    assert get_submissions(SAMPLE.dev()).isdisjoint(get_submissions(SAMPLE.test()))


def test_a_file_is_downloaded_once(file_server, tmp_path):
    (tmp_path / "served.txt").write_text("text")
    fetch = partial(fetch_file, "corpus/test.txt", f"{file_server}/served.txt", hashlib.sha256(b"text").hexdigest())
    fetch()
    (tmp_path / "served.txt").unlink()
    assert fetch().read_text() == "text"


@pytest.mark.parametrize(("name", "cause"), [("served.txt", "wrong checksum"), ("missing.txt", "not found")])
def test_a_failed_download_leaves_no_file_and_names_the_workaround(file_server, tmp_path, name, cause):
    (tmp_path / "served.txt").write_text("text")
    with pytest.raises(ArgevalError, match=f"{cause}.*ARGEVAL_DATA"):
        fetch_file("corpus/test.txt", f"{file_server}/{name}", "0" * 64)
    assert not list((tmp_path / "cache/data/corpus").iterdir())


def test_a_corrupt_file_is_named(tmp_path, monkeypatch):
    (tmp_path / "rrv2").mkdir()
    (tmp_path / "rrv2/test.txt").write_text("half")
    monkeypatch.setenv("ARGEVAL_DATA", str(tmp_path))
    with pytest.raises(ArgevalError, match="test.txt is corrupt"):
        evaluate("baseline-oracle", "rrv2_am_bio")
