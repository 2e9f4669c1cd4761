"""Parses the completions and errors of any server that approximately follows OpenAI's chat API."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal

import msgspec

from harness_ext.models.openai_chat.transport import HttpResponse, TransportError
from harness_ext.models.store import Choice
from harness_ext.models.validation import TOKEN_LIMIT_TOLERANCE, classify_choice
from harness_ext.response import Usage
from harness_ext.secrets import redact_message

MAX_MESSAGE_CHARACTERS = 500

type ErrorKind = Literal[
    "authentication",
    "quota",
    "rate_limit",  # also a server whose slots are full
    "timeout",
    "transient",
    "output_limit",  # the token limit was reached before any content
    "context_length",
    "request_size",  # one request exceeds the account's tokens per minute, so waiting cannot help
    "content_filter",
    "forbidden",  # a 403, which may concern the key or the document
    "not_found",
    "rejected",  # any other 4xx
]


@dataclass
class RequestError(Exception):
    """A request that returned no usable completion."""

    kind: ErrorKind
    message: str
    parameter: str | None = None
    retry_after: float | None = None
    may_be_billed: bool = False

    @property
    def is_retryable(self) -> bool:
        return self.kind in ("rate_limit", "timeout", "transient")

    @classmethod
    def from_transport_error(cls, error: TransportError) -> RequestError:
        return cls("timeout" if error.is_timeout else "transient", error.message, may_be_billed=error.may_be_billed)


@dataclass(frozen=True)
class Completion:
    """A response's classified choices, in order, and its metadata."""

    choices: list[Choice]
    has_reasoning: bool
    usage: Usage | None = None
    cache_write_tokens: int | None = None
    model: str | None = None
    service_tier: str | None = None


class _ContentPart(msgspec.Struct):
    text: str = ""
    thinking: Any = None


class _Message(msgspec.Struct):
    content: str | list[_ContentPart] | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None

    def get_text(self) -> str:
        return _sanitize(
            "".join(p.text for p in self.content) if isinstance(self.content, list) else self.content or ""
        )

    def get_reasoning(self) -> str:
        parts = [part.thinking for part in self.content if part.thinking] if isinstance(self.content, list) else []
        return _sanitize(str(self.reasoning_content or self.reasoning or parts or "").strip())


class _Choice(msgspec.Struct):
    message: _Message | None = None
    finish_reason: str | None = None
    error: Any = None


# Token counts are floats, because some gateways send them as such.
class _TokenDetails(msgspec.Struct):
    cached_tokens: float | None = None
    cache_write_tokens: float | None = None
    reasoning_tokens: float | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: float | None = None
    completion_tokens: float | None = None
    total_tokens: float | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None


class _Body(msgspec.Struct):
    choices: list[_Choice]
    model: str | None = None
    service_tier: str | None = None
    usage: _Usage | None = None


def parse_response(response: HttpResponse, token_limit: int, choice_count: int) -> Completion:
    """Return the completion of a request for `choice_count` choices of `token_limit` tokens, or raise RequestError."""
    try:
        fields = response.parse_json() if response.status == 200 else None
        if isinstance(fields, dict) and not fields.get("error"):
            return _parse_completion(msgspec.convert(fields, _Body), token_limit)
    except TransportError as error:
        raise RequestError.from_transport_error(error) from None
    except msgspec.ValidationError, ValueError, OverflowError:
        raise RequestError("transient", "a malformed response", may_be_billed=True) from None
    request_error = classify_error(response.status, response.body.decode(errors="replace"), response.headers)
    if request_error.kind != "output_limit":
        raise request_error
    return Completion([Choice("", truncated=True)] * choice_count, has_reasoning=True)


def _parse_completion(body: _Body, token_limit: int) -> Completion:
    usage = _parse_usage(body.usage) if body.usage else None
    messages = [choice.message or _Message() for choice in body.choices]
    texts = [(message.get_text(), message.get_reasoning()) for message in messages]
    lengths = [len(text) + len(reasoning) + 1 for text, reasoning in texts]
    # The limit may or may not cover the reasoning. Usage is per request, so it is apportioned by length.
    token_counts = (usage.output_tokens, usage.output_tokens - usage.reasoning_tokens) if usage else ()
    choices, has_reasoning = [], bool(usage and usage.reasoning_tokens)
    for raw, message, (text, reasoning), length in zip(body.choices, messages, texts, lengths, strict=True):
        ratios = (tokens * length / sum(lengths) / token_limit for tokens in token_counts)
        choice, shows_reasoning = classify_choice(
            text,
            raw.finish_reason and _clean_message(raw.finish_reason),
            reasoning=reasoning,
            refusal=message.refusal and _clean_message(message.refusal),
            error=raw.error and _clean_message(_find_innermost_error(raw.error).get("message", raw.error)),
            is_at_limit=any(abs(ratio - 1) <= TOKEN_LIMIT_TOLERANCE for ratio in ratios),
        )
        choices.append(choice)
        has_reasoning |= shows_reasoning
    writes = ((body.usage and body.usage.prompt_tokens_details) or _TokenDetails()).cache_write_tokens
    model = _sanitize(body.model) if body.model else None
    return Completion(choices, has_reasoning, usage, None if writes is None else int(writes), model, body.service_tier)


def _parse_usage(reported: _Usage) -> Usage | None:
    if not reported.prompt_tokens or (reported.completion_tokens is None and not reported.total_tokens):
        return None
    input_tokens, completion_tokens = int(reported.prompt_tokens), int(reported.completion_tokens or 0)
    cached_tokens = int((reported.prompt_tokens_details or _TokenDetails()).cached_tokens or 0)
    if cached_tokens > input_tokens:  # this server counts only uncached tokens
        input_tokens += cached_tokens
    # Gemini and xAI omit reasoning from completion_tokens, but bill it.
    output_tokens = max(completion_tokens, int(reported.total_tokens or 0) - input_tokens)
    reasoning_tokens = int((reported.completion_tokens_details or _TokenDetails()).reasoning_tokens or 0)
    return Usage(input_tokens, cached_tokens, output_tokens, max(reasoning_tokens, output_tokens - completion_tokens))


def classify_error(status: int, body: str, headers: Mapping[str, str]) -> RequestError:
    """Classify an error by its status where that suffices, and otherwise by its message."""
    error = _find_innermost_error(body)
    if status == 200 and isinstance(code := error.get("code"), int) and 400 <= code < 600:
        status = code
    text = " ".join(str(error.get("message", body)).split())
    message, retry_after = f"{status}: {_clean_message(text)}", _parse_retry_after(headers)

    def mentions(pattern: str) -> bool:
        return bool(re.search(pattern, f"{error.get('code')} {error.get('type')} {text}", re.IGNORECASE))

    if status == 401 or mentions("invalid_api_key|API key not valid"):
        return RequestError("authentication", str(status))  # the server's message may quote part of the key
    if status == 402 or mentions(
        "insufficient_quota|billing_hard_limit|credit balance|available credits|spending limit"
    ):
        return RequestError("quota", message)
    if status in (413, 429) and mentions("too large") and mentions("per min|TPM|rate_limit"):
        return RequestError("request_size", message)
    # llama.cpp's slots share one context, so its 500 about the context size means only that it is busy.
    if status in (429, 503, 529) or (status == 500 and mentions("context size")):
        return RequestError("rate_limit", message, retry_after=retry_after)
    if status < 500 and mentions("content_filter|content_?policy|ResponsibleAI|invalid_prompt"):
        return RequestError("content_filter", message)
    if status == 413 or mentions(r"context[ _](?:length|size)|prompt is too long|inputs?\W+tokens|exceeds the context"):
        return RequestError("context_length", message)
    if not 400 <= status < 500 or status in (408, 409, 425):
        return RequestError("transient", message, retry_after=retry_after, may_be_billed=status not in (409, 425))
    if mentions("output limit was reached"):
        return RequestError("output_limit", message, may_be_billed=True)
    if status in (404, 405) or mentions("model_not_found|DeploymentNotFound|invalid model|not a valid model"):
        return RequestError("not_found", message)
    return RequestError("forbidden" if status == 403 else "rejected", message, str(error.get("param") or "") or None)


def _find_innermost_error(value: object, depth: int = 0) -> dict[str, object]:
    """Return the provider's own error. Gemini wraps it in a list, and gateways in `metadata.raw` or as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    value = value[0] if isinstance(value, list) and value else value
    if not isinstance(value, dict):
        return {"message": value}
    raw = value["metadata"].get("raw") if isinstance(value.get("metadata"), dict) else None
    inner = value.get("error") or raw or value.get("message")
    return value | _find_innermost_error(inner, depth + 1) if inner and depth < 8 else value


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None


def _clean_message(message: object) -> str:
    return _sanitize(redact_message(str(message)))[:MAX_MESSAGE_CHARACTERS]


def _sanitize(text: str) -> str:
    """Return `text` with "?" for each lone surrogate, which JSON can hold but a UTF-8 file cannot."""
    return text.encode(errors="replace").decode()
