"""Every metric against scikit-learn or seqeval."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import f1_score as span_f1_score
from sklearn.metrics import f1_score

from harness_ext.metrics.documents import get_linked_lines
from harness_ext.metrics.problems import AM, APE
from harness_ext.metrics.reading import Reading
from harness_ext.metrics.scores import compute_standard_error, mean_f1, std_over_trials
from harness_ext.metrics.trials import Trial
from support.documents import am_documents, document, pair_documents, passage, score_answers, tag_strings


@given(st.lists(am_documents, min_size=1, max_size=5), st.data())
def test_am_metrics_match_the_references(documents, data):
    gold = list(map(AM.get_gold_answer, documents))
    predicted = [data.draw(tag_strings(len(tags))) for tags in gold]
    flat = [list("".join(item)) for item in (gold, predicted)]
    typed = [[[tag if tag == "O" else f"{tag}-A" for tag in tags] for tags in item] for item in (gold, predicted)]
    assert score_answers(documents, predicted) == pytest.approx(
        {
            "micro_f1": f1_score(*flat, average="micro"),
            "macro_f1": f1_score(*flat, average="macro", zero_division=0),
            "span_f1": span_f1_score(*typed, zero_division=0),
        }
    )


@given(st.lists(pair_documents(), min_size=1, max_size=4), st.data())
def test_binary_f1_matches_scikit_learn(documents, data):
    answers, gold, predicted = [], [], []
    for item in documents:
        height, width = (len(side["lines"]) for side in item["passages"])
        sides = (st.lists(st.integers(0, n - 1), min_size=1) for n in (height, width))
        answers.append(data.draw(st.lists(st.tuples(*sides), max_size=4)))
        for cells, pairs in ((gold, item["pairs"]), (predicted, answers[-1])):
            cells += [j in row for row in get_linked_lines(pairs, height) for j in range(width)]
    assert score_answers(documents, answers)["binary_f1"] == pytest.approx(f1_score(gold, predicted, zero_division=0))


def test_pairs_must_be_exact_and_a_side_with_gaps_splits():
    gold = [([1, 2], [0]), ([1, 2], [3, 4]), ([5], [6])]
    predicted = [([1, 2], [0, 3, 4]), ([5], [6, 7]), ([1, 2], [0])]
    assert APE.compute_scores([gold], [predicted])["pair_f1"] == pytest.approx(2 / 3)


def count_single_lines(is_correct):
    documents = [document(passage("a", "B"), submission=str(index)) for index in range(len(is_correct))]
    return [AM.count("micro_f1", doc, ["OB"[int(flag)]]) for doc, flag in zip(documents, is_correct, strict=True)]


def test_each_trial_is_scored_over_the_corpus_and_then_averaged():
    short, long = document(passage("a", "B")), document(passage("abc", "BIO"))
    counts = [AM.count("micro_f1", short, ["B", "O"]), AM.count("micro_f1", long, ["BIO", "BII"])]
    assert mean_f1(counts) == 0.75
    assert std_over_trials(counts) == 0.25


def test_counts_can_encode_a_mean():
    assert mean_f1([{"submission": "s", "trials": [[(value, 1, 1)]]} for value in (0.2, 0.5)]) == pytest.approx(0.35)


def test_standard_error_resamples_submissions():
    is_correct = np.random.default_rng(0).random(100) < 0.5
    counts = count_single_lines(is_correct)
    assert compute_standard_error(counts) == pytest.approx(is_correct.std() / 10, rel=0.06)
    assert compute_standard_error(counts * 4) == compute_standard_error(counts[::-1]) == compute_standard_error(counts)


def test_standard_error_needs_five_submissions():
    assert compute_standard_error(count_single_lines([1, 0, 1, 0]) * 9) is None
    assert compute_standard_error(count_single_lines([1, 0, 1, 0, 1])) > 0


def test_trial_survives_a_json_round_trip():
    trial = Trial(Reading("OO", ("A note.",), unreadable=True, off_format=True), False, 4, "Blocked by the filter.")
    assert Trial.from_json(trial.to_json()) == trial
