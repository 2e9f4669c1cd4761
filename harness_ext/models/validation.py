"""Decides, for every back end, whether a response may be scored, and which trials still need one.

| class | result |
| --- | --- |
| complete | scored, whether or not it can be parsed |
| truncated | requested again while the reasoning budget can be raised, and then scored |
| refused | scored as empty, unless a task has too many |
| server fault | requested again, and never scored |
"""

import logging
import re
import zlib
from collections import Counter
from collections.abc import Callable, Sequence

from lm_eval.api.instance import Instance

from harness_ext.errors import ArgevalError
from harness_ext.metrics.parsers import blank_reasoning
from harness_ext.models.budget import PendingPrompt
from harness_ext.models.groups import PromptGroup, StoredChoice, group_requests
from harness_ext.models.reasoning import ReasoningBudget
from harness_ext.models.store import Choice, IdentityError, ResponseRecord, ResponseStore, rank_choice
from harness_ext.response import Response, Usage
from harness_ext.task_config import STOP_SEQUENCE
from harness_ext.tasks.tokens import estimate_tokens

MAX_REFUSED_DOCUMENTS, MAX_REFUSED_FRACTION = 2, 0.02
"""A task has no score if its refused responses exceed both this many documents' trials and this fraction."""
TOKEN_LIMIT_TOLERANCE = 0.03
"""A response whose token count is within this fraction of the limit has reached it, whatever its finish reason."""

# Finish reasons. Any other, such as "insufficient_system_resource", or none, is a server fault.
_END_OF_SEQUENCE = ("eos", "eos_token")
_COMPLETE = ("stop", "stop_sequence", "end_turn", "tool_calls", "function_call", *_END_OF_SEQUENCE)
_TRUNCATED = ("length", "max_tokens", "model_length", "repetition")
_REFUSED = ("content_filter", "refusal", "safety", "recitation", "prohibited_content", "sensitive")

log = logging.getLogger("lm_eval.argeval")


def classify_choice(
    text: str,
    finish_reason: str | None,
    *,
    reasoning: str = "",
    refusal: str | None = None,
    error: str | None = None,
    is_at_limit: bool = False,
) -> tuple[Choice, bool]:
    """Return one classified choice, and whether it shows reasoning.

    Args:
        text: The content.
        finish_reason: The server's finish reason.
        reasoning: The reasoning that the server returned in a separate field.
        refusal: The server's refusal message.
        error: The server's error for this choice.
        is_at_limit: Whether the usage shows that the choice has reached its token limit.

    >>> classify_choice("", "stop")[0].fault
    'an empty response'
    """
    ending = (finish_reason or "").lower()
    if refusal or ending.startswith(_REFUSED):
        return Choice("", refusal=refusal or finish_reason), False
    if error or ending not in _COMPLETE + _TRUNCATED:
        return Choice(text, fault=f"a response that the server did not finish: {error or finish_reason}"), False
    answer = blank_reasoning(text)
    # An empty `<think></think>` is no reasoning.
    has_reasoning = bool(reasoning) or (answer != text and _count_visible(text) - _count_visible(answer) > 20)
    if ending in _TRUNCATED or (is_at_limit and STOP_SEQUENCE not in answer):
        is_repetitive = ending == "repetition" or _ends_in_loop(reasoning + text)
        choice = Choice(text, True, is_repetitive=is_repetitive, has_end_marker=f"{STOP_SEQUENCE}\n" in f"{answer}\n")
        # Some servers show reasoning only by reaching the limit without any content.
        return choice, has_reasoning or not answer.strip()
    if answer.strip() or ending in _END_OF_SEQUENCE:
        return Choice(text), has_reasoning
    # A server's reasoning parser may misplace the whole answer, which then ends with the only end marker.
    if reasoning.endswith(STOP_SEQUENCE) and reasoning.count(STOP_SEQUENCE) == 1:
        return Choice(reasoning), True
    fault = "a response with reasoning but no answer" if has_reasoning else "an empty response"
    return Choice(reasoning + text, fault=fault), has_reasoning


def _count_visible(text: str) -> int:
    return sum(map(len, text.split()))


def _ends_in_loop(text: str) -> bool:
    """Return whether `text` ends in a loop. Prose compresses to about half its size, and a loop to far less."""
    end = re.sub(r"\d+", "0", text[-4000:]).encode()
    return len(zlib.compress(end)) < 0.15 * len(end)


class ResponseCollector:
    """Selects the stored choice of each request, and validates each new record.

    Args:
        requests: lm-eval's requests.
        store: The model's store.
        reasoning: The model's reasoning budget.
        default_token_limit: The limit of requests that set none.
        get_token_limit: Returns the limit that the back end allows a group, given its reasoning budget.
    """

    def __init__(
        self,
        requests: Sequence[Instance],
        store: ResponseStore,
        reasoning: ReasoningBudget,
        default_token_limit: int,
        get_token_limit: Callable[[PromptGroup, int], int] = lambda group, tokens: group.token_limit + tokens,
    ) -> None:
        self.store, self.reasoning, self._get_token_limit = store, reasoning, get_token_limit
        self.requests, self.assignments = requests, group_requests(requests, default_token_limit)
        # Equal prefixes are adjacent, so that servers can cache them.
        self.groups = sorted(dict.fromkeys(group for group, _ in self.assignments), key=lambda group: group.prefix_key)
        self.new_records: list[ResponseRecord] = []
        self._trial_counts: Counter[str] = Counter()
        for group in self.groups:
            self._trial_counts[group.task] += group.trial_count
        self._refusal_counts: Counter[str] = Counter()

    def load_records(self, *, may_copy: bool = False) -> None:
        """Select the reusable responses in the store. `may_copy` lets a study copy those that are in the cache."""
        store = self.store
        store.update_index()
        keys = {group: self.get_keys(group) for group in self.groups}
        store.check_identity({key for group_keys in keys.values() for key in group_keys})
        stored = [(g, record) for g in self.groups for record in store.read_records(keys[g], may_copy=may_copy)]
        self.reasoning.has_reasoning |= any(record.has_reasoning for _, record in stored)
        # Responses under a higher limit are reused only if all of them fit. Replacing only the long ones would bias
        # the sample towards short responses.
        if any(self._exceeds_fixed_limit(group, record) for group, record in stored):
            stored = [(group, record) for group, record in stored if not self._has_higher_limit(group, record)]
        if not store.reuse:
            stored = self._filter_served_model(stored)
        for group, record in stored:
            self._select_choices(group, record)
        for group in self.groups:
            if self._has_too_many_refusals(group):  # the run that stored them had no score, so they are not final
                group.choices = {trial: old for trial, old in group.choices.items() if not old.choice.refusal}
        self._refusal_counts = Counter(g.task for g in self.groups for old in g.choices.values() if old.choice.refusal)

    def get_keys(self, group: PromptGroup) -> list[str]:
        """Return the keys under which the store may have records of `group`."""
        return group.all_keys if self.store.has_old_files else [group.key]

    def get_missing_trials(self, group: PromptGroup) -> list[int]:
        """Return the trials without a response, or with one that was truncated below the current token limit."""
        return [
            trial
            for trial in range(group.trial_count)
            if not (stored := group.choices.get(trial))
            or (stored.choice.truncated and self.reasoning.needs_retry(group, stored, self._get_current_limit(group)))
        ]

    def get_pending_prompts(self) -> list[PendingPrompt]:
        """Return the prompts with missing trials."""
        counts = ((group, len(self.get_missing_trials(group))) for group in self.groups)
        return [PendingPrompt(group.request, count, group.token_limit) for group, count in counts if count]

    def add_record(self, group: PromptGroup | None, record: ResponseRecord, is_fallback: bool = False) -> None:
        """Store a new record, and raise if the run cannot have a score with it.

        Args:
            group: The record's group. None for a batch's result that this run does not need.
            record: The record.
            is_fallback: Whether the response names another of the endpoint's models than the requested one.
        """
        store = self.store
        if record.model and record.choices and not store.reuse:
            record.is_unexpected_model = is_fallback or record.model != (store.served_model or record.model)
            store.served_model = store.served_model or (None if is_fallback else record.model)
        store.add_record(record)
        self.new_records.append(record)
        if record.is_unexpected_model:
            expected = store.served_model or store.identity.model
            alternative = "use another `output`" if store.is_study and store.reuse is False else "add reuse=false"
            raise IdentityError(
                f"A response is from {record.model}, but the run's model is {expected}. If that was a temporary "
                "fallback, run the command again. Otherwise add reuse=true to the model's arguments to score the "
                f"responses of both, or {alternative} to request all of them again."
            )
        if group:
            self._select_choices(group, record)
            if any(choice.refusal for choice in record.choices.values()) and self._exceeds_refusal_threshold(group):
                raise self._make_refusal_error(group)

    def validate_responses(self) -> None:
        """Raise unless the selected responses describe the model."""
        for group in self.groups:
            for stored in group.choices.values():
                self.reasoning.check_truncation(group, stored, expects_complete_response=True)
                if stored.choice.refusal and self._has_too_many_refusals(group):
                    raise self._make_refusal_error(group)

    def build_responses(self) -> list[Response]:
        """Return each request's response, up to its first stop word."""
        responses = []
        for group, trial in self.assignments:
            choice = group.choices[trial].choice
            end = _find_stop_word(choice.text, group.stop)
            responses.append(response := Response(choice.text[:end]))
            response.truncated, response.refusal = choice.truncated and end is None, choice.refusal
            response.usage = None if trial else Usage.total(record.usage for record in group.records)
        return responses

    def _get_current_limit(self, group: PromptGroup) -> int:
        return self._get_token_limit(group, self.reasoning.get_tokens(group))

    def _select_choices(self, group: PromptGroup, record: ResponseRecord) -> None:
        selected = {
            trial: StoredChoice(choice, record, _get_record_limit(group, record))
            for trial, choice in record.choices.items()
            if trial < group.trial_count
            and rank_choice(record, trial)
            > (rank_choice(group.choices[trial].record, trial) if trial in group.choices else (0, 0))
        }
        is_final = any(not (choice.fault or choice.truncated) for choice in record.choices.values())
        if is_final and not selected:  # it has only further trials, or a later run has replaced it
            return
        for trial, stored in selected.items():
            was_refused = trial in group.choices and group.choices[trial].choice.refusal
            self._refusal_counts[group.task] += bool(stored.choice.refusal) - bool(was_refused)
        group.choices |= selected
        group.records.append(record)
        group.fault_count += any(choice.fault for choice in record.choices.values())
        self.reasoning.add_record(group, record)

    def _filter_served_model(
        self, stored: list[tuple[PromptGroup, ResponseRecord]]
    ) -> list[tuple[PromptGroup, ResponseRecord]]:
        """Return the records that name the run's model: that of the latest responses of the study, or of the run."""
        store = self.store
        models = [record.model for _, record in stored if _names_expected_model(record)]
        if not store.served_model:
            latest = next(
                (record.model for record in store.read_recent_records() if _names_expected_model(record)), None
            )
            store.served_model = latest if latest and (store.is_study or latest in models) else next(iter(models), None)
        if other_models := set(models) - {store.served_model}:
            log.warning("Not reusing responses from %s: the model is now %s.", other_models.pop(), store.served_model)
        return [pair for pair in stored if pair[1].model in (None, store.served_model) or not pair[1].choices]

    def _has_higher_limit(self, group: PromptGroup, record: ResponseRecord) -> bool:
        fixed_limit = group.token_limit + self.reasoning.get_tokens(group)
        return self.reasoning.is_limit_fixed(group) and _get_record_limit(group, record) > fixed_limit

    def _exceeds_fixed_limit(self, group: PromptGroup, record: ResponseRecord) -> bool:
        """Return whether a choice in `record` may be longer than the limit that the user has now set."""
        if not record.choices or not self._has_higher_limit(group, record):
            return False
        usage, longest = record.usage, max(estimate_tokens(choice.text) for choice in record.choices.values())
        hidden_tokens = usage.reasoning_tokens or usage.output_tokens * record.has_reasoning
        tokens = min(longest + hidden_tokens, usage.output_tokens or longest)
        is_truncated = any(choice.truncated for choice in record.choices.values())
        return is_truncated or tokens > group.token_limit + self.reasoning.get_tokens(group)

    def _exceeds_refusal_threshold(self, group: PromptGroup) -> bool:
        threshold = max(
            MAX_REFUSED_DOCUMENTS * group.trial_count, MAX_REFUSED_FRACTION * self._trial_counts[group.task]
        )
        return self._refusal_counts[group.task] > threshold

    def _has_too_many_refusals(self, group: PromptGroup) -> bool:
        are_all_refused = self._refusal_counts[group.task] == self._trial_counts[group.task]
        return are_all_refused or self._exceeds_refusal_threshold(group)

    def _make_refusal_error(self, group: PromptGroup) -> ArgevalError:
        reason = next(stored.choice.refusal for stored in group.choices.values() if stored.choice.refusal)
        return ArgevalError(
            f"The provider refused {self._refusal_counts[group.task]} of {self._trial_counts[group.task]} responses, "
            f"such as for {group.name} ({reason}). That is too many for a score: remove the cause, or exclude those "
            "documents with --samples."
        )


def _get_record_limit(group: PromptGroup, record: ResponseRecord) -> int:
    return record.token_limit or group.token_limit + int(record.parameters.get("reasoning_tokens") or 0)


def _names_expected_model(record: ResponseRecord) -> bool:
    return bool(record.model and record.choices and not record.is_unexpected_model)


def _find_stop_word(text: str, stop_words: Sequence[str]) -> int | None:
    """Return the index of the first stop word outside any reasoning, since the server may not have applied them."""
    if not any(word in text for word in stop_words):
        return None
    answer = blank_reasoning(text)
    start = len(answer) - len(answer.lstrip()) if answer != text else 0
    return min((index for word in stop_words if (index := answer.find(word, start)) >= 0), default=None)


def find_missing_prompts(
    store: ResponseStore,
    requests: Sequence[Instance],
    default_token_limit: int = 256,
    reasoning_tokens: int | None = None,
) -> list[PendingPrompt]:
    """Return the prompts of `requests` with trials that `store` lacks. This needs no server and writes nothing."""
    collector = ResponseCollector(requests, store, ReasoningBudget(reasoning_tokens), default_token_limit)
    collector.load_records()
    return collector.get_pending_prompts()


def import_responses(store: ResponseStore, requests: Sequence[Instance], responses: Sequence[str | None]) -> None:
    """Store the `responses` that an earlier release saved in its results. None skips a request."""
    store.update_index()
    for (group, trial), response in zip(group_requests(requests, 256), responses, strict=True):
        if response is not None:
            ending = "length" if getattr(response, "truncated", False) else "stop"
            choice, has_reasoning = classify_choice(str(response), ending, refusal=getattr(response, "refusal", None))
            usage, parameters = getattr(response, "usage", None) or Usage(), {"temperature": group.temperature}
            store.import_record(
                ResponseRecord(group.key, {trial: choice}, usage, None, parameters, group.token_limit, has_reasoning)
            )
