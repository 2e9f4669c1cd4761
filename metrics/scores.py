"""Aggregation of per-document counts into F1 scores. Counts are additive, which makes resampling cheap."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

BOOTSTRAP_RESAMPLES = 2000
MIN_SUBMISSIONS = 5
"""Minimum number of submissions for a standard error or an interval."""
VARIANT_COUNT = 25
WORDING_COUNT = 5
"""Under `vary`, prompt variant v has wording `v % WORDING_COUNT + 1`."""

Counts: TypeAlias = list[tuple[int | float, int | float, int | float]]
"""The numbers of correct, predicted and gold items in each class. The F1 of `(value, 1, 1)` is the mean of `value`."""


class _DocumentCounts(TypedDict):
    submission: str
    trials: list[Counts]


class DocumentCounts(_DocumentCounts, total=False):
    """One document's counts for one metric, in each trial."""

    variant: int  # the prompt variant, under `vary`


def compute_f1(counts: ArrayLike) -> NDArray[np.float64]:
    """Return the mean F1 over the classes that occur in the gold labels or the predictions, or 0 if none does.

    `counts` has the shape (..., class, 3).

    >>> float(compute_f1([(1, 1, 1), (0, 0, 0), (1, 1, 3)]))
    0.75
    """
    correct, predicted, gold = np.moveaxis(np.asarray(counts, dtype=float), -1, 0)
    support = predicted + gold
    scores = 2 * correct / np.maximum(support, 1)
    mean: NDArray[np.float64] = scores.sum(-1) / np.maximum(np.sign(support).sum(-1), 1)
    return mean


def stack_counts(documents: Sequence[DocumentCounts]) -> NDArray[np.float64]:
    """Return the counts as one array of the shape (document, trial, class, 3)."""
    classes = (row for counts in documents for row in chain(*counts["trials"]))
    shape = len(documents), len(documents[0]["trials"]), -1, 3
    return np.fromiter(chain.from_iterable(classes), float).reshape(shape)


def sum_by_group(groups: ArrayLike, counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Sum the documents' `counts` within each group, such as a submission, in the sort order of `groups`."""
    order = np.argsort(groups, kind="stable")
    ordered = np.asarray(groups)[order]
    return np.add.reduceat(counts[order], np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1])))


def mean_f1(documents: Sequence[DocumentCounts]) -> float:
    """Return the mean over trials of the corpus-level F1."""
    return float(compute_f1(stack_counts(documents).sum(axis=0)).mean())


def std_over_trials(documents: Sequence[DocumentCounts]) -> float:
    """Return the population standard deviation over trials of the corpus-level F1, which is the paper's ±."""
    return float(compute_f1(stack_counts(documents).sum(axis=0)).std())


def compute_standard_error(documents: Sequence[DocumentCounts]) -> float | None:
    """Return the bootstrap standard error of `mean_f1`, or None for fewer than `MIN_SUBMISSIONS` submissions.

    Submissions are resampled, since one paper's reviews are not independent. Under `vary`, prompt variants and
    wordings are resampled too, and the largest of the three errors is returned.
    """
    counts = stack_counts(documents)
    submissions = sum_by_group([document["submission"] for document in documents], counts)
    if len(submissions) < MIN_SUBMISSIONS:
        return None
    errors = [_compute_bootstrap_error(submissions)]
    if "variant" in documents[0]:
        variants = np.array([document["variant"] for document in documents])
        for groups in (sum_by_group(variants, counts), sum_by_group(variants % WORDING_COUNT, counts)):
            # A bootstrap of n groups estimates (n - 1) / n of their variance, which matters for five wordings.
            errors.append(_compute_bootstrap_error(groups) * (len(groups) / max(len(groups) - 1, 1)) ** 0.5)
    return max(errors)


def _compute_bootstrap_error(totals: NDArray[np.float64]) -> float:
    resamples = np.tensordot(_get_bootstrap_weights(len(totals)), totals, axes=1)
    return float(compute_f1(resamples).mean(axis=-1).std(ddof=1))


@lru_cache(maxsize=4)
def _get_bootstrap_weights(group_count: int) -> NDArray[np.float64]:
    indices = np.random.default_rng(0).integers(group_count, size=(BOOTSTRAP_RESAMPLES, group_count))
    return np.array([np.bincount(row, minlength=group_count) for row in indices], dtype=float)
