import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval import metrics as seqeval
from sklearn.metrics import precision_recall_fscore_support

from harness_ext.metrics.breakdowns import Breakdown
from harness_ext.metrics.documents import get_spans
from harness_ext.metrics.problems import AM, APE
from harness_ext.metrics.scores import stack_counts
from harness_ext.metrics.statistics import CountMatrix

TAGS = st.text("BIO", min_size=1, max_size=12)
LINES = st.lists(st.integers(0, 7), max_size=4)
PAIRS = st.lists(st.tuples(LINES, LINES), max_size=4)


def make_passage(tags, role="review"):
    return {"role": role, "lines": [""] * len(tags), "tags": tags, "paragraphs": []}


def make_am_document(tags, role="review"):
    return {"id": "", "submission": "", "passages": [make_passage(tags, role)], "pairs": []}


def make_ape_document(pairs):
    passages = [make_passage("O" * 8, role) for role in ("review", "reply")]
    return {"id": "", "submission": "", "passages": passages, "pairs": pairs}


def make_breakdown(problem, documents, answers, metrics=None):
    rows, matrices = np.arange(len(documents)), {}
    for name in metrics or problem.metrics:
        counts = [problem.count(name, *pair) for pair in zip(documents, answers, strict=True)]
        matrices[name] = CountMatrix(rows, rows, stack_counts(counts))
    return Breakdown(problem, documents, answers, matrices)


@given(st.lists(st.tuples(TAGS, st.sampled_from(["review", "reply"])), min_size=1, max_size=4), st.data())
def test_am_agrees_with_the_scores_and_with_other_libraries(passages, data):
    gold, roles = zip(*passages, strict=True)
    predicted = [data.draw(st.text("BIO", min_size=len(tags), max_size=len(tags))) for tags in gold]
    breakdown = make_breakdown(AM, list(map(make_am_document, gold, roles, strict=True)), [[p, p] for p in predicted])

    is_inside = ([tag != "O" for tag in "".join(answers)] for answers in (gold, predicted))
    expected = precision_recall_fscore_support(*is_inside, average="binary", zero_division=0)[:2]
    assert (breakdown.precision["sentences"], breakdown.recall["sentences"]) == pytest.approx(expected)
    typed = [[[tag if tag == "O" else f"{tag}-A" for tag in tags] for tags in answers] for answers in (gold, predicted)]
    assert breakdown.precision["spans"] == pytest.approx(seqeval.precision_score(*typed, zero_division=0))
    assert breakdown.recall["spans"] == pytest.approx(seqeval.recall_score(*typed, zero_division=0))
    assert breakdown.majority_vote == pytest.approx(AM.compute_scores(gold, predicted))
    assert sum(breakdown.errors.values()) - breakdown.errors["spurious"] == sum(len(get_spans(tags)) for tags in gold)
    for role, part in breakdown.by_role.items():
        pairs = [pair for *pair, own in zip(gold, predicted, roles, strict=True) if own == role]
        assert part == pytest.approx((AM.compute_scores(*zip(*pairs, strict=True))["micro_f1"], len(pairs)))


@given(st.lists(st.tuples(PAIRS, PAIRS), min_size=1, max_size=3))
def test_ape_agrees_with_the_scores(answers):
    gold, predicted = zip(*answers, strict=True)
    breakdown = make_breakdown(APE, list(map(make_ape_document, gold)), [[pairs, [], pairs] for pairs in predicted])
    correct, predicted_count, gold_count = breakdown.matrices["pair_f1"].totals[0, 0]
    assert breakdown.majority_vote == pytest.approx(APE.compute_scores(gold, predicted))
    assert breakdown.precision["pairs"] == pytest.approx(2 / 3 * correct / max(predicted_count, 1))
    assert breakdown.recall["pairs"] == pytest.approx(2 / 3 * correct / max(gold_count, 1))
    assert breakdown.errors["correct"] == pytest.approx(2 / 3 * correct)
    assert breakdown.by_role == {}


@pytest.mark.parametrize(
    ("problem", "gold", "answer", "expected"),
    [
        (AM, "OBIO", "OIIO", {"correct": 1}),
        (AM, "OBIO", "OOOB", {"missed": 1, "spurious": 1}),
        (AM, "BIIO", "BOBO", {"split": 1}),
        (AM, "BIBO", "BIIO", {"merged": 2}),
        (AM, "OBIO", "OBII", {"wrong_boundary": 1}),
        (APE, [([0, 1], [2])], [([0, 1], [2]), ([5], [5])], {"correct": 1, "spurious": 1}),
        (APE, [([0, 1], [2])], [([0, 1], [2, 6])], {"correct": 1, "spurious": 1}),
        (APE, [([0], [0]), ([2], [2])], [([0], [2]), ([2], [0])], {"wrong_link": 2}),
        (APE, [([0, 1], [2])], [([0], [2]), ([1], [2])], {"split": 1}),
        (APE, [([0], [0]), ([1], [1])], [([0, 1], [0, 1])], {"merged": 2}),
        (APE, [([0], [0]), ([4], [4])], [([0], [0, 1])], {"wrong_boundary": 1, "missed": 1}),
        (APE, [], [], {}),
    ],
)
def test_error_types(problem, gold, answer, expected):
    document = (make_am_document if problem is AM else make_ape_document)(gold)
    errors = make_breakdown(problem, [document] * 2, [[answer] * 3] * 2).errors
    assert {kind: count / 2 for kind, count in errors.items() if count} == expected


@pytest.mark.parametrize(
    ("problem", "gold", "answers", "expected"),
    [
        (AM, "BIO", ["OIO", "BOO", "BIB"], 1),
        (AM, "B", ["B", "O"], 1),
        (AM, "B", ["O", "B"], 0),
        (APE, [([0], [0])], [[([0], [0])], [([3], [3])]], 1),
        (APE, [([0], [0])], [[([3], [3])], [([0], [0])]], 0),
    ],
)
def test_a_majority_vote_corrects_single_trials_and_the_first_trial_breaks_a_tie(problem, gold, answers, expected):
    document = (make_am_document if problem is AM else make_ape_document)(gold)
    assert make_breakdown(problem, [document], [answers]).majority_vote == dict.fromkeys(problem.metrics, expected)


def test_the_flat_names():
    documents = [make_am_document("B" * 10), make_am_document("B" * 11, "reply")]
    figures = make_breakdown(AM, documents, [["B" * 10], ["O" * 11]]).to_dict()
    assert {name: value for name, value in figures.items() if name.startswith(("micro", "vote"))} == {
        "micro_f1_review": 1,
        "micro_f1_reply": 0,
        "micro_f1_lines_1-10": 1,
        "micro_f1_lines_11-20": 0,
    }


def test_a_metric_that_the_run_lacks_has_no_precision():
    assert make_breakdown(APE, [make_ape_document([])], [[[]]], ["binary_f1"]).precision.keys() == {"cells"}
