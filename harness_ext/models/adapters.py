"""Adapters that give lm-eval's stock models the interface of `Transport`: OpenAI chat JSON in, and the same out.

They bypass each model's `generate_until`, which discards the finish reason, the usage and any reasoning.
"""

import asyncio
import json
import os
import queue
import re
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any, NamedTuple, Self

import aiohttp
from lm_eval.api.instance import Instance
from lm_eval.api.model import CacheHook
lazy from vllm import SamplingParams

from harness_ext.errors import ArgevalError
from harness_ext.models.backends import format_chat
from harness_ext.models.openai_chat.credentials import Credentials, parse_endpoint_url
from harness_ext.models.openai_chat.discovery import EndpointInfo, discover_endpoint, normalize_address
from harness_ext.models.openai_chat.transport import HttpResponse, Transport, TransportError
from harness_ext.runtime import is_loaded_instance, override_attributes
from harness_ext.secrets import register_request_secrets
from harness_ext.task import Request

AUTO_BATCH_SIZE = 4096
"""The batch size of an engine that schedules its own batches."""
GENERIC_BATCH_SIZE = 256
IDLE_ITERATIONS = 50
"""A round starts when the event loop has run this often without a new request."""

_OPEN_REASONING_TAG = re.compile(r"<([\w:]*think\w*)>\s*\Z")

type JsonObject = dict[str, Any]
type _Results = dict[_Sequence, Generation]


class Generation(NamedTuple):
    """One generated text."""

    text: str
    finish_reason: str | None
    input_tokens: int = 0
    output_tokens: int = 0


def is_api_model(model: object) -> bool:
    """Return whether `model` is one of lm-eval's clients of an HTTP API."""
    return is_loaded_instance(model, "lm_eval.models.api_models", "TemplateAPI")


def is_chat_model(model: object) -> bool:
    """Return whether `model` accepts only chat messages."""
    classes = (("anthropic_llms", "AnthropicChat"), ("openai_completions", "LocalChatCompletion"))
    return any(is_loaded_instance(model, f"lm_eval.models.{module}", name) for module, name in classes)


def _get_prompt(body: Mapping[str, Any]) -> str:
    """Return the prompt of a back end that takes text, which arrives as the content of a single message."""
    return str(body["messages"][0]["content"])


def _get_generation_kwargs(body: Mapping[str, Any]) -> JsonObject:
    """Return the parameters of `body` under the names of lm-eval's generation kwargs."""
    names = {"stop": "until", "max_tokens": "max_gen_toks", "max_completion_tokens": "max_gen_toks"}
    ignored = ("model", "messages", "n", "prompt_cache_key")
    kwargs = {names.get(name, name): value for name, value in body.items() if name not in ignored}
    return kwargs | {"until": list(kwargs.get("until", ()))}


def _build_message(text: str, finish_reason: str | None, prompt: str, end_token: object) -> JsonObject:
    """Return `text` as a message. Reasoning that has no recognizable markup is moved to its own field.

    That is reasoning that ends in the model's `think_end_token`, or whose opening tag is the end of the prompt.
    """
    open_tag = _OPEN_REASONING_TAG.search(prompt[-50:])
    if not (end_token := end_token or (open_tag and f"</{open_tag[1]}>")):
        return {"content": text}
    reasoning, found, answer = text.rpartition(str(end_token))
    if not found and (open_tag or finish_reason == "length"):
        reasoning, answer = text, ""
    return {"content": answer.lstrip(), "reasoning_content": reasoning}


def _build_completion(generations: Sequence[Generation], prompt: str, end_token: object) -> JsonObject:
    choices = [
        {"index": index, "message": _build_message(text, reason, prompt, end_token), "finish_reason": reason}
        for index, (text, reason, _, _) in enumerate(generations)
    ]
    output_tokens = sum(generation.output_tokens for generation in generations)
    return {
        "choices": choices,
        "usage": {"prompt_tokens": generations[0].input_tokens, "completion_tokens": output_tokens},
    }


def _read_sglang_output(output: JsonObject) -> Generation:
    metadata = output["meta_info"]
    reason = (metadata.get("finish_reason") or {}).get("type")
    token_counts = metadata.get("prompt_tokens", 0), metadata.get("completion_tokens", 0)
    return Generation(output["text"], reason, *token_counts)


class ApiAdapter:
    """Sends the payloads of `local-*`, `openai-*`, `anthropic-chat` or `sglang-generate` through a `Transport`.

    lm-eval's own clients forward headers across redirects, and print the URL and the server's errors unredacted.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self.is_anthropic = is_loaded_instance(model, "lm_eval.models.anthropic_llms", "AnthropicChat")
        self._is_sglang = is_loaded_instance(model, "lm_eval.models.sglang_generate_API", "SGLANGGENERATEAPI")
        self._is_chat = is_chat_model(model)
        url = parse_endpoint_url(model.base_url, "base_url")
        register_request_secrets(str(url), {})
        self._url = str(url.with_user(None).with_query(None))
        try:
            headers = {name.lower(): str(value).strip() for name, value in model.header.items()}
        except (ValueError, AttributeError) as error:
            raise ArgevalError(f"Cannot build the request headers: {error}") from None
        has_key = headers.get("authorization") != "Bearer"
        if url.user:
            headers["authorization"] = aiohttp.encode_basic_auth(url.user, url.password or "")
        base_url = re.sub(r"/(chat/completions|completions|messages)/?$", "", re.sub("/generate$", "/v1", self._url))
        key_variable = "ANTHROPIC_API_KEY" if self.is_anthropic else "OPENAI_API_KEY"
        self.credentials = Credentials(base_url, url.raw_query_string, headers, has_key, key_variable)
        ca_bundle = model.ca_cert_path or os.getenv("REQUESTS_CA_BUNDLE") or os.getenv("CURL_CA_BUNDLE")
        verify = model.verify_certificate
        self.transport = Transport(self.credentials, (ca_bundle or True) if verify is True else verify)

    def discover_endpoint(self, timeout: float | None) -> EndpointInfo:
        """Return what the server reports about the model."""
        name = str(self._model.model or "default")
        if self.is_anthropic:
            address = normalize_address(self.credentials.base_url)
            return EndpointInfo(name, "model_args", self._url, address, rejects_long_prompts=True, server="anthropic")
        info = replace(discover_endpoint(self.transport, name, timeout, self._model.max_retries), chat_url=self._url)
        return replace(info, server="sglang", rejects_long_prompts=True) if self._is_sglang else info

    async def __aenter__(self) -> Self:
        await self.transport.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.transport.__aexit__()

    async def send(self, url: str, body: Mapping[str, Any], timeout: float) -> HttpResponse:
        """Send `body` in the back end's format, and return the response as a chat completion."""
        response = await self.transport.send(url, self._build_payload(body), timeout)
        if response.status != 200 or (isinstance(fields := response.parse_json(), dict) and fields.get("error")):
            return response
        try:
            return replace(response, body=json.dumps(self._translate_response(fields, body)).encode())
        except LookupError, TypeError, AttributeError:
            raise TransportError("a malformed response: fields are missing", may_be_billed=True) from None

    def _build_payload(self, body: Mapping[str, Any]) -> JsonObject:
        model, kwargs = self._model, _get_generation_kwargs(body)
        prompt = body["messages"] if self._is_chat else _get_prompt(body)
        if isinstance(prompt, str) and model.tokenized_requests:
            prompt = [model.tok_encode(prompt, add_special_tokens=model.add_bos_token)]
        if self._is_sglang and "seed" in kwargs:
            kwargs["sampling_seed"] = kwargs.pop("seed")
        eos = model.eos_string if model.tokenizer or model._eos_string else None
        payload: JsonObject = model._create_payload(prompt, generate=True, gen_kwargs=kwargs, eos=eos)
        if self._is_sglang:
            return payload
        # The stock payload has defaults for parameters that the endpoint may have rejected, and
        # `openai-chat-completions` forces temperature 1 for any model with a "5" in its name.
        stop_name = "stop_sequences" if self.is_anthropic else "stop"
        stop = [word for word in payload.get(stop_name) or body.get("stop", ()) if word]
        limit_name = "max_completion_tokens" if "max_completion_tokens" in body.keys() | payload else "max_tokens"
        for name in ("temperature", "seed", stop_name, "max_tokens", "max_completion_tokens"):
            payload.pop(name, None)
        payload |= {name: body[name] for name in ("temperature", "seed") if name in body}
        payload[limit_name] = body.get("max_tokens") or body["max_completion_tokens"]
        return payload | ({stop_name: stop} if stop else {})

    def _translate_response(self, fields: Any, body: Mapping[str, Any]) -> JsonObject:
        end_token = getattr(self._model, "think_end_token", None)
        if self._is_sglang:
            output = fields[0] if isinstance(fields, list) else fields
            return _build_completion([_read_sglang_output(output)], _get_prompt(body), end_token)
        if self.is_anthropic:
            return _translate_anthropic_message(fields)
        for choice in fields["choices"]:
            reason = choice.get("finish_reason")
            if not self._is_chat:
                choice["message"] = _build_message(choice["text"], reason, _get_prompt(body), end_token)
            elif end_token and (message := choice.get("message") or {}).get("content"):
                parts = _build_message(message["content"], reason, "", end_token)
                choice["message"] = message | parts if parts["reasoning_content"] else message
        return dict(fields)


def _translate_anthropic_message(fields: JsonObject) -> JsonObject:
    blocks, usage = fields["content"], fields.get("usage") or {}
    message = {
        "content": "".join(block.get("text", "") for block in blocks),
        "reasoning_content": "".join(block.get("thinking", "") for block in blocks),
    }
    reason = "length" if fields.get("stop_reason") == "model_context_window_exceeded" else fields.get("stop_reason")
    input_counts = (usage.get(f"{kind}input_tokens") or 0 for kind in ("", "cache_read_", "cache_creation_"))
    return {
        "model": fields.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": sum(input_counts),
            "completion_tokens": usage.get("output_tokens"),
            "prompt_tokens_details": {"cached_tokens": usage.get("cache_read_input_tokens")},
        },
    }


@dataclass(eq=False)
class _Sequence:
    """One choice to generate in this process."""

    prompt: str
    token_limit: int
    seed: int | None
    kwargs: JsonObject


class EngineAdapter(ABC):
    """Generates concurrent requests together, in rounds, with a model that runs in this process."""

    server: str
    """The name by which the neutral sampler's parameters are selected."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.batch_size = self._get_batch_size()
        self._rounds: queue.SimpleQueue[tuple[list[_Sequence], Future[_Results]] | None] = queue.SimpleQueue()
        self._pending: list[_Sequence] = []
        self._is_serving = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._pending = []

    async def send(self, url: str, body: Mapping[str, Any], timeout: float) -> HttpResponse:
        """Add `body` to the next round, and return its completion. No timeout applies."""
        prompt, kwargs = self._get_prompt(body), _get_generation_kwargs(body)
        token_limit, seed = kwargs.pop("max_gen_toks"), kwargs.pop("seed", None)
        seeds = [None if seed is None else seed + index for index in range(body.get("n", 1))]
        if not self._pending:
            self._next_round = asyncio.create_task(self._submit_round())
        self._pending += (sequences := [_Sequence(prompt, token_limit, seed, kwargs) for seed in seeds])
        results = await asyncio.shield(self._next_round)
        completion = _build_completion([results[sequence] for sequence in sequences], prompt, self._get_end_token())
        for choice in completion["choices"]:
            # Where no server can have lost the text, an empty one is the model's own.
            if choice["finish_reason"] == "stop" and not is_api_model(self._model):
                choice["finish_reason"] = "eos"
        return HttpResponse(200, {}, json.dumps(completion).encode())

    def serve_requests[T](self, function: Callable[[], T]) -> T:
        """Call `function` in another thread, and generate in this one whatever it sends.

        So the engine stays in the thread that created it, where Ctrl-C interrupts it and its errors are raised.
        """
        outcome: Future[T] = Future()
        self._rounds = queue.SimpleQueue()
        rounds = self._rounds

        def call_function() -> None:
            try:
                outcome.set_result(function())
            except BaseException as error:
                outcome.set_exception(error)
            rounds.put(None)

        self._is_serving, item = True, None
        (thread := threading.Thread(target=call_function, daemon=True)).start()
        try:
            while item := rounds.get():
                item[1].set_result(self._generate_round(item[0]))
        finally:
            self._is_serving = False
            for unfinished in (item, *(rounds.get() for _ in range(rounds.qsize()))):
                if unfinished and not unfinished[1].done():
                    unfinished[1].set_exception(ArgevalError("Generation was interrupted."))
            thread.join(timeout=10)  # it stores the finished responses
        return outcome.result()

    async def _submit_round(self) -> _Results:
        # Counting iterations, not seconds, makes the batches reproducible, and with them the samples of `hf`.
        size = 0
        while size < (size := len(self._pending)):
            for _ in range(IDLE_ITERATIONS):
                await asyncio.sleep(0)
        results: Future[_Results] = Future()
        self._rounds.put((self._pending, results))
        self._pending = []
        if not self._is_serving:
            raise ArgevalError("Generation was interrupted.")
        return await asyncio.wrap_future(results)

    def _generate_round(self, sequences: list[_Sequence]) -> _Results:
        results: _Results = {}
        for batch in self._split_batches(sequences):
            # Without this, a resumed run would repeat the random numbers of its first trials.
            if batch[0].seed is not None and (torch := sys.modules.get("torch")):
                torch.manual_seed(hash(tuple(sequence.seed for sequence in batch)))
            results.update(zip(batch, self._generate_batch(batch), strict=True))
        return results

    def _get_prompt(self, body: Mapping[str, Any]) -> str:
        return _get_prompt(body)

    def _get_end_token(self) -> object:
        return self._model.think_end_token

    def _get_batch_size(self) -> int:
        return size if isinstance(size := self._model.batch_size, int) else AUTO_BATCH_SIZE

    def _split_batches(self, sequences: list[_Sequence]) -> Iterator[Sequence[_Sequence]]:
        return batched(sequences, self.batch_size, strict=False)

    @abstractmethod
    def _generate_batch(self, batch: Sequence[_Sequence]) -> list[Generation]: ...


class VllmAdapter(EngineAdapter):
    """The adapter for `vllm`."""

    server = "vllm"

    def _generate_batch(self, batch: Sequence[_Sequence]) -> list[Generation]:
        model, parameters = self._model, []
        prompts = model.tok_encode([sequence.prompt for sequence in batch])
        eos = model.tokenizer.decode(model.eot_token_id) or model.tokenizer.eos_token
        for sequence in batch:
            kwargs, stop, _ = model.modify_gen_kwargs(sequence.kwargs, eos=eos)
            parameters.append(SamplingParams(max_tokens=sequence.token_limit, stop=stop, seed=sequence.seed, **kwargs))
        outputs = model._model_generate(requests=prompts, generate=True, sampling_params=parameters)
        return [
            Generation(choice.text, choice.finish_reason, len(prompt), len(choice.token_ids))
            for prompt, choice in zip(prompts, (output.outputs[0] for output in outputs), strict=True)
        ]


class SglangAdapter(EngineAdapter):
    """The adapter for `sglang`."""

    server = "sglang"

    def _generate_batch(self, batch: Sequence[_Sequence]) -> list[Generation]:
        model, parameters = self._model, []
        prompts = model.tok_encode([sequence.prompt for sequence in batch], add_special_tokens=model.add_bos_token)
        for sequence, prompt in zip(batch, prompts, strict=True):
            kwargs = model.modify_gen_kwargs(dict(sequence.kwargs))
            stop = [*kwargs.pop("until"), model.tokenizer.decode(model.eot_token_id)]
            # SGLang rejects a request that could fill its context completely.
            token_limit = min(sequence.token_limit, model.max_length - len(prompt) - 1)
            parameters.append(kwargs | {"max_new_tokens": token_limit, "stop": stop, "sampling_seed": sequence.seed})
        outputs = model._model_generate(requests=prompts, generate=True, sampling_params=parameters)
        return list(map(_read_sglang_output, outputs))


class HuggingFaceAdapter(EngineAdapter):
    """The adapter for `hf`."""

    server = "hf"

    def _get_batch_size(self) -> int:
        return size if isinstance(size := self._model.batch_size, int) else int(self._model._detect_batch_size())

    def _get_end_token(self) -> object:
        token = self._model.think_end_token
        return self._model.tok_decode([token], skip_special_tokens=False) if isinstance(token, int) else token

    def _split_batches(self, sequences: list[_Sequence]) -> Iterator[Sequence[_Sequence]]:
        """Yield batches with equal settings, whose longest prompt and highest token limit fit the context together."""
        lengths = {prompt: len(self._model.tok_encode(prompt)) for prompt in {item.prompt for item in sequences}}
        batch: list[_Sequence] = []
        for sequence in sorted(sequences, key=lambda item: (str(item.kwargs), -lengths[item.prompt], item.prompt)):
            if batch and (
                len(batch) == self.batch_size
                or sequence.kwargs != batch[0].kwargs
                or lengths[batch[0].prompt] + sequence.token_limit > self._model.max_length
            ):
                yield batch
                batch = []
            batch.append(sequence)
        if batch:
            yield batch

    def _generate_batch(self, batch: Sequence[_Sequence]) -> list[Generation]:
        model, kwargs = self._model, dict(batch[0].kwargs)
        input_ids, mask = model.tok_batch_encode([sequence.prompt for sequence in batch])
        stop = [*kwargs.pop("until"), model.tok_decode(model.eot_token_id, skip_special_tokens=False)]
        if not (do_sample := kwargs.get("temperature", 0) > 0):  # transformers warns of unused parameters
            kwargs = {name: value for name, value in kwargs.items() if name not in ("top_k", "top_p", "min_p")}
        rows = model._model_generate(
            context=input_ids.to(model.device),
            attention_mask=mask.to(model.device),
            stop=stop,
            max_length=None,
            # Unlike max_length, this overrides a limit in the model's generation config.
            max_new_tokens=max(sequence.token_limit for sequence in batch),
            do_sample=do_sample,
            **kwargs,
        )
        start = input_ids.shape[1] if model.backend == "causal" else 1
        return [
            self._decode_row(row[start : start + sequence.token_limit], sequence, input_tokens)
            for sequence, row, input_tokens in zip(batch, rows.tolist(), mask.sum(1).tolist(), strict=True)
        ]

    def _decode_row(self, tokens: list[int], sequence: _Sequence, input_tokens: int) -> Generation:
        model = self._model
        configured = model.model.generation_config.eos_token_id
        end_ids = {model.eot_token_id, *(configured if isinstance(configured, list) else [configured])}
        end = next((index for index, token in enumerate(tokens) if token in end_ids), len(tokens))
        # A `think_end_token` that is given as an id may be a special token, which decoding skips.
        split = next((index for index in reversed(range(end)) if tokens[index] == model.think_end_token), None)
        parts = [tokens[:end]] if split is None else [tokens[:split], tokens[split + 1 : end]]
        text = str(self._get_end_token()).join(map(model.tok_decode, parts))
        # A row continues past its stop word until all rows of the batch have stopped.
        is_truncated = end == sequence.token_limit and not any(word in text for word in sequence.kwargs["until"])
        return Generation(text, "length" if is_truncated else "stop", input_tokens, end)


class GenericAdapter(EngineAdapter):
    """The adapter for any other model. It calls `generate_until`, so the sampler and finish reasons are unknown."""

    server = "generic"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._requests: dict[int, Request] = {}

    def set_requests(self, requests: Sequence[Request]) -> None:
        """Keep the task's `requests`, so that the model gets their documents and generation kwargs unchanged."""
        self._requests = {hash(request.args[0]): request for request in requests}

    def _get_prompt(self, body: Mapping[str, Any]) -> str:
        return format_chat(body["messages"]) if is_chat_model(self._model) else _get_prompt(body)

    def _get_end_token(self) -> None:
        return None

    def _get_batch_size(self) -> int:
        return GENERIC_BATCH_SIZE

    def _generate_batch(self, batch: Sequence[_Sequence]) -> list[Generation]:
        model = self._model
        # The prompts fit a known context length already, and a server should reject those that exceed an unknown one.
        no_truncation = {"max_length": sys.maxsize} if is_api_model(model) else {}
        with override_attributes(model, cache_hook=CacheHook(None), **no_truncation):
            texts = model.generate_until(list(map(self._create_instance, batch)))
        return [Generation(text or "", "stop") for text in texts]

    def _create_instance(self, sequence: _Sequence) -> Instance:
        model, request = self._model, self._requests.get(hash(sequence.prompt))
        prompt = model.apply_chat_template(json.loads(sequence.prompt)) if is_chat_model(model) else sequence.prompt
        kwargs = request.generation if request else {name: sequence.kwargs[name] for name in ("temperature", "until")}
        if "seed" in kwargs or is_api_model(model):  # another model may not accept a seed
            kwargs = kwargs | {"seed": sequence.seed}
        arguments = prompt, kwargs | {"max_gen_toks": sequence.token_limit}
        if not request:
            return Instance("generate_until", {}, arguments, 0)
        return Instance("generate_until", request.doc, arguments, 0, (request.task_name, request.doc_id, 1))
