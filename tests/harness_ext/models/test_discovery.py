import json
from datetime import date, timedelta

import pytest

from harness_ext.errors import ArgevalError
from harness_ext.models.openai_chat import discovery
from harness_ext.models.openai_chat.credentials import resolve_credentials
from harness_ext.models.openai_chat.discovery import (
    DEFAULT_MODELS,
    create_token_counter,
    discover_endpoint,
    load_tokenizer,
    normalize_address,
)
from harness_ext.models.openai_chat.transport import Transport
from support.network import clean_network_environment, serve_http  # noqa: F401

LLAMA_CPP = {"id": "m", "owned_by": "llamacpp", "meta": {"n_ctx": 4096, "size": 100, "n_params": 50}}
VLLM = {"id": "m", "owned_by": "vllm", "root": "org/weights", "max_model_len": 8192}


@pytest.fixture(autouse=True)
def no_retry_delay(monkeypatch):
    monkeypatch.setattr(discovery, "RETRY_DELAYS", (0, 0, 0))


def discover(entries, model=None, **routes):
    routes |= {"models": {"data": entries}}
    with serve_http(lambda request: routes.get(request.path.rpartition("/")[2], (404, {}))) as server:
        return discover_endpoint(Transport(resolve_credentials(f"{server.url}/v1")), model)


def test_llama_cpp_reports_context_length_slots_and_weights():
    info = discover([LLAMA_CPP], "any-name", props={"total_slots": 4, "model_path": "/models/a.gguf"})
    assert info.server == "llama.cpp"
    assert info.context_length == 4096
    assert info.slots == 4
    assert info.rejects_long_prompts
    assert info.weights == ("m", "None", "100")
    assert info.fingerprint == "model_file=a.gguf,size=100,n_params=50"


@pytest.mark.parametrize(
    ("entry", "expected"), [(VLLM, "root=org/weights"), ({"id": "m"}, None), ({"id": "m", "root": "m"}, None)]
)
def test_fingerprint_needs_more_than_a_name(entry, expected):
    assert discover([entry]).fingerprint == expected


def test_ollama_context_length_is_that_of_the_loaded_model():
    loaded = []

    def respond(request):
        if request.path == "/api/generate":
            loaded.append({"name": f"{request.body['model']}:latest", "digest": "abc", "context_length": 4096})
        listing = [{"id": "qwen3:latest", "owned_by": "library"}, {"id": "user/other:8b", "owned_by": "user"}]
        return {"data": listing, "models": [{"name": "user/other:8b", "context_length": 512}, *loaded]}

    with serve_http(respond) as server:
        info = discover_endpoint(Transport(resolve_credentials(f"{server.url}/v1")), "qwen3")
    assert info.context_length == 4096
    assert info.fingerprint == "digest=abc"
    assert not info.rejects_long_prompts


@pytest.mark.parametrize("failure", [(500, {}), (429, {}), (200, b'{"data": [')])
def test_failed_listing_is_retried_and_then_fatal(failure):
    responses = [failure, {"data": [VLLM]}]
    with serve_http(lambda request: responses.pop(0) if responses else failure) as server:
        transport = Transport(resolve_credentials(f"{server.url}/v1"))
        assert discover_endpoint(transport, "m").fingerprint == "root=org/weights"
        with pytest.raises(ArgevalError, match="/v1/models"):
            discover_endpoint(transport, "m")


@pytest.mark.parametrize("response", [(404, {}), (403, {}), (501, {}), (200, b"<html>"), (200, []), {"data": [1, {}]}])
def test_endpoint_without_a_listing_is_usable(response):
    with serve_http(lambda request: response) as server:
        info = discover_endpoint(Transport(resolve_credentials(server.url)), None)
    assert info.model == DEFAULT_MODELS[0]
    assert info.fingerprint is None


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST", "[::1]", "127.0.0.1"])
def test_loopback_spellings_are_one_address(host):
    assert normalize_address(f"http://{host}:8000/v1") == "http://127.0.0.1:8000/v1"


def test_default_model_skips_retired_models_and_warns_of_a_shutdown(caplog):
    dates = (date.today() + timedelta(days) for days in (-1, 30))
    entries = [{"id": name, "shutdown_date": str(day)} for name, day in zip(DEFAULT_MODELS, dates, strict=False)]
    assert discover(entries).model == DEFAULT_MODELS[1]
    assert f"{DEFAULT_MODELS[1]} shuts down on" in caplog.text


def test_several_unknown_models_need_a_name():
    with pytest.raises(ArgevalError, match="model=NAME, such as a, b"):
        discover([{"id": "a"}, {"id": "b"}])


@pytest.mark.parametrize(("entry", "field"), [(LLAMA_CPP, "content"), (VLLM, "prompt")])
def test_server_counts_tokens(entry, field):
    def respond(request):
        return {"tokens": request.body[field].split()} if request.path == "/tokenize" else {"data": [entry]}

    with serve_http(respond) as server:
        transport = Transport(resolve_credentials(f"{server.url}/v1"))
        assert create_token_counter(transport, discover_endpoint(transport, None), None)("one two three") == 3


def test_tokenizer_file_or_directory_counts_without_truncation(tmp_path):
    definition = {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []},
    }
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    assert load_tokenizer(str(path))("ab ab ab") == 6
    assert load_tokenizer(str(tmp_path))("ab ab ab") == 6


def test_corrupt_tokenizer_is_refused(tmp_path):
    (path := tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(ArgevalError, match="Cannot load tokenizer="):
        load_tokenizer(str(path))
