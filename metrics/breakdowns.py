"""A run's score in detail: precision and recall, subsets of the documents, error types, and a majority vote.

Each part is defined for certain metrics, and is empty for a problem that has none of them.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness_ext.metrics.documents import Document, Pairs, Tags
from harness_ext.metrics.problems import Metric, Problem
from harness_ext.metrics.scores import compute_f1
from harness_ext.metrics.statistics import CountMatrix

type Integers = NDArray[np.int64]

LENGTH_RANGES = {"1-10": 10, "11-20": 20, "21-40": 40, "41-80": 80, "81+": np.inf}
"""Each range of document lengths, with its maximum number of lines."""
ERROR_KINDS = {
    "correct": "A gold argument or pair was predicted exactly.",
    "missed": "No prediction overlaps it.",
    "spurious": "A prediction overlaps no gold argument or pair.",
    "split": "Several predictions overlap it.",
    "merged": "One prediction overlaps it and another one.",
    "wrong_boundary": "One prediction overlaps only it, but starts or ends on another line.",
    "wrong_link": "One side of a gold pair was predicted, but paired with other lines.",
}


class Part(NamedTuple):
    """The primary metric on a subset of the documents, and the subset's size."""

    score: float
    documents: int


class _Spans(NamedTuple):
    """The arguments, or pairs of arguments, of many answers. As arrays, a full run is classified in milliseconds."""

    answer: Integers
    """The index of the answer that holds each span, in ascending order."""
    first: Integers
    """Each span's first line, of the shape (side, span). An argument has one side, and a pair two."""
    last: Integers

    def select_spans(self, indices: Integers) -> _Spans:
        return _Spans(self.answer[indices], self.first.take(indices, 1), self.last.take(indices, 1))


@dataclass(frozen=True)
class Breakdown:
    """A run's score in detail. Each attribute is computed on first use, and all but the vote are means over trials."""

    problem: Problem[Any]
    documents: Sequence[Document]
    """Only their labels are read, so their text may be blank."""
    answers: Sequence[Sequence[Any]]
    """For each document, the answer of each trial."""
    matrices: Mapping[str, CountMatrix]
    """The counts of each of the run's metrics, with a row for each of `documents`. The first is the primary one."""

    @property
    def metric(self) -> str:
        return next(iter(self.matrices))

    @property
    def precision(self) -> dict[str, float]:
        """The precision of `sentences` in arguments and of exact `spans`, or of linked `cells` and exact `pairs`."""
        return {unit: _compute_mean_ratio(row[:, 0], row[:, 1]) for unit, row in self._totals.items()}

    @property
    def recall(self) -> dict[str, float]:
        """The recall, under the same keys as `precision`."""
        return {unit: _compute_mean_ratio(row[:, 0], row[:, 2]) for unit, row in self._totals.items()}

    @cached_property
    def by_role(self) -> dict[str, Part]:
        """The score on reviews and on replies. It is empty where a document has both."""
        roles = ["+".join(passage["role"] for passage in document["passages"]) for document in self.documents]
        return self._score_subsets(["review", "reply"], np.array(roles))

    @cached_property
    def by_length(self) -> dict[str, Part]:
        """The score for each of the `LENGTH_RANGES`."""
        lengths = [sum(len(passage["lines"]) for passage in document["passages"]) for document in self.documents]
        ranges = np.searchsorted(list(LENGTH_RANGES.values()), lengths)
        return self._score_subsets(LENGTH_RANGES, np.array(list(LENGTH_RANGES))[ranges])

    @cached_property
    def errors(self) -> dict[str, float]:
        """The number of each of the `ERROR_KINDS` in a trial."""
        for metric in self.problem.metrics.keys() & _SPAN_EXTRACTORS.keys():
            get_spans, trial_count = _SPAN_EXTRACTORS[metric], len(self.answers[0])
            gold = get_spans(self._gold_answers)
            # Answer i of the predictions belongs to document i // trial_count, so the gold spans are repeated to match.
            answers, indices = _join_equal(np.arange(len(self.documents) * trial_count) // trial_count, gold.answer)
            gold = gold.select_spans(indices)._replace(answer=answers)
            counts = _count_errors(gold, get_spans(list(chain.from_iterable(self.answers))))
            return {kind: count / trial_count for kind, count in counts.items()}
        return {}

    @cached_property
    def majority_vote(self) -> dict[str, float]:
        """Each metric of the answer that most trials give. It is empty for a single trial."""
        if len(self.answers[0]) == 1 or self.metric not in _VOTES:
            return {}
        metrics = {name: self.problem.metrics[name] for name in self.matrices}
        counts = defaultdict(list)
        for gold, trials in zip(self._gold_answers, self.answers, strict=True):
            for name, items in _VOTES[self.metric](metrics, trials):
                counts[name].append(metrics[name].count_items(metrics[name].get_items(gold), items))
        return {name: float(compute_f1(np.sum(rows, axis=0))) for name, rows in counts.items()}

    def to_dict(self) -> dict[str, float]:
        """Return every figure under a name such as `precision_spans`, `micro_f1_reply` or `errors_missed`."""
        groups = {
            "precision": self.precision,
            "recall": self.recall,
            self.metric: {role: part.score for role, part in self.by_role.items()},
            f"{self.metric}_lines": {lines: part.score for lines, part in self.by_length.items()},
            "errors": self.errors,
            "vote": self.majority_vote,
        }
        return {f"{group}_{name}": value for group, values in groups.items() for name, value in values.items()}

    @cached_property
    def _gold_answers(self) -> list[Any]:
        return list(map(self.problem.get_gold_answer, self.documents))

    @cached_property
    def _totals(self) -> dict[str, NDArray[Any]]:
        """The numbers of correct, predicted and gold items of each unit, of the shape (trial, 3)."""
        totals = {}
        if "span_f1" in self.problem.metrics:
            gold = _encode_tags(self._gold_answers) != ord("O")
            predicted = np.array([_encode_tags(trial) for trial in zip(*self.answers, strict=True)]) != ord("O")
            totals["sentences"] = np.stack(np.broadcast_arrays(predicted & gold, predicted, gold), axis=-1).sum(axis=1)
        units = {_UNITS[name]: matrix for name, matrix in self.matrices.items() if name in _UNITS}
        return totals | {unit: matrix.counts.sum(axis=(0, 2)) for unit, matrix in units.items()}

    def _score_subsets(self, names: Iterable[str], name_by_document: NDArray[np.str_]) -> dict[str, Part]:
        matrix = self.matrices[self.metric]
        subsets = {name: matrix.documents[name_by_document == name] for name in names}
        return {
            name: Part(matrix.select_documents(rows).score, len(rows)) for name, rows in subsets.items() if len(rows)
        }


def _vote_by_line(metrics: Mapping[str, Metric], answers: Sequence[Sequence[str]]) -> Iterator[tuple[str, Any]]:
    """Yield each metric's items in the answer with each line's most frequent label. The earliest trial breaks a tie."""
    labels = list(map(_get_mode, zip(*answers, strict=True)))
    answer = "".join(labels) if isinstance(answers[0], str) else labels
    return ((name, metric.get_items(answer)) for name, metric in metrics.items())


@lru_cache(maxsize=4096)  # few labels and few trials give few combinations
def _get_mode(labels: tuple[str, ...]) -> str:
    return max(labels, key=labels.count)


def _vote_by_item(metrics: Mapping[str, Metric], answers: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Yield, for each metric, the items that most trials have. The first trial breaks a tie."""
    for name, metric in metrics.items():
        trials = list(map(metric.get_items, answers))
        votes = Counter(chain.from_iterable(trials))
        yield name, {item for item, count in votes.items() if 2 * count + (item in trials[0]) > len(trials)}


def _compute_mean_ratio(numerators: NDArray[Any], denominators: NDArray[Any]) -> float:
    # mypy takes minutes to resolve NumPy's overloads if this is written as one nested expression.
    divisors = np.maximum(denominators, 1)
    ratios = numerators / divisors
    return float(ratios.mean())


def _encode_tags(answers: Iterable[Tags]) -> NDArray[np.uint8]:
    return np.frombuffer("".join(answers).encode(), np.uint8)


def _get_argument_spans(answers: Sequence[Tags]) -> _Spans:
    tags, owners = _encode_tags(answers), np.repeat(np.arange(len(answers)), list(map(len, answers)))
    is_inside = tags != ord("O")
    continues = np.append(False, (tags[1:] == ord("I")) & is_inside[:-1] & (owners[1:] == owners[:-1]))
    first = np.flatnonzero(is_inside & ~continues)
    last = np.flatnonzero(is_inside & ~np.append(continues[1:], False))
    offsets = np.searchsorted(owners, owners[first])
    return _Spans(owners[first], (first - offsets)[None], (last - offsets)[None])


def _get_pair_spans(answers: Sequence[Pairs]) -> _Spans:
    """Return each answer's distinct pairs of contiguous review lines and contiguous reply lines."""
    pairs = list(chain.from_iterable(answers))
    review, reply = (_get_contiguous_spans([pair[side] for pair in pairs]) for side in (0, 1))
    review_indices, reply_indices = _join_equal(review.answer, reply.answer)
    review, reply = review.select_spans(review_indices), reply.select_spans(reply_indices)
    owners = np.repeat(np.arange(len(answers)), list(map(len, answers)))[review.answer]
    spans = _Spans(owners, np.vstack([review.first, reply.first]), np.vstack([review.last, reply.last]))
    columns = np.vstack(spans)
    keys = np.ravel_multi_index(tuple(columns), columns.max(axis=1, initial=0) + 1)
    return spans.select_spans(np.unique(keys, return_index=True)[1])


def _get_contiguous_spans(line_lists: list[list[int]]) -> _Spans:
    lines = np.fromiter(chain.from_iterable(line_lists), np.int64)
    stride = lines.max(initial=0) + 2  # leaves a gap between one list's last line and the next list's first
    positions = np.sort(np.repeat(np.arange(len(line_lists)), list(map(len, line_lists))) * stride + lines)
    first = positions[np.diff(positions, prepend=-2) > 1]
    last = positions[np.diff(positions, append=len(line_lists) * stride + 1) > 1]
    return _Spans(first // stride, first[None] % stride, last[None] % stride)


def _join_equal(left: Integers, right: Integers) -> tuple[Integers, Integers]:
    """Return all pairs of indices at which `left` and the sorted array `right` have equal values.

    >>> [indices.tolist() for indices in _join_equal(np.array([7, 5]), np.array([5, 7, 7]))]
    [[0, 0, 1], [1, 2, 0]]
    """
    frequencies = np.bincount(right, minlength=left.max(initial=0) + 1)
    match_counts = frequencies[left]
    left_indices = np.repeat(np.arange(len(left)), match_counts)
    offsets = np.arange(len(left_indices)) - (np.cumsum(match_counts) - match_counts)[left_indices]
    return left_indices, (np.cumsum(frequencies) - frequencies)[left[left_indices]] + offsets


def _count_errors(gold: _Spans, predicted: _Spans) -> dict[str, int]:
    """Count the `ERROR_KINDS`. Each gold span is of exactly one kind, and `spurious` counts predicted spans."""
    gold_indices, predicted_indices = _join_equal(gold.answer, predicted.answer)
    left, right = gold.select_spans(gold_indices), predicted.select_spans(predicted_indices)
    side_overlaps = (left.first <= right.last) & (right.first <= left.last)
    overlaps = side_overlaps.all(axis=0)

    def count_by_gold_span(matches: NDArray[np.bool_] | np.bool_) -> Integers:
        return np.bincount(gold_indices[matches], minlength=len(gold.answer))

    prediction_counts = count_by_gold_span(overlaps)
    gold_counts = np.bincount(predicted_indices[overlaps], minlength=len(predicted.answer))
    is_unmatched = (prediction_counts[gold_indices] == 0) & (gold_counts[predicted_indices] == 0)
    is_wrong_link = side_overlaps.any(axis=0) & is_unmatched
    conditions = {  # the first that a gold span meets is its kind
        "correct": count_by_gold_span(((left.first == right.first) & (left.last == right.last)).all(axis=0)) > 0,
        "split": prediction_counts > 1,
        "merged": count_by_gold_span(overlaps & (gold_counts[predicted_indices] > 1)) > 0,
        "wrong_boundary": prediction_counts == 1,
        "wrong_link": count_by_gold_span(is_wrong_link) > 0,
        "missed": prediction_counts == 0,
    }
    kinds = np.bincount(np.argmax(list(conditions.values()), axis=0), minlength=len(conditions))
    counts = dict(zip(conditions, kinds.tolist(), strict=True))
    counts["spurious"] = int(np.sum(gold_counts == 0)) - len(np.unique(predicted_indices[is_wrong_link]))
    return {kind: counts[kind] for kind in ERROR_KINDS if kind != "wrong_link" or len(gold.first) == 2}


_UNITS = {"span_f1": "spans", "binary_f1": "cells", "pair_f1": "pairs"}
_SPAN_EXTRACTORS: dict[str, Callable[[Sequence[Any]], _Spans]] = {
    "span_f1": _get_argument_spans,
    "pair_f1": _get_pair_spans,
}
_VOTES: dict[str, Callable[[Mapping[str, Metric], Sequence[Any]], Iterator[tuple[str, Any]]]] = {
    **dict.fromkeys(("micro_f1", "macro_f1", "span_f1"), _vote_by_line),
    **dict.fromkeys(("binary_f1", "pair_f1"), _vote_by_item),
}
