"""Paired tests of the difference between two runs, and of the difference between two such differences."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from math import inf, prod
from typing import Any, NamedTuple

from harness_ext.analysis.ranking import find_pilot_runs
from harness_ext.analysis.run_statistics import DocumentSet, RunStatistics
from harness_ext.metrics.scores import MIN_SUBMISSIONS
from harness_ext.metrics.statistics import (
    ALPHA,
    adjust_holm,
    compute_welch_test,
    estimate_difference,
    estimate_interaction,
)
from harness_ext.runs.run import Run, get_signature_differences

_ERROR_COUNTERS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "micro_f1": lambda correct, predicted, gold: gold - correct,
    "binary_f1": lambda correct, predicted, gold: predicted + gold - 2 * correct,
}
"""For Welch's test, the number of wrong lines or pairs of lines, from the counts of a metric that covers them all."""


@dataclass(frozen=True)
class Comparison:
    """The result of one paired test. Scores are from 0 to 1.

    Attributes:
        first: The first run's label or, in a test of interaction, the first condition.
        second: The second run's label, or the second condition.
        metric: The metric that was compared, such as `micro_f1`.
        documents: The number of documents that the runs share. Only those are scored.
        first_score: The first run's score or, in a test of interaction, the gap under the first condition.
        second_score: The second run's score, or the gap under the second condition.
        difference: `first_score` minus `second_score`.
        low: The lower bound of the difference's 95% interval.
        high: Its upper bound.
        p: The p-value of a paired jackknife test over submissions.
        p_holm: The p-value after Holm's correction, which decides the verdict.
        differs_in: Each signature field in which the runs differ, with both values.
        is_interaction: Whether it is a difference of differences.
        welch_t: The statistic of the paper's test, Welch's t-test, on the first trial. None where it is undefined.
        welch_p: Its p-value.
        welch_by_trial: That statistic and p-value for each trial that both runs have.
    """

    first: str
    second: str
    metric: str
    documents: int
    first_score: float
    second_score: float
    difference: float
    low: float
    high: float
    p: float
    p_holm: float
    differs_in: dict[str, tuple[str, str]]
    is_interaction: bool
    welch_t: float | None = None
    welch_p: float | None = None
    welch_by_trial: list[tuple[float, float] | None] = field(default_factory=list)

    @property
    def better(self) -> str | None:
        """`first` or `second`, whichever has the significantly higher value, or None."""
        return None if self.p_holm >= ALPHA else self.first if self.difference > 0 else self.second

    @property
    def verdict(self) -> str:
        """One of `first is better`, `second is better` and `cannot tell`."""
        if self.better is None:
            return "cannot tell"
        return "first is better" if self.difference > 0 else "second is better"


class Side(NamedTuple):
    """One side of a comparison: a run, or two runs whose difference is compared."""

    name: str
    runs: tuple[Run, ...]


def compare_sides(
    statistics: RunStatistics, pairs: Iterable[tuple[Side, Side]], metric: str | None = None
) -> list[Comparison]:
    """Test each pair whose runs share enough documents, and name the others in `statistics.notes`.

    Holm's correction of a pair covers the pairs of its own size and larger, so a pilot run changes no other p-value.

    Args:
        statistics: Reads the runs, all of which must be usable.
        pairs: The sides to compare. Both sides of a pair have the same number of runs.
        metric: A metric that all the runs have. The default is the first one that a pair's runs share.
    """
    pairs = list(pairs)
    pilots = dict(find_pilot_runs(list({run for pair in pairs for side in pair for run in side.runs})))

    @cache
    def count_items(documents: DocumentSet) -> int:
        passages = (statistics.documents[index]["passages"] for index in documents)
        return sum(prod(len(passage["lines"]) for passage in own) for own in passages)

    tested: list[tuple[float, Comparison]] = []
    for first, second in pairs:
        runs = [*first.runs, *second.runs]
        result = _test_sides(statistics, first, second, metric)
        if isinstance(result, str):
            statistics.notes.append(f"Not compared: {first.name} and {second.name} share {result}.")
            continue
        if len(runs) == 2:
            shared = statistics.get_shared_documents(runs)
            result = _add_welch_tests(result, statistics, runs, shared, count_items(shared))
        tested.append((min((run.documents for run in runs if run in pilots), default=inf), result))

    adjusted: dict[int, float] = {}
    for min_size in sorted({size for size, _ in tested}):
        family = [index for index, (size, _) in enumerate(tested) if size >= min_size]
        adjusted.update(zip(family, adjust_holm([tested[index][1].p for index in family]), strict=True))
    return [replace(comparison, p_holm=adjusted[index]) for index, (_, comparison) in enumerate(tested)]


def _test_sides(statistics: RunStatistics, first: Side, second: Side, metric: str | None) -> Comparison | str:
    """Return the comparison without corrections, or a description of what the runs lack."""
    runs = [*first.runs, *second.runs]
    metric = metric or next((name for name in runs[0].metrics if all(name in run.scores for run in runs)), None)
    if metric is None:
        return "no metric"
    shared = statistics.get_shared_documents(runs)
    matrices = [statistics.get_matrix(run, shared, metric) for run in runs]
    estimate: Callable[..., Any] = estimate_difference if len(runs) == 2 else estimate_interaction
    if (result := estimate(*matrices)) is None:
        return f"documents of fewer than {MIN_SUBMISSIONS} submissions" if shared else "no documents"
    differences = get_signature_differences(first.runs[0], second.runs[0])
    if any(run.documents > len(shared) for run in runs):
        differences["documents"] = (str(first.runs[0].documents), str(second.runs[0].documents))
    return Comparison(
        first=first.name,
        second=second.name,
        metric=metric,
        documents=len(shared),
        first_score=result.first_score,
        second_score=result.second_score,
        difference=result.difference,
        low=result.low,
        high=result.high,
        p=result.p,
        p_holm=result.p,
        differs_in=differences,
        is_interaction=len(runs) > 2,
    )


def _add_welch_tests(
    comparison: Comparison, statistics: RunStatistics, runs: Sequence[Run], documents: DocumentSet, item_count: int
) -> Comparison:
    for metric in (name for name in _ERROR_COUNTERS if all(name in run.scores for run in runs)):
        totals = (statistics.get_matrix(run, documents, metric).totals[:, 0] for run in runs)
        errors = [_ERROR_COUNTERS[metric](*counts.T).tolist() for counts in totals]
        tests = [compute_welch_test(first, second, item_count) for first, second in zip(*errors, strict=False)]
        welch_t, welch_p = tests[0] or (None, None)
        return replace(comparison, welch_t=welch_t, welch_p=welch_p, welch_by_trial=tests)
    return comparison
