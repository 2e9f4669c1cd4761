"""Text representations for the features: line ranges, term overlap and n-gram scores. None holds gold labels."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain, count, pairwise, repeat, starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness_ext.metrics.documents import Passage, Tags

type Array = NDArray[Any]

_WORD = re.compile(r"[^\W\d_]+|\d+(?:\.\d+)?")
_STEM_LENGTH = 5
_SMOOTHING = 3  # about one common word's squared weight, so that two bare "the"s are no match

_TOKEN = re.compile(r"[^\W\d]+|\d+|\S")
_NUMBER = re.compile(r"\d+")


class Ranges(NamedTuple):
    """Many ranges of lines at once. As in a slice, a stop is the first line left out."""

    starts: Array
    stops: Array


def stack_ranges(*ranges: Ranges) -> Ranges:
    """Stack equally long sets of ranges as rows, since on arrays this small one NumPy call beats several."""
    return Ranges(*map(np.array, zip(*ranges, strict=True)))


@lru_cache(maxsize=4096)
def get_windows(length: int, start: int = 0, stop: int = 1) -> Ranges:
    """For each of `length` lines, the lines from `line + start` up to `line + stop`."""
    lines = np.arange(length)
    return Ranges((lines + start).clip(0, length), (lines + stop).clip(0, length))


def compute_means(rows: Array, ranges: Ranges) -> Array:
    """The mean of the `rows` in each of the `ranges`. An empty range gives zeros."""
    totals = np.zeros((len(rows) + 1, rows.shape[1]))
    rows.cumsum(axis=0, out=totals[1:])
    sizes = np.maximum(ranges.stops - ranges.starts, 1)
    averages: Array = (totals[ranges.stops] - totals[ranges.starts]) / sizes[..., None]
    return averages


def get_neighbours(rows: Array, *offsets: int) -> Array:
    """Side by side, the `rows` that lie at each of the `offsets` from a row. Zeros stand in beyond the ends."""
    padded = np.zeros((len(rows) + 1, rows.shape[1]))
    padded[:-1] = rows
    return padded[_get_offset_indices(len(rows), offsets)].reshape(len(rows), -1)


@lru_cache(maxsize=4096)
def _get_offset_indices(length: int, offsets: tuple[int, ...]) -> Array:
    positions = np.arange(length)[:, None] + offsets
    return np.where((positions >= 0) & (positions < length), positions, -1)


def extract_stems(text: str) -> list[str]:
    return [word.removesuffix("s")[:_STEM_LENGTH] for word in _WORD.findall(text.lower())]


def extract_bigrams(words: list[str]) -> list[str]:
    return list(map(" ".join, pairwise(words)))


@dataclass(frozen=True)
class DocumentFrequencies:
    """How many of the training submissions use each stem and phrase."""

    submissions: int
    counts: dict[str, int]

    def compute_dot_products(self, lines: list[list[str]]) -> Array:
        """The dot product of every two lines' term vectors. Terms rare in training and in `lines` weigh most."""
        used = list(chain.from_iterable(lines))
        column_of = dict(zip(dict.fromkeys(used), count()))
        cells = np.fromiter(map(column_of.__getitem__, used), int) * len(lines)
        cells += np.arange(len(lines)).repeat(list(map(len, lines)))
        cells.sort()
        columns, rows = np.divmod(cells[np.diff(cells, prepend=-1) > 0], len(lines))
        local_counts, counts = np.bincount(columns), np.fromiter(map(self.counts.get, column_of, repeat(1)), int)
        weights = np.sqrt(np.log((self.submissions + 2) / counts) * np.log1p(len(lines) / local_counts))[columns]

        # Most terms are in one line only. They add to the diagonal alone, so they need no column.
        is_shared = local_counts > 1
        vectors, kept = np.zeros((len(lines), is_shared.sum()), np.float32), is_shared[columns]
        vectors[rows[kept], is_shared.cumsum()[columns[kept]] - 1] = weights[kept]
        products: Array = (vectors @ vectors.T).astype(float)
        np.fill_diagonal(products, np.bincount(rows, weights**2, len(lines)))
        return products


class Overlap:
    """Compares ranges of lines in constant time, through a summed-area table of the lines' dot products."""

    def __init__(self, lines: list[list[str]], frequencies: DocumentFrequencies) -> None:
        self._table = frequencies.compute_dot_products(
            [[], *lines]
        )  # the empty line gives the table its border of zeros
        for axis in (0, 1):
            self._table.cumsum(axis, out=self._table)

    def compute_cosines(self, first_ranges: Ranges, second_ranges: Ranges) -> Array:
        """The similarity of each of `first_ranges` to its counterpart in `second_ranges`. The two broadcast."""
        sizes = (self._compute_dot_products(first_ranges, first_ranges) + _SMOOTHING) * (
            self._compute_dot_products(second_ranges, second_ranges) + _SMOOTHING
        )
        cosines: Array = self._compute_dot_products(first_ranges, second_ranges) / np.sqrt(sizes)
        return cosines

    def _compute_dot_products(self, first_ranges: Ranges, second_ranges: Ranges) -> Array:
        (top, bottom), (left, right), table = first_ranges, second_ranges, self._table
        dot: Array = table[bottom, right] - table[top, right] - table[bottom, left] + table[top, left]
        return np.maximum(dot, 0)  # rounding can leave it just below


def extract_ngrams(passage: Passage) -> list[list[str]]:
    """Each line's words and word pairs, and the way it opens and closes."""
    paragraphs = set(passage["paragraphs"])
    return [_extract_line_ngrams(text, line in paragraphs) for line, text in enumerate(passage["lines"])]


def _extract_line_ngrams(text: str, opens_paragraph: bool) -> list[str]:
    words = _TOKEN.findall(_NUMBER.sub("0", text.lower()))
    openings = list(accumulate(words[:3], "{} {}".format, initial="<start>"))
    return [
        *words,
        *map(" ".join, pairwise([*words, "<end>"])),
        *openings,
        *map(f"<paragraph={opens_paragraph}> ".__add__, openings[:3]),
        *map("<early> ".__add__, words[:5]),
    ]


def index_ngrams(lines: list[list[str]], vocabulary: dict[str, int]) -> tuple[Array, Array]:
    """The columns of the lines' n-grams in the `vocabulary`, one line after another, and how many each line has."""
    rows = [set(map(vocabulary.get, terms)) for terms in lines]
    for row in rows:
        row.discard(None)
    return np.fromiter(chain.from_iterable(rows), np.int32), np.array(list(map(len, rows)))


def get_ngram_targets(tags: Tags) -> Array:
    """Whether each line is in an argument, starts one, ends one, or stands next to one."""
    padded = np.array(list(f"O{tags}O"))
    before, own, after = padded[:-2], padded[1:-1], padded[2:]
    inside = own != "O"
    targets = [inside, own == "B", inside & (after != "I"), after == "B", before != "O", after != "O"]
    return np.column_stack(targets).astype(float)


@dataclass(frozen=True)
class NgramModel:
    """A linear model that estimates a line's role in an argument from its n-grams."""

    vocabulary: dict[str, int]
    weights: Array
    bias: Array

    def score_lines(self, passage: Passage) -> Array:
        """For each line of the passage, an estimate of its `get_ngram_targets`."""
        columns, sizes = index_ngrams(extract_ngrams(passage), self.vocabulary)  # every line has "<start>"
        totals = np.add.reduceat(self.weights.take(columns, axis=0), sizes.cumsum() - sizes)
        scores: Array = totals / np.sqrt(sizes)[:, None] + self.bias
        return scores


class Text:
    """A passage of at least one line, with the n-gram model's scores."""

    def __init__(self, passage: Passage, ngram_scores: Array) -> None:
        self.role = passage["role"]
        self.lines = passage["lines"]
        self.stems = [extract_stems(line) for line in self.lines]
        self.ngram_scores = ngram_scores
        self.argumentative = ngram_scores[:, :2]
        """The two main scores: that a line is in an argument, and that it starts one."""
        breaks = np.array(sorted({0, len(self), *(line for line in passage["paragraphs"] if line < len(self))}))
        lines = np.arange(len(self))
        self.paragraph_numbers = np.searchsorted(breaks, lines, "right") - 1
        bounds = breaks.take(self.paragraph_numbers + np.arange(-1, 3)[:, None], mode="clip")
        self.previous_paragraph, self.paragraph, self.next_paragraph = starmap(Ranges, pairwise(bounds))
        """Each line's previous, own and next paragraph. Beyond the passage's ends, a paragraph is empty."""
        self.opens_paragraph = self.paragraph.starts == lines

        start = np.where(self.opens_paragraph, self.previous_paragraph.starts, self.paragraph.starts)
        self.before = [get_windows(len(self), -1, 0), get_windows(len(self), -3, 0), Ranges(start, lines)]
        """The context before each line, to compare with `after`: one line, three, and back to a paragraph's start."""
        self.after = [get_windows(len(self), 0, 1), get_windows(len(self), 0, 3), Ranges(lines, self.paragraph.stops)]

    def __len__(self) -> int:
        return len(self.lines)


class TextPair:
    """A review and its reply, with the words and phrases that they share."""

    def __init__(self, review: Text, reply: Text, frequencies: DocumentFrequencies) -> None:
        self.review, self.reply = review, reply
        lines = review.stems + reply.stems
        self._overlaps = Overlap(lines, frequencies), Overlap([extract_bigrams(line) for line in lines], frequencies)
        self.line_words, self.line_phrases = self.compute_similarities(
            get_windows(len(review)), get_windows(len(reply))
        )

    def compute_similarities(self, in_review: Ranges, in_reply: Ranges) -> list[Array]:
        """Two review × reply tables of cosines: by words, and by phrases. Stacked ranges give stacked tables."""
        rows = Ranges(in_review.starts[..., None], in_review.stops[..., None])
        columns = Ranges(*(ends[..., None, :] + len(self.review) for ends in in_reply))
        return [overlap.compute_cosines(rows, columns) for overlap in self._overlaps]
