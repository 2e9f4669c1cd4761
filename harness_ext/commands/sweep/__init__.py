"""`harness_ext.sweep`: validates a study, and runs its grid or its sequential design."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lm_eval.tasks import TaskManager

from harness_ext.commands.sweep.config import ComparisonSide, SweepConfig, expand_tasks, load_sweep_config
from harness_ext.commands.sweep.migrations import list_run_costs, read_journal_costs
from harness_ext.commands.sweep.model import UsageSummary
from harness_ext.commands.sweep.runner import Job, ModelRunner, Outcome, run_jobs, validate_jobs
from harness_ext.errors import ArgevalError
from harness_ext.models.budget import CostLedger
from harness_ext.runs.finding import RESPONSES_DIRECTORY
lazy from harness_ext.commands.sweep.sequential import Conclusions, SequentialStudy, set_sequential_defaults


class Outcomes(list[Outcome]):
    """An `Outcome` for each cell of each model, with the sweep's costs."""

    bills: dict[str, UsageSummary]
    """Each model's usage in this sweep, by its name."""
    total_dollars: float
    """What this sweep and all others have spent in the study directory, as `budget` counts it."""
    conclusions: Conclusions | None = None
    """The results of the comparisons. None without `preset: findings` or `comparisons`."""


def sweep(
    file: str | Path | None = None,
    *,
    models: str | Sequence[str | Mapping[str, Any]] | None = None,
    tasks: str | Sequence[str] | None = None,
    exemplars: int | str | Sequence[int | str] | None = None,
    preset: str | None = None,
    comparisons: Sequence[Sequence[ComparisonSide]] | None = None,
    output: str | Path | None = None,
    budget: float | str | None = None,
    limit: int | None = None,
    samples: Sequence[int] | None = None,
    apply_chat_template: bool | None = None,
    gen_kwargs: str | Mapping[str, Any] | None = None,
    metadata: Mapping[str, Any] | None = None,
    include_path: str | Path | None = None,
    dry_run: bool = False,
) -> Outcomes:
    """Evaluate models × tasks × exemplar counts, and skip the cells that are finished with the same settings.

    Args:
        file: A YAML file whose keys are the other parameters, except `dry_run`. A given parameter overrides its key.
        models: Each is `BACKEND`, `BACKEND:ARGUMENTS`, or a mapping such as `{"model": "hf", "model_args": …}`.
        tasks: Task names, tags, groups, or patterns such as `rrv2_am_*`.
        exemplars: The exemplar counts, where `max` is as many as fit the context window. Default: the preset's, or 4.
        preset: `paper` for the paper's whole grid, or `findings` for only what its four findings need.
        comparisons: Pairs of models, tasks or exemplar counts. A pair gets more documents only while inconclusive.
        output: The study directory, which stores the runs and responses. Default: `argeval-runs`.
        budget: The dollars that all sweeps in `output` may spend together, or "none" for no limit. Default: 50, for
            each priced model without `max_cost`.
        limit: The number of documents of each task. Default: all.
        samples: The indices of the documents to evaluate, from 0. It excludes `limit`.
        apply_chat_template: Whether to use each model's chat template, with the exemplars as turns.
        gen_kwargs: Generation parameters, such as `temperature=0`. A list for a scalar parameter is an axis.
        metadata: Task options, such as `{"trials": 3}`. A list is an axis, with a cell for each value.
        include_path: A directory with the YAML files of the user's tasks.
        dry_run: If true, nothing is requested or written, and each outcome has an estimate.
    """
    overrides = {name: value for name, value in locals().items() if name not in ("file", "dry_run")}
    config = load_sweep_config(file, overrides)
    if is_sequential := config.preset == "findings" or bool(config.comparisons):
        set_sequential_defaults(config)
    manager = TaskManager(include_path=config.include_path)
    cells = expand_tasks(config.tasks or _find_compared_tasks(config, manager), config.exemplars, manager)
    ledger = CostLedger(config.directory / RESPONSES_DIRECTORY / ".costs")
    runners = [ModelRunner(spec, config, manager, ledger) for spec in config.models]
    name, count = Counter(runner.directory.path.name.lower() for runner in runners).most_common(1)[0]
    if count > 1:
        raise ArgevalError(f"{count} models are called {name}. In a YAML file, give each its own `name`.")
    for runner in runners:
        runner.validate_cells(cells)
    ledger.apply_entries(read_journal_costs(config.directory))
    ledger.apply_entries(list_run_costs(config.directory, {r.directory.path.name: r.model.account for r in runners}))

    if is_sequential:
        cell_outcomes, conclusions = SequentialStudy(config, runners, cells).run_comparisons(dry_run)
    else:
        jobs = [Job(runner, cell) for runner in runners for cell in runner.expand_cells(cells)]
        if not dry_run:
            validate_jobs(jobs)
        cell_outcomes, conclusions = run_jobs(jobs, dry_run), None
    outcomes = Outcomes(cell_outcomes)
    outcomes.bills = {runner.name: runner.get_usage_summary() for runner in runners}
    ledger.read_updates()
    outcomes.total_dollars, outcomes.conclusions = ledger.get_spending().total, conclusions
    return outcomes


def _find_compared_tasks(config: SweepConfig, manager: Any) -> list[str]:
    """Return the tasks that `comparisons` name, for a sweep without `tasks`."""
    sides = (side for pair in config.comparisons for side in pair)
    words = (
        str(value).strip().lower() for side in sides for value in (side.values() if isinstance(side, dict) else [side])
    )
    if tasks := [word for word in words if word in manager.task_index.argeval_entries]:
        return tasks
    raise ArgevalError("A sweep needs tasks. Give --tasks or --preset, or a YAML file with one of those keys.")
