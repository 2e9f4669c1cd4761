"""A server that truncates prompts is detected, and one that does not is never reported."""

import pytest

from harness_ext.errors import ContextLengthError
from support.running import evaluate, gold_answers, scores

TASK = "sample_ape_indices_8shot"


def measure_longest_prompt(endpoint, **options):
    evaluate("openai-chat", TASK, "seed=1", **options)
    endpoint.choice_count = 0
    return max(map(endpoint.count_prompt_tokens, endpoint.requests))


@pytest.mark.parametrize(("is_chat", "excess_tokens"), [(False, 60), (True, 60), (True, 900)])
def test_truncation_stops_the_run_and_its_responses_are_never_used(endpoint, is_chat, excess_tokens):
    endpoint.window = measure_longest_prompt(endpoint, apply_chat_template=is_chat) - excess_tokens
    endpoint.answer = lambda *_: "none"
    with pytest.raises(ContextLengthError, match="truncates prompts"):
        evaluate("openai-chat", TASK, apply_chat_template=is_chat)
    endpoint.window, endpoint.answer = None, gold_answers(TASK)
    assert scores(evaluate("openai-chat", TASK, apply_chat_template=is_chat))["pair_f1"] == 1


def test_unchecked_responses_to_truncated_prompts_are_requested_again_once(endpoint):
    endpoint.window, endpoint.answer = measure_longest_prompt(endpoint) - 60, lambda *_: "none"
    evaluate("openai-chat", TASK, "check_usage=false")
    endpoint.window, endpoint.answer = None, gold_answers(TASK)
    assert scores(evaluate("openai-chat", TASK))["pair_f1"] == 1
    endpoint.choice_count = 0
    evaluate("openai-chat", TASK)
    assert endpoint.choice_count == 0


def test_a_server_without_truncation_costs_one_check_per_task(endpoint):
    evaluate("openai-chat", ["sample_ape_concrete", "sample_ape_indices", "sample_ape_matrix"], "num_concurrent=1")
    assert len(endpoint.auxiliary_requests) == 3


def test_a_server_that_lists_its_context_length_needs_no_check(endpoint):
    endpoint.models = [{"id": "fake", "context_length": 99_999}]
    evaluate("openai-chat", TASK, limit=2)
    assert not endpoint.auxiliary_requests
