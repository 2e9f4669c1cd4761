import csv
import json
from importlib.resources import files

import pytest
from scipy import stats

from harness_ext import ArgevalError, compare, sweep
from harness_ext.cli import main
from harness_ext.metrics.documents import get_linked_lines
from harness_ext.runs.run import SINGLE_PROMPT_NOTE
from support.saved_runs import save_run


def run_cell(directory, model, task="sample_am_bio", **options):
    return sweep(models=model, tasks=task, output=directory, **options)[0].run


def iter_correctness(run, trial):
    """Yield whether each line, or each pair of lines, is labelled correctly."""
    for sample in run.samples():
        document, answer = sample.document, sample.answers[trial]
        first, *others = document["passages"]
        if not others:
            yield from map(str.__eq__, first["tags"], answer, strict=True)
            continue
        rows = (get_linked_lines(pairs, len(first["lines"])) for pairs in (document["pairs"], answer))
        yield from ((j in a) == (j in b) for a, b in zip(*rows, strict=True) for j in range(len(others[0]["lines"])))


@pytest.mark.parametrize(("task", "metric"), [("sample_am_bio", "span_f1"), ("sample_ape_indices", "pair_f1")])
def test_scores_and_welch_tests_match_the_runs(tmp_path, task, metric):
    runs = [run_cell(tmp_path, model, task, metadata={"trials": 2}) for model in ("baseline-random", "baseline-oracle")]
    for name in (None, "F1", metric):
        [pair] = compare(tmp_path, metric=name).pairs
        expected = [run.scores[metric if name == metric else run.metric] for run in runs]
        assert [pair.first_score, pair.second_score] == pytest.approx(expected)
    assert pair.low < pair.difference < pair.high
    assert pair.differs_in == {}
    for trial in range(2):
        arrays = ([*map(float, iter_correctness(run, trial))] for run in runs)
        with pytest.warns(RuntimeWarning, match="Precision loss"):  # the oracle's array is constant
            expected = stats.ttest_ind(*arrays, equal_var=False)
        assert pair.welch_by_trial[trial] == pytest.approx(tuple(expected))
    assert (pair.welch_t, pair.welch_p) == pair.welch_by_trial[0]


def test_differences_are_listed_and_only_shared_documents_are_paired(tmp_path):
    run_cell(tmp_path / "a", "baseline-oracle")
    run_cell(tmp_path / "b", "baseline-oracle", limit=17, gen_kwargs="temperature=0")
    [pair] = compare([tmp_path / "a", tmp_path / "b"]).pairs
    assert pair.differs_in == {"temperature": ("0.8", "0.0"), "documents": ("18", "17")}
    assert pair.documents == 17
    assert pair.verdict == "cannot tell"


def test_equal_ids_on_other_text_are_never_paired(tmp_path):
    run_cell(tmp_path, "baseline-oracle")
    other = files("harness_ext.corpora") / "sample_data/dev.txt"
    run_cell(tmp_path, "baseline-oracle", "custom_am_bio", exemplars=0, metadata={"data": str(other)})
    with pytest.raises(ArgevalError, match="share no documents"):
        compare(tmp_path)


def test_a_task_with_only_micro_f1_is_compared(tmp_path):
    (task := tmp_path / "tasks/own.yaml").parent.mkdir()
    task.write_text(
        "task: own\nclass: !function harness_ext.UserTask\nextends: rrv2_am_bio\ncorpus: sample\nmetric_list:\n"
        "  - {metric: micro_f1, aggregation: !function harness_ext.metrics.scores.mean_f1, higher_is_better: true}\n"
    )
    sweep(
        models=["baseline-random", "baseline-oracle"], tasks="own", include_path=task.parent, output=tmp_path / "runs"
    )
    assert compare(tmp_path / "runs").pairs[0].verdict == "second is better"
    with pytest.raises(ArgevalError, match="These runs have micro_f1"):
        compare(tmp_path / "runs", metric="span_f1")


@pytest.fixture
def study(tmp_path):
    for model, score in {"Old": 60, "=new": 65}.items():
        for cell in ("am_bio 0", "am_bio 4", "ape_match 4"):
            save_run(tmp_path, model, cell, score)
    save_run(tmp_path, "=new", "am_json 4", 70)
    save_run(tmp_path, "baseline-majority", "am_bio 4", 46)
    return tmp_path


def test_damaged_and_foreign_files_are_named_and_the_rest_loads(study):
    (study / "Old/sample_am_bio_0shot/samples_sample_am_bio_0.jsonl").write_text('{"doc": {')
    foreign = {"results_x.json": '{"results": {', "list.json": "[1]", "notes.txt": "hello", "samples_x.jsonl": "{}"}
    for name, content in foreign.items():
        (study / name).write_text(content)
    notes = "".join(compare(study).notes)
    assert [name for name in [*foreign, "samples_sample_am_bio_0.jsonl"] if name not in notes] == []


def test_each_run_is_tested_against_the_reference_models_run_of_its_cell(study):
    pairs, notes = compare(study, reference=" old ")
    assert sorted((pair.first, pair.second) for pair in pairs) == [
        ("=new sample_am_bio 0-shot", "Old sample_am_bio 0-shot"),
        ("=new sample_am_bio 4-shot", "Old sample_am_bio 4-shot"),
        ("=new sample_ape_match 4-shot", "Old sample_ape_match 4-shot"),
        ("baseline-majority sample_am_bio 4-shot", "Old sample_am_bio 4-shot"),
    ]
    assert min(pair.p_holm for pair in pairs) == 4 * min(pair.p for pair in pairs)
    assert notes == ["Not compared: old has no run like =new sample_am_json 4-shot."]


@pytest.mark.parametrize("name", ["Old sample_am_bio 4-shot", "Old/sample_am_bio_4shot", "baseline-majority"])
def test_every_run_of_its_problem_is_tested_against_one_run_or_a_baseline(study, name, monkeypatch):
    monkeypatch.chdir(study)
    pairs = compare(".", reference=name).pairs
    assert len(pairs) == 5
    assert len({pair.second for pair in pairs}) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": "majority"}, "Did you mean 'baseline-majority'"),
        ({"metric": "micro"}, "Did you mean 'micro_f1'"),
        ({"interaction": ["am_bio", "am_jsn"]}, "Did you mean 'am_json'"),
        ({"interaction": ["am_bio", "am_bio_cot"]}, "two representations"),
        ({"interaction": ["am_bio", "am_json"]}, "under two conditions"),
    ],
)
def test_bad_options_get_the_fix(study, options, message):
    with pytest.raises(ArgevalError, match=message):
        compare(study, **options)


def test_runs_without_the_metric_are_named(study):
    pairs, notes = compare(study, metric="binary_f1")
    assert len(pairs) == 1
    assert "they have no binary_f1: =new sample_am_bio 0-shot" in notes[0]


@pytest.mark.parametrize("reference", [None, "baseline-majority", "Old"])
def test_a_pilot_run_changes_no_result_of_the_larger_runs(study, reference):
    before = compare(study, reference).pairs
    for model in ("baseline-majority", "Old", "pilot"):
        save_run(study / "0-pilot", model, "am_bio 0", 99, range(10))
    after = compare(study, reference).pairs
    assert [pair for pair in after if pair.documents == 30] == before


def test_the_terminal_shows_one_table_that_names_the_better_run(study, capsys):
    main(["compare", str(study), "--reference", "Old"])
    header, first_row, *_, summary = capsys.readouterr().out.splitlines()
    assert "Welch" not in header
    assert first_row.split()[-7:] == ["<", "0.001", "<", "0.001", "=new", "is", "better"]
    assert summary == "4 of 4 differences are significant."


def test_a_p_value_is_never_zero(tmp_path, capsys):
    for model, score in {"a": 10, "b": 90}.items():
        save_run(tmp_path, model, "am_bio 4", score, range(100), noise=0)
    main(["compare", str(tmp_path), "--json"])
    [pair] = json.loads(capsys.readouterr().out)
    assert min(pair["p"], pair["p_holm"], pair["welch_p"]) > 0


def test_csv_and_latex(study, capsys):
    main(["compare", str(study), "--reference", "Old", "--csv"])
    row = next(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert row["First"] == "'=new sample_am_bio 0-shot"
    assert row["Verdict"] == "first is better"
    assert 4 < float(row["95% interval low"]) < float(row["Difference"]) < float(row["95% interval high"]) < 6
    assert float(row["Welch's t 1"]) > 0
    main(["compare", str(study), "--reference", "Old", "--latex"])
    assert "these 4 tests" in capsys.readouterr().out


def test_an_interaction_is_tested_between_conditions_that_differ_in_one_factor(tmp_path):
    gaps = {("a", ""): 15, ("a", "_cot"): 0, ("b", ""): 15}
    for (model, suffix), gap in gaps.items():
        save_run(tmp_path, model, f"am_indices{suffix} 4", 60 + gap, noise=3)
        save_run(tmp_path, model, f"am_bio{suffix} 4", 60, noise=3)
    by_reasoning, by_model = compare(tmp_path, interaction=["sample_am_indices", "am_bio"]).pairs
    assert by_reasoning.second == "a cot 4-shot: am_indices minus am_bio"
    assert 0.1 < by_reasoning.low < 0.15 < by_reasoning.high < 0.2
    assert by_model.verdict == "cannot tell"
    assert len(compare(tmp_path, "b", interaction=["am_indices", "am_bio"]).pairs) == 1


def test_a_sequential_run_spends_only_its_share_of_the_significance_level(tmp_path):
    for name, share in {"fixed": 1, "sequential": 0.25}.items():
        save_run(tmp_path / name, "a", "am_bio 4", 60, noise=5, error_share=share)
        save_run(tmp_path / name, "b", "am_bio 4", 65, noise=5)
    ([fixed], _), ([sequential], [note]) = compare(tmp_path / "fixed"), compare(tmp_path / "sequential")
    assert sequential.p == 4 * fixed.p
    assert sequential.low < fixed.low
    assert "sequential design" in note


@pytest.mark.parametrize(("signature", "notes"), [("", [SINGLE_PROMPT_NOTE]), ("|vary:true", [])])
def test_a_difference_between_two_single_prompts_gets_a_caveat(tmp_path, signature, notes):
    for cell in ("am_bio 4", "am_indices 4"):
        save_run(tmp_path, "m", cell, 60, signature=signature)
    assert compare(tmp_path).notes == notes
