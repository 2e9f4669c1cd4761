"""The statuses, codes and shapes that real providers send, with only those of their words that matter."""

import pytest
from aiohttp import web

from harness_ext import ArgevalError
from support.endpoint import get_prompt, get_token_limit
from support.running import evaluate, gold_answers, metadata, scores

TASK = "sample_am_indices"


def make_body(message, **fields):
    return {"error": {"message": message, **fields}}


def count_tokens(body):
    return len(get_prompt(body)) // 4 + body.get("n", 1) * get_token_limit(body)


def has_parameter(name):
    return lambda body: name in body


def exceeds_limit(limit):
    return lambda body: get_token_limit(body) > limit


def match_any(body):
    return True


# What is rejected, and how. A reasoning model must still get its full score.
FALLBACKS = {
    "OpenAI: max_tokens on a reasoning model": (
        has_parameter("max_tokens"),
        400,
        make_body("Unsupported", param="max_tokens"),
    ),
    "OpenAI: temperature on a reasoning model": (
        has_parameter("temperature"),
        400,
        make_body("Only 1", param="temperature"),
    ),
    "OpenAI: n on newer models": (has_parameter("n"), 400, make_body("Unsupported", param="n")),
    "OpenAI: limit used up before any text (mostly seen with tiny limits)": (
        lambda body: get_token_limit(body) < 1000,
        400,
        make_body("max_tokens or model output limit was reached"),
    ),
    "OpenAI: output cap": (exceeds_limit(4096), 400, make_body("too large: 8000, at most 4096", param="max_tokens")),
    "OpenAI: one request over the TPM limit": (
        lambda body: count_tokens(body) > 30_000,
        429,
        make_body("too large on tokens per min: Limit 30000, Requested 31538"),
    ),
    "Gemini: unknown fields": (
        has_parameter("prompt_cache_key"),
        400,
        [make_body('Unknown name "prompt_cache_key"', code=400)],
    ),
    "Groq: one request over the TPM limit": (
        lambda body: count_tokens(body) > 6000,
        413,
        make_body("too large (TPM): Limit 6000, Requested 14810"),
    ),
    "Groq: output cap": (
        exceeds_limit(8192),
        400,
        make_body("at most `8192`, less than the `context_window`", param="max_tokens"),
    ),
    "DeepSeek: output cap": (exceeds_limit(8192), 400, make_body("the range of max_tokens is [1, 8192]")),
    "Mistral: unknown field": (has_parameter("seed"), 422, {"message": {"detail": [{"loc": ["body", "seed"]}]}}),
    "vLLM: n at temperature 0": (has_parameter("n"), 400, make_body("n must be 1, got 5")),
    "another: a cap in unknown words": (exceeds_limit(5000), 400, make_body("Zu viel")),
    "another: a TPM limit in unknown words": (lambda body: count_tokens(body) > 30_000, 429, make_body("Zu viel")),
}
STOP_WORDS = {
    "OpenAI: stop on a reasoning model": (400, make_body("Unsupported", param="stop")),
    "xAI: stop": (400, {"code": "invalid-argument", "error": "no parameter stop."}),
}
REFUSALS = {
    "OpenAI: safety classifier": (400, make_body("flagged", code="cyber_policy")),
    "Azure: content filter": (400, make_body("filtered", param="prompt", code="content_filter")),
    "DeepSeek: content filter": (400, make_body("Risk", code="invalid_request_error")),
    "OpenRouter: moderation": (403, make_body("flagged", code=403)),
    "LiteLLM proxy: Azure content filter": (400, make_body("ContentPolicyViolationError", code="400")),
    "Gemini: filtered reply": (200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}),
}
FATAL_ERRORS = {
    "OpenAI: spend limit": ("quota is exhausted", 429, make_body("quota", type="insufficient_quota")),
    "xAI: credits spent": ("quota is exhausted", 429, {"error": "used all available credits"}),
    "Anthropic: credits spent": ("quota is exhausted", 400, make_body("credit balance")),
    "OpenRouter: credits": ("quota is exhausted", 402, make_body("more credits, or fewer max_tokens", code=402)),
    "Together/TGI: window": ("max_length=N", 422, {"error": "`inputs` tokens + `max_new_tokens` must be <= 4096"}),
    "OpenRouter: the provider's error in metadata.raw": (
        "maximum context length is 512",
        400,
        make_body(
            "Provider returned error", metadata={"raw": '{"error": {"message": "maximum context length is 512"}}'}
        ),
    ),
    "LM Studio: window": ("max_length=N", 400, {"error": "greater than the context length"}),
    "Groq: one request over the TPM limit": ("tokens per minute", 413, make_body("too large (TPM): Limit 6000")),
}


def set_response(endpoint, when, status, body):
    endpoint.answer = gold_answers(TASK)
    endpoint.fault = lambda sent, _: web.json_response(body, status=status) if when(sent) else None


@pytest.mark.parametrize("case", FALLBACKS)
def test_a_rejected_request_is_adapted(endpoint, case):
    set_response(endpoint, *FALLBACKS[case])
    endpoint.reasoning, endpoint.reasoning_style = "Hm. " * 999, "in the usage"
    assert scores(evaluate("openai-chat", TASK, limit=3))["micro_f1"] == 1
    assert endpoint.choice_count <= 15 + 5


@pytest.mark.parametrize("case", STOP_WORDS)
def test_the_run_applies_stop_words_itself(endpoint, case):
    set_response(endpoint, has_parameter("stop"), *STOP_WORDS[case])
    assert scores(evaluate("openai-chat", TASK, "check_usage=false", limit=3))["micro_f1"] == 1
    assert len(endpoint.requests) > len(endpoint.served) == 3


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refused_document_scores_as_empty(endpoint, case):
    set_response(endpoint, lambda body: get_prompt(body) == get_prompt(endpoint.requests[0]), *REFUSALS[case])
    results = evaluate("openai-chat", TASK, limit=4)
    assert scores(results)["unreadable"] == 0.25
    assert len(results["config"]["refused"]) == 1
    assert len(endpoint.served) == 3


@pytest.mark.parametrize("case", FATAL_ERRORS)
def test_the_run_stops_with_the_true_cause(endpoint, case):
    cause, *response = FATAL_ERRORS[case]
    set_response(endpoint, match_any, *response)
    with pytest.raises(ArgevalError, match=cause):
        evaluate("openai-chat", TASK)
    assert len(endpoint.requests) < 5


@pytest.mark.parametrize(
    ("usage", "output", "reasoning"),
    [
        ({"prompt_tokens": 758, "completion_tokens": 102, "total_tokens": 1725}, 967, 865),  # Gemini
        (
            {"prompt_tokens": 716, "completion_tokens": 126, "total_tokens": 1009}  # xAI
            | {"completion_tokens_details": {"reasoning_tokens": 167}},
            293,
            167,
        ),
    ],
)
def test_reasoning_outside_completion_tokens_is_priced(endpoint, usage, output, reasoning):
    endpoint.edit = lambda completion, _: completion.update(usage=usage)
    used = evaluate("openai-chat", TASK, "input_price=0,output_price=1e6,max_cost=none,check_usage=false", limit=1)[
        "config"
    ]["usage"]
    assert used["output_tokens"] == output
    assert used["reasoning_tokens"] == reasoning
    assert used["dollars"] == output


@pytest.mark.parametrize(("owner", "temperature"), [("deepseek", "default"), ("vllm", "0.8")])
def test_deepseek_ignores_the_temperature_while_it_reasons(endpoint, owner, temperature):
    endpoint.models = [{"id": "deepseek-chat", "owned_by": owner}]
    endpoint.reasoning, endpoint.reasoning_style = "Hm.", "in a field"
    assert f"temperature:{temperature}|" in metadata(evaluate("openai-chat", TASK, limit=1))["signature"]
