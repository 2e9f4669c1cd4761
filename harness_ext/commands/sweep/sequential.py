"""A sequential sweep, which extends a cell to more documents only while one of its comparisons is inconclusive."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from harness_ext import amr
from harness_ext.analysis.findings import (
    MAJORITY,
    Condition,
    Finding,
    compare_parsed_responses,
    count_comparisons,
    evaluate_findings,
    get_distance_from_four,
    get_distinct_pairs,
    get_setting_priority,
    plan_contrasts,
)
from harness_ext.analysis.run_statistics import RunStatistics
from harness_ext.commands.output.tables import escape_control_characters
from harness_ext.commands.sweep.config import Cell, ComparisonSide, SweepConfig, expand_tasks
from harness_ext.commands.sweep.runner import Job, ModelRunner, Outcome, run_jobs, validate_jobs
from harness_ext.errors import ArgevalError, make_unknown_name_error
from harness_ext.metrics.sequential import InterimAnalysis, plan_interim_analyses, select_next_cells
from harness_ext.metrics.statistics import Hypothesis, PairedDifference
from harness_ext.models.budget import CostEstimate
from harness_ext.runs.finding import find_runs
from harness_ext.runs.run import Run
from harness_ext.task_spec import TaskSpec

MISSING_GRAPHS_REASON = (
    "There are no AMR graphs here, and parsing takes hours, so finding 3 is tested without them. "
    "To add it, run `argeval amr --exemplars all` or `argeval amr --import FILE`, and then this sweep again."
)

log = logging.getLogger("lm_eval.argeval")


class Arm(NamedTuple):
    """One side of a comparison."""

    runner: ModelRunner
    cell: Cell

    @property
    def spec(self) -> TaskSpec:
        return self.runner.get_task_spec(self.cell)

    def __str__(self) -> str:
        options = "".join(f", {name} {value}" for name, value in self.cell.options.items())
        return f"{self.runner.name} {self.cell.task} {self.cell.exemplars}-shot{options}"


Family = Mapping[tuple[Arm, ...], Hypothesis | None]
"""Comparisons that share one significance level. A single arm is compared with the majority baseline."""


@dataclass(frozen=True)
class Conclusion:
    """The current result of one comparison."""

    arms: tuple[Arm, ...]
    runs: list[Run]
    result: PairedDifference | str | None
    """The difference, or the reason why the runs give no evidence. None while an arm has no run."""
    max_document_count: int

    @property
    def verdict(self) -> str:
        """The verdict of `result`, `inconclusive` or `no evidence`."""
        if isinstance(self.result, PairedDifference):
            return self.result.verdict
        return "no evidence" if self.result else "inconclusive"

    def __str__(self) -> str:
        first, second, *_ = *self.arms, MAJORITY
        text = f"{first} against {second}: {self.verdict}. {self.result or 'Not yet run'}."
        if isinstance(self.result, PairedDifference) and not self.result.is_conclusive:
            return f"{text} {self._describe_required_sample(self.result)}"
        return text

    def _describe_required_sample(self, difference: PairedDifference) -> str:
        """Return the sample size that a conclusive result needs, priced like the documents so far."""
        sizes = (analysis.documents for analysis in plan_interim_analyses(self.max_document_count))
        next_size = next((size for size in sizes if size > difference.document_count), 0)
        required = max(difference.required_document_count, next_size)
        text = f"A conclusive result needs about {required:,} documents"
        growth = [(run.usage, max(required / run.documents - 1, 0)) for run in self.runs if run.usage]
        if tokens := sum(factor * (usage.input_tokens + usage.output_tokens) for usage, factor in growth):
            dollars = sum(factor * (usage.dollars or 0) for usage, factor in growth)
            text += f" (${dollars:,.2f} more)" if dollars else f" ({tokens:,.0f} more tokens)"
        is_reachable = required <= self.max_document_count
        return text + ("." if is_reachable else f", and this sweep has only {self.max_document_count:,}.")


@dataclass(frozen=True)
class Conclusions:
    """The results of a sequential sweep."""

    findings: dict[str, list[Finding]]
    """The paper's findings for each model and corpus, as a report of the study directory gives them."""
    comparisons: list[Conclusion]
    next_estimates: list[CostEstimate]
    """For each cell in an inconclusive comparison, the cost of its next interim analysis."""
    remaining_estimates: list[CostEstimate]
    """For each of those cells, the cost of all its remaining documents."""

    def __str__(self) -> str:
        lines = [str(item) for item in sorted(self.comparisons, key=lambda item: item.verdict == "inconclusive")]
        for name, findings in self.findings.items():
            lines += ["", f"The paper's findings for {name}:"]
            lines += (f"  {number}. {item.title}: {item.verdict}" for number, item in enumerate(findings, start=1))
        count = sum(item.verdict not in ("inconclusive", "no evidence") for item in self.comparisons)
        lines += ["", f"{count} of {len(self.comparisons)} comparisons are conclusive."]
        if self.remaining_estimates:
            lines.append(f"The next interim analysis of the others takes {_format_cost(self.next_estimates)}.")
            lines.append(f"If none of them stops early, they take {_format_cost(self.remaining_estimates)}.")
        return "\n".join(map(escape_control_characters, lines))


def _format_cost(estimates: Sequence[CostEstimate]) -> str:
    text = f"about {sum(item.input_tokens + item.output_tokens for item in estimates):,} tokens"
    if any(item.dollars is None for item in estimates):
        return text
    low, high = sum(item.dollars or 0 for item in estimates), sum(item.dollars_high or 0 for item in estimates)
    return f"{text}, or ${low:,.2f} to ${high:,.2f}"


def set_sequential_defaults(config: SweepConfig) -> None:
    """Give each model one trial and, unless `config` selects wordings, `vary`. The user's options override both."""
    sides = (side for pair in config.comparisons for side in pair if isinstance(side, dict))
    has_wording = any("wording" in options for options in [*(spec.metadata for spec in config.models), *sides])
    for spec in config.models:
        spec.metadata = {"trials": 1} | ({} if has_wording else {"vary": True}) | spec.metadata


class SequentialStudy:
    """Plans and runs the comparisons. A cell's progress is read from its saved run, so a later sweep resumes it."""

    def __init__(self, config: SweepConfig, runners: list[ModelRunner], cells: list[Cell]) -> None:
        self._config, self._runners = config, {runner.name.casefold(): runner for runner in runners}
        self.finding_families: list[Family] = []
        self.baselines: list[Arm] = []
        """For the report of `preset: findings`, each baseline runs in full on one task of each problem."""
        self.skip_reasons: dict[Arm, str] = {}
        grid = [Arm(runner, cell) for runner in runners for cell in runner.expand_cells(cells)]
        if config.preset == "findings":
            self._plan_findings(grid)
        # With the preset, the user's comparisons use only the cells that the preset selected.
        self._user_family = self._plan_user_comparisons(_list_arms(self.finding_families) or grid)
        self.arms = _list_arms([*self.finding_families, self._user_family])
        if not self.arms:
            raise ArgevalError(
                "These models and tasks leave nothing to compare. Findings need a model that is no baseline, and "
                "several tasks or exemplar counts. " + "".join(set(self.skip_reasons.values()))
            )
        used = {(arm.runner, arm.cell.task) for arm in [*self.arms, *self.baselines, *self.skip_reasons]}
        for key, arm in {(arm.runner, arm.cell.task): arm for arm in grid}.items():
            if key not in used and not (self.baselines and arm.runner.model.is_baseline):
                self.skip_reasons[arm] = "No comparison needs this model on this task."
        self._analyses: dict[Arm, list[InterimAnalysis]] = {}
        self._completed_counts: dict[Arm, int] = {}
        self._runs: dict[Arm, Run] = {}
        self._outcomes: dict[Arm, Outcome] = {}

    def run_comparisons(self, dry_run: bool) -> tuple[list[Outcome], Conclusions]:
        """Evaluate until each comparison is conclusive, or has no documents or budget left.

        A dry run estimates the worst case, in which every inconclusive comparison needs all its documents.
        """
        for arm in self.arms:
            self._restore_progress(arm)
        conclusions = self._test_comparisons() if dry_run else self._extend_cells()
        self._outcomes |= zip(self.baselines, run_jobs([Job(*arm) for arm in self.baselines], dry_run), strict=True)

        inconclusive = dict.fromkeys(arm for arms in _list_inconclusive(conclusions) for arm in arms)
        pending = [arm for arm in inconclusive if self._completed_counts[arm] < len(self._analyses[arm])]
        next_stage = run_jobs([self._get_job(arm, self._completed_counts[arm]) for arm in pending], dry_run=True)
        final_stage = run_jobs([self._get_job(arm, -1) for arm in pending], dry_run=True)
        if dry_run:
            self._outcomes |= zip(pending, final_stage, strict=True)
        reported = filter(None, map(self._find_reported_runs, self.finding_families))
        return list(self._list_outcomes()), Conclusions(
            {f"{runs[0].model} on {runs[0].corpus}": evaluate_findings(runs, RunStatistics()) for runs in reported},
            conclusions,
            next_estimates=[outcome.estimate for outcome in next_stage if outcome.estimate],
            remaining_estimates=[outcome.estimate for outcome in final_stage if outcome.estimate],
        )

    def _plan_findings(self, grid: list[Arm]) -> None:
        groups: dict[tuple[ModelRunner, Cell], dict[Condition, Arm]] = defaultdict(dict)
        for arm in grid:
            group = groups[arm.runner, Cell(arm.spec.corpus.name, 0, arm.cell.options)]
            group[Condition(arm.spec.setting, str(arm.cell.exemplars))] = arm
        for (runner, _), arms in groups.items():
            text_arms = {condition: arm for condition, arm in arms.items() if "_amr" not in condition.setting}
            if runner.model.is_baseline:
                # Each problem's last setting is kept: line numbers if possible, which repeated lines do not affect.
                order = sorted(text_arms, key=lambda c: (get_setting_priority(c.setting), c.exemplars), reverse=True)
                self.baselines += {arms[condition].spec.problem.name: arms[condition] for condition in order}.values()
                continue
            order = sorted((c for c in arms if c not in text_arms), key=get_distance_from_four, reverse=True)
            amr_arms = list({condition.setting: arms[condition] for condition in order}.values())
            if amr_arms and not self._includes_amr(amr_arms[0]):
                self.skip_reasons |= dict.fromkeys(amr_arms, MISSING_GRAPHS_REASON)
                arms = text_arms
            pairs = get_distinct_pairs(plan_contrasts(arms))
            if family := {tuple(arms[c] for c in pair if c in arms): pairs[pair] for pair in pairs}:
                self.finding_families.append(family)

    def _includes_amr(self, arm: Arm) -> bool:
        """Return whether the user has named an AMR task or parser, or most of the corpus is parsed."""
        if "amr_parser" in arm.runner.spec.metadata or any("amr" in task for task in self._config.tasks):
            return True
        sentences = sorted(set(amr.get_sentences(arm.spec.test)))
        counts = (len(amr.store.load_graphs(parser, sentences)) for parser in amr.find_source(None).stored)
        return any(count > len(sentences) / 2 for count in counts)

    def _plan_user_comparisons(self, base_arms: list[Arm]) -> Family:
        """Return the user's comparisons. What a side does not name is taken from each of `base_arms` in turn."""
        family: dict[tuple[Arm, ...], None] = {}
        for number, (left, right) in enumerate(self._config.comparisons, start=1):
            sides = ((self._resolve_side(left, base), self._resolve_side(right, base)) for base in base_arms)
            pairs = [(first, second) for arms in sides for first, second in product(*arms) if first != second]
            if not pairs:
                raise ArgevalError(f"Comparison {number} has the same cell on both sides, or options with no effect.")
            for first, second in pairs:
                if len({(spec.problem.name, spec.corpus.name) for spec in (first.spec, second.spec)}) > 1:
                    raise ArgevalError(f"Comparison {number}: {first} and {second} differ in problem or corpus.")
                if (second, first) not in family:
                    family[first, second] = None
        return family

    def _resolve_side(self, side: ComparisonSide, base: Arm) -> list[Arm]:
        """Return `base` with the values that `side` names. That is several arms if the side's model has an axis."""
        runners, manager = self._runners, base.runner.manager
        if not isinstance(side, dict):
            word, tasks = str(side).strip().casefold(), manager.task_index.argeval_entries
            if word not in runners and word not in tasks and not (word.isdecimal() or word == "max"):
                raise make_unknown_name_error("model or task to compare", str(side), [*runners, *tasks])
            side = {"model" if word in runners else "task" if word in tasks else "exemplars": word}
        options = {str(key).lower(): value for key, value in side.items()}
        name = str(options.pop("model", base.runner.name))
        if not (runner := runners.get(name.casefold())):
            raise make_unknown_name_error("model to compare", name, runners)
        count = str(options.pop("exemplars", base.cell.exemplars)).lower()
        if not (count.isdecimal() or count == "max"):
            raise ArgevalError(f"A comparison's `exemplars` must be an integer >= 0 or max, got {count!r}.")
        task = str(options.pop("task", base.cell.task))
        cell, *others = expand_tasks([task], [count if count == "max" else int(count)], manager)
        if others:
            raise ArgevalError(f"Each side of a comparison is one task, but {task} matches several.")
        foreign = base.runner.gen_kwargs.keys() - runner.gen_kwargs.keys()
        inherited = {name: value for name, value in base.cell.options.items() if name not in foreign}
        return [Arm(runner, cell) for cell in runner.expand_cells([replace(cell, options=inherited | options)])]

    def _restore_progress(self, arm: Arm) -> None:
        """Plan the arm's interim analyses, and count those that its saved run covers."""
        config, corpus_size = self._config, len(arm.spec.test)
        size = len(set(config.samples)) if config.samples else min(config.limit or corpus_size, corpus_size)
        # A prefix of the user's `samples` is not a random sample of them, so they get a single analysis.
        self._analyses[arm] = analyses = [InterimAnalysis(size, 1.0)] if config.samples else plan_interim_analyses(size)
        self._completed_counts[arm] = 0
        if run := arm.runner.find_saved_run(arm.cell):
            saved = InterimAnalysis(run.documents, run.error_share)
            if run.documents >= size:  # a run is never reduced
                analyses[-1] = saved
            if saved in analyses:
                self._runs[arm], self._completed_counts[arm] = run, analyses.index(saved) + 1
            else:  # a run under another limit counts once it has been extended to the next analysis
                self._completed_counts[arm] = sum(analysis.documents < run.documents for analysis in analyses)

    def _get_job(self, arm: Arm, analysis_index: int) -> Job:
        return Job(*arm, *self._analyses[arm][analysis_index])

    def _extend_cells(self) -> list[Conclusion]:
        completed, maximum = self._completed_counts, {arm: len(plan) for arm, plan in self._analyses.items()}
        validate_jobs([self._get_job(arm, max(completed[arm] - 1, 0)) for arm in self.arms])
        # Repeating each cell's last analysis needs no request, and updates a run that is damaged or outdated.
        self._evaluate_arms({arm: completed[arm] - 1 for arm in self._runs})
        while True:
            inconclusive = _list_inconclusive(conclusions := self._test_comparisons())
            if not (arms := select_next_cells(inconclusive, completed, maximum)):
                return conclusions
            log.info("%d of %d comparisons are inconclusive.", len(inconclusive), len(conclusions))
            self._evaluate_arms({arm: completed[arm] for arm in arms})
            for arm in arms:
                if self._outcomes[arm].is_finished:
                    completed[arm] += 1
                else:
                    maximum[arm] = completed[arm]

    def _evaluate_arms(self, analysis_indices: dict[Arm, int]) -> None:
        arms = sorted(analysis_indices, key=lambda arm: arm.runner.name)
        outcomes = run_jobs([self._get_job(arm, analysis_indices[arm]) for arm in arms], dry_run=False)
        for arm, outcome in zip(arms, outcomes, strict=True):
            if outcome.run:
                self._runs[arm] = outcome.run
            elif outcome.status == "does not fit" or arm not in self._outcomes:
                self._runs.pop(arm, None)  # the saved run is archived, or could not be confirmed as this model's
            self._outcomes[arm] = replace(outcome, run=self._runs.get(arm))

    def _test_comparisons(self) -> list[Conclusion]:
        statistics, conclusions = RunStatistics(), []
        for family in [*self.finding_families, self._user_family]:
            size = len(family)
            if family is not self._user_family:  # counted as the report counts them, so that both agree
                size = max(count_comparisons(self._find_reported_runs(family), statistics), 1)
            for arms, hypothesis in family.items():
                runs = [run for arm in arms if (run := self._runs.get(arm)) and statistics.is_usable(run)]
                oversized = [
                    arm for arm in arms if arm in self._outcomes and self._outcomes[arm].status == "does not fit"
                ]
                result: PairedDifference | str | None = None
                if oversized:
                    result = f"{oversized[0]} does not fit the context window"
                elif len(runs) == len(arms):
                    second = runs[1] if len(runs) > 1 else None
                    result = compare_parsed_responses(statistics, runs[0], second, size, hypothesis)
                conclusions.append(Conclusion(arms, runs, result, self._analyses[arms[0]][-1].documents))
        return conclusions

    def _find_reported_runs(self, family: Family) -> list[Run]:
        """Return the runs that a report of the study directory evaluates together with those of `family`."""
        arms = _list_arms([family])
        own_files = {self._runs[arm].results_file for arm in arms if arm in self._runs}
        runs = find_runs(arms[0].runner.directory.path).runs if own_files else []
        keys = {(run.model, run.corpus_id) for run in runs if run.results_file in own_files}
        return [run for run in runs if (run.model, run.corpus_id) in keys]

    def _list_outcomes(self) -> Iterator[Outcome]:
        for arm in dict.fromkeys([*self.arms, *self.baselines, *self.skip_reasons]):
            if arm in self._outcomes:
                yield self._outcomes[arm]
            elif arm in self._runs:
                yield arm.runner.create_outcome(arm.cell, "already done", self._runs[arm])
            else:
                reason = self.skip_reasons.get(arm, "No comparison needs this cell any more.")
                yield arm.runner.create_outcome(arm.cell, "skipped", reason=reason)


def _list_arms(families: Iterable[Family]) -> list[Arm]:
    return list(dict.fromkeys(arm for family in families for arms in family for arm in arms))


def _list_inconclusive(conclusions: Iterable[Conclusion]) -> list[tuple[Arm, ...]]:
    return [conclusion.arms for conclusion in conclusions if conclusion.verdict == "inconclusive"]
