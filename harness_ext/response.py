"""A model's response and its token usage."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    """Token counts and their cost. `input_tokens` includes the cached ones, and `output_tokens` the reasoning ones."""

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    dollars: float | None = None
    """None where the price is unknown."""

    def __str__(self) -> str:
        price = "price unknown" if self.dollars is None else f"${self.dollars:,.4f}"
        # Many servers do not report reasoning tokens separately, so a count of 0 would mislead.
        reasoning = f" ({self.reasoning_tokens:,} reasoning)" if self.reasoning_tokens else ""
        return (
            f"{self.input_tokens:,} input tokens ({self.cached_tokens:,} cached), "
            f"{self.output_tokens:,} output tokens{reasoning}, {price}"
        )

    @classmethod
    def total(cls, usages: Iterable[Usage]) -> Usage:
        """Return the sum of `usages`. Its `dollars` is None if none of them has a price."""
        parts = list(usages)
        prices = [part.dollars for part in parts if part.dollars is not None]
        return cls(
            sum(part.input_tokens for part in parts),
            sum(part.cached_tokens for part in parts),
            sum(part.output_tokens for part in parts),
            sum(part.reasoning_tokens for part in parts),
            sum(prices) if prices else None,
        )


class Response(str):
    """A response's text, with its details as attributes, since lm-eval accepts only strings from a model."""

    truncated: bool = False
    """Whether generation stopped at the token limit."""
    refusal: str | None = None
    """The provider's message if it refused the prompt or filtered the response. The text is then empty."""
    usage: Usage | None = None
    """The usage of all trials of the prompt. Only a task's first trial of the prompt has it."""
