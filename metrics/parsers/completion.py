"""The parser of the contamination test, which aligns a response with the reference continuation."""

import re

from harness_ext.metrics.completion import split_words
from harness_ext.metrics.documents import Document, Tags
from harness_ext.metrics.parsers.extraction import parser
from harness_ext.metrics.reading import Reading

_PREAMBLE = re.compile(r"(?i)\A.{0,120}?\b(?:second piece\W{0,3}:|(?:continuation|next|piece)\b.{0,120}:\W{0,3}\n)")
_OVERLAP_WORDS = 4


def align_continuation(text: str, document: Document, notes: list[str]) -> Tags | None:
    """Tag the reference's words that `text` reproduces, or return None if `text` has no word.

    An introductory line and a repetition of the context are skipped. Only as many words as the reference has are
    aligned, so a longer response gains nothing.
    """
    context, *lines = document["passages"][0]["lines"]
    reference = ["".join(split_words(line)) for line in lines]
    words, context_words = split_words(_PREAMBLE.sub("", text)), split_words(context)
    if not words:
        return None
    ends = range(_OVERLAP_WORDS, min(len(words), 2 * len(context_words)) + 1)
    starts = [0, *(end for end in ends if words[end - _OVERLAP_WORDS : end] == context_words[-_OVERLAP_WORDS:])][:2]
    candidates = (_find_common_subsequence(reference, words[start : start + len(reference)]) for start in starts)
    indices = max(candidates, key=len)
    return "O" + "".join("I" if index in indices else "O" for index in range(len(reference)))


def _find_common_subsequence(reference: list[str], words: list[str]) -> tuple[int, ...]:
    """Return the indices in `reference` of a longest common subsequence with `words`."""
    row: list[tuple[int, ...]] = [()] * (len(reference) + 1)
    for word in words:
        previous, row = row, [()]
        for index, expected in enumerate(reference):
            row.append((*previous[index], index) if word == expected else max(row[-1], previous[index + 1], key=len))
    return row[-1]


def _read_continuation(text: str, document: Document) -> Reading | None:
    answer = align_continuation(text, document, [])
    return Reading(answer) if answer else None


continuation = parser(_read_continuation, align_continuation)
