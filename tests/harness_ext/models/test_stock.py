"""lm-eval's stock back ends on argeval's tasks."""

import importlib
import json
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from lm_eval.api.model import LM

from harness_ext.errors import ArgevalError, ContextLengthError
from support.network import clean_network_environment, serve_http  # noqa: F401
from support.running import evaluate, metadata, run, samples, saved_results, scores, succeeded

TASK = "sample_am_indices"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
API_ROUTES = {
    "local-completions": "/v1/completions",
    "openai-completions": "/v1/completions",
    "local-chat-completions": "/v1/chat/completions",
    "openai-chat-completions": "/v1/chat/completions",
    "anthropic-chat": "/v1/messages",
    "sglang-generate": "/generate",
}
REASONING = "Let me think about line one. " * 2000


@pytest.fixture(autouse=True)
def api_keys(monkeypatch, no_backoff):
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key-0123")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropic-key-0123")


def get_parameters(request):
    return request.body.get("sampling_params", request.body)


def get_token_limit(request):
    parameters = get_parameters(request)
    return next(
        parameters[name] for name in ("max_tokens", "max_completion_tokens", "max_new_tokens") if name in parameters
    )


def format_response(request, text, finish_reason="stop"):
    """Return `text` in the format of the request's route, truncated to the token limit at 3 characters a token."""
    if len(text) > 3 * get_token_limit(request):
        text, finish_reason = text[: 3 * get_token_limit(request)], "length"
    if request.path == "/generate":
        return {"text": text, "meta_info": {"finish_reason": {"type": finish_reason}}}
    if request.path == "/v1/messages":
        stop_reason = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}[finish_reason]
        return {"content": [{"type": "text", "text": text}], "stop_reason": stop_reason}
    content = {"message": {"content": text}} if "chat" in request.path else {"text": text}
    return {"choices": [{"index": 0, "finish_reason": finish_reason, **content}]}


def serve_model(respond, listing=()):
    return serve_http(lambda request: respond(request) if request.body else {"data": listing})


def get_posts(server):
    return [request for request in server.requests if request.body]


def evaluate_api(backend, server, arguments="", **options):
    given = f"model=qwen2.5,base_url={server.url}{API_ROUTES[backend]},tokenizer_backend=none,{arguments}"
    return evaluate(backend, TASK, given.rstrip(","), **{"limit": 1} | options)


def get_responses(results):
    return samples(results)[0]["resps"][0]


@pytest.mark.parametrize("backend", sorted(API_ROUTES.keys() - {"anthropic-chat"}))
@pytest.mark.parametrize("gen_kwargs", [None, "seed=7"])
def test_trials_have_distinct_seeds_at_the_task_temperature(backend, gen_kwargs):
    seed_name = "sampling_seed" if backend == "sglang-generate" else "seed"
    with serve_model(lambda request: format_response(request, f"(1) {get_parameters(request)[seed_name]}")) as server:
        results = evaluate_api(backend, server, gen_kwargs=gen_kwargs)
    assert len(set(get_responses(results))) == 5
    for parameters in map(get_parameters, get_posts(server)):
        assert parameters["temperature"] == 0.8
        assert parameters["top_p"] == 1
        assert parameters.keys() & {"seed", "sampling_seed", "n", "prompt_cache_key", "do_sample"} == {seed_name}


def test_anthropic_gets_no_seed_and_its_reasoning_blocks_are_read():
    blocks = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "(1) 2"}]
    body = {"content": blocks, "stop_reason": "end_turn", "usage": {"input_tokens": 900, "output_tokens": 10}}
    with serve_model(lambda request: body) as server:
        results = evaluate_api("anthropic-chat", server)
    assert get_responses(results) == ["(1) 2"] * 5
    assert metadata(results)["usage"]["input_tokens"] == 4500
    assert not any(request.body.keys() & {"seed", "top_p"} for request in get_posts(server))
    assert get_posts(server)[0].headers["x-api-key"] == "anthropic-key-0123"


@pytest.mark.parametrize("backend", API_ROUTES)
def test_reasoning_gets_a_token_budget(backend):
    with serve_model(lambda request: format_response(request, f"<think>{REASONING[:9000]}</think>(1) 2")) as server:
        results = evaluate_api(backend, server)
    assert scores(results)["truncated"] == 0
    assert all(response.endswith("(1) 2") for response in get_responses(results))


def test_think_end_token_separates_unmarked_reasoning():
    with serve_model(lambda request: format_response(request, f"{REASONING[:9000]}ANSWER: (1) 2")) as server:
        results = evaluate_api("local-chat-completions", server, "think_end_token=ANSWER:")
    assert get_responses(results) == ["(1) 2"] * 5


@pytest.mark.parametrize("backend", API_ROUTES)
def test_truncation_at_a_fixed_limit_is_reported(backend):
    with serve_model(lambda request: format_response(request, "(1) 2 " * 999)) as server:
        assert scores(evaluate_api(backend, server, gen_kwargs="max_gen_toks=20"))["truncated"] == 1


@pytest.mark.parametrize("backend", API_ROUTES)
def test_empty_and_malformed_responses_are_requested_again(backend):
    def respond(request):
        count = len(get_posts(server))
        return {"unexpected": 1} if count == 2 else format_response(request, "" if count == 1 else "(1) 2")

    with serve_model(respond) as server:
        assert get_responses(evaluate_api(backend, server)) == ["(1) 2"] * 5


@pytest.mark.parametrize("backend", ["local-chat-completions", "anthropic-chat"])
def test_filtered_responses_give_no_score(backend):
    with (
        serve_model(lambda request: format_response(request, "", "content_filter")) as server,
        pytest.raises(ArgevalError, match="refused"),
    ):
        evaluate_api(backend, server)


def test_rejected_temperature_is_omitted_and_shown_in_the_signature():
    def respond(request):
        for name in request.body.keys() & {"temperature", "top_p", "stop", "max_tokens"}:
            return 400, {"error": {"message": f"Unsupported parameter: '{name}'", "param": name}}
        return format_response(request, "(1) 2")

    with serve_model(respond) as server:
        assert "temperature:default" in metadata(evaluate_api("openai-chat-completions", server))["signature"]


def test_models_that_share_use_cache_get_their_own_responses(tmp_path):
    options = {"use_cache": str(tmp_path / "lm"), "gen_kwargs": "temperature=0"}
    with serve_model(lambda request: format_response(request, request.body["model"])) as server:
        for name in ("first", "second", "first"):
            assert get_responses(evaluate_api("local-completions", server, f"model={name}", **options)) == [name] * 5
        assert len(get_posts(server)) == 10
        evaluate_api("local-completions", server, "model=first,reuse=false", **options)
        assert len(get_posts(server)) == 15


def test_listed_server_gets_its_neutral_sampler_and_bounds_the_prompt():
    def respond(request):
        return (404, {}) if request.path == "/tokenize" else format_response(request, "(1) 2")

    with serve_model(respond, [{"id": "qwen2.5", "owned_by": "vllm", "max_model_len": 20_000}]) as server:
        assert metadata(evaluate_api("local-chat-completions", server))["window"] == 20_000
        assert get_posts(server)[-1].body["top_k"] == -1
        with pytest.raises(ContextLengthError):
            evaluate_api("local-chat-completions", server, "max_length=2048", num_fewshot=16)


def test_gguf_is_refused():
    with serve_model(lambda request: {}) as server, pytest.raises(ArgevalError, match="Use --model openai-chat"):
        evaluate("gguf", TASK, f"base_url={server.url}", limit=1)


def test_schema_is_refused_without_an_openai_server():
    with serve_model(lambda request: {}) as server:
        arguments = f"model=claude,base_url={server.url}/v1/messages"
        with pytest.raises(ArgevalError, match="`schema` needs"):
            evaluate("anthropic-chat", "sample_am_json", arguments, limit=1, metadata={"schema": True})


class EchoModel(LM):
    """A model that no specific adapter knows."""

    loglikelihood = loglikelihood_rolling = None
    request_count = 0

    def __init__(self, name, **_):
        super().__init__()
        self.name = name

    def generate_until(self, requests):
        EchoModel.request_count += len(requests)
        return [f"{self.name} {request.doc.get('id')} {request.args[1].get('seed')}" for request in requests]


@pytest.fixture
def echo_backend(monkeypatch):
    monkeypatch.setattr(EchoModel, "request_count", 0)
    monkeypatch.setattr("lm_eval.api.registry.get_model", lambda name: EchoModel)


def test_other_model_gets_distinct_seeds_and_its_own_stored_responses(echo_backend, tmp_path):
    options = {"limit": 1, "gen_kwargs": "seed=7,temperature=0", "use_cache": str(tmp_path / "lm")}
    for name in ("first", "second", "first"):
        results = evaluate("echo", TASK, f"name={name},reuse=true", **options)
        assert len(set(get_responses(results))) == 5
        assert all(text.startswith(f"{name} {samples(results)[0]['doc']['id']}") for text in get_responses(results))
    assert EchoModel.request_count == 10
    assert "truncated" not in scores(results)
    assert "sampler:default" in metadata(results)["signature"]
    evaluate("echo", TASK, "name=first", **options)
    assert EchoModel.request_count == 15


def test_model_object_reuses_no_responses(echo_backend):
    model = EchoModel("first")
    evaluate(model, TASK, limit=1)
    model.name = "retrained"
    assert get_responses(evaluate(model, TASK, limit=1))[0].startswith("retrained")


def test_cost_limit_is_refused_without_usage(echo_backend):
    with pytest.raises(ArgevalError, match="`max_cost` cannot apply"):
        evaluate("echo", TASK, "name=first,max_cost=1", limit=1)


@pytest.mark.slow
def test_other_task_in_the_same_run_reaches_the_model_unchanged():
    from datasets import Dataset

    other = {"task": "other", "test_split": "test", "output_type": "generate_until"}
    other["custom_dataset"] = lambda **_: {"test": Dataset.from_list([{"question": "Q"}])}
    other |= {"doc_to_text": "question", "doc_to_target": "question", "generation_kwargs": {"until": [], "seed": 3}}
    results = evaluate(EchoModel("first"), [other, TASK], limit=1)
    assert results["samples"]["other"][0]["resps"] == [["first None 3"]]
    assert len(results["samples"][TASK][0]["resps"][0]) == 5


# In-process back ends. vLLM and SGLang need a GPU, so lm-eval's classes run on fakes of their engines.


@pytest.fixture(params=["vllm", "sglang"])
def engine(request, monkeypatch):
    """lm-eval's model on a fake engine, which answers `respond(parameters)` and records the size of each batch."""
    pytest.importorskip("torch")
    for name in ("vllm", "vllm.lora.request", "vllm.renderers.hf", "vllm.tokenizers", "sglang"):
        monkeypatch.setitem(sys.modules, name, MagicMock(spec=None, SamplingParams=dict, TokensPrompt=dict))
    module_name = f"lm_eval.models.{request.param}_causallms"
    monkeypatch.setattr("importlib.metadata.version", lambda name: "1.0.0")
    model_class = getattr(importlib.import_module(module_name), "VLLM" if request.param == "vllm" else "SGLangLM")
    engine = SimpleNamespace(respond=None, batch_sizes=[], parameters=[], backend=request.param)

    def generate(*_, sampling_params, **__):
        engine.batch_sizes.append(len(sampling_params))
        engine.parameters += sampling_params
        for parameters in sampling_params:
            limit, text = parameters.get("max_tokens") or parameters["max_new_tokens"], engine.respond(parameters)
            text, reason = text[: 3 * limit], "length" if len(text) > 3 * limit else "stop"
            if request.param == "sglang":
                yield {"text": text, "meta_info": {"finish_reason": {"type": reason}}}
            else:
                yield SimpleNamespace(outputs=[SimpleNamespace(text=text, finish_reason=reason, token_ids=text[::3])])

    def initialize(model, pretrained, think_end_token=None, seed=None):
        LM.__init__(model)
        vars(model).update(batch_size="auto", data_parallel_size=1, lora_request=None, add_bos_token=False)
        vars(model).update(
            _max_length=32_768, think_end_token=think_end_token, model=SimpleNamespace(generate=generate)
        )
        model.tokenizer = SimpleNamespace(decode=lambda token: "<eos>", eos_token_id=0, name_or_path=pretrained)

    def encode(model, text, **_):
        return [1] * (len(text) // 4) if isinstance(text, str) else [encode(model, item) for item in text]

    monkeypatch.setattr(model_class, "__init__", initialize)
    monkeypatch.setattr(model_class, "tok_encode", encode)
    monkeypatch.setattr("lm_eval.evaluator.add_tokenizer_info", lambda *_: None)
    return engine


@pytest.mark.slow
def test_engine_batches_distinct_trials_with_a_neutral_sampler(engine):
    engine.respond = lambda parameters: f"(1) {parameters.get('seed') or parameters['sampling_seed']}"
    results = evaluate(engine.backend, TASK, "pretrained=fake", limit=4, gen_kwargs="seed=7")
    assert len(set(get_responses(results))) == 5
    assert engine.batch_sizes == [5, 15]
    assert {(sent["temperature"], sent["top_p"], sent["top_k"]) for sent in engine.parameters} == {(0.8, 1, -1)}
    evaluate(engine.backend, TASK, "pretrained=fake", limit=4, gen_kwargs="seed=7")
    assert engine.batch_sizes == [5, 15]


@pytest.mark.slow
def test_engine_gives_reasoning_a_budget_and_reports_truncation(engine):
    engine.respond = lambda parameters: f"{REASONING[:9000]}</end>(1) 2"
    arguments = "pretrained=fake,think_end_token=</end>"
    assert scores(evaluate(engine.backend, TASK, f"{arguments},reasoning_tokens=0", limit=1))["truncated"] == 1
    assert get_responses(evaluate(engine.backend, TASK, arguments, limit=1)) == ["(1) 2"] * 5


@pytest.mark.slow
@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_interrupted_engine_resumes(engine, error):
    def fail_in_second_batch(parameters):
        if len(engine.batch_sizes) == 2:
            raise error
        return "(1) 2"

    engine.respond = fail_in_second_batch
    with pytest.raises(error):
        evaluate(engine.backend, TASK, "pretrained=fake", limit=3)
    evaluate(engine.backend, TASK, "pretrained=fake", limit=3)
    assert sum(engine.batch_sizes[2:]) == 10


@pytest.mark.slow
def test_changed_local_weights_stop_the_run(engine, tmp_path):
    from harness_ext.models.stock import get_stock_identity

    engine.respond = lambda parameters: "(1) 2"
    (directory := tmp_path / "model").mkdir()
    (directory / "model.safetensors").write_text("first")
    signature = metadata(evaluate(engine.backend, TASK, f"pretrained={directory}", limit=1))["signature"]
    assert f"model:{get_stock_identity(engine.backend, {'pretrained': str(directory)}).digest}" in signature
    (directory / "model.safetensors").write_text("second")
    with pytest.raises(ArgevalError, match="reuse=true"):
        evaluate(engine.backend, TASK, f"pretrained={directory}", limit=1)


@pytest.fixture(scope="module")
def smol():
    pytest.importorskip("torch")
    from lm_eval.models.huggingface import HFLM

    return HFLM(SMOL, device="cpu", dtype="float32", batch_size=5)


@pytest.mark.slow
def test_hf_samples_neutrally_within_the_token_limit(smol, monkeypatch):
    generate, calls = smol.model.generate, []
    monkeypatch.setattr(smol.model, "generate", lambda **kwargs: calls.append(kwargs) or generate(**kwargs))
    monkeypatch.setattr(smol.model.generation_config, "max_new_tokens", 200)
    monkeypatch.setattr(smol.model.generation_config, "top_k", 1)
    results = evaluate(smol, "sample_am_concrete", limit=1, num_fewshot=0, gen_kwargs="max_gen_toks=12,seed=7")
    assert len(set(get_responses(results))) >= 4
    assert metadata(results)["usage"]["output_tokens"] <= 5 * 12
    assert scores(results)["truncated"] > 0
    assert [call["temperature"] for call in calls] == [0.8]


@pytest.mark.slow
def test_hf_answers_in_the_format(smol):
    options = {"limit": 1, "num_fewshot": 2, "metadata": {"trials": 1}, "gen_kwargs": "temperature=0,max_gen_toks=32"}
    assert scores(evaluate(smol, "sample_am_bio", **options))["unreadable"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("apply_chat_template", [False, True])
def test_hf_fills_its_context_and_no_more(smol, monkeypatch, apply_chat_template):
    monkeypatch.setattr(smol, "_max_length", 3000)
    monkeypatch.setattr(smol, "_model_generate", lambda context, **_: context)
    for sample in samples(evaluate(smol, f"{TASK}_maxshot", apply_chat_template=apply_chat_template)):
        text, generation_kwargs = sample["arguments"][0]
        assert 2400 < len(smol.tok_encode(text)) + generation_kwargs["max_gen_toks"] <= 3000
    with pytest.raises(ContextLengthError, match="_maxshot"):
        evaluate(smol, f"{TASK}_16shot")


@pytest.mark.slow
def test_tokenized_prompt_is_not_truncated(smol):
    with serve_model(lambda request: format_response(request, "(1) 2")) as server:
        arguments = f"model={SMOL},base_url={server.url}/v1/completions,tokenizer_backend=huggingface"
        results = evaluate("local-completions", f"{TASK}_16shot", arguments, limit=1)
    [tokens] = get_posts(server)[0].body["prompt"]
    assert len(tokens) > 2048
    assert smol.tokenizer.decode(tokens) == samples(results)[0]["arguments"][0][0]


@pytest.mark.slow
def test_two_processes_score_an_odd_number_of_documents_as_one_does(smol, tmp_path):
    gen_kwargs = "temperature=0,max_gen_toks=8"
    command = ["launch", "--multi_gpu", "--num_processes", 2, "--main_process_ip", "127.0.0.1"]
    command += ["--main_process_port", 0, "-m", "lm_eval", "--model", "hf", "--device", "cpu", "--limit", 3]
    command += ["--model_args", f"pretrained={SMOL},dtype=float32", "--tasks", "sample_am_bio", "--num_fewshot", 0]
    command += ["--gen_kwargs", gen_kwargs, "--metadata", '{"trials": 1}', "--log_samples", "--output_path", tmp_path]
    # The fixture has downloaded the model, so the processes need not wait for the Hub.
    environment = {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    succeeded(run("accelerate", *command, OMP_NUM_THREADS="1", **environment))
    expected = evaluate(smol, "sample_am_bio", limit=3, num_fewshot=0, gen_kwargs=gen_kwargs, metadata={"trials": 1})
    assert scores(saved_results(tmp_path)) == scores(expected)
    logged = map(json.loads, next(tmp_path.rglob("samples_*")).read_text("utf-8").splitlines())
    assert sorted(sample["resps"] for sample in logged) == sorted(sample["resps"] for sample in samples(expected))
