import math
import subprocess
import sys
from contextlib import suppress

import pytest
from lm_eval.api.instance import Instance

from harness_ext import ArgevalError
from harness_ext.models.budget import (
    Budget,
    BudgetExceededError,
    CostLedger,
    PendingPrompt,
    Pricing,
    UsageHistory,
    estimate_cost,
    parse_cost_limit,
)
from harness_ext.response import Usage

OPENAI_URL = "https://api.openai.com/v1"
LOCAL_URL = "http://localhost:11434/v1"
USAGE = Usage(input_tokens=1000, output_tokens=1000)
ONE_DOLLAR = Usage(input_tokens=1000)


def create_pricing():
    return Pricing("fake", LOCAL_URL, input_price=1000, output_price=1000)


def create_budget(directory, max_cost=None, study_budget=None, account="first"):
    return Budget(create_pricing(), max_cost, study_budget=study_budget, ledger=CostLedger(directory), account=account)


def create_prompts(count, trial_count=5):
    request = Instance("generate_until", {}, ("word " * 1000, {}), 0)
    return [PendingPrompt(request, trial_count, token_limit=100)] * count


@pytest.mark.parametrize(("service_tier", "factor"), [("default", 1), ("fast", 2), ("priority", 2), ("flex", 0.5)])
def test_cost_follows_the_reported_service_tier(service_tier, factor):
    pricing = Pricing("gpt-6-luna", OPENAI_URL)
    usage = Budget(pricing, None).record_usage("request", USAGE, service_tier=service_tier)
    assert usage.dollars == pytest.approx(factor * pricing.calculate_cost(USAGE))


def test_reservations_rise_to_the_reported_service_tier():
    budget = Budget(Pricing("gpt-6-luna", OPENAI_URL), None)
    standard_cost = budget.get_max_cost(1000, 100, 1)
    budget.record_usage("request", USAGE, service_tier="fast")
    assert budget.get_max_cost(1000, 100, 1) == pytest.approx(2 * standard_cost)


@pytest.mark.parametrize(
    ("model", "served_model", "url", "is_known"),
    [
        ("deepseek-r1:8b", None, LOCAL_URL, False),
        ("gpt-oss-20b", None, LOCAL_URL, False),
        ("gemma-3-27b-it", None, "http://192.168.1.5:8000/v1", False),
        ("gpt-6-luna", "smollm3.gguf", LOCAL_URL, False),
        ("gpt-6-luna", None, LOCAL_URL, True),
        ("my-deployment", "gpt-6-luna", "https://lab.openai.azure.com/openai", True),
        ("deepseek-reasoner", None, "https://api.deepseek.com", True),
    ],
)
def test_a_local_model_has_no_list_price_but_a_gateway_has(model, served_model, url, is_known):
    assert Pricing(model, url, served_model=served_model).is_known == is_known


def test_batches_and_cached_tokens_cost_less():
    pricing = Pricing("gpt-6-luna", OPENAI_URL)
    assert pricing.calculate_cost(USAGE, is_batch=True) == pytest.approx(pricing.calculate_cost(USAGE) / 2)
    assert pricing.calculate_cost(Usage(1000, 1000, 1000)) < pricing.calculate_cost(USAGE)


@pytest.mark.parametrize(("value", "expected"), [(0, 0), (" 2.5 ", 2.5), ("NONE", math.inf), (None, math.inf)])
def test_cost_limit_is_parsed(value, expected):
    assert parse_cost_limit("max_cost", value) == expected


@pytest.mark.parametrize("value", [-1, "nan", True, "", "1,5", [1]])
def test_invalid_cost_limit_is_rejected(value):
    with pytest.raises(ArgevalError, match="`max_cost` must be"):
        parse_cost_limit("max_cost", value)


@pytest.mark.parametrize(
    ("max_cost", "study_budget", "expected"),
    [(None, None, 50), (80, None, 80), (None, 80, 80), (5, 80, 5), (math.inf, None, math.inf), (math.inf, 9, 9)],
)
def test_default_limit_applies_only_if_neither_setting_is_given(tmp_path, max_cost, study_budget, expected):
    assert create_budget(tmp_path, max_cost, study_budget).get_remaining() == expected


def test_only_the_default_limit_rejects_an_estimate():
    estimate = estimate_cost(create_prompts(100), create_pricing(), UsageHistory())
    Budget(create_pricing(), max_cost=1).check_estimate(estimate)
    with pytest.raises(BudgetExceededError, match=r"default max_cost=50.*max_cost=none"):
        Budget(create_pricing(), None).check_estimate(estimate)


def test_only_an_explicit_limit_requires_a_price():
    assert Budget(Pricing("fake", LOCAL_URL), None).get_max_cost(1000, 100, 1) == 0
    with pytest.raises(ArgevalError, match="`max_cost` needs a price"):
        Budget(Pricing("fake", LOCAL_URL), 1).get_max_cost(1000, 100, 1)


def test_a_reservation_counts_until_it_is_replaced_or_released(tmp_path):
    budget = create_budget(tmp_path, max_cost=10)
    billed, released, _ = (budget.reserve_cost(3) for _ in range(3))
    with pytest.raises(BudgetExceededError, match="max_cost=10"):
        budget.reserve_cost(3)
    budget.record_usage(billed, ONE_DOLLAR)
    budget.record_usage(billed, ONE_DOLLAR)
    budget.release_cost(released)
    assert budget.get_remaining() == pytest.approx(6)
    assert create_budget(tmp_path, max_cost=10).get_remaining() == pytest.approx(6)


def test_max_cost_counts_one_model_and_budget_counts_all(tmp_path):
    create_budget(tmp_path, account="other").reserve_cost(4)
    assert create_budget(tmp_path, max_cost=10).get_remaining() == 10
    assert create_budget(tmp_path, study_budget=10).get_remaining() == 6


def test_an_incomplete_line_loses_no_later_entry(tmp_path):
    create_budget(tmp_path).reserve_cost(1)
    [path] = tmp_path.glob("costs-*")
    path.write_bytes(path.read_bytes() + b'\n{"type":"cost-1","id')
    reader = create_budget(tmp_path)
    assert reader.get_spending().total == 1
    create_budget(tmp_path).reserve_cost(2)
    assert reader.get_spending().total == 3


def test_another_hosts_entries_count(tmp_path, monkeypatch):
    reservation_id = create_budget(tmp_path).reserve_cost(9)
    monkeypatch.setattr("platform.node", lambda: "another-host")
    create_budget(tmp_path).record_usage(reservation_id, ONE_DOLLAR)
    assert create_budget(tmp_path).get_spending().total == pytest.approx(1)


def test_unpriced_usage_counts_once_a_price_is_given(tmp_path):
    unpriced = Budget(Pricing("fake", LOCAL_URL), None, ledger=CostLedger(tmp_path), account="first")
    unpriced.record_usage("request", ONE_DOLLAR)
    assert create_budget(tmp_path).get_spending().total == pytest.approx(1)


def test_a_stopped_run_counts_against_its_repetition_until_that_finishes():
    def get_remaining(request_keys):
        with (budget := Budget(create_pricing(), 10)).track_run(request_keys):
            return budget.get_remaining()

    with suppress(KeyboardInterrupt), (stopped := Budget(create_pricing(), 10)).track_run(["a", "b"]):
        stopped.reserve_cost(4)
        raise KeyboardInterrupt
    assert get_remaining(["c"]) == 10
    assert get_remaining(["b", "a"]) == 6
    assert get_remaining(["a", "b"]) == 10


@pytest.mark.parametrize("second_key", ["a", "b"])
def test_max_cost_covers_every_call_of_one_model(second_key):
    budget = Budget(create_pricing(), 10)
    for key in ("a", second_key):
        with budget.track_run([key]):
            budget.record_usage(budget.reserve_cost(2), ONE_DOLLAR)
    assert budget.get_remaining() == pytest.approx(8)


def test_usage_above_the_reservation_raises_later_reservations():
    budget = Budget(create_pricing(), None)
    usage = Usage(input_tokens=300, output_tokens=20_000, reasoning_tokens=19_000)
    budget.update_bounds(usage, prompt_tokens=100, token_limit=100, choice_count=1)
    assert budget.get_max_cost(100, 100, 1) >= budget.pricing.calculate_cost(usage)


RESERVE_UNTIL_EXCEEDED = """
import sys, pathlib
from harness_ext.models.budget import *
budget = Budget(Pricing("fake", ""), None, study_budget=3000, ledger=CostLedger(pathlib.Path(sys.argv[1])))
print(flush=True), input()
count = 0
with suppress(BudgetExceededError):
    while budget.reserve_cost(1):
        count += 1
print(count)
"""


def test_concurrent_processes_share_one_limit(tmp_path):
    command = [sys.executable, "-c", RESERVE_UNTIL_EXCEEDED, tmp_path]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    assert 2998 <= sum(int(process.communicate(timeout=120)[0]) for process in processes) <= 3000


def test_usage_history_narrows_the_estimate():
    history = UsageHistory()
    history.add_record(Usage(1000, 0, 3000, 2500), range(5), has_reasoning=True)
    initial, informed = (estimate_cost(create_prompts(2), create_pricing(), h) for h in (UsageHistory(), history))
    assert initial.dollars < informed.dollars < informed.dollars_high < initial.dollars_high
    assert informed.output_tokens == 10 * (100 + 500)


@pytest.mark.parametrize(("trials", "expected"), [([[0]], 2), ([[0], [1]], 10), ([[0, 1], [2]], 2)])
def test_request_count_follows_the_endpoints_support_for_n(trials, expected):
    history = UsageHistory()
    for record_trials in trials:
        history.add_record(USAGE, record_trials, has_reasoning=False)
    assert estimate_cost(create_prompts(2), create_pricing(), history).requests == expected
