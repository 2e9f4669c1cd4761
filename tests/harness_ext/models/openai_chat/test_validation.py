"""A score describes the model, or there is none."""

import json

import pytest

from harness_ext import ArgevalError
from support.chat import clear_faults, evaluate_chat, get_responses
from support.endpoint import get_prompt, make_error
from support.running import evaluate, gold_answers, samples, scores

TASK = "sample_am_bio"


@pytest.fixture
def endpoint(endpoint):
    endpoint.answer = gold_answers(TASK)
    return endpoint


@pytest.fixture
def prompts():
    """The task's prompts, longest first, which is the first to be sent."""
    return sorted((sample["arguments"][0][0] for sample in samples(evaluate("baseline-oracle", TASK))), key=len)[::-1]


def reject_prompts(endpoint, prompts, status=400):
    """Refuse `prompts` with `status`. A status of 200 filters their responses."""

    def filter_choices(completion, body):
        for choice in completion["choices"] if get_prompt(body) in prompts else ():
            choice["finish_reason"] = "content_filter"

    if status == 200:
        endpoint.edit = filter_choices
    else:
        endpoint.fault = lambda body, _: make_error(status, "Stop: no choice") if get_prompt(body) in prompts else None


FAULTY_CHOICES = {
    "empty": {"message": {"content": ""}},
    "null": {"message": {"content": None}},
    "only reasoning": {"message": {"content": "", "reasoning_content": "Let me see."}},
    "no finish reason": {"message": {"content": "O"}, "finish_reason": None},
    "unknown finish reason": {"message": {"content": "O"}, "finish_reason": "insufficient_system_resource"},
    "error": {"message": {"content": "O"}, "error": {"code": 502}},
}


@pytest.mark.parametrize("fault", FAULTY_CHOICES)
def test_a_faulty_choice_is_requested_again_and_the_others_are_kept(endpoint, fault):
    def spoil_choice(completion, body):
        if body.get("n") == 5:
            completion["choices"][1] |= FAULTY_CHOICES[fault]

    endpoint.edit = spoil_choice
    assert scores(evaluate_chat(task=TASK))["micro_f1"] == 1
    assert endpoint.choice_count == 4 * 6


def test_persistent_empty_responses_give_no_score_and_are_not_final(endpoint):
    endpoint.answer = lambda *_: ""
    with pytest.raises(ArgevalError, match="an empty response"):
        evaluate_chat("max_retries=2", TASK, limit=1)
    assert len({body["seed"] for body in endpoint.requests}) == 3
    endpoint.answer = gold_answers(TASK)
    assert scores(evaluate_chat(task=TASK, limit=1))["micro_f1"] == 1


def test_an_answer_in_the_reasoning_field_is_scored(endpoint):
    def move_answers(completion, _):
        for choice in completion["choices"]:
            choice["message"] = {"content": None, "reasoning_content": choice["message"]["content"]}

    endpoint.edit = move_answers
    assert scores(evaluate_chat(task=TASK))["micro_f1"] == 1
    assert endpoint.choice_count == 20


@pytest.mark.parametrize("supports_n", [True, False])
def test_a_truncated_response_that_reports_stop_gets_a_reasoning_budget(endpoint, supports_n):
    endpoint.reasoning, endpoint.reasoning_style, endpoint.supports_n = "Hm. " * 500, "nowhere", supports_n
    endpoint.edit = lambda completion, _: [choice.update(finish_reason="stop") for choice in completion["choices"]]
    assert scores(evaluate_chat(task=TASK))["micro_f1"] == 1


def test_an_unparseable_response_is_scored_and_not_retried(endpoint):
    endpoint.answer = lambda *_: "What a fine review."
    assert scores(evaluate_chat(task=TASK))["unreadable"] == 1
    assert endpoint.choice_count == 20


def test_refused_choices_are_unreadable_and_truncated_ones_are_counted(endpoint):
    def edit_choices(completion, _):
        refused, filtered, truncated, looping, _ = completion["choices"]
        refused["message"] = {"content": None, "refusal": "I cannot tag B."}
        filtered["finish_reason"], truncated["finish_reason"] = "content_filter", "length"
        looping["finish_reason"] = "repetition"

    endpoint.answer, endpoint.edit = lambda *_: "B I O", edit_choices
    results = evaluate_chat("reasoning_tokens=0,check_usage=false", TASK, limit=2)
    assert scores(results)["unreadable"] == scores(results)["truncated"] == 0.4
    assert results["config"]["refusals"] == 4
    assert len(endpoint.requests) == 2


def test_a_lone_surrogate_is_replaced(endpoint):
    endpoint.answer = lambda *_: "B \ud83d"
    assert get_responses(evaluate_chat(task=TASK, limit=1))[0][0] == "B ?"


@pytest.mark.parametrize("status", [400, 403, 451])
def test_two_refused_documents_are_named_and_change_no_parameter(endpoint, prompts, caplog, status):
    reject_prompts(endpoint, prompts[:2], status)
    results = evaluate("openai-chat", TASK)
    config, message = results["config"], f"{status}: Stop: no choice"
    assert list(config["refused"].values()) == [message] * 2
    assert scores(results)["unreadable"] == pytest.approx(2 / 18)
    assert all(name in caplog.text for name in config["refused"])
    refusals = [json.loads(str(sample["filtered_resps"][0][0])).get("refusal") for sample in samples(results)]
    assert refusals.count(message) == 2
    assert all({"n", "seed", "prompt_cache_key"} <= body.keys() for body in endpoint.served)


@pytest.mark.parametrize("status", [200, 400])
def test_three_refused_documents_give_no_score_and_are_not_final(endpoint, prompts, status):
    reject_prompts(endpoint, prompts[3:6], status)
    with pytest.raises(ArgevalError, match="refused 15 of 90 responses"):
        evaluate("openai-chat", TASK)
    clear_faults(endpoint)
    assert scores(evaluate("openai-chat", TASK))["micro_f1"] == 1


@pytest.mark.parametrize("status", [200, 400])
def test_a_small_run_with_only_refusals_has_no_score(endpoint, prompts, status):
    reject_prompts(endpoint, prompts, status)
    with pytest.raises(ArgevalError, match="refused 10 of 10 responses"):
        evaluate("openai-chat", TASK, limit=2)


def test_a_single_rejection_is_no_refusal(endpoint):
    endpoint.fault = lambda *_: make_error(403, "Not now") if len(endpoint.requests) == 3 else None
    assert scores(evaluate_chat(task=TASK))["micro_f1"] == 1


def test_a_revoked_key_is_no_refusal(endpoint):
    endpoint.fault = lambda *_: make_error(403, "Forbidden") if endpoint.choice_count >= 15 else None
    with pytest.raises(ArgevalError, match="rejects the requests.*OPENAI_API_KEY.*15 of 20"):
        evaluate_chat("num_concurrent=1", TASK)
