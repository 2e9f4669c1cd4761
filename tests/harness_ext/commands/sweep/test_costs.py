import gc
import shutil
from pathlib import Path

import pytest

from harness_ext import ArgevalError, sweep
from harness_ext.cli import main
from harness_ext.response import Response
from support.endpoint import make_error
from support.running import evaluate, start

PRICED = "openai-chat:model=fake,input_price=100,output_price=100"
EXPENSIVE = "openai-chat:model=fake,input_price=20000,output_price=20000"
STOCK = "local-chat-completions:model=fake,base_url={}/chat/completions"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_sweep(models=PRICED, trials=2, **options):
    return sweep(models=models, metadata={"trials": trials}, **{"tasks": "sample_am_indices", "limit": 4} | options)


def get_billed_dollars(endpoint):
    return (endpoint.prompt_tokens + endpoint.output_tokens) * 100 / 1e6


@pytest.mark.parametrize("template", ["openai-chat:model=fake", STOCK])
def test_no_stored_response_is_requested_again(template, endpoint, monkeypatch):
    model = template.format(endpoint.url)

    def count_new_responses(**options):
        previous_count = endpoint.choice_count
        [outcome] = outcomes = run_sweep(**{"models": model} | options)
        [usage] = outcomes.bills.values()
        assert outcome.reason == ""
        assert usage.new_responses == endpoint.choice_count - previous_count
        assert usage.new_responses + usage.reused_responses == outcome.run.documents * outcome.run.trials
        assert all(len(set(sample.replies)) == outcome.run.trials for sample in outcome.run.samples())
        return usage.new_responses

    assert [count_new_responses(limit=limit) for limit in (4, 6, 2, 6, 6)] == [8, 4, 0, 0, 0]
    assert count_new_responses(limit=6, trials=3) == 6
    assert count_new_responses(models=f"{model},max_length=90000,timeout=50") == 0
    shutil.copytree("argeval-runs", "moved")
    monkeypatch.setenv("ARGEVAL_CACHE", "another-cache")
    assert count_new_responses(limit=5, trials=3, output="moved") == 0
    assert count_new_responses(gen_kwargs="temperature=0.5") == 8


def test_reuse_false_requests_new_responses_once(endpoint):
    models = [PRICED, f"{PRICED},reuse=false", f"{PRICED},reuse=false"]
    assert [run_sweep(model).bills["fake"].new_responses for model in models] == [8, 8, 0]


def test_responses_of_an_lm_eval_run_are_reused(endpoint):
    evaluate("openai-chat", "sample_am_indices", "model=fake", limit=3, num_fewshot=4, metadata={"trials": 2})
    assert run_sweep().bills["fake"].new_responses == 2


def test_a_stock_backend_resumes_an_interrupted_cell(endpoint):
    model = STOCK.format(endpoint.url)
    endpoint.fault = lambda *_: make_error(401, "Expired") if endpoint.choice_count >= 4 else None
    assert run_sweep(model)[0].status == "failed"
    endpoint.fault = lambda *_: None
    assert run_sweep(model)[0].status == "done"
    assert endpoint.choice_count == 8
    assert [path.name for path in Path("argeval-runs/fake").iterdir()] == ["sample_am_indices_4shot"]


@pytest.mark.parametrize(("reuse", "expected_count"), [("true", 0), ("false", 8)])
def test_a_cell_is_not_done_after_the_weights_change(endpoint, reuse, expected_count):
    endpoint.models = [{"id": "fake", "root": "/weights/first"}]
    run_sweep()
    endpoint.models = [{"id": "fake", "root": "/weights/second"}]
    [stopped] = run_sweep()
    assert stopped.status == "failed"
    assert "reuse=true" in stopped.reason
    assert run_sweep(f"{PRICED},reuse={reuse}").bills["fake"].new_responses == expected_count
    assert run_sweep(f"{PRICED},reuse={reuse}")[0].status == "already done"


def test_a_finished_cell_keeps_no_response_in_memory(endpoint):
    endpoint.answer = lambda *_: "(1) as a marker"
    gc.disable()
    try:
        run_sweep(exemplars=[0, 1])
        assert not [value for value in gc.get_objects() if type(value) is Response and "as a marker" in value]
    finally:
        gc.enable()


def test_an_extended_cell_leaves_no_archived_copy(endpoint):
    run_sweep()
    run_sweep(limit=6)
    assert not Path("argeval-runs/fake/.earlier").exists()


@pytest.mark.parametrize(("is_local", "expected_count"), [(True, 8), (False, 0)])
def test_a_new_name_is_a_new_model_only_on_a_local_server(endpoint, monkeypatch, is_local, expected_count):
    monkeypatch.setattr("harness_ext.commands.sweep.model.is_local_url", lambda url: is_local)
    run_sweep({"model": "openai-chat", "name": "first"})
    assert run_sweep({"model": "openai-chat", "name": "second"}).bills["second"].new_responses == expected_count


def test_a_dry_run_gives_a_local_model_no_price(endpoint):
    endpoint.models = [{"id": "deepseek-r1:8b"}]
    assert run_sweep("openai-chat", dry_run=True)[0].estimate.dollars_high is None


def test_max_cost_counts_earlier_sweeps(endpoint):
    for _ in range(3):
        [outcome] = outcomes = run_sweep(f"{PRICED},max_cost=0.6", limit=18)
    assert outcome.status == "over budget"
    assert "max_cost=0.6" in outcome.reason
    assert 0.3 < get_billed_dollars(endpoint) <= 0.6
    assert outcomes.total_dollars == pytest.approx(get_billed_dollars(endpoint))


def test_budget_covers_all_models_and_sweeps(endpoint, capsys):
    first_dollars = run_sweep(budget=0.9).total_dollars
    other = PRICED.replace("fake", "other")
    assert main(["sweep", "--model", other, "baseline-random", "--tasks", "sample_am_indices", "--budget", "0.9"]) == 1
    output = capsys.readouterr().out
    assert first_dollars < get_billed_dollars(endpoint) <= 0.9
    assert "over budget" in output
    assert f"have spent ${get_billed_dollars(endpoint):.4f}" in output
    assert "baseline-random: 90 new responses for $0.0000, and 0 reused" in output


@pytest.mark.slow
def test_concurrent_sweeps_share_one_budget(endpoint):
    endpoint.seconds = 0.3
    arguments = "sweep", "--tasks", "sample_am_indices", "--budget", "1.5", "--model"
    processes = [start("argeval", *arguments, PRICED.replace("fake", name)) for name in ("first", "second")]
    outputs = [process.communicate(timeout=120)[0] for process in processes]
    assert any("over budget" in output for output in outputs)
    assert 0.75 < get_billed_dollars(endpoint) <= 1.5


def test_the_default_budget_stops_a_sweep_before_its_first_request(endpoint):
    options = {"exemplars": [4, 5, 6], "trials": 1, "limit": 2}
    assert max(outcome.estimate.dollars for outcome in run_sweep(EXPENSIVE, dry_run=True, **options)) < 50
    with pytest.raises(ArgevalError, match=r"default budget=50.*--budget none"):
        run_sweep(EXPENSIVE, **options)
    assert endpoint.prompt_tokens == 0


@pytest.mark.parametrize("options", [{"budget": "none"}, {"budget": 900}, {"models": f"{EXPENSIVE},max_cost=none"}])
def test_either_setting_replaces_the_default_budget(endpoint, options):
    outcomes = run_sweep(**{"models": EXPENSIVE} | options)
    assert outcomes[0].status == "done"
    assert outcomes.total_dollars > 50


def test_the_default_budget_limits_the_real_cost(endpoint):
    endpoint.reasoning = "Let me see. " * 3000
    [outcome] = outcomes = run_sweep("openai-chat:model=fake,input_price=1,output_price=1000", limit=18)
    assert "the default budget=50" in outcome.reason
    assert 0 < outcomes.total_dollars <= 50


@pytest.mark.parametrize("template", ["openai-chat:model=fake", STOCK])
def test_a_budget_is_refused_without_a_price(endpoint, template):
    [outcome] = run_sweep(template.format(endpoint.url), budget=1)
    assert "`budget` needs a price" in outcome.reason
    assert endpoint.requests == []


def test_all_batches_are_submitted_before_any_is_awaited(endpoint):
    batch_counts, models = set(), [f"{PRICED},batch=true", "openai-chat:model=other,batch=true"]
    endpoint.batch_fault = lambda line, number: batch_counts.add(len(endpoint.batches))
    outcomes = run_sweep(models, exemplars=[0, 1], apply_chat_template=True)
    assert [outcome.status for outcome in outcomes] == ["done"] * 4
    assert batch_counts == {4}
    assert outcomes.bills["fake"].new_responses == 16
    assert outcomes.bills["fake"].reused_responses == 0


@pytest.mark.parametrize("is_itemized", [True, False])
def test_a_dry_run_uses_and_excludes_the_stored_responses(endpoint, is_itemized):
    def add_reasoning(completion, body):
        tokens = 1500 * len(completion["choices"])
        completion["usage"]["completion_tokens"] += tokens
        completion["usage"]["total_tokens"] += tokens
        completion["usage"]["completion_tokens_details"] = {"reasoning_tokens": tokens * is_itemized}
        completion["choices"][0]["message"]["reasoning_content"] = "Let me see."

    endpoint.edit = add_reasoning
    initial = run_sweep(limit=12, dry_run=True)[0].estimate
    first_dollars = run_sweep().bills["fake"].dollars
    informed = run_sweep(limit=12, dry_run=True)[0].estimate
    dollars = run_sweep(limit=12).bills["fake"].dollars
    assert initial.dollars < first_dollars + dollars < initial.dollars_high
    assert dollars * 0.7 < informed.dollars < dollars < informed.dollars_high < dollars * 1.3
    assert informed.responses == 16
    assert run_sweep(limit=3, dry_run=True)[0].estimate.dollars_high == 0


def test_a_dry_run_finds_the_stored_responses_without_the_server(endpoint, monkeypatch):
    run_sweep()

    def refuse_connection(*_):
        raise ArgevalError("Cannot connect.")

    monkeypatch.setattr("harness_ext.commands.model_spec.ModelSpec.load", refuse_connection)
    assert run_sweep(dry_run=True)[0].status == "already done"
    assert run_sweep(limit=6, dry_run=True)[0].estimate.responses == 4
    assert run_sweep()[0].status == "failed"


def test_any_lm_eval_model_stores_its_responses_and_a_dry_run_does_not_load_it(monkeypatch):
    assert [run_sweep("dummy", limit=limit).bills["dummy"].new_responses for limit in (2, 3, 3)] == [4, 2, 0]
    monkeypatch.setattr("harness_ext.commands.model_spec.ModelSpec.load", None)
    assert run_sweep("dummy", limit=3, dry_run=True)[0].status == "already done"


@pytest.mark.slow
def test_weights_are_loaded_only_for_missing_responses(monkeypatch):
    pytest.importorskip("torch")
    models = ["hf:pretrained=HuggingFaceTB/SmolLM2-135M-Instruct,device=cpu", "baseline-random"]
    options = {"exemplars": 0, "gen_kwargs": "max_gen_toks=4", "budget": 0}
    usages = [next(iter(run_sweep(models, limit=limit, **options).bills.values())) for limit in (1, 2)]
    assert [(usage.new_responses, usage.reused_responses) for usage in usages] == [(2, 0), (2, 2)]
    monkeypatch.setattr("harness_ext.commands.model_spec.ModelSpec.load", None)
    assert run_sweep(models[0], limit=2, **options)[0].status == "already done"
    assert run_sweep(models[0], limit=3, dry_run=True, **options)[0].estimate.responses == 2
