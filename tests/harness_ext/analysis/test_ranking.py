import pytest

from harness_ext.analysis.ranking import build_leaderboards, select_figure_runs
from harness_ext.analysis.run_statistics import RunStatistics
from harness_ext.runs.finding import find_runs
from support.saved_runs import save_run

SIXTY = range(60)


def load_leaderboards(directory):
    return build_leaderboards(RunStatistics(), find_runs(directory).runs)


def summarize_entries(leaderboard):
    entries = leaderboard.entries + leaderboard.references
    return [(entry.run.label, *entry._replace(run=None)) for entry in entries]


@pytest.fixture
def study(tmp_path):
    save_run(tmp_path, "a", "am_bio 4", 79, SIXTY, noise=10)
    save_run(tmp_path, "a", "am_bio 8", 80, SIXTY, noise=10)
    save_run(tmp_path, "b", "am_bio 4", 76, SIXTY, noise=20)
    save_run(tmp_path, "c", "am_bio 4", 60, SIXTY)
    save_run(tmp_path, "baseline-oracle", "am_bio 4", 100, SIXTY, noise=0)
    return tmp_path


def test_models_are_ranked_by_their_best_run_and_tested_against_the_best(study):
    [leaderboard] = load_leaderboards(study)
    assert [entry.model for entry in leaderboard.entries] == ["a", "b", "c"]
    assert [entry.candidate_count for entry in leaderboard.entries] == [2, 1, 1]
    assert [entry.is_significantly_worse for entry in leaderboard.entries] == [False, False, True]
    assert [entry.model for entry in leaderboard.references] == ["baseline-oracle"]


def test_the_gap_to_the_runner_up_has_an_interval(study):
    best, runner_up, _ = load_leaderboards(study)[0].entries
    gap = runner_up.gap_to_best
    assert gap.difference == pytest.approx(best.score.value - runner_up.score.value)
    assert gap.low < gap.difference < gap.high


@pytest.mark.parametrize(
    ("model", "cell", "signature"),
    [
        ("baseline-random", "am_bio 4", ""),
        ("c", "am_json 4", ""),
        ("c", "am_bio 4", ""),
        ("c", "am_bio 4", "|wording:2"),
        ("new", "am_bio 4", ""),
    ],
)
def test_a_smaller_run_is_named_and_changes_nothing_about_the_larger_ones(study, model, cell, signature):
    [before] = load_leaderboards(study)
    save_run(study / "0-pilot", model, cell, 99, range(50, 60), signature=signature)
    after = load_leaderboards(study)[0]
    assert summarize_entries(after) == summarize_entries(before)
    assert [exclusion.run.documents for exclusion in after.excluded] == [10]


def test_a_model_with_only_a_smaller_run_gets_a_second_leaderboard(study):
    save_run(study, "new", "am_bio 4", 99, range(10))
    first, second = load_leaderboards(study)
    assert first.excluded_models == ["new"]
    assert str(first.excluded[0]) == "new sample_am_bio 4-shot has 10 of the 60 documents"
    assert len(second.documents) == 10
    assert [entry.model for entry in second.entries][:1] == ["new"]


def test_a_damaged_run_is_left_out_with_a_note(study):
    (study / "c/sample_am_bio_4shot/samples_sample_am_bio_0.jsonl").write_text("{")
    [leaderboard] = load_leaderboards(study)
    assert [entry.model for entry in leaderboard.entries] == ["a", "b"]
    assert "is damaged" in leaderboard.statistics.notes[0]


def test_a_sequential_design_is_ranked_by_its_best_cell_even_if_that_stopped_first(tmp_path):
    save_run(tmp_path, "baseline-majority", "am_bio 4", 46, SIXTY)
    save_run(tmp_path, "a", "am_bio 4", 60, SIXTY, error_share=0.75)
    save_run(tmp_path, "a", "am_indices 4", 80, range(30), error_share=0.25)
    save_run(tmp_path, "a", "am_indices 0", 20, range(15), error_share=0.06)
    [leaderboard] = load_leaderboards(tmp_path)
    assert leaderboard.entries[0].run.label == "a sample_am_indices 4-shot"
    assert len(leaderboard.documents) == 30


def test_two_submissions_are_ranked_without_intervals(tmp_path):
    for model, score in {"a": 50, "b": 90}.items():
        save_run(tmp_path, model, "am_bio 4", score, range(2))
    best, other = load_leaderboards(tmp_path)[0].entries
    assert best.score.low is None
    assert other.gap_to_best is None


def test_a_setting_that_is_given_the_gold_arguments_is_never_the_best_run(tmp_path):
    save_run(tmp_path, "a", "ape_match 4", 90)
    save_run(tmp_path, "a", "ape_indices 4", 50)
    assert load_leaderboards(tmp_path)[0].entries[0].run.setting == "ape_indices"


@pytest.mark.parametrize(("error_share", "document_count", "excluded_count"), [(1, 60, 2), (0.25, 30, 1)])
def test_a_figure_uses_the_documents_that_its_own_runs_share(tmp_path, error_share, document_count, excluded_count):
    save_run(tmp_path, "a", "am_bio 0", 50, SIXTY, error_share=error_share)
    save_run(tmp_path, "a", "am_bio 4", 70, range(30), error_share=error_share)
    save_run(tmp_path, "a", "am_bio 8", 70, range(10))
    documents, _, excluded = select_figure_runs(RunStatistics(), find_runs(tmp_path).runs)
    assert len(documents) == document_count
    assert len(excluded) == excluded_count
