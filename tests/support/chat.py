"""Helpers for the tests of the request path."""

from lm_eval.api.instance import Instance

from support.endpoint import make_error
from support.running import evaluate, metadata, samples

PRICES = {"input_price": 100, "output_price": 400}


def make_requests(prompt_count, trial_count=3, task="questions", **generation_kwargs):
    """Return the requests of a task that is not argeval's."""
    settings = {"max_gen_toks": 30, "temperature": 1} | generation_kwargs
    return [
        Instance("generate_until", {}, (f"{task} {index}: {'why not ' * 40}", settings), trial, (task, index, 1))
        for index in range(prompt_count)
        for trial in range(trial_count)
    ]


def evaluate_chat(model_args=None, task="sample_am_indices", **options):
    """Evaluate openai-chat on four documents, unless `options` has another limit."""
    return evaluate("openai-chat", task, model_args, **{"limit": 4} | options)


def get_billed_cost(endpoint):
    """Return the dollars that `endpoint` has billed at PRICES."""
    return (endpoint.prompt_tokens * PRICES["input_price"] + endpoint.output_tokens * PRICES["output_price"]) / 1e6


def get_responses(results):
    return [sample["resps"][0] for sample in samples(results)]


def get_signature(results):
    return dict(field.split(":", 1) for field in metadata(results)["signature"].split("|"))


def exhaust_quota_after(endpoint, choice_count):
    endpoint.fault = lambda *_: make_error(402, "No credit") if endpoint.choice_count >= choice_count else None


def clear_faults(endpoint):
    endpoint.fault = endpoint.edit = lambda *_: None
