"""Endpoints differ in what they accept. Each still gives five trials, and the results record what was used."""

import pytest

from harness_ext import ArgevalError
from support.chat import evaluate_chat, get_responses, get_signature
from support.endpoint import get_prompt, make_error
from support.running import samples


def reject_parameter(name, message, when=lambda value: True, **fields):
    return lambda body, _: make_error(400, message, **fields) if name in body and when(body[name]) else None


def assert_five_distinct_trials(results):
    assert {len(set(responses)) for responses in get_responses(results)} == {5}


def test_one_request_gets_all_five_trials(endpoint):
    results = evaluate_chat()
    assert_five_distinct_trials(results)
    assert [(body["n"], body["temperature"]) for body in endpoint.requests] == [(5, 0.8)] * 4
    assert results["config"]["parameters"]["n"] == 5
    assert results["config"]["model_served"] == ["fake-served"]
    assert results["config"]["model_chosen_by"] == "the endpoint's only model"


@pytest.mark.parametrize(
    ("message", "max_n", "rejection_count"),
    [
        ("Unsupported parameter: 'n' is not supported with this model.", 0, 1),
        ("n_cmpl cannot be greater than the number of slots, please increase -np", 4, 1),
        ("n_cmpl cannot be greater than the number of slots, please increase -np", 1, 4),
        ("'n' must be less than or equal to 2", 2, 1),
        ("Only one candidate can be specified in the current model", 1, 1),
        ("Invalid request.", 1, 3),
    ],
)
def test_n_is_reduced_until_it_is_accepted(endpoint, message, max_n, rejection_count):
    endpoint.fault = reject_parameter("n", message, lambda n: n > max_n)
    assert_five_distinct_trials(evaluate_chat("num_concurrent=1"))
    assert len(endpoint.requests) - len(endpoint.served) == rejection_count
    assert endpoint.choice_count == 20


@pytest.mark.parametrize("gen_kwargs", [None, "seed=7"])
def test_trials_have_distinct_seeds_where_n_is_ignored(endpoint, gen_kwargs):
    endpoint.edit = lambda completion, _: completion.update(choices=completion["choices"][:1])
    assert_five_distinct_trials(evaluate_chat(gen_kwargs=gen_kwargs))
    assert len({body["seed"] for body in endpoint.requests}) == len(endpoint.requests) == 20


def test_one_short_response_does_not_disable_n(endpoint):
    def drop_choices_once(completion, _):
        if endpoint.choice_count == 5:
            del completion["choices"][1:]

    endpoint.edit = drop_choices_once
    assert_five_distinct_trials(evaluate_chat())
    assert sorted(body["n"] for body in endpoint.requests) == [4, 5, 5, 5, 5]


@pytest.mark.parametrize("name", ["seed", "stop", "temperature", "prompt_cache_key"])
def test_a_rejected_parameter_is_sent_once(endpoint, name):
    endpoint.fault = reject_parameter(name, f"Unsupported parameter: '{name}'")
    results = evaluate_chat("num_concurrent=1,check_usage=false")
    assert len(endpoint.requests) == 4 + 1
    assert not results["config"]["parameters"][name.removeprefix("prompt_")]
    assert get_signature(results)["temperature"] == ("default" if name == "temperature" else "0.8")


@pytest.mark.parametrize(
    ("owner", "expected"),
    [
        ("vllm", {"top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}),
        ("llamacpp", {"top_p": 1, "top_k": 0, "min_p": 0, "repeat_penalty": 1}),
        ("anybody", {"top_p": 1}),
    ],
)
def test_the_sampler_is_neutral(endpoint, owner, expected):
    endpoint.models = [{"id": "fake", "owned_by": owner}]
    assert get_signature(evaluate_chat(limit=1))["sampler"] == "neutral"
    assert expected.items() <= endpoint.requests[0].items()


def test_a_sampler_setting_of_the_user_is_sent_and_signed(endpoint):
    assert get_signature(evaluate_chat(limit=1, gen_kwargs="top_p=0.9"))["top_p"] == "0.9"
    assert endpoint.requests[0]["top_p"] == 0.9


def test_a_rejected_sampler_is_signed_and_the_temperature_is_kept(endpoint):
    endpoint.fault = reject_parameter("top_p", "`temperature` and `top_p` cannot both be specified")
    signature = get_signature(evaluate_chat(limit=1))
    assert signature["sampler"] == "top_p=default"
    assert signature["temperature"] == "0.8"


def test_a_rejected_sampler_setting_of_the_user_stops_the_run(endpoint):
    endpoint.fault = reject_parameter("top_p", "Unsupported: top_p")
    with pytest.raises(ArgevalError, match="rejects `top_p`"):
        evaluate_chat(gen_kwargs="top_p=0.9")


def test_the_token_limit_field_and_its_cap_are_negotiated(endpoint):
    reject_field = reject_parameter("max_tokens", "Use 'max_completion_tokens' instead.", param="max_tokens")
    reject_size = reject_parameter("max_completion_tokens", "max_completion_tokens is at most 200", lambda n: n > 200)
    endpoint.fault = lambda body, request: (reject_field if "max_tokens" in body else reject_size)(body, request)
    parameters = evaluate_chat()["config"]["parameters"]
    assert parameters["token_limit_field"] == "max_completion_tokens"
    assert parameters["token_limit_cap"] == 200


@pytest.mark.parametrize(
    ("message", "expected"), [("No response_format", "`response_format`"), ("No.", "the requests")]
)
def test_a_rejected_response_format_is_never_omitted(endpoint, message, expected):
    endpoint.fault = reject_parameter("response_format", message)
    with pytest.raises(ArgevalError, match=f"rejects {expected}"):
        evaluate_chat(gen_kwargs={"response_format": {"type": "json_object"}})
    assert endpoint.choice_count == 0


def test_most_prompt_tokens_are_cacheable_without_n(endpoint):
    endpoint.supports_n, endpoint.caches, endpoint.seconds = False, True, 0.02
    evaluate_chat(limit=None, num_fewshot=8)
    assert endpoint.cached_tokens / endpoint.prompt_tokens > 0.88


def test_one_slot_gets_the_trials_of_a_prompt_consecutively(endpoint):
    endpoint.supports_n = False
    evaluate_chat("num_concurrent=1")
    prompts = [get_prompt(body) for body in endpoint.served]
    assert [len(set(prompts[start : start + 5])) for start in range(0, 20, 5)] == [1] * 4


def test_a_cache_breakpoint_follows_the_exemplars_where_cache_writes_are_billed(endpoint):
    endpoint.edit = lambda completion, _: completion["usage"].update(prompt_tokens_details={"cache_write_tokens": 9})
    results = evaluate_chat()
    for body in endpoint.requests[1:]:
        prefix, question = body["messages"][0]["content"]
        assert "prompt_cache_breakpoint" in prefix
        assert question["text"].startswith("Passage:")
    assert len({body["prompt_cache_key"] for body in endpoint.requests}) == 2
    assert set(map(get_prompt, endpoint.requests)) == {sample["arguments"][0][0] for sample in samples(results)}


def test_the_chat_template_is_honoured(endpoint):
    evaluate_chat(apply_chat_template=True, num_fewshot=2, system_instruction="Be brief.")
    roles = [message["role"] for message in endpoint.requests[0]["messages"]]
    assert roles == ["system", "user", "assistant", "user", "assistant", "user"]


@pytest.mark.parametrize(
    ("model_args", "expected"),
    [
        ("max_cots=1", "Did you mean 'max_cost'"),
        ("max_cost=-1", "max_cost"),
        ("timeout=soon", "timeout"),
        ("seed=abc", "seed"),
        ("reuse=maybe", "reuse"),
        ("input_price=1", "output_price"),
        ("temperature=0", "--gen_kwargs temperature="),
    ],
)
def test_an_invalid_model_argument_is_named(endpoint, model_args, expected):
    with pytest.raises(ArgevalError, match=expected):
        evaluate_chat(model_args)
