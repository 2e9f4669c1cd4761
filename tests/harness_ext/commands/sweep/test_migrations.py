"""Study directories of 0.1.0 and 0.2.0."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from harness_ext import sweep
from harness_ext.runs.finding import find_runs

TESTS = Path(__file__).parents[3]
MOCK = "openai-chat:model=mock,input_price=1,output_price=2"
GOLDEN_DOLLARS = 0.0119955  # as 0.2.0 counts the directory, with the open batch


@pytest.fixture
def study(tmp_path, endpoint):
    endpoint.models = [{"id": "mock"}]
    return shutil.copytree(TESTS / "golden" / "study", tmp_path / "study")


def run_sweep(study, model, **options):
    defaults = {"tasks": "sample_am_indices", "exemplars": 0, "limit": 4, "metadata": {"trials": 2}}
    return sweep(models=model, output=study, **defaults | options)


def find_mock_run(study):
    [run] = find_runs(study / "mock" / "sample_am_indices_0shot").runs
    return run


def list_responses(run):
    return [sample.replies for sample in run.samples()]


def remove_store(study, backend, sweep_cell, **model_arguments):
    """Leave the finished run as the only copy of its responses, as 0.1.0 and 0.2.0's stock back ends did."""
    shutil.rmtree(study / "argeval-replies")
    path = find_mock_run(study).results_file
    results = json.loads(path.read_bytes())
    results["config"] |= {"model": backend, "model_args": {"model": "mock"} | model_arguments, "sweep_cell": sweep_cell}
    path.write_text(json.dumps(results))


def test_a_finished_cell_is_scored_again_without_a_request(study, endpoint):
    expected = list_responses(find_mock_run(study))
    [outcome] = run_sweep(study, f"{MOCK},reuse=true")
    assert outcome.status == "scored again"
    assert outcome.run.signature["version"] == "3"
    assert list_responses(outcome.run) == expected
    assert run_sweep(study, f"{MOCK},reuse=true")[0].status == "already done"
    assert endpoint.prompt_tokens == 0


def test_a_run_keeps_its_directory_when_an_option_becomes_an_axis(study):
    directory = find_mock_run(study).results_file.parent
    [outcome] = run_sweep(study, f"{MOCK},reuse=true", metadata={"trials": [2]})
    assert outcome.run.results_file.parent == directory


@pytest.mark.parametrize(("backend", "sweep_cell"), [("openai-chat", "0123"), ("local-chat-completions", "01/23/45")])
def test_responses_that_only_a_run_holds_are_imported(study, endpoint, backend, sweep_cell):
    expected = list_responses(find_mock_run(study))
    url = endpoint.url + "/chat/completions" * (backend != "openai-chat")
    remove_store(study, backend, sweep_cell, base_url=url)
    if backend != "openai-chat":
        wrap_prompts_in_messages(find_mock_run(study))
    model = f"{backend}:model=mock,base_url={url}"
    assert run_sweep(study, model, limit=5, dry_run=True)[0].estimate.responses == 2
    assert "reuse=true" in run_sweep(study, model)[0].reason
    [outcome] = run_sweep(study, f"{model},reuse=true")
    assert list_responses(outcome.run) == expected
    assert outcome.run.signature["reuse"] == "true"
    assert endpoint.choice_count == 0
    assert run_sweep(study, f"{model},reuse=true", limit=5).bills["mock"].new_responses == 2


def to_chat_prompt(text):
    return json.dumps([{"role": "user", "content": text}], ensure_ascii=False)


def wrap_prompts_in_messages(run):
    lines = [json.loads(line) for line in run.samples_file.read_bytes().splitlines()]
    for line, saved in zip(lines, run.prompts(), strict=True):
        line["arguments"]["gen_args_0"]["arg_0"] = to_chat_prompt(saved.prompt)
        line["arguments"]["gen_args_0"]["arg_1"]["seed"] = 1234
    run.samples_file.write_text("\n".join(map(json.dumps, lines)))


def test_another_models_run_is_not_imported(study, endpoint):
    remove_store(study, "openai-chat", "0123", seed=7)
    assert run_sweep(study, f"{MOCK},reuse=true").bills["mock"].new_responses == 8


def test_responses_of_an_interrupted_stock_cell_are_imported(study, endpoint):
    run, url = find_mock_run(study), f"{endpoint.url}/chat/completions"
    generation = json.loads(run.samples_file.read_bytes().splitlines()[0])["arguments"]["gen_args_0"]["arg_1"]
    key_parts = [
        f"local-chat-completions {[('base_url', url), ('model', 'stock')]}",
        hashlib.sha256(to_chat_prompt(next(run.prompts()).prompt).encode()).hexdigest(),
        json.dumps(generation | {"seed": 1235}, sort_keys=True),
    ]
    key = hashlib.sha256("\0".join(key_parts).encode()).hexdigest()[:12]
    line = {"type": "unfinished-1", "key": key, "trial": 1, "text": "(1) 2", "truncated": False}
    (study / "stock" / ".sample_am_indices_0shot.unfinished.jsonl").write_text(json.dumps(line))
    [outcome] = run_sweep(study, f"local-chat-completions:model=stock,base_url={url},reuse=true")
    assert list_responses(outcome.run)[0][1] == "(1) 2"
    assert endpoint.choice_count == 7


def test_spending_of_0_2_0_counts(study):
    [outcome] = outcomes = run_sweep(study, f"{MOCK},reuse=true", limit=6, budget=0.01)
    assert outcome.status == "over budget"
    assert outcomes.total_dollars == pytest.approx(GOLDEN_DOLLARS)


@pytest.mark.parametrize(("arguments", "options"), [("", {"budget": 0.16}), (",max_cost=0.16", {})])
def test_spending_of_0_1_0_counts_and_its_runs_are_archived(tmp_path, endpoint, arguments, options):
    study = shutil.copytree(TESTS / "released" / "study", tmp_path / "study")
    model = "openai-chat:model=fake,input_price=100,output_price=100"
    [outcome] = outcomes = run_sweep(study, model + arguments, **options)
    assert outcome.status == "over budget"
    assert outcomes.total_dollars == pytest.approx(0.0597 + 0.091)
    outcomes = run_sweep(study, model)
    assert [run.signature["version"] for run in find_runs(study / "fake" / ".earlier").runs] == ["1"]
    assert run_sweep(study, model).total_dollars == pytest.approx(0.0597 + 0.091 + outcomes.bills["fake"].dollars)
