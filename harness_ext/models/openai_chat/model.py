"""The lm-eval model that reuses, requests, validates and stores responses, for any back end."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from lm_eval.api.instance import Instance
from tqdm import tqdm

from harness_ext.errors import ArgevalError
from harness_ext.models.backends import GenerativeModel
from harness_ext.models.budget import Budget, PendingPrompt, Pricing, estimate_cost
from harness_ext.models.groups import PromptGroup
from harness_ext.models.openai_chat.capabilities import UNBOUNDED, Capabilities, EndpointLimits
from harness_ext.models.openai_chat.config import ChatConfig, parse_config
from harness_ext.models.openai_chat.credentials import resolve_credentials
from harness_ext.models.openai_chat.discovery import EndpointInfo, create_token_counter, discover_endpoint
from harness_ext.models.openai_chat.online import request_online
from harness_ext.models.openai_chat.session import Session
from harness_ext.models.openai_chat.transport import Transport
from harness_ext.models.reasoning import DEFAULT_REASONING_TOKENS, ReasoningBudget
from harness_ext.models.store import NEUTRAL_SERVERS, ModelIdentity, ResponseRecord, ResponseStore
from harness_ext.models.validation import ResponseCollector
from harness_ext.prompts import SERVER_TEMPLATE_TOKENS, ContextWindow
from harness_ext.response import Response, Usage
from harness_ext.tasks.tokens import estimate_tokens
lazy from harness_ext.models.openai_chat.batch import BatchRunner

REASONING_TEST_PROMPT = (
    "Which lines of this review make a point that the authors must answer? Give only their numbers, in JSON.\n"
    "0) The paper studies pruning.\n1) The gain is within the noise.\n2) Three seeds are too few.\n3) It reads well."
)
MAX_NAMED_REFUSALS = 20

log = logging.getLogger("lm_eval.argeval")


class ChatModel(GenerativeModel):
    """A model behind OpenAI's chat API.

    Args:
        config: The model's settings.
        transport: Sends the requests. For lm-eval's own back ends it is an adapter with the same methods.
        info: What is known about the endpoint.
        window: The model's context window.
        backend: The name that selects the back end in `--model`.
    """

    def __init__(
        self,
        config: ChatConfig,
        transport: Any,
        info: EndpointInfo,
        window: ContextWindow,
        backend: str = "openai-chat",
    ) -> None:
        super().__init__()
        self.config, self.transport, self.info, self._window = config, transport, info, window
        self.chosen_model, self.max_cost = info.model, config.max_cost
        self.identity = ModelIdentity(
            backend, info.address, info.model, info.fingerprint, config.seed, info.server, info.weights
        )
        self.store = ResponseStore(self.identity, reuse=config.reuse)
        self.pricing = Pricing(info.model, info.address, config.input_price, config.output_price, config.batch)
        self._budget = Budget(self.pricing, config.max_cost)
        limits = EndpointLimits(max_n=config.max_n, context_length=window.tokens or UNBOUNDED)
        self._capabilities = Capabilities(info.model, info.server, config.seed, limits)
        self._reasoning = ReasoningBudget(config.reasoning_tokens, is_in_process=not info.address)
        self.new_responses = self.reused_responses = 0
        self.new_usage = Usage()
        self._counted_trials: set[tuple[str, int]] = set()
        self._has_estimated_reasoning = False
        self._signatures: dict[str, dict[str, object]] = {}
        self._model_info: dict[str, Any] = {
            "endpoint": info.address,
            "model_requested": info.model,
            "model_chosen_by": info.model_source,
        }

    def use_store(self, directory: Path, budget: Budget | None = None) -> None:
        """Store responses in a study's `directory`, and spend within the study's `budget`."""
        self.store = ResponseStore(self.identity, directory, self.config.reuse)
        self._budget = budget or self._budget
        self.pricing = self._budget.pricing

    def get_context_window(
        self, generation_kwargs: dict[str, Any] | None = None, may_request: bool = True
    ) -> ContextWindow:
        """Return the context window.

        Args:
            generation_kwargs: Those of a task that fills the window. If the model reasons under them, which one short
                request shows, up to half of the window is kept free.
            may_request: If False, only a stored response to that request is used.
        """
        window, fixed_tokens = self._window, self.config.reasoning_tokens
        if generation_kwargs is None or not window.tokens or fixed_tokens is not None:
            return replace(window, reasoning_tokens=fixed_tokens or 0)
        arguments = REASONING_TEST_PROMPT, generation_kwargs | {"max_gen_toks": 256}
        request = Instance("generate_until", {}, arguments, 0, ("the reasoning test", 0, 1))
        collector = self._create_collector([request], ReasoningBudget(None, is_in_process=not self.info.address))
        (group,) = collector.groups
        group.is_limit_fixed = False
        is_batch_only = self.config.batch and self.info.server == "azure"
        if may_request and not is_batch_only:
            with self._open_session(collector) as session:
                request_online(session, [group])
                session.check_failures()
        else:
            collector.load_records()
        has_reasoning = is_batch_only or collector.reasoning.get_tokens(group) > 0
        self._reasoning.has_reasoning |= collector.reasoning.has_reasoning
        return replace(
            window, reasoning_tokens=min(DEFAULT_REASONING_TOKENS, window.tokens // 2) if has_reasoning else 0
        )

    def get_signature(self, task: Any) -> dict[str, object]:
        """Return the model's fields in the signature of `task`, including what the task's responses show."""
        return {"model": self.identity.digest} | self._signatures.get(task.task_name, {})

    def get_model_info(self) -> dict[str, Any]:
        """Return the endpoint, model, parameters and usage, which lm-eval saves under `config` in the results."""
        return self._model_info

    def find_missing(self, requests: Sequence[Instance]) -> list[PendingPrompt]:
        """Return the prompts of `requests` with trials that the store lacks."""
        (collector := self._create_collector(requests, self._reasoning)).load_records()
        return collector.get_pending_prompts()

    def submit(self, requests: Sequence[Instance]) -> None:
        """With `batch=true`, submit the missing `requests` without waiting. `generate_until` collects them."""
        if self.config.batch:
            with self._open_session(self._create_collector(requests, self._reasoning)) as session:
                BatchRunner(session).submit_batches()

    def generate_until(self, requests: Sequence[Instance], disable_tqdm: bool = False) -> list[Response]:
        """Return a response to each of `requests`, from the store where it may be reused."""
        collector = self._create_collector(requests, self._reasoning)
        with self._open_session(collector) as session, self._budget.track_run(g.key for g in collector.groups):
            missing = {group: len(collector.get_missing_trials(group)) for group in collector.groups}
            total = sum(group.trial_count for group in collector.groups)
            if reused := total - sum(missing.values()):
                log.info("Reusing %d of %d responses from the store. reuse=false requests new ones.", reused, total)
            self._report_estimate(collector, is_first=True)
            with tqdm(total=total, initial=reused, unit="response", disable=disable_tqdm) as progress:
                session.report_progress = partial(self._report_progress, collector, progress, missing)
                if self.config.batch:
                    BatchRunner(session).complete_groups()
                else:
                    if self.store.get_open_batches():
                        BatchRunner(session).collect_batches()
                    request_online(session, collector.groups)
            session.check_failures()
            collector.validate_responses()
        self._summarize_responses(collector)
        return collector.build_responses()

    def _create_collector(self, requests: Sequence[Instance], reasoning: ReasoningBudget) -> ResponseCollector:
        def get_token_limit(group: PromptGroup, reasoning_tokens: int) -> int:
            return self._capabilities.get_limits(group).get_token_limit(group, reasoning_tokens)

        return ResponseCollector(requests, self.store, reasoning, self.config.max_gen_toks, get_token_limit)

    @contextmanager
    def _open_session(self, collector: ResponseCollector) -> Iterator[Session]:
        """Load the stored responses. However the block ends, the user is told the usage and what is stored."""
        with self.store.lock_prompts(group.key for group in collector.groups):
            collector.load_records(may_copy=True)
            self.pricing.served_model = self.pricing.served_model or self.store.served_model
            try:
                yield Session(self.config, self.info, self.transport, self._capabilities, self._budget, collector)
            except ArgevalError as error:
                raise type(error)(f"{error} {self._describe_progress(collector)}".strip()) from None
            except KeyboardInterrupt:
                log.warning("%s", f"Interrupted. {self._describe_progress(collector)}".strip())
                raise
            finally:
                self._count_responses(collector)

    def _describe_progress(self, collector: ResponseCollector) -> str:
        total = sum(group.trial_count for group in collector.groups)
        missing = sum(prompt.trial_count for prompt in collector.get_pending_prompts())
        if missing in (0, total) and not self.store.get_open_batches():
            return ""
        condition = " without reuse=false" * (self.store.reuse is False and not self.store.is_study)
        return f"{total - missing} of {total} responses are stored: the same command{condition} resumes."

    def _count_responses(self, collector: ResponseCollector) -> None:
        new_ids = set(map(id, collector.new_records))
        for group in collector.groups:
            for trial, stored in group.choices.items():
                if (group.key, trial) not in self._counted_trials and group.text != REASONING_TEST_PROMPT:
                    self._counted_trials.add((group.key, trial))
                    self.new_responses += id(stored.record) in new_ids
                    self.reused_responses += id(stored.record) not in new_ids
        if collector.new_records:
            usage = Usage.total(record.usage for record in collector.new_records)
            self.new_usage = Usage.total([self.new_usage, usage])
            log.info("Used %s.", usage)
        if (reserved := self._budget.get_spending().reserved) > 0:
            log.info("Requests without reported usage may be billed up to $%.4f more.", reserved)

    def _report_progress(
        self, collector: ResponseCollector, progress: tqdm[Any], missing: dict[PromptGroup, int], group: PromptGroup
    ) -> None:
        previous, missing[group] = missing[group], len(collector.get_missing_trials(group))
        progress.update(previous - missing[group])
        if previous > missing[group] and self._reasoning.has_reasoning and not self._has_estimated_reasoning:
            log.info("The model reasons: each response gets up to %d more tokens.", self._reasoning.get_tokens(group))
            self._report_estimate(collector, is_first=False)

    def _report_estimate(self, collector: ResponseCollector, is_first: bool) -> None:
        """Log the cost of the missing responses: at the start, and once the model has shown how long it reasons."""
        self._has_estimated_reasoning = self._reasoning.has_reasoning
        if prompts := collector.get_pending_prompts():
            self.pricing.service_tier = self.pricing.service_tier or collector.groups[0].extras.get("service_tier")
            estimate = estimate_cost(
                prompts,
                self.pricing,
                self.store.get_usage_history(),
                reasoning_limit=self.config.reasoning_tokens,
                supports_n=self.config.max_n > 1,
            )
            log.info("%s", estimate)
            if is_first:
                self._budget.check_estimate(estimate)

    def _summarize_responses(self, collector: ResponseCollector) -> None:
        """Record what the responses show, for each task's signature and for the results."""
        records_by_task: dict[str, list[ResponseRecord]] = {}
        for request, (group, trial) in zip(collector.requests, collector.assignments, strict=True):
            records_by_task.setdefault(request.task_name, []).append(group.choices[trial].record)
        self._signatures |= {task: self._describe_records(records) for task, records in records_by_task.items()}

        choices = [(group, stored.choice) for group in collector.groups for stored in group.choices.values()]
        if refused := {group.name: choice.refusal for group, choice in choices if choice.refusal}:
            names = "; ".join(f"{name} ({reason[:100]})" for name, reason in [*refused.items()][:MAX_NAMED_REFUSALS])
            log.warning("The provider refused %d document(s), whose responses score as empty: %s", len(refused), names)
        records = [record for group in collector.groups for record in group.records]
        if any(record.is_unconfirmed for record in records):
            log.warning("reuse=true: the score includes responses that are not confirmed to be from %s.", self.identity)
        answered = [record for record in records if record.choices and record.parameters]
        # A prompt's last request may have fewer trials than the endpoint accepts, and a run's first has no stop words.
        typical = max(answered, key=lambda r: (len(r.choices), bool(r.parameters.get("stop"))), default=None)
        reasoning_tokens = max(map(self._reasoning.get_tokens, collector.groups), default=0)
        self._model_info |= {
            "model_served": sorted({record.model for record in answered if record.model}),
            "parameters": typical and typical.parameters | {"reasoning_tokens": reasoning_tokens or None},
            "usage": asdict(Usage.total(record.usage for record in records)),
            "requests": len(records),
            "refusals": sum(bool(choice.refusal) for _, choice in choices),
            "refused": refused,
        }

    def _describe_records(self, records: Sequence[ResponseRecord]) -> dict[str, object]:
        parameters = [record.parameters for record in records if record.parameters]
        old_sampler = "neutral" if self.info.server in NEUTRAL_SERVERS else "default"
        served_models = sorted({record.model for record in records if record.model})
        fields = {
            "served": "+".join(served_models),
            "sampler": "+".join(sorted({used.get("sampler", old_sampler) for used in parameters})),
            "temperature": "default" * any(used["temperature"] is None for used in parameters),
            "reuse": "true" * (len(served_models) > 1 or any(record.is_unconfirmed for record in records)),
        }
        return {name: value for name, value in fields.items() if value}


class OpenAIChat(ChatModel):
    """The lm-eval model `openai-chat`, for any endpoint with OpenAI's chat API.

    Args:
        **arguments: The settings in --model_args, which docs/openai-chat.md explains.
    """

    def __init__(self, **arguments: Any) -> None:
        config = parse_config(arguments)
        transport = Transport(
            resolve_credentials(config.base_url, config.api_key, config.azure_endpoint, config.api_version)
        )
        info = discover_endpoint(transport, config.model, config.timeout, config.max_retries)
        log.info("Requesting %s at %s (%s).", info.model, info.address, info.model_source)
        tokens = config.max_length or info.context_length
        count_tokens: Callable[[str], int] = estimate_tokens
        if tokens or config.tokenizer:
            count_tokens = create_token_counter(transport, info, config.tokenizer, config.timeout)
        super().__init__(config, transport, info, ContextWindow(tokens, count_tokens, SERVER_TEMPLATE_TOKENS))
