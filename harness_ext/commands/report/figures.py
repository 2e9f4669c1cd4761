"""The content of the report's figures."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from harness_ext.analysis.ranking import GOLD_INPUT_SETTING, ORACLE, Exclusion, select_figure_runs
from harness_ext.analysis.run_statistics import DocumentSet
from harness_ext.commands.report import labels
from harness_ext.commands.report.charts import Chart, Panel, Point, Series
from harness_ext.commands.report.study import ProblemResults, Study, group_runs
from harness_ext.metrics.scores import MIN_SUBMISSIONS
from harness_ext.runs.run import Run

_PAPER_FIGURES = {("exemplars", "am"): 3, ("exemplars", "ape"): 4, ("representation", "am"): 5}
_LEVEL_ORDER = ("default", "none", "minimal", "low", "medium", "high", "xhigh", "max")
_PARETO_NOTE = "A line joins each model's Pareto-optimal runs. The others are faint."


@dataclass(frozen=True)
class Selection:
    """The runs of one problem that a figure plots, and the documents that they share."""

    study: Study
    results: ProblemResults
    documents: DocumentSet
    runs: list[Run]
    excluded: list[Exclusion]

    def get_point(self, run: Run, position: float) -> Point:
        score = self.study.statistics.get_interval(run, self.documents, self.results.leaderboard.metric)
        return Point(position, score, run.label)

    def build_panel(self, title: str, axis_label: str, categories: list[str], series: list[Series]) -> Panel:
        """Return a panel of `series`, with a line for each reference baseline that covers the documents."""
        leaderboard = self.results.leaderboard
        baselines = {
            labels.format_model([run]): self.get_point(run, 0).score.value
            for run in (entry.run for entry in leaderboard.references)
            if run.backend != ORACLE and self.documents <= self.study.statistics.get_documents(run)
        }
        return Panel(title, leaderboard.metric, axis_label, categories, series, baselines)


def build_figures(study: Study) -> Iterator[Chart]:
    yield from _build_model_figures(study)
    for results in study.results:
        yield from _build_axis_figures(study, results)


def _build_model_figures(study: Study) -> Iterator[Chart]:
    """Yield the figures with all models in a panel: by setting, against cost, and against tokens."""
    ranked = [[run for run in results.subjects if run.setting != GOLD_INPUT_SETTING] for results in study.results]
    # Larger runs get their colors first, so that adding a smaller one recolors nothing.
    by_size = sorted((run for runs in ranked for run in runs), key=lambda run: (-run.documents, run.model))
    models = list(dict.fromkeys(run.model for run in by_size))

    def get_styles(selections: list[Selection]) -> dict[str, Series]:
        groups = group_runs((run for selection in selections for run in selection.runs), lambda run: run.model)
        return {model: Series(labels.format_model(runs), models.index(model), []) for model, runs in groups.items()}

    select_rows = partial(_select_common_exemplars, get_group=lambda run: run.setting)
    if selections := _select_runs(study, zip(study.results, ranked, strict=True), select_rows):
        panels = [_plot_models(selection, get_styles(selections)) for selection in selections]
        yield replace(_build_figure("models", "Score by model and setting", "", selections, panels), is_horizontal=True)

    for name, axis_label, get_cost in [
        ("dollars", "Dollars per 1,000 responses", _get_dollars),
        ("tokens", "Input and output tokens per response", _get_tokens),
    ]:
        known = [[run for run in runs if get_cost(run)] for runs in ranked]
        if selections := _select_runs(study, zip(study.results, known, strict=True)):
            unknown = sorted(set(models) - {run.model for runs in known for run in runs})
            note = _PARETO_NOTE + f" The {name} of {', '.join(unknown)} are unknown." * bool(unknown)
            panels = [_plot_costs(selection, get_styles(selections), axis_label, get_cost) for selection in selections]
            yield _build_figure(name, f"Score against {name}", note, selections, panels)


def _build_axis_figures(study: Study, results: ProblemResults) -> Iterator[Chart]:
    """Yield a figure with a panel per model for the exemplar count, the representation, and each swept option."""

    def build_figure(axis: str, note: str, selection: Selection, panels: list[Panel]) -> Chart:
        name = f"{re.sub(r'\W', '_', axis)}_{results.problem}"
        title = f"{labels.format_problem(results.problem)} score by {axis}"
        if number := _PAPER_FIGURES.get((axis, results.problem)):
            name, title = f"figure{number}", f"{title}, as in the paper's Figure {number}"
        return _build_figure(name, title, note, [selection], panels)

    for selection in _select_runs(study, [(results, results.subjects)]):
        runs = sorted(selection.runs, key=labels.get_exemplar_order)
        panels = _plot_axis(selection, "Exemplars", {run: run.exemplars for run in runs}, labels.format_setting)
        yield build_figure("exemplars", "", selection, panels)

    select_points = partial(_select_common_exemplars, get_group=lambda run: run.model)
    for selection in _select_runs(study, [(results, results.subjects)], select_points):
        values = {run: labels.get_representation(run).replace("_", " ") for run in labels.sort_runs(selection.runs)}
        panels = _plot_axis(selection, "Representation", values, _format_prompting)
        note = "The paper's representations come first, from the least abstract to the most."
        yield build_figure("representation", note, selection, panels)

    for option in sorted({option for run in results.subjects for option in run.variant}):
        format_series = partial(_format_other_conditions, option=option)
        groups = group_runs(results.subjects, lambda run: (run.plain_model, format_series(run)))  # noqa: B023
        swept = [run for group in groups.values() if len(group) > 1 for run in group]
        for selection in _select_runs(study, [(results, swept)]):
            values = {run: run.variant.get(option, "default") for run in selection.runs}
            if len(set(values.values())) > 1:
                values = dict(sorted(values.items(), key=lambda item: _get_value_order(item[1])))
                panels = _plot_axis(selection, option, values, format_series, by_plain_model=True)
                yield build_figure(option, "", selection, panels)


def _select_runs(
    study: Study,
    candidates: Iterable[tuple[ProblemResults, list[Run]]],
    select_plotted: Callable[[list[Run]], list[Run]] = list,
) -> list[Selection]:
    """Return a selection for each problem with candidates. Runs that `select_plotted` drops limit no documents."""
    selections = []
    for results, runs in candidates:
        if runs:
            _, included, excluded = select_figure_runs(study.statistics, runs)
            documents, plotted, _ = select_figure_runs(study.statistics, select_plotted(included))
            selections.append(Selection(study, results, documents, plotted, excluded))
    return selections


def _select_common_exemplars(runs: list[Run], get_group: Callable[[Run], Hashable]) -> list[Run]:
    """Return one run per model and setting: at its group's most frequent exemplar count, or the nearest to 4."""
    frequencies = Counter((get_group(run), run.exemplars) for run in runs)

    def get_priority(run: Run) -> tuple[float, ...]:
        count = labels.get_exemplar_order(run)
        return frequencies[get_group(run), run.exemplars], -abs(count - 4), -count

    return [max(group, key=get_priority) for group in group_runs(runs, lambda run: (run.model, run.setting)).values()]


def _build_figure(name: str, title: str, note: str, selections: Sequence[Selection], panels: list[Panel]) -> Chart:
    study = selections[0].study
    sizes = {s.results.problem: (len(s.documents), study.statistics.count_submissions(s.documents)) for s in selections}
    has_bars = [submission_count >= MIN_SUBMISSIONS for _, submission_count in sizes.values()]
    excluded = [exclusion for selection in selections for exclusion in selection.excluded]
    sentences = [
        note,
        f"On the {' and the '.join(labels.format_scope(problem, *size) for problem, size in sizes.items())}.",
        "Bars are 95% intervals over submissions." * any(has_bars),
        f"An interval needs {MIN_SUBMISSIONS} submissions." * (not all(has_bars)),
        labels.format_exclusions(excluded),
    ]
    return Chart(name + study.suffix, title, " ".join(filter(None, sentences)), panels, excluded)


def _plot_models(selection: Selection, styles: dict[str, Series]) -> Panel:
    count, *other_counts = {run.exemplars for run in selection.runs}
    format_row = labels.format_condition if other_counts else labels.format_setting
    rows = list(dict.fromkeys(map(format_row, labels.sort_runs(selection.runs))))
    series = []
    for model, runs in group_runs(selection.runs, lambda run: run.model).items():
        points = [selection.get_point(run, rows.index(format_row(run))) for run in runs]
        series.append(replace(styles[model], points=points, has_line=False))
    title = labels.format_problem(selection.results.problem) + f", {count}-shot" * (not other_counts)
    return selection.build_panel(title, "", rows, series)


def _plot_costs(
    selection: Selection, styles: dict[str, Series], axis_label: str, get_cost: Callable[[Run], float]
) -> Panel:
    series: list[Series] = []
    for model, runs in group_runs(selection.runs, lambda run: run.model).items():
        points = [selection.get_point(run, get_cost(run)) for run in sorted(runs, key=get_cost)]
        front = [p for i, p in enumerate(points) if all(p.score.value > other.score.value for other in points[:i])]
        dominated = [point for point in points if point not in front]
        series.insert(0, replace(styles[model], points=dominated, has_line=False, is_faint=True))
        series.append(replace(styles[model], points=front))
    return selection.build_panel(labels.format_problem(selection.results.problem), axis_label, [], series)


def _plot_axis(
    selection: Selection,
    axis_label: str,
    values: dict[Run, str],
    format_series: Callable[[Run], str],
    by_plain_model: bool = False,
) -> list[Panel]:
    """Return a panel per model. `values` has each run's category, in the order of the axis."""
    categories = list(dict.fromkeys(values.values()))
    names = dict.fromkeys(map(format_series, labels.sort_runs(values)))
    # A series and its chain-of-thought variant share a color.
    colors = list(dict.fromkeys(name.replace(" + CoT", "") for name in names))
    panels = []
    for model, runs in group_runs(values, lambda run: run.plain_model if by_plain_model else run.model).items():
        series = []
        for name in names:
            positions = {categories.index(values[run]): run for run in runs if format_series(run) == name}
            if points := [selection.get_point(positions[index], index) for index in sorted(positions)]:
                series.append(Series(name, colors.index(name.replace(" + CoT", "")), points, is_hollow="CoT" in name))
        title = model if by_plain_model else labels.format_model(runs)
        panels.append(selection.build_panel(title, axis_label, categories, series))
    return panels


def _format_prompting(run: Run) -> str:
    return f"{run.exemplars}-shot" + " + CoT" * run.setting.endswith("_cot")


def _format_other_conditions(run: Run, option: str) -> str:
    others = [f"{name} {value}" for name, value in run.variant.items() if name != option]
    return ", ".join([labels.format_condition(run), *others])


def _get_value_order(value: str) -> tuple[int, float, str]:
    """Sort named levels such as reasoning efforts first, then numbers by value, then other text."""
    number = float(value) if re.fullmatch(r"-?\d+(\.\d+)?", value) else float("inf")
    return (*_LEVEL_ORDER, value).index(value), number, value


def _get_dollars(run: Run) -> float:
    return 1000 * (run.usage.dollars or 0) / (run.documents * run.trials) if run.usage else 0


def _get_tokens(run: Run) -> float:
    return (run.usage.input_tokens + run.usage.output_tokens) / (run.documents * run.trials) if run.usage else 0
