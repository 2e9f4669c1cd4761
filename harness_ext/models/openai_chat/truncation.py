"""Detects a server that truncates prompts and still responds, as Ollama does.

No token count proves truncation, since tokenizers differ. So a task's longest prompt is sent once more without its
first words. A server that read those words now reports fewer tokens, and one that had dropped them does not. A passed
check covers the task's shorter prompts too, unless one of them is reported with implausibly few tokens.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from harness_ext.models.groups import PrefixKey, PromptGroup
from harness_ext.models.store import PromptCheck
from harness_ext.tasks.tokens import estimate_tokens

DROPPED_WORD_COUNT = 32
MIN_TOKEN_RATIO = 0.9
"""A prompt is checked too if its ratio of reported to estimated tokens is below this fraction of a checked one's."""


class TruncationDetector:
    """Tracks which prompts the passed `checks` cover."""

    def __init__(self, checks: Iterable[PromptCheck]) -> None:
        self._checks: dict[str, list[PromptCheck]] = defaultdict(list)
        for check in checks:
            self._checks[check.task].append(check)
        self._prefix_sizes: dict[PrefixKey, int] = {}
        self._sizes: dict[PromptGroup, int] = {}

    def estimate_size(self, group: PromptGroup) -> int:
        """Return a high estimate of the prompt's tokens. It is stored, so it does not depend on `tokenizer`."""
        if group not in self._sizes:
            question_size = estimate_tokens(group.prompt.question if group.prompt else group.text)
            if group.prefix_key not in self._prefix_sizes:
                self._prefix_sizes[group.prefix_key] = estimate_tokens(group.text) - question_size
            self._sizes[group] = self._prefix_sizes[group.prefix_key] + question_size
        return self._sizes[group]

    def get_unverified_counts(self, group: PromptGroup) -> set[int]:
        """Return the prompt token counts of `group`'s responses that no check covers."""
        counts = {stored.record.usage.input_tokens for stored in group.choices.values()}
        return {tokens for tokens in counts if tokens and not self._is_verified(group, tokens)}

    def evaluate_check(self, group: PromptGroup, tokens: int, shortened_tokens: int | None) -> PromptCheck | None:
        """Return the passed check, or None if the prompt, reported as `tokens`, was truncated.

        `shortened_tokens` is the count without the first words. A check without a count passes.
        """
        # Each word is at least one token. Half of that allows for a server that rounds its counts.
        if shortened_tokens and tokens - shortened_tokens < len(_find_first_words(group.build_messages())[1]) // 2:
            return None
        self._checks[group.task].append(check := PromptCheck(group.task, self.estimate_size(group), tokens))
        return check

    def _is_verified(self, group: PromptGroup, tokens: int) -> bool:
        size, checks = self.estimate_size(group), self._checks[group.task]
        return size <= tokens or (
            any(size <= check.size for check in checks)
            and any(tokens / size >= MIN_TOKEN_RATIO * check.tokens / check.size for check in checks)
        )


def drop_first_words(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the messages of a check."""
    message, words = _find_first_words(messages)
    message["content"] = message["content"].split(maxsplit=len(words))[-1] if words else message["content"]
    return messages


def _find_first_words(messages: list[dict[str, Any]]) -> tuple[dict[str, Any], list[str]]:
    """Return the words that a check omits, and their message. A server that truncates keeps the system message."""
    message = next(message for message in messages if message["role"] != "system")
    words = message["content"].split(maxsplit=2 * DROPPED_WORD_COUNT)
    return message, words[: len(words) // 2]
