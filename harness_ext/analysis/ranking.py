"""Choosing the runs and documents that are reported together, and ranking models on them.

A smaller run, such as a pilot with --limit, never changes what is reported about larger ones: it is excluded and named.
The runs of a sequential design are the exception among themselves, since the design chose their sizes.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from harness_ext.analysis.run_statistics import DocumentSet, RunStatistics
from harness_ext.metrics.problems import PROBLEMS
from harness_ext.metrics.statistics import Interval, PairedDifference, estimate_difference, estimate_selection_bias
from harness_ext.runs.run import Run

ORACLE, HUMAN = "baseline-oracle", "baseline-human"
GOLD_INPUT_SETTING = "ape_match"
"""This setting is shown the gold arguments, so it is never a model's best run."""


class Exclusion(NamedTuple):
    run: Run
    reason: str
    """A predicate of the run, such as `has 10 of the 948 documents`."""

    def __str__(self) -> str:
        return f"{self.run.label} {self.reason}"


class RankingEntry(NamedTuple):
    """One model in a ranking, represented by its best run."""

    model: str
    run: Run
    score: Interval
    candidate_count: int
    """The number of runs that the best one was selected from."""
    selection_bias: float
    """The estimated amount by which that selection overstates the score."""
    gap_to_best: PairedDifference | None
    """The best model's score minus this one's. None for the best model, or if there are too few submissions."""

    @property
    def is_significantly_worse(self) -> bool:
        return self.gap_to_best is not None and self.gap_to_best.low > 0


@dataclass(frozen=True)
class Leaderboard:
    """The runs of one corpus and problem that cover a set of documents, scored on exactly those."""

    statistics: RunStatistics
    problem: str
    metric: str
    documents: DocumentSet
    runs: list[Run]
    excluded: list[Exclusion]

    @property
    def submission_count(self) -> int:
        return self.statistics.count_submissions(self.documents)

    @property
    def excluded_models(self) -> list[str]:
        """The models of which every run is excluded."""
        return sorted({exclusion.run.model for exclusion in self.excluded} - {run.model for run in self.runs})

    @cached_property
    def entries(self) -> list[RankingEntry]:
        """The ranking of the language models or, if there is none, of the baselines other than the oracle."""
        fallible = [run for run in self.runs if run.backend != ORACLE]
        models = [run for run in fallible if not run.is_baseline]
        return self.rank_runs(models) or self.rank_runs(fallible) or self.rank_runs(self.runs)

    @cached_property
    def references(self) -> list[RankingEntry]:
        """The baselines that are shown beside `entries`."""
        ranked = {entry.model for entry in self.entries}
        return self.rank_runs(run for run in self.runs if run.model not in ranked)

    def get_interval(self, run: Run, metric: str | None = None) -> Interval:
        return self.statistics.get_interval(run, self.documents, metric or self.metric)

    def rank_runs(self, runs: Iterable[Run]) -> list[RankingEntry]:
        """Rank the models of those `runs` that are on this leaderboard by the best run of each, best first."""
        candidates = [run for run in runs if run in self.runs and run.setting != GOLD_INPUT_SETTING]
        matrices = {run: self.statistics.get_matrix(run, self.documents, self.metric) for run in candidates}
        groups = list(_group_by_model(sorted(candidates, key=lambda run: (-matrices[run].score, run.label))).values())

        def make_entry(group: list[Run]) -> RankingEntry:
            best, matrix = matrices[groups[0][0]], matrices[group[0]]
            # Correct for every test that could have been made: any run of the best model against each other model.
            gap = None if group is groups[0] else estimate_difference(best, matrix, len(groups[0]) * (len(groups) - 1))
            bias = estimate_selection_bias([matrices[run] for run in group])
            return RankingEntry(group[0].model, group[0], matrix.get_interval(), len(group), bias, gap)

        return list(map(make_entry, groups))


def select_largest_runs(runs: Iterable[Run]) -> tuple[list[Run], list[Exclusion]]:
    """Keep one run of each model and cell: the one with the most documents and, of those, the latest."""
    cells: dict[tuple[str, ...], Run] = {}
    excluded = []
    for run in sorted(runs, key=lambda run: (run.documents, run.date), reverse=True):
        kept = cells.setdefault((run.model, run.corpus_id, run.setting, run.exemplars), run)
        if kept is not run:
            kind = "larger" if kept.documents > run.documents else "later"
            excluded.append(Exclusion(run, f"has {run.documents:,} documents, and is superseded by a {kind} run"))
    return sorted(cells.values(), key=lambda run: run.date), excluded


def find_pilot_runs(runs: Sequence[Run]) -> list[Exclusion]:
    """Return the runs that were limited to a fixed number of documents below that of the largest run."""
    largest = max((run.documents for run in runs), default=0)
    return [
        Exclusion(run, f"has {run.documents:,} of the {size:,} documents")
        for run in runs
        if not run.is_sequential and run.documents < (size := min(largest, run.corpus_size))
    ]


def select_figure_runs(
    statistics: RunStatistics, runs: Sequence[Run]
) -> tuple[DocumentSet, list[Run], list[Exclusion]]:
    """Return the documents of one figure, those of its `runs` that cover them, and the others.

    The documents are those of the largest language-model run or, if that is sequential, those that all such runs share.
    """
    usable = list(filter(statistics.is_usable, runs))
    subjects = [run for run in usable if not run.is_baseline] or usable
    defining = [_get_largest_run(subjects)] if subjects else []
    if defining and defining[0].is_sequential:
        defining = [run for run in subjects if run.is_sequential]
    documents = statistics.get_shared_documents(defining)
    return documents, *_split_by_coverage(statistics, runs, documents)


def build_leaderboards(statistics: RunStatistics, runs: Iterable[Run]) -> list[Leaderboard]:
    """Rank the runs of one corpus and problem, with a leaderboard for each size of run, the largest first.

    The first is on the largest run's documents. A language model that has only smaller runs adds a leaderboard on its
    own documents. Models of a sequential design share one, on the documents of their best runs.
    """
    runs, superseded = select_largest_runs(filter(statistics.is_usable, runs))
    if not runs:
        return []
    problem = runs[0].problem
    metric = next(name for name in PROBLEMS[problem].metrics if any(name in run.metrics for run in runs))
    unscored = [Exclusion(run, f"has no {metric}") for run in runs if metric not in run.metrics]
    runs = [run for run in runs if metric in run.metrics]
    candidates = [run for run in runs if run.setting != GOLD_INPUT_SETTING] or runs
    models = _group_by_model(run for run in candidates if not run.is_baseline).values()
    sequential = [_get_best_sequential_run(statistics, own) for own in models if _get_largest_run(own).is_sequential]
    defining = [[run] for run in map(_get_largest_run, models) if not run.is_sequential]
    defining.insert(0, sequential or [_get_largest_run(candidates)])

    leaderboards = []
    for documents in sorted(dict.fromkeys(map(statistics.get_shared_documents, defining)), key=len, reverse=True):
        included, excluded = _split_by_coverage(statistics, runs, documents)
        # Without its best run, a sequential design's other runs would understate the model.
        understated = {run.model for run in sequential if run not in included}
        excluded += [Exclusion(run, "is not its model's best run") for run in included if run.model in understated]
        included = [run for run in included if run.model not in understated]
        excluded += superseded + unscored
        leaderboards.append(Leaderboard(statistics, problem, metric, documents, included, excluded))
    return [leaderboard for leaderboard in leaderboards if leaderboard.runs]


def build_ceiling_leaderboard(leaderboard: Leaderboard, human: Run) -> Leaderboard:
    """Return `human` and the ranked run of each model of `leaderboard`, on the documents that they share."""
    documents = leaderboard.documents & leaderboard.statistics.get_documents(human)
    runs = [human, *(entry.run for entry in leaderboard.entries)]
    return replace(leaderboard, documents=documents, runs=runs, excluded=[])


def _group_by_model(runs: Iterable[Run]) -> dict[str, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[run.model].append(run)
    return groups


def _get_largest_run(runs: Iterable[Run]) -> Run:
    return max(runs, key=lambda run: (run.documents, not run.is_sequential, not run.is_baseline, -run.date))


def _get_best_sequential_run(statistics: RunStatistics, runs: list[Run]) -> Run:
    """Return the best of the largest sequential runs, unless a smaller one is significantly better."""
    matrices = {run: statistics.get_matrix(run) for run in runs if run.is_sequential}
    best, *others = sorted(matrices, key=lambda run: (-run.documents, -matrices[run].score))
    for run in others:
        if (gap := estimate_difference(matrices[run], matrices[best])) and gap.low > 0:
            best = run
    return best


def _split_by_coverage(
    statistics: RunStatistics, runs: Sequence[Run], documents: DocumentSet
) -> tuple[list[Run], list[Exclusion]]:
    counts = {run: len(documents & statistics.get_documents(run)) for run in runs}
    included = [run for run in runs if documents and counts[run] == len(documents)]
    reasons = {run: f"has {counts[run]:,} of the {len(documents):,} documents" for run in runs if run not in included}
    return included, [Exclusion(*item) for item in reasons.items()]
