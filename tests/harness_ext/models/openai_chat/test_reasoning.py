"""A reasoning model gets its true score, however little reasoning it shows, and a model that loops costs little."""

import random

import pytest

from harness_ext.errors import ContextLengthError
from support.chat import evaluate_chat
from support.endpoint import get_prompt, get_token_limit
from support.running import gold_answers, scores

TASK = "sample_am_indices"
STYLES = ["between tags", "before a closing tag", "in a field", "in the usage", "in the total", "nowhere"]


def generate_reasoning(token_count):
    letters = random.Random(0).choices("abcdefghijklmnopqrstuvwxyz     ", k=3 * token_count)
    return f"I must end with |end response|. {''.join(letters)}"


@pytest.fixture
def endpoint(endpoint):
    endpoint.answer, endpoint.reasoning = gold_answers(TASK), generate_reasoning(3000)
    return endpoint


@pytest.mark.parametrize("style", STYLES)
def test_the_reasoning_budget_costs_one_extra_request(endpoint, style):
    endpoint.reasoning_style = style
    found = scores(evaluate_chat())
    assert found["micro_f1"] == 1
    assert found["truncated"] == 0
    assert endpoint.choice_count == 20 + 5


def test_a_stop_word_in_the_reasoning_does_not_end_the_response(endpoint):
    endpoint.reasoning, endpoint.reasoning_style = generate_reasoning(20), "before a closing tag"
    assert scores(evaluate_chat())["micro_f1"] == 1
    assert endpoint.choice_count == 20


def test_reasoning_beyond_the_default_budget_gets_a_larger_one(endpoint):
    endpoint.reasoning, endpoint.reasoning_style = generate_reasoning(20_000), "in the usage"
    assert scores(evaluate_chat(limit=2))["micro_f1"] == 1


def test_a_model_that_loops_is_probed_twice_and_not_by_a_later_run(endpoint):
    loop = " ".join(map(str, range(20_000)))
    endpoint.reasoning, endpoint.answer = "", lambda *_: loop
    for _ in range(2):
        assert scores(evaluate_chat(limit=8))["truncated"] == 1
    assert endpoint.choice_count == 40 + 2
    assert sum(get_token_limit(body) > 1000 for body in endpoint.requests) == 2


@pytest.mark.parametrize("style", STYLES)
def test_reasoning_beyond_the_context_length_gives_no_score(endpoint, style):
    endpoint.reasoning_style = style
    with pytest.raises(ContextLengthError, match="larger token budget.*reasoning_tokens=N"):
        evaluate_chat("max_length=2500", num_fewshot=0)
    assert scores(evaluate_chat("max_length=9000", num_fewshot=0))["micro_f1"] == 1


def test_text_after_the_end_marker_needs_no_probe(endpoint):
    answer, continuation = endpoint.answer, generate_reasoning(999)
    endpoint.reasoning, endpoint.answer = "", lambda *args: f"{answer(*args)}\n\n{continuation}"
    found = scores(evaluate_chat())
    assert found["micro_f1"] == 1
    assert found["truncated"] == 0
    assert endpoint.choice_count == 20
    assert "stop" in endpoint.requests[-1]


def test_a_refusal_replaces_a_truncated_response(endpoint):
    def filter_first_retry(completion, body):
        if get_token_limit(body) > 1000 and get_prompt(body) == get_prompt(endpoint.requests[0]):
            completion["choices"][0]["finish_reason"] = "content_filter"

    endpoint.edit = filter_first_retry
    assert evaluate_chat()["config"]["refusals"] == 1
    assert endpoint.choice_count == 20 + 5


def test_a_fixed_reasoning_budget_scores_truncated_responses(endpoint):
    assert scores(evaluate_chat("reasoning_tokens=10"))["truncated"] == 1
    assert endpoint.choice_count == 20


def test_a_fixed_token_limit_is_kept(endpoint):
    endpoint.reasoning, endpoint.answer = "", lambda *_: "Well, " * 50 + "(1) 2"
    assert scores(evaluate_chat(gen_kwargs="max_gen_toks=20"))["truncated"] == 1
    assert set(map(get_token_limit, endpoint.requests)) == {20}


def test_maxshot_reserves_tokens_only_for_a_reasoning_model(endpoint):
    with_reasoning = scores(evaluate_chat("max_length=7000", f"{TASK}_maxshot"))
    endpoint.reasoning = ""
    without_reasoning = scores(evaluate_chat("max_length=7000,model=other", f"{TASK}_maxshot"))
    assert with_reasoning["micro_f1"] == without_reasoning["micro_f1"] == 1
    assert 0 < with_reasoning["exemplars"] < without_reasoning["exemplars"]
