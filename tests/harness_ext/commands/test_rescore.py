import json
import shutil
from pathlib import Path

import pytest
from lm_eval import simple_evaluate
from lm_eval.loggers import EvaluationTracker

from harness_ext import ArgevalError, rescore, score, sweep
from harness_ext.cli import main
from harness_ext.runs.finding import find_runs
from harness_ext.runs.publishing import publish_runs
from harness_ext.runs.run import get_signature_differences

TESTS = Path(__file__).parents[2]
EXAMPLE = TESTS.parent / "docs" / "example"
OLD_RUNS = {"0.1.0": "released/study/fake/sample_am_indices_0shot", "0.2.0": "golden/study/baseline-random"}


@pytest.fixture(scope="module")
def current_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("current")
    sweep(models="baseline-random", tasks="sample_am_indices", exemplars=1, output=directory)
    return directory / "baseline-random"


@pytest.fixture
def run(current_study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return find_runs(shutil.copytree(current_study, "study")).runs[0]


@pytest.fixture(params=[*OLD_RUNS, "current"])
def run_of_any_release(request, current_study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = TESTS / OLD_RUNS[request.param] if request.param in OLD_RUNS else current_study
    return find_runs(shutil.copytree(source, "study")).runs[0]


def edit_samples(run, change):
    samples = [json.loads(line) for line in run.samples_file.read_text("utf-8").splitlines()]
    change(samples)
    run.samples_file.write_text("\n".join(map(json.dumps, samples)))


def test_a_run_is_verified_and_left_unchanged(run, capsys):
    before = {path: path.read_bytes() for path in Path("study").rglob("*.*")}
    assert main(["score", "study", "--json", "--breakdown"]) == 0
    [rescored] = json.loads(capsys.readouterr().out)["runs"]
    assert rescored["same_parser"]
    assert {name: rescored["scores"][name] for name in run.scores} == pytest.approx(run.scores)
    assert {"precision_spans", "micro_f1_reply", "errors_missed", "vote_micro_f1"} <= rescored["breakdown"].keys()
    assert before == {path: path.read_bytes() for path in Path("study").rglob("*.*")}


def test_a_samples_file_is_scored_with_or_without_its_task(run):
    assert score("sample_am_indices", run.samples_file)["span_f1"] == run.scores["span_f1"]
    assert rescore(run.samples_file).runs[0].scores["span_f1"] == run.scores["span_f1"]
    with pytest.raises(ArgevalError, match="not this task's"):
        score("sample_ape_indices", run.samples_file)


@pytest.mark.parametrize("metric", ["micro_f1", "span_f1", "micro_f1_std", "unreadable"])
def test_a_falsified_score_fails_under_any_parser_version(run_of_any_release, metric, capsys):
    results = json.loads(run_of_any_release.results_file.read_text())
    results["results"][run_of_any_release.task][f"{metric},none"] = 1
    run_of_any_release.results_file.write_text(json.dumps(results))
    assert main(["score", "study", "--output", "copy"]) == 1
    output, errors = capsys.readouterr()
    assert f"{metric} was 1.00000 and is 0." in output
    assert "the saved scores do not follow" in errors
    assert not Path("copy").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (list.pop, "half-written"),
        (lambda samples: samples.__setitem__(0, samples[1]), "is repeated"),
        (lambda samples: samples.append(samples[1]), "is repeated"),
        (lambda samples: samples[0].pop("span_f1"), "is damaged"),
        (lambda samples: samples[0]["micro_f1"]["trials"].append([[1, 1, 1]]), "is damaged"),
        (lambda samples: samples[0]["micro_f1"]["trials"][0].__setitem__(0, [1, "9", 9]), "is damaged"),
        (lambda samples: samples[0]["resps"][0].append("none"), "is damaged"),
        (lambda samples: samples[0]["resps"][0].__setitem__(0, 7), "is damaged"),
        (lambda samples: samples[0]["doc"]["passages"][0].pop("role"), "is damaged"),
        (lambda samples: samples[0]["doc"]["passages"][0]["lines"].append("More."), "is damaged"),
        (lambda samples: samples[0]["doc"]["passages"][0]["lines"].reverse(), "other text or labels"),
    ],
)
def test_a_damaged_samples_file_fails(run_of_any_release, change, message):
    edit_samples(run_of_any_release, change)
    [failure] = rescore("study").failures
    assert message in failure


@pytest.mark.parametrize("damage", ["truncate results", "delete results", "delete samples"])
def test_a_half_written_run_fails_beside_a_complete_one(run, damage):
    shutil.copytree("study", "complete")
    if damage == "truncate results":
        run.results_file.write_bytes(run.results_file.read_bytes()[:500])
    else:
        (run.results_file if damage == "delete results" else run.samples_file).unlink()
    assert main(["score", "study", "complete"]) == 1


def test_an_edited_response_is_named(run, capsys):
    edit_samples(run, lambda samples: samples[0]["resps"][0].__setitem__(0, "none"))
    assert main(["score", "study"]) == 1
    assert "differ in 1 of 18 documents: test-" in capsys.readouterr().out


def test_a_macro_f1_over_absent_classes_is_verified_as_its_release_computed_it(tmp_path):
    [run] = find_runs(shutil.copytree(TESTS / OLD_RUNS["0.2.0"], tmp_path / "study")).runs
    counts = [[1, 1, 1], [0, 0, 0], [1, 1, 1]]
    edit_samples(run, lambda samples: [sample["macro_f1"].update(trials=[counts] * run.trials) for sample in samples])
    results = json.loads(run.results_file.read_text())
    results["results"][run.task] |= {"macro_f1,none": 2 / 3, "macro_f1_stderr,none": 0.0}
    run.results_file.write_text(json.dumps(results))
    assert rescore(tmp_path).failures == []


def test_a_run_of_task_version_1_is_rescored_and_keeps_its_version(tmp_path):
    assert rescore(TESTS / "released/study", output=tmp_path / "rescored").failures == []
    outcome = rescore(tmp_path / "rescored")
    assert outcome.failures == []
    assert [rescored.same_parser for rescored in outcome.runs] == [True] * 3
    assert [rescored.run.signature["version"] for rescored in outcome.runs] == ["1"] * 3


def test_a_rescored_run_of_task_version_2_is_fully_comparable_with_a_new_one(tmp_path, endpoint):
    source = TESTS / "golden/study/mock/sample_am_indices_0shot"
    options = {"exemplars": 0, "limit": 2, "metadata": {"trials": 2}}
    [outcome] = sweep(models="openai-chat", tasks="sample_am_indices", output=tmp_path / "new", **options)
    assert get_signature_differences(find_runs(source).runs[0], outcome.run).keys() == {"version", "parser"}
    rescore(source, output=tmp_path / "rescored")
    assert get_signature_differences(find_runs(tmp_path / "rescored").runs[0], outcome.run) == {}


def test_the_output_of_predict_only_is_scored(tmp_path, capsys):
    tracker = EvaluationTracker(output_path=str(tmp_path / "predicted"))
    results = simple_evaluate("baseline-oracle", tasks=["sample_am_bio"], predict_only=True, evaluation_tracker=tracker)
    samples = results.pop("samples")
    tracker.save_results_aggregated(results, samples)
    tracker.save_results_samples("sample_am_bio", samples["sample_am_bio"])
    assert "argeval score" in find_runs(tmp_path / "predicted").problems[0]
    assert main(["score", str(tmp_path / "predicted"), "--output", str(tmp_path / "scored")]) == 0
    assert "100.00" in capsys.readouterr().out
    assert find_runs(tmp_path / "scored").runs[0].scores["span_f1"] == 1
    assert rescore(tmp_path / "scored").failures == []


def test_a_published_two_stage_study_is_restored_from_the_corpus(run):
    metadata = {"am_run": run.samples_file}
    sweep(models="baseline-random", tasks="sample_ape_two_stage", exemplars=0, metadata=metadata, output="second")
    publish_runs(find_runs(["study", "second"]), Path("public"))
    shutil.rmtree("study")
    outcome = rescore("public", output="restored")
    assert outcome.failures == []
    assert [rescored.changes for rescored in outcome.runs] == [{}] * 2
    assert all(find_runs("restored").runs[0].samples()[0].document["passages"][0]["lines"])


def test_a_users_task_is_loaded_only_from_a_named_directory(tmp_path):
    sweep(models="baseline-oracle", tasks="sample_am_lengths", include_path=EXAMPLE, output=tmp_path / "own")
    assert "--include_path" in rescore(tmp_path / "own").failures[0]
    assert rescore(tmp_path / "own", include_path=EXAMPLE).runs[0].scores["micro_f1"] == 1
