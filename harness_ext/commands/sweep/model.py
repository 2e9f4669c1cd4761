"""One model of a study: its back end, response store and budget, and what is known of it without loading it."""

import gc
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

lazy from lm_eval.models.utils import resolve_max_length
lazy from transformers import AutoConfig, AutoTokenizer

from harness_ext.commands.model_spec import ModelSpec
from harness_ext.commands.sweep.config import SweepConfig
from harness_ext.errors import ArgevalError
from harness_ext.models.backends import format_chat
from harness_ext.models.budget import Budget, CostEstimate, CostLedger, Pricing, estimate_cost, is_local_url
from harness_ext.models.openai_chat.config import parse_config
from harness_ext.models.openai_chat.credentials import resolve_base_url
from harness_ext.models.openai_chat.model import ChatModel
from harness_ext.models.store import ModelIdentity, ResponseStore
from harness_ext.models.validation import find_missing_prompts
from harness_ext.prompts import SERVER_TEMPLATE_TOKENS, ContextWindow
from harness_ext.runs.finding import RESPONSES_DIRECTORY
from harness_ext.runs.run import is_baseline
from harness_ext.runs.writing import get_directory_name
from harness_ext.task import OfflineBackend, Request
lazy from harness_ext.models.stock import get_backend_name, get_stock_identity

_SHARED_ARGUMENTS = "model", "base_url", "seed", "reuse", "reasoning_tokens", "max_cost", "input_price", "output_price"
"""The arguments of `openai-chat` that mean the same for every back end."""


@dataclass
class UsageSummary:
    """One model's responses in one sweep."""

    new_responses: int = 0
    reused_responses: int = 0
    dollars: float | None = 0.0
    """The cost of the new responses, or None if the price is unknown."""


class StudyModel:
    """A model that is loaded on first use. Estimates need neither its weights, nor its key or server."""

    def __init__(self, spec: ModelSpec, config: SweepConfig, ledger: CostLedger) -> None:
        self.spec, self.is_baseline, self._config, self._ledger = spec, is_baseline(spec.model), config, ledger
        arguments = {key: value for key, value in spec.arguments.items() if spec.is_chat or key in _SHARED_ARGUMENTS}
        self.settings = settings = parse_config(arguments)
        url = resolve_base_url(settings.base_url, settings.azure_endpoint) if spec.is_chat else settings.base_url
        self.url, self._model_id = url or "", settings.model
        self.previous_usage = UsageSummary()
        """The responses that the loaded back end has not counted: a baseline's, and those from before an unload."""
        self._load_error: ArgevalError | None = None
        self._backend: Any = spec.load() if self.is_baseline or (spec.is_chat and not settings.model) else None
        if isinstance(self._backend, ChatModel):
            self._model_id = self._backend.chosen_model
        # A provider's model id identifies the model, so its responses survive a new `name`. A local server may serve
        # any weights under any id, so there `name` distinguishes models too.
        is_hosted = not spec.is_local and not (url and is_local_url(url))
        self.account = get_directory_name((is_hosted and self._model_id) or spec.label)
        self._store_directory = config.directory / RESPONSES_DIRECTORY / self.account
        self._attach_store()

    def get_backend(self) -> Any:
        """Return the loaded model. A failure to load it is raised again, not retried, for the later cells."""
        if not self._backend and not self._load_error:
            try:
                self._backend = self.spec.load()
            except ArgevalError as error:
                self._load_error = error
            self._attach_store()
        if self._load_error:
            raise self._load_error
        return self._backend

    def release_weights(self) -> None:
        """Unload a local language model, if the study has other models that need the memory."""
        if isinstance(self._backend, ChatModel) and self.spec.is_local and len(self._config.models) > 1:
            self.previous_usage, self._backend = self.get_usage_summary(), None
            gc.collect()

    def get_usage_summary(self) -> UsageSummary:
        """Return the responses that went through the model in this sweep."""
        usage, backend = self.previous_usage, self._backend
        if not isinstance(backend, ChatModel):
            return replace(usage)
        is_free = self.spec.is_local or not (backend.new_responses or backend.new_usage.dollars)
        return UsageSummary(
            usage.new_responses + backend.new_responses,
            usage.reused_responses + backend.reused_responses,
            0.0 if is_free else backend.new_usage.dollars,
        )

    def find_identity(self, is_optional: bool) -> ModelIdentity | None:
        """Return the identity, if the model has one. If it `is_optional`, a failure to load the model is ignored."""
        if self._weights_identity:
            return self._weights_identity
        backend = self._find_server_backend() if is_optional else self.get_backend()
        return backend.identity if isinstance(backend, ChatModel) else None

    def find_listed_window(self) -> ContextWindow | None:
        """Return the context window of a model whose server may change it between sweeps."""
        return backend.get_context_window() if (backend := self._find_server_backend()) else None

    def has_default_budget(self) -> bool:
        """Return whether the model has a price, and the user has set neither `budget` nor its `max_cost`."""
        is_unset = self._config.budget is None and self.settings.max_cost is None
        return is_unset and not self.spec.is_local and self._get_pricing().is_known

    def get_offline_backend(self, generation_kwargs: dict[str, Any] | None) -> OfflineBackend:
        """Return a back end that fits prompts as this model does, without any request."""
        if backend := self._find_server_backend():
            window = backend.get_context_window(generation_kwargs, may_request=False)
            return OfflineBackend(window, backend.chat_formatter)
        return OfflineBackend(self._declared_window, format_chat if "chat-completions" in self.spec.model else None)

    def estimate_cost(self, requests: list[Request]) -> CostEstimate:
        """Estimate the cost of those `requests` that have no stored response."""
        reasoning_limit, pricing = self.settings.reasoning_tokens, replace(self._get_pricing())
        prompts = find_missing_prompts(self._store, requests, reasoning_tokens=reasoning_limit)
        pricing.served_model = pricing.served_model or self._store.served_model
        if requests:
            pricing.service_tier = requests[0].generation.get("service_tier", pricing.service_tier)
        history, supports_n = self._store.get_usage_history(), self.spec.is_chat and self.settings.max_n > 1
        return estimate_cost(prompts, pricing, history, reasoning_limit=reasoning_limit, supports_n=supports_n)

    def _attach_store(self) -> None:
        if isinstance(backend := self._backend, ChatModel):
            max_cost, budget = (math.inf, None) if self.spec.is_local else (backend.max_cost, self._config.budget)
            limits = Budget(backend.pricing, max_cost, study_budget=budget, ledger=self._ledger, account=self.account)
            backend.use_store(self._store_directory, limits)

    def _find_server_backend(self) -> ChatModel | None:
        """Return the loaded model, if it is an API's client and loads without an error."""
        with suppress(ArgevalError):
            if self.spec.is_api and isinstance(backend := self.get_backend(), ChatModel):
                return backend
        return None

    def _get_pricing(self) -> Pricing:
        if self.spec.is_local:
            return Pricing(self.spec.label, "", input_price=0, output_price=0)
        if backend := self._find_server_backend():
            return backend.pricing
        prices = self.settings.input_price, self.settings.output_price
        return Pricing(self._model_id or self.spec.label, self.url, *prices, is_batch=self.settings.batch)

    @property
    def _weights_identity(self) -> ModelIdentity | None:
        """The identity of an in-process model. It is not cached, since loading the model may download it."""
        is_in_process = self.spec.is_local and not self.is_baseline
        return get_stock_identity(self.spec.model, self.spec.arguments) if is_in_process else None

    @cached_property
    def _store(self) -> ResponseStore:
        if backend := self._find_server_backend():
            return backend.store
        if identity := self._weights_identity:
            return ResponseStore(identity, self._store_directory, self.settings.reuse)
        name = self.spec.model if self.spec.is_chat or self.is_baseline else get_backend_name(self.spec.model)
        return ResponseStore.open_offline(self._store_directory, name, self.url, self._model_id, self.settings.seed)

    @cached_property
    def _declared_window(self) -> ContextWindow:
        arguments = self.spec.arguments
        if "pretrained" not in arguments:
            reserved_tokens = 0 if self.spec.is_local else SERVER_TEMPLATE_TOKENS
            return ContextWindow(arguments.get("max_length"), reserved_tokens=reserved_tokens)
        config, tokenizer = (loader.from_pretrained(arguments["pretrained"]) for loader in (AutoConfig, AutoTokenizer))
        tokens = arguments.get("max_length") or arguments.get("max_model_len") or resolve_max_length(config, tokenizer)
        return ContextWindow(tokens, lambda text: len(tokenizer.encode(text)))
