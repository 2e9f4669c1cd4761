"""Every import path and attribute that the docs of 0.2.0 show still exists."""

import pkgutil
from pathlib import Path

import pytest

import harness_ext

STUDY = Path(__file__).parent / "golden/study"
DOCUMENTED_NAMES = {
    "harness_ext": "ArgevalError UserTask compare export mine prompt report rescore score sweep",
    "harness_ext.amr": "export_graphs import_graphs prepare with_graphs",
    "harness_ext.corpora": "CORPORA",
    "harness_ext.corpora.sample": "SAMPLE SAMPLE.test",
    "harness_ext.evaluate_modules": "AM APE",
    "harness_ext.metrics.documents": "Document tags_of",
    "harness_ext.metrics.parsers": "Notes Notes.lines Notes.reading parser am_indices ape_indices",
    "harness_ext.metrics.reading": "Reading",
    "harness_ext.metrics.scores": "mean_f1 std_over_trials",
    "harness_ext.models.trained": "load_miner",
    "harness_ext.runs.finding": "find_runs",
    "harness_ext.tasks.rrv2": "pairs passages",
    "harness_ext.tasks.scoring": "Read",
}


def find_missing_attributes(value, names):
    return [name for name in names.split() if not hasattr(value, name)]


@pytest.mark.parametrize("module", DOCUMENTED_NAMES)
def test_documented_names_resolve(module):
    for name in DOCUMENTED_NAMES[module].split():
        assert pkgutil.resolve_name(f"{module}:{name}") is not None


@pytest.mark.parametrize("name", ["compare", "export", "mine", "prompt", "report", "rescore", "score", "sweep"])
def test_commands_are_functions(name):
    assert callable(getattr(harness_ext, name))


def test_attributes_of_runs():
    from harness_ext.runs.finding import find_runs

    run = find_runs(STUDY).runs[0]
    assert find_missing_attributes(run, "label scores signature corpus corpus_id") == []
    assert next(run.prompts()).prompt
    assert run.samples()[0].replies


def test_attributes_of_rescoring():
    rescored = harness_ext.rescore(STUDY, breakdown=True).runs[0]
    assert find_missing_attributes(rescored, "run changes") == []
    assert "errors_missed" in rescored.breakdown


def test_attributes_of_a_sweep_and_its_comparison(tmp_path):
    outcomes = harness_ext.sweep(
        models=["baseline-random", "baseline-oracle"], tasks=["sample_am_bio"], output=tmp_path / "runs"
    )
    assert find_missing_attributes(outcomes, "bills conclusions") == []
    assert max(outcome.run.scores["micro_f1"] for outcome in outcomes) == 1
    comparisons = harness_ext.compare(tmp_path / "runs", reference="baseline-random")
    assert comparisons.pairs[0].verdict
    assert "baseline-oracle" in comparisons.table().markdown()


def test_attributes_of_a_report(tmp_path):
    report = harness_ext.report(STUDY, tmp_path / "report", without_text=False)
    assert find_missing_attributes(report, "page rankings best problems") == []
    assert find_missing_attributes(report.best[0], "headings rows caption text markdown csv latex") == []


def test_attributes_of_the_trained_baseline():
    from harness_ext.corpora.sample import SAMPLE
    from harness_ext.models.trained import load_miner

    miner, document = load_miner(SAMPLE), SAMPLE.test()[0]
    assert len(miner.tag(document["passages"])) == 2
    assert len(miner.pair([document])) == 1
