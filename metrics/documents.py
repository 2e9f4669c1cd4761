"""The document type, and the answer type of each problem.

Documents are plain dicts because lm-eval logs them as JSON and Jinja reads them.
Lines count from 0.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, count, groupby, product
from typing import Literal, NamedTuple, TypeAlias, TypedDict

Role: TypeAlias = Literal["review", "reply"]

Tags: TypeAlias = str
"""An AM answer: one of B, I and O for each line."""

Pairs: TypeAlias = list[tuple[list[int], list[int]]]
"""An APE answer: review lines, each with the reply lines that answer them."""

Labels: TypeAlias = list[str]
"""A sentence labelling answer: a label's name for each line."""

Answer: TypeAlias = Tags | Pairs | list[str]

SPAN = re.compile("[BI]I*")
NO_LABEL = ""
"""An answer's item for a line that the response gives no label. It lowers recall, but not precision."""
_SYMBOL_LETTERS = "CDFHJKLMPQRUVWXYZ"  # none is a word, a tag of AM, or part of "it's", "don't" or "e.g."


class _Passage(TypedDict):
    role: Role
    lines: list[str]
    tags: Tags
    paragraphs: list[int]  # the lines that follow a paragraph break


class Passage(_Passage, total=False):
    graphs: list[str | None]  # AMR tasks: each line's graph, None where the parse failed
    arguments: list[list[int]]  # pairing tasks: the lines of each argument that the model is shown


class _Document(TypedDict):
    id: str
    submission: str
    passages: list[Passage]
    pairs: Pairs


class Document(_Document, total=False):
    """A review with its reply (APE), or one of the two (AM).

    Args:
        id: Unique within the corpus, as in `test-0` or `test-0-review`.
        submission: The paper under review, which several documents may share.
        passages: The review and its reply, or one of them. Each has its `role`, `lines` and gold `tags`.
        pairs: The gold links from review lines to reply lines. AM's documents have none.
        variant: Under the option `vary`, the submission's prompt variant.
        labels: In sentence labelling, the gold label of each line of the one passage.
        label_names: In sentence labelling, the names of all labels of the label set.
    """

    variant: int
    labels: list[str]
    label_names: list[str]


class LabelSet(NamedTuple):
    """The labels of a corpus, and the kind of text that they apply to."""

    definitions: dict[str, str]
    """Each label's one-line definition, or "", by name."""
    genre: str = "a text"
    """Completes "The last passage below is …". The option `genre` overrides it."""


def assign_symbols(names: Sequence[str]) -> dict[str, str]:
    """Return an arbitrary symbol for each label name: single letters, then pairs of letters, and so on.

    >>> assign_symbols(["claim", "premise"])
    {'claim': 'C', 'premise': 'D'}
    """
    symbols = chain.from_iterable(product(_SYMBOL_LETTERS, repeat=length) for length in count(1))
    return dict(zip(names, map("".join, symbols), strict=False))


def split_into_passages(documents: Iterable[Document]) -> list[Document]:
    """Return a document for each passage of `documents`."""
    return [
        {**pair, "id": f"{pair['id']}-{part['role']}", "passages": [part], "pairs": []}
        for pair in documents
        for part in pair["passages"]
    ]


def get_spans(tags: Tags) -> list[list[int]]:
    """Return the lines of each argument. An I after an O starts one.

    >>> get_spans("OBIBOI")
    [[1, 2], [3], [5]]
    """
    return [list(range(*match.span())) for match in SPAN.finditer(tags)]


def tags_of(arguments: Iterable[list[int]], length: int) -> Tags:
    """Return a tag for each line of a passage. This is the inverse of `get_spans`.

    Args:
        arguments: Each argument's line numbers, in order. No list may be empty.
        length: The passage's number of lines.

    >>> tags_of([[1, 2], [3]], 5)
    'OBIBO'
    """
    tags = ["O"] * length
    for first, *rest in arguments:
        tags[first] = "B"
        for line in rest:
            tags[line] = "I"
    return "".join(tags)


def split_at_gaps(lines: Iterable[int]) -> list[list[int]]:
    """Split lines at their gaps.

    >>> split_at_gaps([4, 1, 2, 2])
    [[1, 2], [4]]
    """
    ordered = sorted(set(lines))
    if ordered and ordered[-1] - ordered[0] == len(ordered) - 1:
        return [ordered]
    runs = groupby(enumerate(ordered), lambda item: item[1] - item[0])
    return [[line for _, line in run] for _, run in runs]


def get_linked_lines(pairs: Pairs, review_length: int) -> list[set[int]]:
    """Return the review × reply table, as the reply lines that each review line is linked to.

    >>> get_linked_lines([([0, 1], [2]), ([1], [3])], 3)
    [{2}, {2, 3}, set()]
    """
    rows: list[set[int]] = [set() for _ in range(review_length)]
    for review, reply in pairs:
        for line in review:
            rows[line].update(reply)
    return rows


def match_arguments(document: Document, pairs: Pairs) -> list[list[int]]:
    """Return, for each given review argument, the indices of the reply arguments to which `pairs` links it.

    Two arguments are linked if more than half of the (review line, reply line) cells between them are.
    """
    review, reply = document["passages"]
    rows = get_linked_lines(pairs, len(review["lines"]))
    return [
        [
            index
            for index, rebuttal in enumerate(reply["arguments"])
            if 2 * sum(len(rows[line].intersection(rebuttal)) for line in argument) > len(argument) * len(rebuttal)
        ]
        for argument in review["arguments"]
    ]
