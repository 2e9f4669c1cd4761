import html
import json
import logging
from urllib.parse import quote, quote_plus

import pytest

from harness_ext.secrets import (
    mark_secrets,
    redact_message,
    redact_results,
    redact_secrets,
    redact_text,
    register_secrets,
)

KEY = "0123456789abcdef0123456789"


@pytest.mark.parametrize(
    "arguments",
    [
        *({name: KEY} for name in ("api_key", "api-key", " API_KEY", "apikey", "x-api-key", "hf_token", "token")),
        {"header": {"X-Gateway": KEY}},
        {"header": f'{{"Authorization": "Bearer {KEY}"}}'},
        {"client_kwargs": {"api_key": KEY}},
        {"base_url": f"https://user:{KEY}@host/v1"},
        {"base_url": f"https://host/v1?subscription-key={KEY}"},
        {"aip_kye": f"sk-{KEY}"},
    ],
)
def test_a_key_still_works_but_is_neither_printed_nor_saved(arguments):
    hidden = mark_secrets(mark_secrets(arguments))
    assert hidden == arguments
    assert KEY not in str(hidden) + json.dumps(redact_secrets(hidden))


def test_other_arguments_are_saved_as_they_are():
    arguments = {"tokenizer": "a/b", "max_tokens": 5, "think_end_token": "</think>", "base_url": "http://a:1/v1"}
    assert redact_secrets(mark_secrets(arguments)) == arguments


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        (f"openai-chat,api_key={KEY},model=x", "openai-chat,api_key=***,model=x"),
        (f"openai-chat api-key: {KEY}", "openai-chat api-key: ***"),
        (f'openai-chat;header={{"a": "b", "c": "{KEY}"}}', "openai-chat;header=***"),
        (f"openai-chat,sk-{KEY}", "openai-chat,***"),
        (
            "hf,pretrained=org/task-specific-model-with-a-long-name",
            "hf,pretrained=org/task-specific-model-with-a-long-name",
        ),
    ],
)
def test_keys_in_typed_text(typed, shown):
    assert redact_text(typed) == shown


def test_url_is_saved_without_its_query_values():
    arguments = {"base_url": f"https://host/v1?sig={KEY},2&api-version=1"}
    assert redact_secrets(mark_secrets(arguments)) == {"base_url": "https://host/v1?sig=***&api-version=1"}


@pytest.mark.parametrize("encode", [str, quote, quote_plus, json.dumps, html.escape, lambda text: quote(quote(text))])
def test_registered_secret_is_redacted_in_any_encoding(encode):
    register_secrets(secret := 'first/half+"é" second=half')
    assert "half" not in redact_message(f"rejected: {encode(secret)}.")


def test_short_placeholder_key_is_redacted_only_as_a_word():
    register_secrets("wxyz")
    assert redact_message("key wxyz, word wxyzabc") == "key ***, word wxyzabc"


def test_log_records_of_any_logger_are_redacted(caplog):
    mark_secrets({"header": {"X-Gateway": "Token logged-secret"}})
    logging.getLogger("lm_eval.models.api_models").warning("Rejected %s", "logged-secret")
    assert caplog.messages == ["Rejected ***"]


@pytest.mark.parametrize(
    "model_args",
    [{"base_url": f"https://host/v1?sig={KEY}", "model": "m"}, f"base_url=https://host/v1?sig={KEY},model=m"],
)
def test_results_saved_by_0_2_0_are_redacted(model_args):
    metadata = {"base_url": f"https://host/v1?sig={KEY}"}
    results = {"config": {"model_args": model_args}, "configs": {"other": {"metadata": metadata}}, "date": 1.5}
    assert json.dumps(redact_results(results)) == json.dumps(results).replace(KEY, "***")


def test_registered_value_does_not_hide_the_name_of_another_secret():
    register_secrets("key-shared")
    assert redact_text("api_key=shared-remainder") == "api_key=***"
