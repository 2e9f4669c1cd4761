"""Usage and cost limits agree with what the endpoint bills, also under faults, kills and reruns."""

import asyncio
import random
import re
from contextlib import suppress

import pytest
from aiohttp import web

from harness_ext import ArgevalError
from harness_ext.models.budget import Budget, BudgetExceededError, CostLedger
from harness_ext.models.openai_chat import OpenAIChat
from harness_ext.models.store import ResponseStore
from support.chat import PRICES, evaluate_chat, get_billed_cost, get_responses, make_requests
from support.endpoint import is_auxiliary, make_error
from support.running import evaluate, metadata, start, wait_until

TASK = "sample_am_indices"


def test_usage_is_priced_at_the_list_prices(endpoint, caplog):
    caplog.set_level("INFO")
    usage = {
        "prompt_tokens": 10_000.0,
        "completion_tokens": 100.0,
        "prompt_tokens_details": {"cached_tokens": 4000},
        "completion_tokens_details": {"reasoning_tokens": 30},
    }
    endpoint.edit = lambda completion, _: completion.update(usage=usage, model="gpt-4o-2024-08-06")
    results = evaluate_chat("model=gpt-4o", limit=2)
    expected = {"input_tokens": 20_000, "cached_tokens": 8000, "output_tokens": 200, "reasoning_tokens": 60}
    expected["dollars"] = pytest.approx(2 * (6000 * 2.5 + 4000 * 1.25 + 100 * 10) / 1e6)
    assert results["config"]["usage"] == metadata(results)["usage"] == expected
    assert caplog.text.index("Estimated cost of 10 responses: $0.0") < caplog.text.index("Used 20,000 input tokens")


def test_the_reported_service_tier_sets_the_price(endpoint):
    def get_cost(tier):
        usage = {"prompt_tokens": 10_000, "completion_tokens": 10}
        endpoint.edit = lambda completion, _: completion.update(service_tier=tier, usage=usage, model="gpt-6-luna")
        return OpenAIChat(model="gpt-6-luna", reuse=False).generate_until(make_requests(1))[0].usage.dollars

    assert get_cost("fast") == pytest.approx(2 * get_cost("default"))


def test_tasks_with_equal_prompts_share_responses_and_both_report_usage(endpoint):
    first, second = make_requests(2), make_requests(2)
    for request in second:
        request.task_name = "copy"
    responses = (lm := OpenAIChat(check_usage=False)).generate_until(first + second)
    assert responses[:6] == responses[6:]
    assert sum(response.usage.input_tokens for response in responses[6:] if response.usage) == endpoint.prompt_tokens
    assert lm.get_model_info()["usage"]["input_tokens"] == endpoint.prompt_tokens


def test_the_estimate_is_repeated_once_the_model_has_shown_reasoning(endpoint, caplog):
    caplog.set_level("INFO")
    endpoint.reasoning, endpoint.reasoning_style = "Hm. " * 3000, "in a field"
    dollars = evaluate_chat(PRICES | {"max_cost": None}, limit=None)["config"]["usage"]["dollars"]
    first, second = (message for message in caplog.messages if message.startswith("Estimated cost"))
    assert "4,096 reasoning tokens" in first
    low, high = map(float, re.findall(r"\$([\d.]+\d)", second))
    assert low < dollars * 85 / 90 < high


def test_an_estimate_above_the_default_limit_stops_before_any_request(endpoint):
    with pytest.raises(BudgetExceededError, match="default max_cost=50"):
        evaluate_chat("input_price=100000,output_price=0")
    assert not endpoint.requests
    evaluate_chat("input_price=100000,output_price=0,max_cost=none")
    assert endpoint.choice_count == 20


def test_max_cost_needs_a_price(endpoint):
    with pytest.raises(ArgevalError, match="input_price"):
        evaluate_chat("max_cost=1")
    assert not endpoint.requests


@pytest.mark.parametrize("case", ["reasoning in the total", "no usage", "504"])
def test_max_cost_holds_over_reruns_when_usage_is_incomplete(endpoint, case):
    if case == "504":
        endpoint.fault = lambda body, _: endpoint.complete(body) and make_error(504, "Gateway timeout")
    elif case == "no usage":
        endpoint.edit = lambda completion, _: completion.pop("usage")
    else:
        endpoint.reasoning, endpoint.reasoning_style = "Hm. " * 50, "in the total"
    for _ in range(2):
        with pytest.raises(BudgetExceededError, match="max_cost=1"):
            OpenAIChat(**PRICES, max_cost=1, reasoning_tokens=100).generate_until(make_requests(100))
    assert 0 < get_billed_cost(endpoint) <= 1


class KillError(Exception):
    """The simulated death of a process."""


def inject_random_faults(endpoint, rng):
    """Make `endpoint` unreliable, and return a list that collects the texts of the valid choices that it delivers."""
    delivered = []

    def fail_request(body, request):
        if "messages" not in body or (value := rng.random()) > 0.3:
            return None
        if value < 0.1:
            return make_error(rng.choice([429, 503]), "Busy", {"Retry-After": "0"})
        count = len(delivered)
        endpoint.complete(body)  # billed, but lost
        del delivered[count:]
        return make_error(504, "Lost") if value < 0.2 else request.transport.abort() or web.Response()

    def spoil_completion(completion, body):
        choices = completion["choices"]
        if (value := rng.random()) < 0.1:
            del completion["usage"]
        elif value < 0.2:
            choices[0] |= rng.choice([{"finish_reason": None}, {"message": {"content": ""}}])
            choices = choices[1:]
        if not is_auxiliary(body):
            delivered.extend(choice["message"]["content"] for choice in choices)

    endpoint.fault, endpoint.edit = fail_request, spoil_completion
    return delivered


@pytest.mark.parametrize("seed", range(15))
def test_random_faults_kills_and_reruns_keep_the_limit_and_repeat_no_stored_response(
    endpoint, tmp_path, monkeypatch, seed
):
    rng, remaining_writes, kill_count = random.Random(seed), 0, 0

    def wrap_with_kill(write):
        def write_until_killed(self, record):
            """After a kill, nothing reaches the disk but the incomplete line that it interrupted."""
            nonlocal remaining_writes
            if (remaining_writes := remaining_writes - 1) >= 0:
                return write(self, record)
            for path in sorted(tmp_path.rglob("responses-*.jsonl"))[-1:] if remaining_writes == -1 else ():
                path.write_bytes(path.read_bytes() + b'{"type":"response-1","key":"')
            raise KillError

        return write_until_killed

    monkeypatch.setattr(ResponseStore, "add_record", wrap_with_kill(ResponseStore.add_record))
    monkeypatch.setattr(CostLedger, "append_entry", wrap_with_kill(CostLedger.append_entry))
    monkeypatch.setattr("harness_ext.models.openai_chat.batch.MAX_POLL_SECONDS", 0)
    delivered, mode = inject_random_faults(endpoint, rng), ["study", "study", "batch", "cache", "stock"][seed % 5]
    endpoint.supports_n = seed % 2 == 0
    endpoint.reasoning, endpoint.reasoning_style = "Hm. " * 9 * (seed % 3 > 0), "in the total"

    def run_once(arguments, is_last):
        if mode == "stock":
            arguments |= {"model": "fake", "base_url": f"{endpoint.url}/chat/completions"}
            results = evaluate("local-chat-completions", TASK, arguments, limit=3, num_fewshot=0)
            return [response for trials in get_responses(results) for response in trials]
        lm = OpenAIChat(batch=mode == "batch", **arguments)
        if mode == "cache":
            return lm.generate_until(make_requests(12), disable_tqdm=True)
        lm.use_store(tmp_path / "study", Budget(lm.pricing, lm.max_cost, ledger=CostLedger(tmp_path / "costs")))
        sizes = (12, 3) if is_last else (rng.randint(1, 12), rng.randint(1, 3))
        return lm.generate_until(make_requests(*sizes), disable_tqdm=True)

    max_cost, concurrency, responses = 0.0, 3, None
    for is_last in [False] * 6 + [True]:
        max_cost, remaining_writes = (49, 10**6) if is_last else (max_cost + rng.uniform(0, 0.25), rng.randrange(60))
        arguments = {"max_cost": max_cost, "num_concurrent": concurrency, "reasoning_tokens": 10, "max_retries": 20}
        with suppress(BudgetExceededError, KillError):
            responses = run_once(PRICES | arguments, is_last)
        kill_count += remaining_writes < 0
        assert get_billed_cost(endpoint) <= max_cost
    assert len(set(responses)) == (15 if mode == "stock" else 36)
    assert set(responses) <= set(delivered)
    assert len(delivered) - len(responses) <= kill_count * concurrency * (3 if endpoint.supports_n else 1)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "backend"), [(0, "openai-chat"), (1, "local-chat-completions")])
def test_two_processes_under_faults_and_kills_share_the_limit_and_the_responses(endpoint, seed, backend):
    rng, concurrency = random.Random(seed), 2
    delivered, endpoint.supports_n, endpoint.seconds = inject_random_faults(endpoint, rng), False, 0.01
    fail_request, pause_count = endpoint.fault, rng.randrange(5, 15)
    endpoint.fault = lambda *args: asyncio.sleep(60) if len(endpoint.requests) >= pause_count else fail_request(*args)

    def start_processes(max_cost):
        arguments = PRICES | {"max_cost": max_cost, "num_concurrent": concurrency, "max_retries": 20, "model": "fake"}
        arguments |= {"base_url": f"{endpoint.url}/chat/completions", "reasoning_tokens": 0}
        options = ["--model_args", ",".join(f"{name}={value}" for name, value in arguments.items()), "--limit", 4]
        return [start("lm_eval", "--model", backend, "--tasks", f"{TASK}_0shot", *options) for _ in range(2)]

    processes = start_processes(max_cost=49)
    wait_until(lambda: len(endpoint.requests) >= pause_count)
    for process in processes:
        process.kill()
        process.communicate(timeout=60)
    endpoint.fault, max_cost = fail_request, get_billed_cost(endpoint) + 0.1
    for process in start_processes(max_cost):
        assert "max_cost" in process.communicate(timeout=200)[1].rpartition("argeval: ")[2]
    assert get_billed_cost(endpoint) <= max_cost
    tables = [process.communicate(timeout=200)[0].partition("|")[2] for process in start_processes(max_cost=49)]
    assert "micro_f1" in tables[0]
    assert tables[0] == tables[1]
    assert 20 <= len(delivered) <= 20 + concurrency
