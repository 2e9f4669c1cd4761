"""Grouping a report's runs by corpus and problem."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import PureWindowsPath

from harness_ext.analysis.contamination import Contamination, evaluate_contamination
from harness_ext.analysis.ranking import HUMAN, ORACLE, Leaderboard, build_leaderboards, select_largest_runs
from harness_ext.analysis.run_statistics import RunStatistics
from harness_ext.metrics.problems import COMPLETION, PROBLEMS
from harness_ext.runs.run import Run

TRIVIAL_BASELINES = (ORACLE, "baseline-random", "baseline-majority")
_CORPUS_TITLES = {"rrv2": "RRv2", "disapere": "DISAPERE", "f1000rd": "F1000RD", "sample": "the bundled sample"}


@dataclass(frozen=True)
class ProblemResults:
    """The runs of one problem on one corpus."""

    runs: list[Run]
    leaderboard: Leaderboard
    subset_leaderboards: list[Leaderboard]
    """Rankings on fewer documents, for the models that `leaderboard` excludes."""
    human: Run | None
    """The run of `baseline-human`. It covers only some documents, so it is shown as a ceiling and not in `runs`."""

    @property
    def problem(self) -> str:
        return self.leaderboard.problem

    @property
    def subjects(self) -> list[Run]:
        """The runs to plot, of any size: those of language models or, if none is ranked, baselines but the oracle."""
        ranks_baselines = any(entry.run.is_baseline for entry in self.leaderboard.entries)
        runs = [run for run in self.runs if self.leaderboard.metric in run.metrics and run.backend != ORACLE]
        return [run for run in runs if run.is_baseline == ranks_baselines]


@dataclass(frozen=True)
class Study:
    """The results that share a Table 1 and a set of figures."""

    corpus: str
    title: str
    suffix: str
    """The suffix of its file names, which is empty for the first study."""
    results: list[ProblemResults]
    statistics: RunStatistics
    contamination: list[Contamination]
    is_subset: bool = False
    """Whether it ranks language models that have fewer documents than a baseline in the preceding study."""

    @property
    def corpus_runs(self) -> list[Run]:
        return [run for results in self.results for run in results.runs]


def group_runs[Key: Hashable](runs: Iterable[Run], get_key: Callable[[Run], Key]) -> dict[Key, list[Run]]:
    """Group `runs` in order of model name, with baselines last."""
    groups = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.is_baseline, run.model)):
        groups[get_key(run)].append(run)
    return dict(groups)


def build_studies(runs: Iterable[Run], statistics: RunStatistics) -> list[Study]:
    """Return a study for each corpus, RRv2 first, and a second one where baselines outsize every language model."""
    by_corpus = group_runs(runs, lambda run: run.corpus_id)
    sizes = {corpus_id: max(run.documents for run in corpus_runs) for corpus_id, corpus_runs in by_corpus.items()}
    titles = {corpus_id: _get_corpus_title(corpus_runs[0]) for corpus_id, corpus_runs in by_corpus.items()}
    studies: list[Study] = []
    for corpus_id in sorted(by_corpus, key=lambda name: (not name.startswith("rrv2@"), -sizes[name], name)):
        full, subset = [], []
        for problem in (name for name in PROBLEMS if name != COMPLETION.name):  # a higher rouge_l is not better
            problem_runs, human = _split_human_run([run for run in by_corpus[corpus_id] if run.problem == problem])
            if leaderboards := build_leaderboards(statistics, problem_runs):
                (first, *others), (problem_runs, _) = leaderboards, select_largest_runs(problem_runs)
                if not _ranks_language_models(first) and (second := next(filter(_ranks_language_models, others), None)):
                    others = [leaderboard for leaderboard in others if leaderboard is not second]
                    subset.append(ProblemResults(problem_runs, second, [], human))
                full.append(ProblemResults(problem_runs, first, others, human))
        corpus, suffix = by_corpus[corpus_id][0].corpus, f"_{corpus_id.replace('@', '_')}" if studies else ""
        title = titles[corpus_id] + f" ({corpus_id})" * ([*titles.values()].count(titles[corpus_id]) > 1)
        contamination = list(evaluate_contamination(by_corpus[corpus_id], statistics))
        studies.append(Study(corpus, title, suffix, full, statistics, contamination))
        if subset:
            title = f"a subset of {title}"
            studies.append(Study(corpus, title, f"{suffix}_subset", subset, statistics, contamination, is_subset=True))
    return studies


def _get_corpus_title(run: Run) -> str:
    """Return a custom corpus's file name, or a built-in corpus's name with its label set."""
    name, _, label_set = run.corpus.partition("_")
    if name in _CORPUS_TITLES:
        return _CORPUS_TITLES[name] + f" ({label_set.replace('_', ' ')})" * bool(label_set)
    return PureWindowsPath(run.options.get("data") or run.corpus_id).name  # it splits at either separator


def _split_human_run(runs: list[Run]) -> tuple[list[Run], Run | None]:
    """Return the other runs and the largest run of `baseline-human`, which is ranked only if there is no other."""
    others = [run for run in runs if run.backend != HUMAN]
    humans = [run for run in runs if others and run.backend == HUMAN]
    return others or runs, max(humans, key=lambda run: (run.documents, run.date), default=None)


def _ranks_language_models(leaderboard: Leaderboard) -> bool:
    return any(not entry.run.is_baseline for entry in leaderboard.entries)
