"""Builds request bodies from what the endpoint accepts, which is learnt from its responses and never from a name."""

import logging
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from harness_ext.files import hash_texts
from harness_ext.models.groups import PromptGroup
from harness_ext.models.openai_chat.responses import Completion, RequestError
from harness_ext.models.store import NEUTRAL_SERVERS

type Body = dict[str, Any]
type Purpose = Literal[
    "responses",
    "probe",  # a truncated response again, with a larger reasoning budget
    "check",  # whether the server reads the start of a prompt
    "control",  # whether the endpoint accepts a harmless prompt with the same settings
]

LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
"""`max_tokens` is first: a server that needs the other rejects it, whereas some silently ignore the other."""
UNBOUNDED = sys.maxsize
MAX_STOP_WORDS = 4
MAX_SHORT_RESPONSES = 3
"""This many responses with fewer choices than requested, and none with more, show that `n` is ignored."""
RETRY_SEED_STEP = 10_007

NEUTRAL_SAMPLERS: dict[str, Body] = {
    **{server: {} for server in (*NEUTRAL_SERVERS, "anthropic")},
    "hf": {"top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0},
    "llama.cpp": {"top_p": 1.0, "top_k": 0, "min_p": 0.0, "repeat_penalty": 1.0},
    "sglang": {"top_p": 1.0, "top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0},
    "vllm": {"top_p": 1.0, "top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0},
}
"""By server, the parameters that make the temperature the only change to the model's distribution."""
_GENERIC_SAMPLER: Body = {"top_p": 1.0}
_UNSETTABLE_PARAMETERS = {"ollama": ("top_k",)}

# `top_p` precedes `temperature`, since some servers reject only their combination. `n` is last, since its pattern is
# the most likely to match by mistake.
_PARAMETER_PATTERNS = {
    "max_tokens": r"max_tokens|max_?output_?tokens",
    "prompt_cache_options": r"prompt_cache_(?:options|breakpoint)",
    **{name: name for name in ("max_completion_tokens", "prompt_cache_key", "top_p", "top_k", "min_p")},
    **{name: name for name in ("repeat_penalty", "repetition_penalty", "temperature")},
    "seed": r"\bseed\b",
    "stop": r"\bstop",
    "n": r"(?<![\w\\/])n\b|n_cmpl|candidate|choices?\b",
}
_OPTIONAL_PARAMETERS = ("prompt_cache_options", "prompt_cache_key", "seed", "stop")
_TOKEN_COUNT_PATTERN = re.compile(r"(?<![\w.-])\d{3,9}(?![\w-])")  # but no part of a name such as gpt-4-0613
_N_BOUND_PATTERN = re.compile(r"(?:<=|at most|maximum(?: of| is)?|or equal to|must be|greater than|exceed) (\d+)")

log = logging.getLogger("lm_eval.argeval")


@dataclass(eq=False)
class ChatRequest:
    """One HTTP request, for some of a group's trials."""

    group: PromptGroup
    trials: list[int]
    body: Body
    purpose: Purpose = "responses"

    @property
    def token_limit(self) -> int:
        return get_body_limit(self.body)


@dataclass(frozen=True)
class EndpointLimits:
    """The bounds within which an endpoint accepts requests. `a & b` satisfies both."""

    omitted: frozenset[str] = frozenset()
    """The parameters that the endpoint rejects."""
    limit_field: str | None = None
    max_n: int = UNBOUNDED
    max_output_tokens: int = UNBOUNDED
    context_length: int = UNBOUNDED
    max_request_tokens: int = UNBOUNDED
    """The bound on a prompt and all its choices, which is how a limit on tokens per minute counts."""

    def __and__(self, other: EndpointLimits) -> EndpointLimits:
        return EndpointLimits(
            self.omitted | other.omitted,
            other.limit_field or self.limit_field,
            min(self.max_n, other.max_n),
            min(self.max_output_tokens, other.max_output_tokens),
            min(self.context_length, other.context_length),
            min(self.max_request_tokens, other.max_request_tokens),
        )

    def get_token_limit(self, group: PromptGroup, reasoning_tokens: int) -> int:
        """Return a choice's token limit, with as many of `reasoning_tokens` as fit."""
        if reasoning_tokens:
            free_tokens = min(self.context_length, self.max_request_tokens) - group.prompt_tokens - group.token_limit
            reasoning_tokens = max(min(reasoning_tokens, free_tokens), 0)
        return min(group.token_limit + reasoning_tokens, self.max_output_tokens)

    def get_choice_count(self, group: PromptGroup, token_limit: int) -> int:
        """Return the most choices that one request may ask for."""
        if self.max_request_tokens == UNBOUNDED:
            return self.max_n
        return max(min(self.max_n, (self.max_request_tokens - group.prompt_tokens) // token_limit), 1)


@dataclass
class _Negotiation:
    """The changes that a rejected request is retried with: those that the errors named, and those guessed."""

    named: EndpointLimits = field(default_factory=EndpointLimits)
    guessed: EndpointLimits = field(default_factory=EndpointLimits)
    last_guess: EndpointLimits = field(default_factory=EndpointLimits)


class Capabilities:
    """What an endpoint accepts. A fallback applies only to the rejected prompt until a request succeeds with it."""

    def __init__(self, model: str, server: str, seed: int | None, limits: EndpointLimits) -> None:
        self._model, self._server, self._seed, self._limits = model, server, seed, limits
        self._sampler = NEUTRAL_SAMPLERS.get(server, _GENERIC_SAMPLER)
        self._negotiations: dict[tuple[str, Purpose], _Negotiation] = {}
        self.accepted_parameters: set[str] = set()
        """The parameters of successful requests, which cannot be the cause of another's rejection."""
        self.accepted_n, self.accepted_token_limit = 1, 0
        self._has_cache_breakpoints = False
        self._max_choice_count = self._short_response_count = 0

    def get_limits(self, group: PromptGroup, purpose: Purpose = "responses") -> EndpointLimits:
        negotiation = self._negotiations.get((group.key, purpose))
        return self._limits & negotiation.named & negotiation.guessed if negotiation else self._limits

    def has_accepted(self, request: ChatRequest) -> bool:
        """Return whether a request with the user's parameters in `request`, and as many choices, has succeeded."""
        parameters = {"messages", *request.group.extras} - {"seed"}
        return len(request.trials) <= self.accepted_n and parameters <= self.accepted_parameters

    def build_body(
        self, group: PromptGroup, messages: list[Body], trials: list[int], token_limit: int, limits: EndpointLimits
    ) -> Body:
        """Return the body of a request for `trials`. The user's own generation kwargs are never omitted."""
        optional = {"temperature": group.temperature, "prompt_cache_key": hash_texts(str(group.prefix_key))}
        optional |= self._sampler
        if len(trials) > 1:
            optional["n"] = len(trials)
        if group.stop:
            optional["stop"] = group.stop[:MAX_STOP_WORDS]
        if (seed := group.extras.get("seed", self._seed)) is not None:
            # A server that honours the seed would repeat a faulty response.
            optional["seed"] = (seed + int(group.key[:7], 16) + trials[0] + RETRY_SEED_STEP * group.fault_count) % 2**31
        if self._has_cache_breakpoints and group.prompt and "prompt_cache_options" not in limits.omitted:
            _add_cache_breakpoint(messages, group.prompt.question)
            # A cache write costs extra, so the question is cached only if later trials will read it.
            optional["prompt_cache_options"] = {
                "mode": "implicit" if trials[-1] < group.trial_count - 1 else "explicit"
            }
        return {
            "model": self._model,
            "messages": messages,
            limits.limit_field or LIMIT_FIELDS[0]: token_limit,
            **{name: value for name, value in optional.items() if name not in limits.omitted},
            **{name: value for name, value in group.extras.items() if name != "seed"},
        }

    def describe_body(self, body: Body) -> Body:
        """Return the parameters that a request used, for the store and the results."""
        defaults = [
            name for name in (*self._sampler, *_UNSETTABLE_PARAMETERS.get(self._server, ())) if name not in body
        ]
        output_cap = self._limits.max_output_tokens
        return {
            "temperature": body.get("temperature"),
            "sampler": ",".join(f"{name}=default" for name in defaults) or "neutral",
            "n": body.get("n"),
            "seed": self._seed if "seed" in body else None,
            "stop": body.get("stop"),
            "token_limit_field": _get_limit_field(body),
            "token_limit_cap": None if output_cap == UNBOUNDED else output_cap,
            "cache_key": "prompt_cache_key" in body,
            "cache_breakpoint": "prompt_cache_options" in body,
        }

    def apply_fallback(self, request: ChatRequest, error: RequestError) -> bool:
        """Change the limits of a rejected `request`, and return whether there was an untried change."""
        negotiation = self._negotiations.setdefault((request.group.key, request.purpose), _Negotiation())
        for fallback in self._list_named_fallbacks(request, error):
            if _changes_request(fallback, request) and not (fallback.limit_field and negotiation.named.limit_field):
                negotiation.named &= fallback
                return True
        has_changed_field = (negotiation.named & negotiation.guessed).limit_field
        for fallback in self._list_guessed_fallbacks(request) if error.kind == "rejected" else ():
            if _changes_request(fallback, request) and not (fallback.limit_field and has_changed_field):
                negotiation.guessed, negotiation.last_guess = negotiation.guessed & fallback, fallback
                return True
        del self._negotiations[request.group.key, request.purpose]
        return False

    def record_success(self, request: ChatRequest, completion: Completion) -> None:
        """Update the capabilities from a request that succeeded."""
        if negotiation := self._negotiations.pop((request.group.key, request.purpose), None):
            if "temperature" in negotiation.named.omitted - self._limits.omitted:
                log.warning("The endpoint rejects temperature %s, so it uses its own.", request.group.temperature)
            # If the earlier guesses were needed too, the next request will show it.
            self._limits &= negotiation.named & negotiation.last_guess
        self.accepted_parameters.update(request.body)
        self.accepted_n = max(self.accepted_n, len(request.trials))
        self.accepted_token_limit = max(self.accepted_token_limit, request.token_limit)
        self._has_cache_breakpoints |= completion.cache_write_tokens is not None

        self._max_choice_count = max(self._max_choice_count, choice_count := len(completion.choices))
        # A filtered prompt may get one choice, whatever `n` is.
        if len(request.trials) > self._max_choice_count and not all(choice.refusal for choice in completion.choices):
            self._short_response_count += 1
            if self._short_response_count >= MAX_SHORT_RESPONSES:
                self._limits &= EndpointLimits(max_n=self._max_choice_count)
        output_tokens = completion.usage.output_tokens if completion.usage and not completion.has_reasoning else 0
        if request.purpose == "responses" and output_tokens > 2 * request.token_limit * max(choice_count, 1):
            self._limits &= _switch_limit_field(request.body)  # the server ignored the field

    def _list_named_fallbacks(self, request: ChatRequest, error: RequestError) -> Iterator[EndpointLimits]:
        """Yield the changes that `error` asks for, most likely first."""
        body, n, prompt_tokens = request.body, len(request.trials), request.group.prompt_tokens
        counts = [
            int(count) for count in _TOKEN_COUNT_PATTERN.findall(error.message.partition(":")[2].replace(",", ""))
        ]
        if error.kind == "context_length":
            yield from (EndpointLimits(context_length=count) for count in counts if count >= 1000)
            yield EndpointLimits(context_length=prompt_tokens + request.token_limit // 2)
        elif error.kind == "request_size":
            yield from (EndpointLimits(max_request_tokens=count) for count in counts if count >= 1000)
            yield EndpointLimits(max_request_tokens=prompt_tokens + n * request.token_limit // 2)
        elif error.kind == "rejected":
            candidates = [name for name in _PARAMETER_PATTERNS if name in body]
            names = [name for name in candidates if name == error.parameter]
            for name in names or [c for c in candidates if re.search(_PARAMETER_PATTERNS[c], error.message, re.I)]:
                if name == "n" and n > self.accepted_n:
                    yield EndpointLimits(max_n=max(_reduce_n(n, error.message), self.accepted_n))
                elif name == _get_limit_field(body):
                    yield from (EndpointLimits(max_output_tokens=c) for c in counts if c >= self.accepted_token_limit)
                    if name not in self.accepted_parameters:
                        yield _switch_limit_field(body)
                elif name not in self.accepted_parameters:
                    yield EndpointLimits(omitted=frozenset([name]))

    def _list_guessed_fallbacks(self, request: ChatRequest) -> Iterator[EndpointLimits]:
        """Yield changes for an error that names no cause: what has never been accepted goes, least useful first."""
        untried = [name for name in (*_OPTIONAL_PARAMETERS, *self._sampler) if name not in self.accepted_parameters]
        yield from (EndpointLimits(omitted=frozenset([name])) for name in untried if name in _OPTIONAL_PARAMETERS)
        yield EndpointLimits(max_n=self.accepted_n)
        minimum_limit = max(self.accepted_token_limit, request.group.token_limit)
        yield EndpointLimits(max_output_tokens=max(request.token_limit // 2, minimum_limit))
        yield from (EndpointLimits(omitted=frozenset([name])) for name in untried if name in self._sampler)
        if _get_limit_field(request.body) not in self.accepted_parameters:
            yield _switch_limit_field(request.body)


def get_body_limit(body: Body) -> int:
    """Return the token limit in `body`."""
    return int(body[_get_limit_field(body)])


def _get_limit_field(body: Body) -> str:
    return LIMIT_FIELDS[LIMIT_FIELDS[0] not in body]


def _switch_limit_field(body: Body) -> EndpointLimits:
    return EndpointLimits(limit_field=LIMIT_FIELDS[LIMIT_FIELDS[0] in body])


def _changes_request(fallback: EndpointLimits, request: ChatRequest) -> bool:
    group, limit = request.group, request.token_limit
    return bool(
        fallback.omitted & (request.body.keys() - (group.extras.keys() - {"seed"}))
        or fallback.limit_field
        or fallback.get_token_limit(group, max(limit - group.token_limit, 0)) < limit
        or fallback.get_choice_count(group, limit) < len(request.trials)
    )


def _reduce_n(n: int, message: str) -> int:
    if (bound := _N_BOUND_PATTERN.search(message)) and 0 < int(bound[1]) < n:
        return int(bound[1])
    return min(n - 1, max(n // 2, 4)) if re.search("greater|exceed|too (?:large|many)|slots", message) else 1


def _add_cache_breakpoint(messages: list[Body], question: str) -> None:
    """Mark the end of the instructions and exemplars in `messages` as a cache breakpoint."""
    content = messages[-1]["content"]
    if not content.endswith(question):
        return
    prefix = content.removesuffix(question)
    message, text = (messages[-1], prefix) if prefix else (messages[-2], messages[-2]["content"])
    message["content"] = [{"type": "text", "text": text, "prompt_cache_breakpoint": {"mode": "explicit"}}]
    if prefix:
        message["content"].append({"type": "text", "text": question})
