"""The result of parsing a response."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from harness_ext.metrics.documents import Answer, Document


@dataclass(frozen=True)
class Reading:
    """A parser's result for one response.

    Args:
        answer: The tags (AM) or pairs (APE).
        notes: What in the response could not be used, and why.
        unreadable: Whether the response holds no answer. `none` is an answer.
        off_format: Whether the response is not written as requested. None if unknown.
    """

    answer: Answer
    notes: tuple[str, ...] = ()
    unreadable: bool = False
    off_format: bool | None = None


Parser: TypeAlias = Callable[[str, Document], Reading]
"""Parses a response about a document, without using the document's labels."""
