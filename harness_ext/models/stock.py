"""Runs lm-eval's stock models through the response store, validation and request loop of `openai-chat`."""

import math
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from lm_eval.api.instance import Instance
from lm_eval.api.model import CachingLM
from lm_eval.models import MODEL_MAPPING
lazy import huggingface_hub

from harness_ext.errors import ArgevalError
from harness_ext.files import hash_texts
from harness_ext.models.adapters import (
    ApiAdapter,
    EngineAdapter,
    GenericAdapter,
    HuggingFaceAdapter,
    SglangAdapter,
    VllmAdapter,
    is_api_model,
    is_chat_model,
)
from harness_ext.models.backends import format_chat
from harness_ext.models.openai_chat.config import ChatConfig, parse_config
from harness_ext.models.openai_chat.discovery import EndpointInfo, create_token_counter
from harness_ext.models.openai_chat.model import ChatModel
from harness_ext.models.store import ModelIdentity
from harness_ext.prompts import SERVER_TEMPLATE_TOKENS, ContextWindow
from harness_ext.secrets import REDACTED, redact_secrets
from harness_ext.task import ArgevalTask, Request

DEFAULT_SEED = 1234
MAX_PROMPTS_PER_ROUND = 1024
"""An in-process model's responses are stored after each round."""

_ENGINE_ADAPTERS: dict[str, type[EngineAdapter]] = {
    "lm_eval.models.huggingface:HFLM": HuggingFaceAdapter,
    "lm_eval.models.vllm_causallms:VLLM": VllmAdapter,
    "lm_eval.models.sglang_causallms:SGLangLM": SglangAdapter,
}
_API_BASE_CLASS = "lm_eval.models.openai_completions:LocalCompletionsAPI"
_DEFAULT_API_MAX_LENGTH, _DEFAULT_API_TIMEOUT = 2047, 300
_DELEGATED_METHODS = (
    *("loglikelihood", "loglikelihood_rolling", "apply_chat_template", "chat_template"),
    *("all_gather", "gather_object", "barrier"),
)
_GENERATION_METHODS = {"generate_until", "_model_generate", "model_call", "amodel_call"}
_COST_ARGUMENTS = ("max_cost", "input_price", "output_price")
_OWN_ARGUMENTS = ("reuse", "reasoning_tokens", "check_usage", *_COST_ARGUMENTS)
_WEIGHT_ARGUMENTS = ("pretrained", "peft", "delta", "lora_local_path")
_RESOURCE_ARGUMENTS = (
    *("batch_size", "max_batch_size", "device", "parallelize", "max_length", "max_model_len", "max_gen_toks"),
    *("gpu_memory_utilization", "mem_fraction_static", "tensor_parallel_size", "data_parallel_size", "tp_size"),
    *("dp_size", "max_num_seqs", "num_concurrent", "timeout", "max_retries", "trust_remote_code", "cache_dir"),
)
"""The arguments that do not change the distribution of a response to a given prompt."""


class StockModel(ChatModel):
    """Wraps an lm-eval model, so that its responses to argeval's tasks are stored and validated.

    Those requests bypass lm-eval's cache, whose keys omit the model. All others go to the model unchanged.

    Args:
        lm: The model, which may be a `CachingLM`.
    """

    def __init__(self, lm: Any) -> None:
        self._outer, self._model = lm, (model := lm.lm if isinstance(lm, CachingLM) else lm)
        # `hf` distributes documents only between GPUs. On CPUs, each process would evaluate all of them.
        if (accelerator := getattr(model, "accelerator", None)) and accelerator.device.type == "cpu":
            model._rank, model._world_size = accelerator.process_index, accelerator.num_processes
        adapter, backend = _get_adapter_class(type(model))(model), _get_class_name(_get_class_path(type(model)))
        if isinstance(adapter, ApiAdapter):
            super().__init__(*_configure_api(model, adapter), backend)
        else:
            identity = _identify_loaded_engine(model, backend, adapter.server)
            super().__init__(*_configure_engine(model, adapter, identity), identity.backend)
        self._rank, self._world_size = model.rank, model.world_size
        self.chat_formatter = format_chat if is_chat_model(model) else None
        for name in _DELEGATED_METHODS:
            setattr(self, name, getattr(lm, name))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_model"), name)

    @property
    def device(self) -> Any:
        return self._model.device

    @property
    def tokenizer_name(self) -> str:
        return str(self._model.tokenizer_name)

    def get_context_window(
        self, generation_kwargs: dict[str, Any] | None = None, may_request: bool = True
    ) -> ContextWindow:
        get_window = partial(super().get_context_window, generation_kwargs, may_request)
        return get_window() if generation_kwargs is None else self._run_requests(get_window)

    def get_signature(self, task: ArgevalTask) -> dict[str, object]:
        return super().get_signature(task) | ({"sampler": "default"} if self._is_generic else {})

    def get_model_info(self) -> dict[str, Any]:
        stock_info: dict[str, Any] = getattr(self._model, "get_model_info", dict)()
        return stock_info | super().get_model_info()

    def generate_until(self, requests: Sequence[Instance], disable_tqdm: bool = False) -> list[Any]:
        own = [request for request in requests if isinstance(request, Request)]
        others = [request for request in requests if not isinstance(request, Request)]
        own_responses = iter(self._generate_trials(own, disable_tqdm or self.rank > 0) if own else ())
        other_responses = iter(self._outer.generate_until(others) if others else ())
        return [next(own_responses if isinstance(request, Request) else other_responses) for request in requests]

    @property
    def _is_generic(self) -> bool:
        return isinstance(self.transport, GenericAdapter)

    def _generate_trials(self, requests: Sequence[Request], disable_tqdm: bool) -> Sequence[str]:
        accepts_schema = type(self._model).__module__ == "lm_eval.models.openai_completions"
        if not accepts_schema and any("response_format" in request.generation for request in requests):
            raise ArgevalError("The option `schema` needs a server with OpenAI's API. Use --model openai-chat.")
        if not isinstance(requests[0].args[0], str):
            raise ArgevalError(
                "--apply_chat_template needs tokenizer_backend=huggingface on a completions endpoint. "
                "Set that in --model_args, or use --model openai-chat."
            )
        if self._is_generic:
            self.transport.set_requests(requests)
        responses = self._run_requests(partial(super().generate_until, requests, disable_tqdm))
        # Plain strings make the task report no `truncated` rate, which is unknown.
        return list(map(str, responses)) if self._is_generic else responses

    def _run_requests[T](self, function: Callable[[], T]) -> T:
        return self.transport.serve_requests(function) if isinstance(self.transport, EngineAdapter) else function()


def get_constructor_arguments(model_class: type, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return `arguments` without those that `StockModel` reads and `model_class` does not know."""
    lacks_seed = _get_adapter_class(model_class) in (HuggingFaceAdapter, SglangAdapter)
    own_names = (*_OWN_ARGUMENTS, "seed") if lacks_seed else _OWN_ARGUMENTS
    parse_config({name: arguments[name] for name in own_names if name in arguments})  # before the weights are loaded
    return {name: value for name, value in arguments.items() if name not in own_names}


def get_backend_name(backend: str) -> str:
    """Return the name that `backend`, a value of --model, shares with its aliases in a `ModelIdentity`."""
    return _get_class_name(MODEL_MAPPING[backend]) if backend in MODEL_MAPPING else backend


def is_in_process(backend: str) -> bool:
    """Return whether `backend`, a value of --model, is one whose identity `get_stock_identity` can give."""
    return MODEL_MAPPING.get(backend) in _ENGINE_ADAPTERS


def get_stock_identity(backend: str, arguments: Mapping[str, Any]) -> ModelIdentity | None:
    """Return the identity of an in-process model without loading its weights, or None for any other `backend`."""
    if not is_in_process(backend):
        return None
    return _identify_engine(get_backend_name(backend), _ENGINE_ADAPTERS[MODEL_MAPPING[backend]].server, arguments)


def _get_adapter_class(model_class: type) -> type[ApiAdapter | EngineAdapter]:
    """Return the adapter of the nearest known base class, unless a subclass generates in its own way."""
    for base in model_class.__mro__:
        if (path := _get_class_path(base)) in _ENGINE_ADAPTERS or path == _API_BASE_CLASS:
            return _ENGINE_ADAPTERS.get(path, ApiAdapter)
        if _GENERATION_METHODS & vars(base).keys():
            break
    return GenericAdapter


def _configure_api(model: Any, adapter: ApiAdapter) -> tuple[ChatConfig, ApiAdapter, EndpointInfo, ContextWindow]:
    # lm-eval's default timeout is too short for long reasoning.
    timeout = model.timeout if model.timeout != _DEFAULT_API_TIMEOUT or "timeout" in _get_arguments(model) else None
    settings = {"timeout": timeout, "max_retries": model.max_retries, "num_concurrent": max(model._concurrent, 1)}
    settings |= {"seed": None if adapter.is_anthropic else model._seed, "max_n": 1}
    info, window = adapter.discover_endpoint(timeout), _get_declared_window(model)
    settings["max_length"] = window.tokens
    if info.context_length and not window.tokens:
        window = replace(window, tokens=info.context_length)
        if not model.tokenized_requests:
            window = replace(window, count_tokens=create_token_counter(adapter.transport, info, None, timeout))
    return parse_config(settings | _get_own_arguments(model)), adapter, info, window


def _configure_engine(
    model: Any, adapter: EngineAdapter, identity: ModelIdentity
) -> tuple[ChatConfig, EngineAdapter, EndpointInfo, ContextWindow]:
    slots, settings = min(adapter.batch_size, MAX_PROMPTS_PER_ROUND), _get_own_arguments(model)
    if isinstance(adapter, GenericAdapter):
        for name in settings.keys() & set(_COST_ARGUMENTS):
            raise ArgevalError(f"This back end reports no usage, so `{name}` cannot apply. Use --model openai-chat.")
        settings.setdefault("reuse", False)  # its arguments do not confirm that the model is unchanged
    config = parse_config({"max_cost": math.inf, "seed": identity.seed, "num_concurrent": slots} | settings)
    info = EndpointInfo(identity.model, "model_args", chat_url="", address="", weights=(), rejects_long_prompts=True)
    info = replace(info, fingerprint=identity.fingerprint, slots=slots, server=identity.server)
    return config, adapter, info, _get_declared_window(model)


def _get_arguments(model: Any) -> Mapping[str, Any]:
    """Return the arguments that `accept_backend_arguments` recorded. Empty if the caller created `model`."""
    return getattr(model, "argeval_arguments", {})


def _get_own_arguments(model: Any) -> dict[str, Any]:
    return {name: value for name, value in _get_arguments(model).items() if name in _OWN_ARGUMENTS}


def _get_declared_window(model: Any) -> ContextWindow:
    """Return the context window according to the model's arguments and tokenizer."""
    tokens = getattr(model, "max_length", None)
    if is_api_model(model):
        tokens = tokens if tokens != _DEFAULT_API_MAX_LENGTH or "max_length" in _get_arguments(model) else None
        if is_chat_model(model) or not model.tokenized_requests:
            return ContextWindow(tokens, reserved_tokens=SERVER_TEMPLATE_TOKENS)
    elif not (isinstance(tokens, int) and hasattr(model, "tok_encode")):
        return ContextWindow()
    return ContextWindow(tokens, lambda text: len(model.tok_encode(text)))


def _identify_loaded_engine(model: Any, backend: str, server: str) -> ModelIdentity:
    """Return the identity of `model`. It is unique, so that nothing is reused, where reuse would be unsafe."""
    arguments = _get_arguments(model)
    identity = _identify_engine(backend, server, arguments)
    # The caller may have changed the weights of a model that it created. The processes of a tensor-parallel model must
    # all generate the same batches, whereas one would wait for another's responses.
    is_unique = not arguments or int(os.getenv("WORLD_SIZE") or 1) > model.world_size
    return msgspec.structs.replace(identity, model=uuid.uuid4().hex) if is_unique else identity


def _identify_engine(backend: str, server: str, arguments: Mapping[str, Any]) -> ModelIdentity:
    """Other arguments give another model, whereas other weights under the same arguments need a `reuse` setting."""
    ignored = (*_OWN_ARGUMENTS, *_RESOURCE_ARGUMENTS, "seed")
    redacted = redact_secrets(dict(arguments))
    identifying = [f"{k}={v}" for k, v in sorted(redacted.items()) if k not in ignored and v != REDACTED]
    sources = [str(arguments[name]) for name in _WEIGHT_ARGUMENTS if arguments.get(name)]
    fingerprint = "+".join(_fingerprint_weights(source, arguments) for source in sources)
    seed = arguments.get("seed", DEFAULT_SEED)
    model = str(redacted.get("pretrained") or redacted.get("model") or backend)
    return ModelIdentity(f"{backend}@{hash_texts(*identifying)}", "", model, fingerprint or None, seed, server)


def _fingerprint_weights(source: str, arguments: Mapping[str, Any]) -> str:
    """Return a hash of the sizes and times of a local model's files, or the commit of a cached Hugging Face model."""
    if (path := Path(source).expanduser()).exists():
        directory = path / str(arguments.get("subfolder", ""))
        files = sorted(filter(Path.is_file, directory.iterdir())) if directory.is_dir() else [path]
        return hash_texts(*(f"{file.name} {file.stat().st_size} {file.stat().st_mtime_ns}" for file in files))
    for name in (arguments.get("gguf_file"), "adapter_config.json", "config.json"):
        with suppress(ValueError):  # `source` is not a repository's name
            options = {"revision": str(arguments.get("revision", "main")), "cache_dir": arguments.get("cache_dir")}
            if name and isinstance(cached := huggingface_hub.try_to_load_from_cache(source, name, **options), str):
                return Path(cached).parent.name[:12]
    return ""


def _get_class_path(model_class: type) -> str:
    return f"{model_class.__module__}:{model_class.__qualname__}"


def _get_class_name(class_path: str) -> str:
    """Return the shortest value of --model that selects the class, or else `class_path`."""
    return min((name for name, path in MODEL_MAPPING.items() if path == class_path), key=len, default=class_path)
