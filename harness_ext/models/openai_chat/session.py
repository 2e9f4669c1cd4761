"""The state of one call to a model, and the steps that online and batch requests share."""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from harness_ext.errors import ArgevalError, ContextLengthError
from harness_ext.models.budget import Budget
from harness_ext.models.groups import PromptGroup
from harness_ext.models.openai_chat.capabilities import (
    Body,
    Capabilities,
    ChatRequest,
    EndpointLimits,
    Purpose,
    get_body_limit,
)
from harness_ext.models.openai_chat.config import ChatConfig
from harness_ext.models.openai_chat.discovery import EndpointInfo
from harness_ext.models.openai_chat.responses import Completion, RequestError
from harness_ext.models.openai_chat.transport import Transport
from harness_ext.models.openai_chat.truncation import drop_first_words
from harness_ext.models.store import Choice, ResponseRecord
from harness_ext.models.validation import ResponseCollector
from harness_ext.response import Usage
from harness_ext.tasks.tokens import estimate_tokens

AUXILIARY_TOKEN_LIMIT = 16
"""The token limit of a check or a control request, whose response is not read. Some endpoints accept no less."""
CONTROL_PROMPT = "Answer, in JSON, that all is well."


@dataclass
class Session:
    """Builds the requests for the trials that `collector` lacks, and records their results."""

    config: ChatConfig
    info: EndpointInfo
    transport: Transport
    capabilities: Capabilities
    budget: Budget
    collector: ResponseCollector
    report_progress: Callable[[PromptGroup], object] = lambda group: None
    failures: dict[PromptGroup, str] = field(default_factory=dict)
    """The last error of each group whose retries are used up."""

    def get_pending_trials(self, group: PromptGroup) -> list[int]:
        """Return the missing trials of `group`, unless it has failed."""
        return [] if group in self.failures else self.collector.get_missing_trials(group)

    def get_token_limit(self, group: PromptGroup, purpose: Purpose = "responses") -> int:
        if purpose in ("check", "control"):
            return AUXILIARY_TOKEN_LIMIT
        reasoning = self.collector.reasoning
        tokens = reasoning.get_probe_tokens(group) if purpose == "probe" else reasoning.get_tokens(group)
        return self.capabilities.get_limits(group, purpose).get_token_limit(group, tokens)

    def split_trials(self, group: PromptGroup, trials: list[int]) -> list[list[int]]:
        """Return `trials` in the largest chunks that the endpoint accepts in one request."""
        size = self.capabilities.get_limits(group).get_choice_count(group, self.get_token_limit(group))
        return [trials[start : start + size] for start in range(0, len(trials), size)]

    def build_request(
        self, group: PromptGroup, trials: list[int], purpose: Purpose = "responses", omitted: Collection[str] = ()
    ) -> ChatRequest:
        """Return a request for the first chunk of `trials`, without the `omitted` parameters."""
        # Without stop words, an empty response cannot be the result of one.
        if group.fault_count or not self.collector.reasoning.allows_stop_words(group):
            omitted = [*omitted, "stop"]
        limits = self.capabilities.get_limits(group, purpose) & EndpointLimits(omitted=frozenset(omitted))
        messages = [{"role": "user", "content": CONTROL_PROMPT}] if purpose == "control" else group.build_messages()
        messages = drop_first_words(messages) if purpose == "check" else messages
        token_limit = self.get_token_limit(group, purpose)
        trials = trials[: limits.get_choice_count(group, token_limit)]
        return ChatRequest(
            group, trials, self.capabilities.build_body(group, messages, trials, token_limit, limits), purpose
        )

    def get_max_cost(self, request: ChatRequest, is_batch: bool = False) -> float:
        tier = request.group.extras.get("service_tier")
        return self.budget.get_max_cost(*_get_request_size(request), service_tier=tier, is_batch=is_batch)

    def create_record(
        self, key: str, trials: list[int], body: Body, completion: Completion, request_id: str, is_batch: bool = False
    ) -> ResponseRecord:
        """Return the record of `completion`, whose cost replaces the reservation `request_id` if it has usage."""
        usage = Usage()
        if completion.usage:
            usage = self.budget.record_usage(
                request_id,
                completion.usage,
                model=completion.model,
                cache_write_tokens=completion.cache_write_tokens or 0,
                service_tier=completion.service_tier,
                is_batch=is_batch,
            )
        parameters = self.capabilities.describe_body(body)
        if completion.has_reasoning and self.info.server == "deepseek":  # it silently ignores the temperature
            parameters["temperature"] = None
        choices = dict(zip(trials, completion.choices, strict=False))
        record = ResponseRecord(key, choices, usage, completion.model, parameters, get_body_limit(body))
        record.has_reasoning, record.request_id = completion.has_reasoning, request_id if is_batch else None
        return record

    def record_response(self, request: ChatRequest, completion: Completion, record: ResponseRecord) -> None:
        """Store and validate `record`, and update what is known about the endpoint."""
        self.capabilities.record_success(request, completion)
        self.budget.update_bounds(record.usage, *_get_request_size(request))
        record.is_probe = request.purpose == "probe"
        self.collector.add_record(request.group, record, self._is_fallback_model(record.model))
        self.report_progress(request.group)

    def record_refusal(self, group: PromptGroup, error: RequestError) -> None:
        """Store the provider's rejection of a document as a refusal of its missing trials."""
        choices = dict.fromkeys(self.collector.get_missing_trials(group), Choice("", refusal=error.message))
        self.collector.add_record(group, ResponseRecord(group.key, choices, Usage(), None, {}))
        self.report_progress(group)

    def check_error(self, request: ChatRequest, error: RequestError) -> None:
        """Raise if `error`, which no fallback fixes, concerns the run and not only the request's document."""
        group, address, accepted = request.group, self.info.address, self.capabilities.accepted_parameters
        if error.kind == "context_length":
            raise ContextLengthError(
                f"The prompt for {group.name} and its answer exceed the model's context length ({error.message}). "
                "Give that length as max_length=N in --model_args, and use fewer exemplars or a _maxshot task."
            )
        if error.kind == "request_size":
            raise ArgevalError(
                f"One request for {group.name} exceeds the account's limit on tokens per minute ({error.message}). "
                "Raise that limit, or use fewer exemplars."
            )
        for name in group.extras.keys() - accepted:
            if name in request.body and (name == error.parameter or name in error.message):
                raise ArgevalError(f"{address} rejects `{name}` ({error.message}). Omit it, or choose another model.")
        if error.kind == "not_found" and (request.purpose == "control" or not accepted):
            raise ArgevalError(
                f"{address} has no such model or path ({error.message}). Name one of its models with "
                "--model_args model=NAME, and check that the base URL ends in /v1."
            )
        if request.purpose == "control":
            hint = f" {self._get_key_hint()}" if error.kind == "forbidden" else ""
            raise ArgevalError(f"{address} rejects the requests ({error.message}).{hint}")

    def check_account(self, error: RequestError) -> None:
        """Raise if `error` concerns the API key or the account's quota."""
        if error.kind == "authentication":
            raise ArgevalError(f"{self.info.address} needs a valid API key ({error.message}). {self._get_key_hint()}")
        if error.kind == "quota":
            raise ArgevalError(f"The account's quota is exhausted ({error.message}). Add credit.")

    def check_failures(self) -> None:
        """Raise if a group's retries were used up."""
        if failed := [group for group in self.failures if self.collector.get_missing_trials(group)]:
            names = ", ".join(group.name for group in failed[:5]) + " and more" * (len(failed) > 5)
            raise ArgevalError(f"No score: the requests for {names} failed ({self.failures[failed[0]]}).")

    def _get_key_hint(self) -> str:
        credentials = getattr(self.transport, "credentials", None)  # a back end in this process has none
        return f"Set {credentials.key_variable} to a key that may use this model." if credentials else ""

    def _is_fallback_model(self, served: str | None) -> bool:
        """Return whether `served` is, or is a snapshot of, another listed model that is unrelated to the requested."""
        requested = re.sub(r"-latest$|:\w+$", "", self.info.model.rpartition("/")[2])
        name = (served or requested).rpartition("/")[2]
        if requested in name or name in requested or self.info.server in ("azure", "deepseek", "llama.cpp"):
            return False
        listed = [model.rpartition("/")[2] for model in self.info.listed_models]
        return self.info.model in self.info.listed_models and any(map(name.startswith, listed))


def _get_request_size(request: ChatRequest) -> tuple[int, int, int]:
    """Return the bounds on prompt tokens, tokens per choice, and choices. A server may add `extras` to the prompt."""
    group = request.group
    prompt_tokens = group.prompt_tokens + (estimate_tokens(json.dumps(group.extras)) if group.extras else 0)
    return prompt_tokens, request.token_limit, len(request.trials)
