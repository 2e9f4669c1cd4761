"""A real model behind llama.cpp's server, where `llama-server` is on PATH."""

import shutil

import pytest

from harness_ext.errors import ContextLengthError
from support.llama import run_llama_server
from support.running import evaluate, metadata, samples

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")]

TASK = "sample_am_concrete"
OPTIONS = {"limit": 1, "num_fewshot": 0, "gen_kwargs": "max_gen_toks=12,temperature=1.5"}
SLOT_COUNT = 3


@pytest.fixture(scope="module")
def server_url(tmp_path_factory):
    from support.gguf_model import write_gguf

    directory = tmp_path_factory.mktemp("gguf")
    model = write_gguf("HuggingFaceTB/SmolLM2-135M-Instruct", directory / "smol.gguf", directory / "tokenizer")
    with run_llama_server(model, SLOT_COUNT, context_length=2048) as url:
        yield url
    model.unlink()


@pytest.mark.parametrize(
    ("backend", "arguments"),
    [
        ("openai-chat", "base_url={url}"),
        ("local-chat-completions", "base_url={url}/chat/completions"),
        ("local-completions", "base_url={url}/completions,tokenizer_backend=none"),
    ],
)
def test_trials_differ_and_prompts_fit_the_listed_context_length(backend, arguments, server_url):
    results = evaluate(backend, TASK, arguments.format(url=server_url), **OPTIONS)
    assert len(set(samples(results)[0]["resps"][0])) >= 4
    assert "sampler:neutral" in metadata(results)["signature"]
    assert metadata(results)["usage"]["cached_tokens"] > 0
    with pytest.raises(ContextLengthError, match="2048 tokens"):
        evaluate(backend, f"{TASK}_16shot", arguments.format(url=server_url))


def test_one_request_has_as_many_trials_as_the_server_has_slots(server_url):
    results = evaluate("openai-chat", TASK, f"base_url={server_url}", **OPTIONS)
    assert results["config"]["parameters"]["n"] == SLOT_COUNT
