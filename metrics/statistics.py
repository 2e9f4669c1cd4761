"""The count matrix of a run, and the intervals and tests that are computed from it.

The reviews of one submission are not independent, so every interval and test is a delete-one-submission jackknife with
Student's t. Unlike a bootstrap's, its p-values have no floor, which Holm's correction over hundreds of pairs would turn
into "never significant".
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, sqrt
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import fdtri, stdtr, stdtrit  # importing scipy.stats would double the start-up time

from harness_ext.metrics.scores import MIN_SUBMISSIONS, WORDING_COUNT, compute_f1, sum_by_group
from harness_ext.metrics.sequential import FINAL_ERROR_SHARE

ALPHA = 0.05
MARGIN = 0.02
"""The equivalence margin: a difference of up to two points of F1 is negligible."""
SELECTION_SPLITS, SELECTION_TEST_SHARE = 500, 0.2
_TOLERANCE = 1e-12

type Hypothesis = Literal["superior", "superior or equivalent", "non-inferior"]
"""A claim that a difference exceeds `MARGIN`, that it does so unless it is a tie, or that it is at least -`MARGIN`."""
type Bearing = Literal["for", "against", "open", "no evidence"]


class Interval(NamedTuple):
    """A score with its 95% interval, whose bounds are None for fewer than `MIN_SUBMISSIONS` submissions."""

    value: float
    low: float | None
    high: float | None


class PromptSpread(NamedTuple):
    std: float
    """The standard deviation of the score between prompt variants, less the part that their documents explain."""
    low: float
    """With `high`, a 95% interval for `std`. If it is 0, the variants are not significantly different."""
    high: float
    by_wording: dict[int, float]
    """The score of each wording, on the fifth of the submissions that had it. It is empty for a single wording."""


@dataclass(frozen=True)
class Jackknife:
    """An estimate with its leave-one-out replicates. Those of the same documents can be subtracted."""

    value: float
    replicates: dict[str, NDArray[np.float64]]
    """By `submission`, and under `vary` also by `variant` and `wording`. The most conservative grouping is used."""

    def __sub__(self, other: Jackknife) -> Jackknife:
        differences = {grouping: values - other.replicates[grouping] for grouping, values in self.replicates.items()}
        return Jackknife(self.value - other.value, differences)

    @cached_property
    def standard_errors(self) -> dict[str, float]:
        return {grouping: sqrt((len(values) - 1) * values.var()) for grouping, values in self.replicates.items()}

    @cached_property
    def degrees_of_freedom(self) -> dict[str, float]:
        """The degrees of freedom of each standard error.

        The variance over variants is that over submissions plus an excess, and Satterthwaite's approximation weighs the
        two. For five wordings that approximation has up to 9% of false positives, so they keep their four.
        """
        errors, degrees = self.standard_errors, {name: len(values) - 1.0 for name, values in self.replicates.items()}
        if errors.get("variant"):
            share = min(errors["submission"] / errors["variant"], 1) ** 2
            pooled = 1 / (share**2 / degrees["submission"] + (1 - share) ** 2 / degrees["variant"])
            degrees["variant"] = min(pooled, degrees["submission"])
        return degrees

    def get_half_width(self, alpha: float = ALPHA) -> float:
        """Return half the width of the interval at the significance level `alpha`.

        Wordings are always tested at `ALPHA`. Five cannot support less: at 0.1%, the half width is 8.6 standard errors.
        """
        return max(
            -float(stdtrit(self.degrees_of_freedom[grouping], (ALPHA if grouping == "wording" else alpha) / 2)) * error
            for grouping, error in self.standard_errors.items()
        )

    def get_p_value(self) -> float:
        """Return the two-sided p-value for a true value of 0."""
        if abs(self.value) < _TOLERANCE:
            return 1.0
        return max(
            _get_t_test_p_value(self.value / max(error, _TOLERANCE), self.degrees_of_freedom[grouping])
            for grouping, error in self.standard_errors.items()
        )


@dataclass(frozen=True, eq=False)
class CountMatrix:
    """One run's counts for one metric. Each array has a row per document."""

    documents: NDArray[np.int64]
    """Each document's index, in ascending order. A document has the same index in all matrices that are compared."""
    submissions: NDArray[np.int64]
    counts: NDArray[np.float64]
    """The numbers of correct, predicted and gold items, of the shape (document, trial, class, 3)."""
    variants: NDArray[np.int64] | None = None
    """Each document's prompt variant, under `vary`."""
    error_share: float = 1.0
    """The share of `ALPHA` that a test may spend. It is below 1 for a run of a sequential design."""

    def select_documents(self, documents: NDArray[np.int64]) -> CountMatrix:
        """Return the matrix with only the rows whose index is in `documents`."""
        if (
            np.array_equal(self.documents, documents)
            or (rows := np.isin(self.documents, documents, kind="table")).all()
        ):
            return self
        variants = None if self.variants is None else self.variants[rows]
        return CountMatrix(self.documents[rows], self.submissions[rows], self.counts[rows], variants, self.error_share)

    @cached_property
    def submission_count(self) -> int:
        return len(np.unique(self.submissions))

    @cached_property
    def totals(self) -> NDArray[np.float64]:
        """The counts of all documents, of the shape (trial, class, 3)."""
        totals: NDArray[np.float64] = self.counts.sum(axis=0)
        return totals

    @cached_property
    def trial_scores(self) -> NDArray[np.float64]:
        return compute_f1(self.totals)

    @property
    def document_scores(self) -> NDArray[np.float64]:
        """The score of each document alone, of the shape (document, trial)."""
        return compute_f1(self.counts)

    @property
    def score(self) -> float:
        return float(self.trial_scores.mean())

    @cached_property
    def jackknife(self) -> Jackknife:
        groupings = {"submission": self.submissions}
        if self.variants is not None:
            groupings |= {"variant": self.variants, "wording": self.variants % WORDING_COUNT}
        sums = {grouping: sum_by_group(groups, self.counts) for grouping, groups in groupings.items()}
        replicates = {name: compute_f1(self.totals - counts).mean(axis=-1) for name, counts in sums.items()}
        return Jackknife(self.score, {name: values for name, values in replicates.items() if len(values) > 1})

    def get_interval(self) -> Interval:
        """Return the score with its 95% interval, over submissions and, under `vary`, over prompts."""
        if self.submission_count < MIN_SUBMISSIONS:
            return Interval(self.score, None, None)
        half_width = self.jackknife.get_half_width(ALPHA * self.error_share)
        return Interval(self.score, max(self.score - half_width, 0), min(self.score + half_width, 1))

    def get_prompt_spread(self) -> PromptSpread | None:
        """Return the score's variation by prompt, or None without `vary` or with under two submissions per variant."""
        if self.variants is None or "variant" not in self.jackknife.replicates:
            return None
        submissions, variants = self.submission_count, len(self.jackknife.replicates["variant"])
        if submissions < 2 * variants:
            return None
        # A one-way analysis of variance, whose mean squares come from the jackknife's standard errors.
        total, between = (submissions * self.jackknife.standard_errors[name] ** 2 for name in ("submission", "variant"))
        within = max(((submissions - 1) * total - (variants - 1) * between) / (submissions - variants), 0)
        ratios = [1, *fdtri(variants - 1, submissions - variants, [1 - ALPHA / 2, ALPHA / 2])]
        std, low, high = (sqrt(max(between / ratio - within, 0) * variants / submissions) for ratio in ratios)
        wordings = self.variants % WORDING_COUNT + 1
        scores = compute_f1(sum_by_group(wordings, self.counts)).mean(axis=-1)
        by_wording = dict(zip(np.unique(wordings).tolist(), scores.tolist(), strict=True))
        return PromptSpread(std, low, high, by_wording if len(by_wording) > 1 else {})


@dataclass(frozen=True)
class PairedDifference:
    """Two scores on the same documents, with an interval for the first minus the second."""

    first_score: float
    second_score: float
    low: float
    high: float
    p: float
    """The two-sided p-value for no difference. It allows for interim analyses, but not for other comparisons."""
    document_count: int
    required_document_count: int
    """The estimated sample size at which a final analysis would be conclusive, if the difference stayed the same."""
    hypothesis: Hypothesis | None = None

    @property
    def difference(self) -> float:
        return self.first_score - self.second_score

    @property
    def bearing(self) -> Bearing:
        """How the interval bears on `hypothesis`.

        Support and refutation lie on opposite sides of one threshold, so no true difference supports a claim at one
        sample size and refutes it at another.
        """
        if self.low > MARGIN + _TOLERANCE:
            return "for"
        if self.hypothesis == "superior":
            return "against" if self.high <= MARGIN + _TOLERANCE else "open"
        if self.low >= -MARGIN - _TOLERANCE:
            return "for" if self.hypothesis == "non-inferior" else "no evidence"
        return "against" if self.high < -MARGIN - _TOLERANCE else "open"

    @property
    def verdict(self) -> str:
        """What the interval shows, or `inconclusive`, which it also is while it leaves `hypothesis` open."""
        if self.hypothesis and self.bearing == "open":
            return "inconclusive"
        if self.low > 0 or self.high < 0:
            return "first is better" if self.low > 0 else "second is better"
        if max(-self.low, self.high) <= MARGIN + _TOLERANCE:
            return "within two points"
        if self.hypothesis:
            return f"first is at most two points {'better' if self.hypothesis == 'superior' else 'worse'}"
        return "inconclusive"

    @property
    def is_conclusive(self) -> bool:
        return self.verdict != "inconclusive"

    def __str__(self) -> str:
        return (
            f"{100 * self.first_score:.1f} against {100 * self.second_score:.1f}, {100 * self.difference:+.1f} "
            f"[{100 * self.low:+.1f}, {100 * self.high:+.1f}] on {self.document_count:,} documents"
        )


def align_matrices(*matrices: CountMatrix) -> list[CountMatrix]:
    """Return the matrices on their shared documents, with the same groupings and the smallest `error_share`.

    What sequential runs share is the earliest of their interim analyses, which has the smallest `error_share`.
    """
    shared = matrices[0]
    for matrix in matrices[1:]:
        shared = shared.select_documents(matrix.documents)
    aligned = [matrix.select_documents(shared.documents) for matrix in matrices]
    candidates = [matrix.variants for matrix in aligned if matrix.variants is not None]
    variants = max(candidates, key=lambda array: np.any(array % WORDING_COUNT), default=None)  # prefer several wordings
    error_share = min(matrix.error_share for matrix in matrices)
    return [
        matrix  # unchanged, it keeps its cached jackknife
        if np.array_equal(matrix.variants, variants) and matrix.error_share == error_share  # type: ignore[arg-type]
        else replace(matrix, variants=variants, error_share=error_share)
        for matrix in aligned
    ]


def estimate_difference(
    first: CountMatrix, second: CountMatrix, comparison_count: int = 1, hypothesis: Hypothesis | None = None
) -> PairedDifference | None:
    """Return the paired difference, or None if the matrices share fewer than `MIN_SUBMISSIONS` submissions.

    Args:
        first: One run's counts.
        second: Another run's counts, for the same metric.
        comparison_count: The number of comparisons that share `ALPHA` equally (Bonferroni's correction).
        hypothesis: What is claimed of the difference, if anything.
    """
    first, second = align_matrices(first, second)
    if first.submission_count < MIN_SUBMISSIONS:
        return None
    return _subtract_estimates(first.jackknife, second.jackknife, first, comparison_count, hypothesis)


def estimate_interaction(
    a1: CountMatrix,
    b1: CountMatrix,
    a2: CountMatrix,
    b2: CountMatrix,
    comparison_count: int = 1,
    hypothesis: Hypothesis | None = None,
) -> PairedDifference | None:
    """Return the paired difference of differences, (a1 - b1) - (a2 - b2), on the documents that all four share.

    The result's two scores are the two differences. It is None for fewer than `MIN_SUBMISSIONS` submissions.
    """
    a1, b1, a2, b2 = align_matrices(a1, b1, a2, b2)
    if a1.submission_count < MIN_SUBMISSIONS:
        return None
    first_gap, second_gap = a1.jackknife - b1.jackknife, a2.jackknife - b2.jackknife
    return _subtract_estimates(first_gap, second_gap, a1, comparison_count, hypothesis)


def _subtract_estimates(
    first: Jackknife, second: Jackknife, sample: CountMatrix, comparison_count: int, hypothesis: Hypothesis | None
) -> PairedDifference:
    estimate, alpha, document_count = first - second, ALPHA / comparison_count, len(sample.documents)
    half_width = estimate.get_half_width(alpha * sample.error_share)
    final_half_width = estimate.get_half_width(alpha * max(sample.error_share, FINAL_ERROR_SHARE))
    # An interval narrows with the square root of the sample size, until it lies on one side of a threshold.
    if hypothesis:
        distance = abs(estimate.value - (MARGIN if hypothesis == "superior" else -MARGIN))
    else:
        distance = max(abs(estimate.value), MARGIN - abs(estimate.value))
    return PairedDifference(
        first_score=first.value,
        second_score=second.value,
        low=estimate.value - half_width,
        high=estimate.value + half_width,
        p=min(estimate.get_p_value() / sample.error_share, 1),
        document_count=document_count,
        required_document_count=ceil(document_count * (final_half_width / max(distance, MARGIN / 100)) ** 2),
        hypothesis=hypothesis,
    )


def estimate_selection_bias(matrices: Sequence[CountMatrix]) -> float:
    """Estimate by how much the best score of several runs on the same documents overstates that run.

    In each random split, a run is selected on four fifths of the submissions. On the other fifth its score is unbiased,
    whereas that of the overall best run is not. The result is the mean difference of the two.
    """
    sums = [sum_by_group(matrix.submissions, matrix.counts) for matrix in matrices]
    submission_count = len(sums[0])
    if len(matrices) < 2 or submission_count < 2:
        return 0.0
    order = np.random.default_rng(0).permuted(np.tile(np.arange(submission_count), (SELECTION_SPLITS, 1)), axis=1)
    is_test = order < max(SELECTION_TEST_SHARE * submission_count, 1)
    selection_scores, test_scores = (
        np.array([compute_f1(np.tensordot(mask.astype(float), counts, axes=1)).mean(axis=-1) for counts in sums])
        for mask in (~is_test, is_test)
    )
    best, selected = np.argmax([matrix.score for matrix in matrices]), selection_scores.argmax(axis=0)
    return max(float(np.mean(test_scores[best] - test_scores[selected, np.arange(SELECTION_SPLITS)])), 0.0)


def compute_welch_test(first_errors: float, second_errors: float, item_count: int) -> tuple[float, float] | None:
    """Return t and p of Welch's test on two arrays of `item_count` correct and wrong items, given their error counts.

    This is the paper's test, which takes items as independent and the arrays as unpaired. None if neither array varies.
    """
    first, second, degrees = first_errors / item_count, second_errors / item_count, max(item_count - 1, 1)
    first_variance, second_variance = first * (1 - first) / degrees, second * (1 - second) / degrees
    if not (variance := first_variance + second_variance):
        return None
    t = (second - first) / sqrt(variance)
    return t, _get_t_test_p_value(t, degrees * variance**2 / (first_variance**2 + second_variance**2))


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's (1979) step-down adjustment, and keep the order.

    >>> adjust_holm([0.01, 0.04, 0.03])
    [0.03, 0.06, 0.06]
    """
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [float(p) for p in adjusted.clip(max=1)]


def _get_t_test_p_value(t: float, degrees_of_freedom: float) -> float:
    """Return the two-sided p-value, or the smallest positive float where it would underflow to 0."""
    return max(float(2 * stdtr(degrees_of_freedom, -abs(t))), sys.float_info.min)
