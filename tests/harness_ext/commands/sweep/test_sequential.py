"""`preset: findings` and `comparisons`, against an endpoint whose true scores are known."""

import random
import threading

import pytest

from harness_ext import ArgevalError, sweep
from harness_ext.analysis.findings import evaluate_findings
from harness_ext.analysis.run_statistics import RunStatistics
from harness_ext.cli import main
from harness_ext.runs.finding import find_runs
from support.running import start, wait_until

MODEL = "openai-chat:model=fake,input_price=1,output_price=1"
TASKS = ["custom_am_indices", "custom_am_indices_plain"]
LINES = [("B-{role}", "B-1"), ("I-{role}", "I-1"), ("O", "O"), ("B-{role}", "B-2")]


def write_corpus(path, pairs):
    def format_line(pair, role, number):
        tag, link = LINES[number]
        words = f"{role} {path.stem} {pair} says thing {number}."
        return "\t".join([words, tag.format(role=role), link, role, f"{path.stem}{pair}"])

    rows = (
        "\n".join(format_line(pair, role, number) for role in ("Review", "Reply") for number in range(4))
        for pair in range(pairs)
    )
    path.write_text("\n\n".join(rows) + "\n")
    return str(path)


def generate_answer(prompt, index):
    """Always right on numbered lines with exemplars, never on plain ones, and at random without exemplars."""
    if " dev " not in prompt:
        return random.Random(prompt).choice(["(1)", "(3)", "(0) (2)", "none"])
    return "(0) 1\n(3)" if "\n0) " in prompt else "(1) 2 3"


@pytest.fixture
def options(tmp_path, endpoint):
    endpoint.answer = generate_answer
    files = {"data": write_corpus(tmp_path / "test.txt", 30), "exemplar_data": write_corpus(tmp_path / "dev.txt", 4)}
    return {"models": MODEL, "tasks": TASKS, "exemplars": [0, 4], "metadata": files, "output": tmp_path / "runs"}


def get_document_counts(outcomes):
    return {(o.task.removeprefix("custom_"), o.exemplars): o.run and o.run.documents for o in outcomes}


COUNTS = {("am_indices", 4): 30, ("am_indices_plain", 4): 30, ("am_indices", 0): 60, ("am_indices_plain", 0): 60}


def test_only_inconclusive_comparisons_are_extended_and_the_report_agrees(options, endpoint):
    assert [outcome.estimate.requests for outcome in sweep(**options, preset="findings", dry_run=True)] == [60] * 4
    outcomes = sweep(**options, preset="findings")
    assert get_document_counts(outcomes) == COUNTS
    assert outcomes.bills["fake"].new_responses == endpoint.choice_count == 180
    assert outcomes.bills["fake"].reused_responses == 0
    runs = find_runs(options["output"]).runs
    assert {(run.trials, run.options["vary"], run.error_share) for run in runs} == {(1, True, 0.25), (1, True, 0.75)}
    conclusions = outcomes.conclusions
    verdicts = [comparison.verdict for comparison in conclusions.comparisons]
    assert verdicts == ["inconclusive", "first is better", "first is better", "second is better"]
    assert "more), and this sweep has only 60." in str(conclusions)
    [findings], reported = conclusions.findings.values(), evaluate_findings(runs, RunStatistics())
    assert [finding.verdict for finding in findings] == ["cannot tell", "does not hold", "not tested", "not tested"]
    differences = [item.difference for finding in reported for claim in finding.claims for item in claim.evidence]
    assert differences == [comparison.result for comparison in conclusions.comparisons]

    assert {outcome.status for outcome in sweep(**options, preset="findings")} == {"already done"}
    assert endpoint.choice_count == 180


@pytest.mark.slow
def test_a_budget_stops_the_sweep_and_a_larger_one_resumes_it(options, endpoint):
    stopped = sweep(**options, preset="findings", budget=0.03)
    assert "over budget" in {outcome.status for outcome in stopped}
    assert stopped.total_dollars <= 0.03
    assert "If none of them stops early, they take about" in str(stopped.conclusions)
    assert get_document_counts(sweep(**options, preset="findings", budget=5)) == COUNTS
    assert endpoint.choice_count == 180


@pytest.mark.slow
def test_a_killed_sweep_resumes(options, endpoint, tmp_path):
    options |= {"models": f"{MODEL},num_concurrent=1", "output": str(options["output"]), "preset": "findings"}
    (file := tmp_path / "study.yaml").write_text(str(options))
    killed = threading.Event()
    endpoint.answer = lambda prompt, index: (index < 140 or killed.wait(120)) and generate_answer(prompt, index)
    with start("argeval", "sweep", file) as process:
        wait_until(lambda: endpoint.choice_count >= 140 or process.poll() is not None)
        process.kill()
        killed.set()
    resumed = sweep(file)
    assert get_document_counts(resumed) == COUNTS
    assert 0 < resumed.bills["fake"].new_responses < 50


def test_a_pilot_under_a_small_limit_is_not_conclusive_for_the_study(options):
    options |= {"exemplars": 4, "preset": "findings"}
    assert set(get_document_counts(sweep(**options, limit=12)).values()) == {12}
    outcomes = sweep(**options)
    assert set(get_document_counts(outcomes).values()) == {30}
    assert outcomes.bills["fake"].new_responses == 36


def test_amr_is_skipped_without_graphs_and_a_baseline_runs_once_per_problem(endpoint, tmp_path):
    models = [MODEL, "baseline-majority"]
    outcomes = sweep(models=models, preset="findings", tasks="sample_paper", limit=1, output=tmp_path, dry_run=True)
    skipped = [outcome.task for outcome in outcomes if "no AMR graphs" in outcome.reason]
    assert sorted(skipped) == ["sample_am_amr", "sample_am_amr_text"]
    planned = [outcome.model for outcome in outcomes if outcome.status == "to do"]
    assert planned == ["fake"] * 25 + ["baseline-majority"] * 2


def test_user_comparisons_select_their_tasks_and_models(options):
    del options["tasks"], options["exemplars"]
    sides = [{"task": TASKS[0], "model": "Baseline-Random"}, {"task": TASKS[0], "model": "fake"}]
    outcomes = sweep(**options | {"models": [MODEL, "baseline-random", "baseline-oracle"]}, comparisons=[sides])
    assert [(outcome.model, outcome.status, outcome.run and outcome.run.documents) for outcome in outcomes] == [
        ("baseline-random", "done", 30),
        ("fake", "done", 30),
        ("baseline-oracle", "skipped", None),
    ]
    assert [comparison.verdict for comparison in outcomes.conclusions.comparisons] == ["second is better"]


def test_the_compare_flag_prints_a_verdict(tmp_path, capsys):
    arguments = ["--model", "baseline-oracle", "--output", str(tmp_path)]
    assert main(["sweep", *arguments, "--compare", "sample_am_bio", "sample_am_json"]) == 0
    assert "sample_am_json 4-shot: within two points. 100.0 against 100.0" in capsys.readouterr().out


def test_a_comparison_may_name_values_of_a_generation_axis(options, endpoint):
    options |= {"tasks": TASKS[0], "exemplars": 4, "limit": 10, "gen_kwargs": {"top_p": [0.5, 0.7, 0.9]}}
    sweep(**options, comparisons=[[{"top_p": 0.5}, {"top_p": 0.9}]])
    assert {body["top_p"] for body in endpoint.requests} == {0.5, 0.9}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"comparisons": [["fak", 4]]}, "Did you mean 'fake'"),
        ({"comparisons": [["fake", "fake"]]}, "same cell on both sides"),
        ({"comparisons": [[{"schema": True}, {"schema": False}]]}, "options with no effect"),
        ({"comparisons": [["custom_am_bio", "custom_ape_json"]]}, "differ in problem"),
        ({"comparisons": [["custom_paper", "custom_am_bio"]]}, "matches several"),
        ({"comparisons": [[{"exemplars": -1}, 4]]}, "integer >= 0"),
        ({"comparisons": [[{"wordng": 1}, 4]]}, "Did you mean 'wording'"),
        ({"comparisons": [["fake"]]}, "comparisons"),
        ({"preset": "findings", "models": "baseline-random"}, "nothing to compare"),
        ({"preset": "findings", "models": "openai-chat:model=fake,input_price=9000,output_price=1"}, "budget=50"),
    ],
)
def test_an_invalid_design_is_rejected_before_any_request(options, endpoint, overrides, message):
    with pytest.raises(ArgevalError, match=message):
        sweep(**options | overrides)
    assert endpoint.choice_count == 0
