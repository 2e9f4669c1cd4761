"""The reasoning budget: the tokens that each response gets in addition to its answer's limit.

Reasoning is not always visible. So a truncated response is requested once more, as a probe, with a far higher limit.
If the probe finishes, every response gets the budget that it needed. If several probes are truncated too, the model is
in a loop, and truncated responses are final. The budget follows from the stored records, so a resumed run repeats no
probe.
"""

from harness_ext.errors import ContextLengthError
from harness_ext.models.groups import PromptGroup, StoredChoice
from harness_ext.models.store import Choice, ResponseRecord

DEFAULT_REASONING_TOKENS = 16_384
BUDGET_STEPS = (0, 1_024, 4_096, DEFAULT_REASONING_TOKENS, 65_536)
MAX_FAILED_PROBES = 4
MAX_FAILED_PROBES_OF_LOOPS = 2


class ReasoningBudget:
    """Learns a model's reasoning budget from its records.

    Args:
        fixed_tokens: The user's budget, which is never changed.
        is_in_process: Whether the model runs in this process. All its text is then visible, so a loop needs no probe.
    """

    def __init__(self, fixed_tokens: int | None, is_in_process: bool = False) -> None:
        self._max_loop_probes = 0 if is_in_process else MAX_FAILED_PROBES_OF_LOOPS
        self.fixed_tokens, self.has_reasoning = fixed_tokens, bool(fixed_tokens)
        self._has_response = self._has_complete_response = False
        self._max_needed_tokens = 0
        self._failed_probe_limits: dict[object, int] = {}

    def add_record(self, group: PromptGroup, record: ResponseRecord) -> None:
        """Update the budget with one of `group`'s records."""
        self.has_reasoning |= record.has_reasoning
        choices = [choice for choice in record.choices.values() if not (choice.refusal or choice.fault)]
        complete = [not self._is_incomplete(choice) for choice in choices]
        self._has_response |= bool(complete)
        self._has_complete_response |= any(complete)
        limit = record.token_limit or 0
        if (
            choices
            and not any(choice.truncated for choice in choices)
            and limit > group.token_limit
            and not group.is_limit_fixed
        ):
            # Without usage, a probe that finished may have needed its whole limit.
            used_tokens = record.usage.output_tokens // len(record.choices) or limit * record.is_probe
            self._max_needed_tokens = max(self._max_needed_tokens, used_tokens - group.token_limit)
        elif record.is_probe and not all(complete):
            self._failed_probe_limits[record.key, *record.choices, limit] = limit

    def get_tokens(self, group: PromptGroup) -> int:
        """Return the current budget of each of `group`'s responses."""
        if self.fixed_tokens is not None:
            return self.fixed_tokens
        tokens = max(
            DEFAULT_REASONING_TOKENS * self.has_reasoning, self._max_needed_tokens * (not group.is_limit_fixed)
        )
        return next((step for step in BUDGET_STEPS if step >= tokens), BUDGET_STEPS[-1])

    def get_probe_tokens(self, group: PromptGroup) -> int:
        return DEFAULT_REASONING_TOKENS if self.get_tokens(group) < DEFAULT_REASONING_TOKENS else BUDGET_STEPS[-1]

    def is_limit_fixed(self, group: PromptGroup) -> bool:
        """Return whether the user set the token limit, so that a truncated response is the intended result."""
        return group.is_limit_fixed or self.fixed_tokens is not None

    def allows_stop_words(self, group: PromptGroup) -> bool:
        """Return whether the model is known not to reason. A stop word inside reasoning would end the response."""
        is_known = self._has_complete_response or (self._has_response and not group.prompt)
        return is_known and not (self.has_reasoning or self._max_needed_tokens)

    def needs_retry(self, group: PromptGroup, stored: StoredChoice, token_limit: int) -> bool:
        """Return whether `stored` was truncated below `token_limit`, by more than another tokenizer would explain."""
        tolerance = 0 if group.is_limit_fixed else group.token_limit // 2
        return self._is_incomplete(stored.choice) and token_limit > stored.token_limit + tolerance

    def needs_probe(self, group: PromptGroup, stored: StoredChoice, token_limit: int) -> bool:
        """Return whether to request `stored` again with the probe's `token_limit`."""
        if self.is_limit_fixed(group) or not self.needs_retry(group, stored, token_limit):
            return False
        failure_count = sum(2 * limit > token_limit for limit in self._failed_probe_limits.values())
        return failure_count < (self._max_loop_probes if stored.choice.is_repetitive else MAX_FAILED_PROBES)

    def check_truncation(self, group: PromptGroup, stored: StoredChoice, expects_complete_response: bool) -> None:
        """Raise ContextLengthError if `stored`, whose limit cannot be raised, was truncated for lack of a budget.

        `expects_complete_response` says that so many responses have arrived that one of them should be complete.
        """
        if not self._is_incomplete(stored.choice) or self.is_limit_fixed(group):
            return
        budget = stored.token_limit - group.token_limit
        is_capped = budget < DEFAULT_REASONING_TOKENS
        are_all_truncated = expects_complete_response and not self._has_complete_response
        if self.has_reasoning:
            is_loop = stored.choice.is_repetitive and budget > 2 * self._max_needed_tokens
            is_insufficient = are_all_truncated or (is_capped and not is_loop)
        else:
            is_insufficient = are_all_truncated and is_capped and not stored.choice.is_repetitive
        if is_insufficient:
            hint = (
                "The context length or the endpoint allows no more: raise it, or use fewer exemplars."
                if is_capped
                else "Reduce the reasoning, as with --gen_kwargs reasoning_effort=low."
            )
            raise ContextLengthError(
                f"The response for {group.name} was truncated at {stored.token_limit} tokens, and needs a larger token "
                f"budget. {hint} To score truncated responses as they are, set reasoning_tokens=N in --model_args."
            )

    def _is_incomplete(self, choice: Choice) -> bool:
        """Return whether `choice` lacks the end of its answer. An end marker may be part of untagged reasoning."""
        return choice.truncated and (self.has_reasoning or not choice.has_end_marker)
