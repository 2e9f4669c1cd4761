"""A simulated model for each way in which a finding can be true, false or open."""

import pytest

from harness_ext.analysis.findings import evaluate_findings
from harness_ext.analysis.run_statistics import RunStatistics
from harness_ext.runs.finding import find_runs
from support.saved_runs import save_run

NUMBERS, FOUR, ABSTRACT, REASONING = range(4)
NOISY = {"noise": 20}
EXACT = {"noise": 0}
TOO_ABSTRACT = {"am_bio 4": 70, "am_amr 4": 55, "ape_indices 4": 50, "ape_matrix 4": 10}
HELPED = {"am_bio 4": 55, "am_bio_cot 4": 65, "am_bio_cot 16": 65}


def make_series(*scores, setting="am_bio", counts=(0, 4, 8, 16)):
    return {f"{setting} {count}": score for count, score in zip(counts, scores, strict=True)}


def evaluate_cells(directory, cells, model="m"):
    for cell, value in cells.items():
        score, options = value if isinstance(value, tuple) else (value, {})
        save_run(directory, model, cell, score, **options)
    return evaluate_findings(find_runs(directory).runs, RunStatistics())


@pytest.mark.parametrize(
    ("finding", "cells", "verdict"),
    [
        (NUMBERS, {"am_indices 4": 70, "am_concrete 4": 60, "am_bio 4": 55}, "holds"),
        (NUMBERS, {"am_indices 4": 69, "am_concrete 4": 60, "am_bio 4": 95}, "does not hold"),
        (NUMBERS, {"am_indices 4": 70, "am_bio 4": 70}, "does not hold"),
        (NUMBERS, {"am_indices 4": 70, "am_bio 4": 60, "am_indices 8": 60, "am_bio 8": 80}, "does not hold"),
        (NUMBERS, {"am_indices 4": 70, "am_bio 4": 60, "ape_indices 4": 40, "ape_concrete 4": 50}, "does not hold"),
        (NUMBERS, {"am_indices 4": 70, "am_concrete 4": 50, "am_bio 4": (69, NOISY)}, "cannot tell"),
        (NUMBERS, {"am_indices 4": 70, "am_bio 4": (60, {"refused": range(30)})}, "cannot tell"),
        (NUMBERS, {"am_indices 4": 70, "am_bio 4": (70, {"refused": range(12)})}, "does not hold"),
        (NUMBERS, {"am_indices 4": 70, "am_bio 4": (50, {"documents": range(28, 58)})}, "cannot tell"),
        (NUMBERS, {"am_indices 4": 70, "am_bio 4": (50, {"documents": range(10)})}, "not tested"),
        (NUMBERS, {"am_indices 4": 70, "am_bio 4": (50, {"documents": range(10), "error_share": 0.25})}, "holds"),
        (NUMBERS, {"am_indices 4": 70, "am_bio 4": 69}, "does not hold"),
        (NUMBERS, {"am_indices 4": 70, "am_bio 8": 50}, "not tested"),
        (FOUR, make_series(50, 70, 65, 60), "holds"),
        (FOUR, make_series(50, 70, 70, 60), "holds"),
        (FOUR, make_series(50, 70, 71, 60), "holds"),
        (FOUR, make_series(50, 70, 60, counts=(0, 5, "max")), "holds"),
        (FOUR, make_series(48.9, 70.3, 87.3, 56.6), "does not hold"),
        (FOUR, make_series(50, 70, 70, 70), "does not hold"),
        (FOUR, make_series(80, 70, 65, 60), "does not hold"),
        (FOUR, make_series(50, 70, 65, 60) | make_series(50, 60, 65, 70, setting="am_json"), "does not hold"),
        (FOUR, make_series(50, 70, (76, NOISY), 60), "cannot tell"),
        (FOUR, make_series(50, 70, counts=(0, 4)), "cannot tell"),
        (FOUR, make_series(50, 70, 70, counts=(0, 4, 8)), "cannot tell"),
        (FOUR, make_series((50, {"refused": range(20)}), 70, 65, 60), "cannot tell"),
        (FOUR, make_series(50, 70, counts=(0, 16)), "not tested"),
        (ABSTRACT, TOO_ABSTRACT, "holds"),
        (ABSTRACT, TOO_ABSTRACT | {"am_amr 4": 82}, "does not hold"),
        (ABSTRACT, TOO_ABSTRACT | {"am_amr 4": (46, {"noise": 0})}, "does not hold"),  # I on every line
        (ABSTRACT, TOO_ABSTRACT | {"ape_matrix 4": 50}, "does not hold"),
        (ABSTRACT, TOO_ABSTRACT | {"am_amr 4": (48, NOISY)}, "cannot tell"),
        (ABSTRACT, {"ape_indices 4": 50, "ape_matrix 4": 10}, "cannot tell"),
        (ABSTRACT, {"am_bio 4": 70}, "not tested"),
        (REASONING, HELPED, "holds"),
        (REASONING, HELPED | {"am_bio_cot 16": 75}, "holds"),
        (REASONING, HELPED | {"am_bio_cot 16": 64}, "holds"),
        (REASONING, HELPED | {"am_bio_cot 16": 63}, "cannot tell"),
        (REASONING, HELPED | {"am_bio_cot 16": 58}, "does not hold"),
        (REASONING, HELPED | {"am_bio 4": 72}, "does not hold"),
        (REASONING, HELPED | {"am_bio 16": 72}, "does not hold"),
        (REASONING, HELPED | {"am_bio_cot 16": (64, NOISY)}, "cannot tell"),
        (REASONING, {"am_bio 4": 55, "am_bio_cot 4": 65}, "cannot tell"),
        (REASONING, {"am_bio_cot 4": 65}, "not tested"),
    ],
)
def test_verdicts(tmp_path, finding, cells, verdict):
    assert evaluate_cells(tmp_path, cells)[finding].verdict == verdict


def test_evidence_gives_both_scores_and_the_dropped_share(tmp_path):
    cells = {"am_indices 4": (70, EXACT), "am_bio 4": (60, EXACT | {"refused": range(12)})}
    [evidence] = evaluate_cells(tmp_path, cells)[NUMBERS].claims[0].evidence
    assert evidence.text == (
        "am_indices 4-shot against am_bio 4-shot: 70.0 against 60.0, +10.0 [+10.0, +10.0] on 18 documents; 40.0% of "
        "the responses to am_bio 4-shot were refused or unparsed and are dropped, and with them it scores 36.0"
    )


def test_a_run_of_mostly_refusals_is_no_evidence(tmp_path):
    cells = {"am_indices 4": 70, "am_concrete 4": (60, {"refused": range(27)})}
    [evidence] = evaluate_cells(tmp_path, cells)[NUMBERS].claims[0].evidence
    assert evidence.bearing == "no evidence"
    assert evidence.text.endswith("90% of the responses to am_concrete 4-shot were refused or unparsed")


@pytest.mark.parametrize(("error_share", "verdict"), [(1, "holds"), (1 / 256, "cannot tell")])
def test_an_interim_analysis_needs_stronger_evidence(tmp_path, error_share, verdict):
    cells = {"am_indices 4": (70, EXACT), "am_bio 4": (63, {"noise": 9, "error_share": error_share})}
    assert evaluate_cells(tmp_path, cells)[NUMBERS].verdict == verdict


@pytest.mark.parametrize("pilot", ["am_concrete 4", "am_bio 8", "ape_indices 4"])
def test_a_pilot_run_is_named_and_changes_no_evidence(tmp_path, pilot):
    before = evaluate_cells(tmp_path, {"am_indices 4": 70, "am_bio 4": (60, {"noise": 5})})
    after = evaluate_cells(tmp_path, {pilot: (99, {"documents": range(10)})})
    texts = [[own.text for finding in findings for own in finding.claims[0].evidence] for findings in (before, after)]
    assert texts[0] == texts[1]
    assert [exclusion.reason for exclusion in after[NUMBERS].excluded] == ["has 10 of the 30 documents"]


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ((70, 55, 75, 74), "holds"),
        ((55, 70, 74, 75), "holds"),
        ((70, 55, 90, 75), "does not hold"),
        ((70, 55, 75, 95), "does not hold"),  # the gap changes its sign and widens
        ((70, 55, 75, (64, NOISY)), "cannot tell"),
    ],
)
def test_finding_4_tests_whether_chain_of_thought_narrows_the_gap(tmp_path, scores, verdict):
    cells = dict(zip(["am_indices 4", "am_bio 4", "am_indices_cot 4", "am_bio_cot 4"], scores, strict=True))
    claim = evaluate_cells(tmp_path, cells)[REASONING].claims[-1]
    assert claim.verdict == verdict
    assert claim.evidence[0].difference.first_score == pytest.approx(0.15, abs=0.005)


def test_a_baseline_gets_no_findings(tmp_path):
    assert evaluate_cells(tmp_path, make_series(50, 70, 65, 60), model="baseline-random") == []
