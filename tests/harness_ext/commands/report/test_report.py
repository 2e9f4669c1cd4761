import csv
import json
import shutil
from pathlib import Path

import pytest

from harness_ext import ArgevalError, report, score, sweep
from harness_ext.cli import main
from harness_ext.commands.output.tables import Score
from harness_ext.corpora import load_corpus
from harness_ext.runs.finding import find_runs
from support.latex import ONE_COLUMN, TWO_COLUMNS, compile_tables
from support.running import run
from support.saved_runs import save_run
from support.simulated_models import MARKUP_NAME, REFUSAL

TWIN, TRAINED = "twin (default temperature)", "baseline-trained (sees paragraph breaks, trained on sample-dev)"
TESTS = Path(__file__).parents[3]


def read_rows(directory, name):
    rows = csv.DictReader((directory / f"tables/{name}.csv").read_text("utf-8-sig").splitlines())
    return [{heading: cell.removeprefix("'") for heading, cell in row.items()} for row in rows]


def read_rows_by_model(directory, name):
    return {row["Model"]: row for row in read_rows(directory, name)}


def get_series_labels(chart):
    return {series.label for series in chart.legend}


def save_grid(directory, model, scores, **options):
    for cell, value in scores.items():
        save_run(directory, model, cell, value, **options)


def test_the_ranking_gives_the_significance_against_the_best(study):
    results = {model: row["Significance"] for model, row in read_rows_by_model(study / "report", "ranking_am").items()}
    assert {results.pop("good"), results.pop(TWIN)} == {"best", "not significantly different"}
    baselines = dict.fromkeys(["baseline-oracle", TRAINED, "baseline-random"], "baseline")
    assert results == {MARKUP_NAME: "significantly worse", **baselines}


@pytest.mark.parametrize(
    ("runner_up_score", "expected"),
    [
        (70, "a leads b by 10.0 points (95% interval 10.0 to 10.0): a significant difference."),
        (80, "a leads b by 0.0 points (95% interval 0.0 to 0.0): not a significant difference."),
    ],
)
def test_the_headline_gives_the_gap_to_the_runner_up(tmp_path, charts, runner_up_score, expected):
    for model, value in {"a": 80, "b": runner_up_score, "c": 50}.items():
        save_run(tmp_path / "runs", model, "am_bio 4", value, noise=0)
    assert report(tmp_path / "runs", tmp_path / "report").headlines == [expected]


@pytest.mark.parametrize(
    ("model", "cell"),
    [("a-pilot", "am_bio 4"), ("baseline-random", "am_bio 4"), ("small", "am_json 8"), ("small", "am_bio 4")],
)
def test_a_smaller_run_changes_nothing_about_larger_ones(tmp_path, charts, model, cell):
    save_grid(tmp_path / "runs", "large", {"am_bio 0": 70, "am_bio 4": 80, "am_indices 4": 80}, noise=5)
    save_grid(tmp_path / "runs", "small", {"am_bio 4": 60, "am_indices 4": 65}, noise=5)
    before = report(tmp_path / "runs", tmp_path / "before")
    expected_panels = {name: chart.panels for name, chart in charts.items()}
    save_run(tmp_path / "runs/later", model, cell, 99, documents=range(10))
    after = report(tmp_path / "runs", tmp_path / "after")

    assert after.headlines == before.headlines
    assert {name: chart.panels for name, chart in charts.items()} == expected_panels
    for name in ("ranking_am", "table1", "grid_am", "breakdown_am", "errors_am"):
        assert read_rows(tmp_path / "after", name) == read_rows(tmp_path / "before", name)
    assert f"{model} sample_{cell}-shot" in after.rankings[0].caption


def test_a_language_model_that_is_smaller_than_a_baseline_gets_its_own_tables(tmp_path, charts):
    save_run(tmp_path / "runs", "baseline-trained", "am_bio 0", 70)
    save_run(tmp_path / "runs", "mini", "am_bio 4", 80, documents=range(10))
    report(tmp_path / "runs", tmp_path / "report")
    assert list(read_rows_by_model(tmp_path / "report", "table1")) == ["baseline-trained"]
    assert list(read_rows_by_model(tmp_path / "report", "ranking_am_subset")) == ["mini", "baseline-trained"]
    assert "10 shared AM documents" in charts["figure3_subset"].caption


@pytest.mark.parametrize(
    "path", ["index.html", "tables/ranking_am.md", "tables/table1.md", "tables/grid_am.md", "figures/figure3.txt"]
)
def test_an_excluded_run_is_named(study, path):
    assert "pilot sample_am_indices 4-shot has 2 of the 18 documents" in (study / "report" / path).read_text("utf-8")


def test_the_terminal_names_excluded_runs_and_skipped_files(study, tmp_path, charts, capsys):
    main(["report", str(study / "runs"), "--output", str(tmp_path / "report")])
    output = capsys.readouterr()
    assert "Excluded: pilot sample_am_indices 4-shot has 2 of the 18 documents (" in output.out
    assert "incomplete" in output.err


def test_many_excluded_runs_are_summarized_by_model(tmp_path, charts):
    save_run(tmp_path / "runs", "large", "am_bio 4", 80)
    save_grid(tmp_path / "runs", "pilot", {f"am_bio {count}": 90 for count in range(8)}, documents=range(10))
    assert "8 runs of pilot" in report(tmp_path / "runs", tmp_path / "report").rankings[0].caption
    assert len(read_rows(tmp_path / "report", "excluded")) == 8


def test_a_figure_of_sequential_runs_uses_the_documents_that_its_own_runs_share(tmp_path, charts):
    for cell, count in {"am_bio 4": 60, "am_indices 4": 40, "am_indices 0": 20}.items():
        save_run(tmp_path / "runs", "mini", cell, 70, documents=range(count), error_share=0.1)
    report(tmp_path / "runs", tmp_path / "report")
    assert "20 shared AM documents" in charts["figure3"].caption
    assert "40 shared AM documents" in charts["figure5"].caption


def test_figure_5_has_every_representation(tmp_path, charts):
    save_grid(tmp_path / "runs", "mini", {"am_lengths 0": 60, "am_json 4": 70, "am_bio 4": 65, "am_concrete 4": 50})
    report(tmp_path / "runs", tmp_path / "report")
    [panel] = charts["figure5"].panels
    assert panel.categories == ["concrete", "bio", "json", "lengths"]
    assert sum(len(series.points) for series in panel.series) == 4


@pytest.mark.parametrize(
    ("option", "values"), [("reasoning_effort", ["low", "medium", "high"]), ("temperature", ["0.5", "2", "10"])]
)
def test_a_swept_option_gets_a_figure(tmp_path, charts, option, values):
    for index, value in enumerate(values):
        save_run(tmp_path / f"runs/{value}", "mini", "am_bio 4", 60 + index, noise=0, signature=f"|{option}:{value}")
    report(tmp_path / "runs", tmp_path / "report")
    [panel] = charts[f"{option}_am"].panels
    assert panel.categories == values
    assert [point.score.value for point in panel.series[0].points] == pytest.approx([0.6, 0.61, 0.62])


def test_a_model_without_a_price_is_plotted_against_tokens(study, tmp_path, charts):
    report(study / "runs", tmp_path / "report")
    assert get_series_labels(charts["dollars"]) == {"good", TWIN}
    assert get_series_labels(charts["tokens"]) == {"good", TWIN, MARKUP_NAME}
    assert MARKUP_NAME in charts["dollars"].caption


def test_the_grid_marks_a_models_best_score(tmp_path, charts):
    save_grid(tmp_path / "runs", "mini", {"ape_indices 16": 70, "ape_indices 4": 60, "ape_match 4": 90}, noise=0)
    report(tmp_path / "runs", tmp_path / "report")
    lines = (tmp_path / "report/tables/grid_ape.md").read_text("utf-8").replace(" ", "").splitlines()
    assert lines[0] == "|Model|Representation|4-shot|16-shot|"
    assert lines[2:4] == ["|mini|indices|60.00|**70.00**|", "|mini|match|90.00|–|"]


def test_the_evidence_has_both_scores_and_the_dropped_share(tmp_path, charts):
    save_run(tmp_path / "runs", "mini", "am_indices 4", 90, noise=0, refused=range(6))
    save_run(tmp_path / "runs", "mini", "am_concrete 4", 60, noise=0)
    report(tmp_path / "runs", tmp_path / "report")
    [row] = [row for row in read_rows(tmp_path / "report", "evidence") if row["Finding"] == "1"]
    assert [row["First score"], row["First parsed"], row["First dropped"]] == ["72.00", "90.00", "20.00"]
    assert [row["Model"] for row in read_rows(tmp_path / "report", "findings")] == ["mini"]


def test_the_documents_table_reproduces_the_runs_scores(study):
    rows = read_rows(study / "report", "documents")
    for saved in (saved for saved in find_runs(study / "runs").runs if saved.model != "incomplete"):
        run_rows = [row for row in rows if row["run"] == saved.label]
        assert len({(row["document"], row["trial"]) for row in run_rows}) == saved.documents * saved.trials
        scores = []
        for trial in {row["trial"] for row in run_rows}:
            correct, predicted, gold = (
                sum(int(row[f"{saved.metric}_{name}"]) for row in run_rows if row["trial"] == trial)
                for name in ("correct", "predicted", "gold")
            )
            scores.append(2 * correct / (predicted + gold))
        assert sum(scores) / len(scores) == pytest.approx(saved.scores[saved.metric])


def test_the_documents_table_attributes_counts_to_the_right_document(study):
    [saved] = find_runs(study / "runs/twin").runs
    expected = {sample.id: len(sample.document["passages"][0]["tags"]) for sample in saved.samples()}
    rows = [row for row in read_rows(study / "report", "documents") if row["model"] == "twin"]
    assert {row["document"]: int(row["micro_f1_gold"]) for row in rows} == expected


def test_f1_is_undefined_for_a_document_without_gold_or_predicted_items(study):
    rows = [row for row in read_rows(study / "report", "documents") if row["problem"] == "ape"]
    assert {row["binary_f1"] for row in rows if row["binary_f1_gold"] == row["binary_f1_predicted"] == "0"} == {""}


def test_error_types_are_given_by_representation(study):
    rows = [row["Run"] for row in read_rows(study / "report", "errors_am") if row["Model"] == "good"]
    assert rows == ["concrete, 0-shot", "indices, 4-shot"]


def test_refusals_and_off_format_responses_are_counted(study):
    rows = read_rows_by_model(study / "report", "errors_am")
    assert 0 < float(rows[MARKUP_NAME]["Refused"]) < float(rows[MARKUP_NAME]["Unreadable"])
    assert float(rows[MARKUP_NAME]["Off format"]) > float(rows[MARKUP_NAME]["Unreadable"])
    assert float(rows["good"]["Off format"]) == 0


def test_a_cell_that_exceeds_the_context_window_is_listed(study):
    assert [row["Exemplars"] for row in read_rows(study / "report", "runs") if "exceeds" in row["Remark"]] == ["16"]


def test_an_incomplete_run_is_named_and_in_no_table(study):
    assert "incomplete" in (study / "report/index.html").read_text("utf-8")
    assert not any("incomplete" in path.read_text("utf-8") for path in (study / "report/tables").iterdir())


def test_two_submissions_give_no_interval_and_no_test(study, tmp_path, charts):
    result = report(study / "runs/pilot", tmp_path / "report")
    assert result.rankings[0].rows[0][:4] == ["pilot (wording 2)", Score(1), None, "not tested"]
    assert "95% intervals" not in result.page.read_text("utf-8")


@pytest.mark.parametrize("name", ["ranking_am", "table1", "breakdown_am", "errors_am", "runs"])
@pytest.mark.parametrize("expected", [TWIN, TRAINED, "from 68.1 to 54.8"])
def test_tables_state_deviations_from_the_protocol(study, name, expected):
    assert expected in (study / f"report/tables/{name}.md").read_text("utf-8")


@pytest.mark.parametrize("name", ["models", "dollars", "tokens", "figure3", "figure4", "figure5"])
@pytest.mark.parametrize("extension", ["pdf", "png"])
def test_figures_are_exported(study, name, extension):
    assert (study / f"report/figures/{name}.{extension}").read_bytes()[1:4] == extension.upper().encode()


@pytest.mark.slow
def test_a_worker_process_renders_the_same_page(study, tmp_path, monkeypatch):
    monkeypatch.setitem(report.__globals__, "_MIN_DOCUMENTS_FOR_WORKER", 0)
    page = report(study / "runs", tmp_path / "report").page
    assert page.read_text("utf-8") == (study / "report/index.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("preamble", [ONE_COLUMN, TWO_COLUMNS])
def test_the_latex_tables_fit_the_page(study, tmp_path, preamble):
    sources = [path.read_text("utf-8") for path in (study / "report/tables").glob("*.tex")]
    assert compile_tables(sources, tmp_path, preamble) == []


def test_a_part_of_rrv2_has_its_own_majority_score_and_no_published_rows(rrv2, tmp_path, charts):
    [outcome] = sweep(models="baseline-majority", tasks="rrv2_am_bio", samples=[6, 16], output=tmp_path / "runs")
    result = report(tmp_path / "runs", tmp_path / "report")
    assert [row[0] for row in result.best[0].rows] == ["baseline-majority"]
    tags = "".join(sample.document["passages"][0]["tags"] for sample in outcome.run.samples())
    assert f"majority class would score {100 * tags.count('O') / len(tags):.1f}." in result.rankings[0].caption


def test_all_of_rrv2_has_the_published_rows_and_the_spread_over_prompts(rrv2, tmp_path, charts):
    options = {"vary": True, "trials": 1}
    sweep(models="baseline-majority", tasks="rrv2_am_bio", exemplars=[0], metadata=options, output=tmp_path / "runs")
    rows = {row[0]: row[1:5] for row in report(tmp_path / "runs", tmp_path / "report").best[0].rows}
    assert rows["MLMC (published)"] == [None, None, Score(0.7135), Score(0.3281)]
    assert rows["GPT-4, symbolic (published)"] == [Score(0.7063, 0.0021), Score(0.4985, 0.0096), None, None]
    [spread] = read_rows(tmp_path / "report", "prompts_am")
    assert float(spread["95% interval low"]) <= float(spread["Spread"]) < float(spread["95% interval high"])
    assert list(spread)[-5:] == [f"Wording {number}" for number in range(1, 6)]


def test_runs_of_release_0_1_open_with_dashes_for_what_they_lack(study, tmp_path, charts):
    result = report([TESTS / "released/study", study / "runs/twin"], tmp_path / "report")
    assert result.problems == []
    assert read_rows_by_model(tmp_path / "report", "runs")["fake"]["Off format"] == ""
    assert "task versions 1 and" in (tmp_path / "report/tables/runs.md").read_text("utf-8")


@pytest.mark.parametrize("name", ["study", "published"])
def test_runs_of_release_0_2_open(tmp_path, charts, name):
    assert report(TESTS / "golden" / name, tmp_path / "report").rankings


@pytest.mark.parametrize("metric", ["micro_f1", "span_f1"])
def test_a_task_may_have_a_single_metric(study, tmp_path, charts, metric):
    shutil.copytree(study / "runs/twin", tmp_path / "runs")
    [path] = (tmp_path / "runs").rglob("results_*.json")
    results = json.loads(path.read_text("utf-8"))
    for task, row in results["results"].items():
        results["results"][task] = {f"{metric},none": row[f"{metric},none"]}
    path.write_text(json.dumps(results), "utf-8")
    assert report(tmp_path / "runs", tmp_path / "report").rankings[0].headings[1] == metric
    [ranking, _] = report([tmp_path / "runs", study / "runs/good"], tmp_path / "report").rankings
    assert ("twin sample_am_indices 4-shot has no micro_f1" in ranking.caption) == (metric != "micro_f1")


@pytest.mark.parametrize(
    ("model", "cell", "value"),
    [
        ("mini", "ape_match 4", 90),
        ("mini", "am_bio 0", 0),
        ("mini", "am_bio max", 100),
        ("baseline-oracle", "am_bio 0", 100),
    ],
)
def test_a_degenerate_study_has_a_report(tmp_path, model, cell, value):
    save_run(tmp_path / "runs", model, cell, value, noise=0)
    assert report(tmp_path / "runs", tmp_path / "report").page.is_file()


def test_imported_responses_are_ranked_like_a_baseline(study, tmp_path, charts):
    [saved] = find_runs(study / "runs/twin").runs
    records = [json.dumps({"id": sample.id, "replies": sample.replies}) for sample in saved.samples()]
    (tmp_path / "responses.jsonl").write_text("\n".join(records), "utf-8")
    score("sample_am_indices", tmp_path / "responses.jsonl", name="imported", output=tmp_path / "runs")
    [ranking] = report([study / "runs/twin", tmp_path / "runs"], tmp_path / "report").rankings
    assert {row[0]: row[3] for row in ranking.rows}["imported"] == "baseline"


@pytest.mark.slow
def test_the_trained_baseline_without_paragraphs_has_no_caveat(tmp_path, charts):
    options = {"paragraphs": False}
    sweep(models="baseline-trained", tasks="sample_am_bio", exemplars=[0], metadata=options, output=tmp_path / "runs")
    assert "paragraph breaks" not in report(tmp_path / "runs", tmp_path / "report").page.read_text("utf-8")


def test_a_run_without_samples_is_listed_but_not_ranked(study, tmp_path):
    shutil.copytree(study / "runs/twin", tmp_path / "runs", ignore=shutil.ignore_patterns("samples_*"))
    result = report(tmp_path / "runs", tmp_path / "report")
    assert result.rankings == []
    assert "--log_samples" in result.problems[0]
    assert float(read_rows_by_model(tmp_path / "report", "runs")[TWIN]["Score"]) > 80


def test_a_report_without_text_has_the_same_tables_and_no_sentence_of_the_corpus(study, tmp_path, charts):
    directory = shutil.copytree(study / "report", tmp_path / "report")  # an earlier report's text must be removed too
    report(study / "runs", directory, without_text=True)
    for table in (study / "report/tables").glob("*.csv"):
        assert (directory / "tables" / table.name).read_bytes() == table.read_bytes(), table.name

    corpus = load_corpus("sample", None)
    lines = {line for pair in corpus.test() + corpus.dev() for part in pair["passages"] for line in part["lines"]}
    prefixes = {json.dumps(line)[1:25].encode() for line in [*lines, REFUSAL] if len(line) > 30}

    def find_leaks(root):
        content = b"".join(path.read_bytes() for path in root.rglob("*") if path.is_file())
        return [prefix for prefix in prefixes if prefix in content]

    assert find_leaks(study / "report")
    assert find_leaks(directory) == []
    assert str(study) not in (directory / "index.html").read_text("utf-8")
    with pytest.raises(ArgevalError, match="would replace the runs"):
        report(directory, directory)
    assert len(find_runs(directory).runs) == 12


def test_only_a_report_is_overwritten(study, tmp_path):
    with pytest.raises(ArgevalError, match="not a report's"):
        report(study / "runs", study / "runs")
    directory = shutil.copytree(study / "report", tmp_path / "report")
    (directory / "runs").mkdir()
    with pytest.raises(ArgevalError, match="not a report's"):
        report(study / "runs", directory, without_text=True)


@pytest.mark.slow
def test_the_demo_needs_no_corpus_key_or_torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "import sys; from harness_ext.cli import main; sys.exit(main(['demo']) or 'torch' in sys.modules)"
    process = run("python", "-c", code, ARGEVAL_DATA="")
    assert process.returncode == 0, process.stderr
    assert all(f"baseline-{name}" in process.stdout for name in ("random", "majority", "trained", "oracle"))
    assert (tmp_path / "argeval-demo/report/index.html").is_file()
    assert not (tmp_path / "cache/data").exists()
