"""`compare`: choosing which runs to test against each other, and the table of the results."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from harness_ext.analysis.compare import Comparison, Side, compare_sides
from harness_ext.analysis.contamination import CONTAMINATION_NOTE, evaluate_contamination
from harness_ext.analysis.ranking import GOLD_INPUT_SETTING, find_pilot_runs, select_largest_runs
from harness_ext.analysis.run_statistics import RunStatistics
from harness_ext.commands.output.tables import PValue, Range, Score, Table, Value, format_cell
from harness_ext.errors import ArgevalError, make_unknown_name_error
from harness_ext.metrics.problems import COMPLETION
from harness_ext.runs.finding import Paths, require_runs
from harness_ext.runs.run import SINGLE_PROMPT_NOTE, Run, get_signature_differences

_TASK_FIELDS = ("task", "templates", "parser", "stop")
"""The signature fields in which two tasks differ by definition."""


class Comparisons(NamedTuple):
    """What `compare` returns."""

    pairs: list[Comparison]
    notes: list[str]
    """Skipped files, runs that could not be paired, and caveats."""

    def table(self, for_paper: bool = False, detailed: bool = False) -> Table:
        """Return a table with a row for each pair, to export with `.text()`, `.markdown()`, `.latex()` or `.csv()`.

        Args:
            for_paper: Whether to narrow the table to fit a page. Values that all rows share move to the caption, and
                columns that follow from the others are dropped.
            detailed: Whether to add each pair's `verdict`, and Welch's test for each trial.
        """
        records = [_make_record(pair) | (_make_detail_record(pair) if detailed else {}) for pair in self.pairs]
        caption = (
            "Scores in percent on the documents that the runs share. The difference is the first minus the second, "
            f"with a 95% interval from a paired jackknife. Holm's correction covers these {len(records)} tests."
        )
        if for_paper:
            common = [name for name in ("Second", "Metric", "Documents") if len({row[name] for row in records}) == 1]
            caption += "".join(f" {name}: {format_cell(records[0][name])}." for name in common)
            dropped = {*common, "Second score", "p", "Result", "Verdict", "Also differ in"}
            records = [{name: cell for name, cell in row.items() if name not in dropped} for row in records]
        return Table.from_records("comparisons", records, caption, title="Paired comparisons")


def compare(
    paths: Paths, reference: str | None = None, *, metric: str | None = None, interaction: Sequence[str] | None = None
) -> Comparisons:
    """Test whether runs differ, with Holm's correction over the tested pairs.

    Args:
        paths: Sweep directories, or outputs of `lm_eval --log_samples`.
        reference: A model's name, a run's label or a run's directory. Each other run is tested against that run, or
            against that model's run with the same task and exemplars. By default, every pair of one problem is tested.
        metric: The metric to compare, such as `span_f1`. The default is each problem's primary metric.
        interaction: Two settings, such as `["am_indices", "am_bio"]`. The test is then whether the gap between them
            differs between two conditions: models, numbers of exemplars, or with and without chain of thought.
    """
    found, statistics = require_runs(paths), RunStatistics()
    notes = statistics.notes
    metric = metric.strip().lower() if metric and metric.strip().lower() != "f1" else None
    runs = list(filter(statistics.is_usable, _select_by_metric(found.runs, metric, notes)))
    named = [] if reference is None else _find_reference_runs(str(reference).strip(), runs, notes)
    if interaction:
        pairs = _pair_conditions(interaction, runs, named)
    else:
        run_pairs = combinations(runs, 2) if reference is None else _pair_with_reference(reference, named, runs, notes)
        pairs = [(Side(a.label, (a,)), Side(b.label, (b,))) for a, b in run_pairs if a.problem == b.problem]
    comparisons = compare_sides(statistics, pairs, metric)
    notes = found.problems + notes
    if not comparisons:
        raise ArgevalError("\n  ".join(["Found no two runs of one problem on the same documents.", *notes[:10]]))

    groups = [first.runs + second.runs for first, second in pairs]
    compared = list(dict.fromkeys(run for group in groups for run in group))
    for pilot in find_pilot_runs(compared):
        notes.append(f"{pilot}. Its pairs do not enter the correction of larger runs' pairs.")
    if any(run.is_sequential for run in compared):
        notes.append("Some runs are from a sequential design. Their p-values and intervals allow for that.")
    if any(map(_compares_single_prompts, groups)):
        notes.append(SINGLE_PROMPT_NOTE)
    if results := list(evaluate_contamination(compared, statistics)):
        notes += [*map(str, results), CONTAMINATION_NOTE]
    return Comparisons(comparisons, notes)


def _select_by_metric(runs: list[Run], metric: str | None, notes: list[str]) -> list[Run]:
    if metric is None:
        return runs
    known = dict.fromkeys(name for run in runs for name in run.metrics)
    if metric not in known:
        raise make_unknown_name_error("metric", metric, known, f"These runs have {', '.join(known)}.")
    if skipped := [run.label for run in runs if metric not in run.metrics]:
        notes.append(f"Not compared, since they have no {metric}: {'; '.join(skipped)}.")
    return [run for run in runs if metric in run.metrics]


def _compares_single_prompts(runs: Sequence[Run]) -> bool:
    return len({(run.setting, run.exemplars) for run in runs}) > 1 and all(run.has_one_prompt for run in runs)


def _find_reference_runs(reference: str, runs: list[Run], notes: list[str]) -> list[Run]:
    """Return the runs of the model that `reference` names or, failing that, those with that label or directory."""
    name, directory = reference.casefold(), Path(reference).expanduser().resolve()
    for named in (
        [run for run in runs if name == run.model.casefold()],
        [run for run in runs if name == run.plain_model.casefold()],
        [run for run in runs if name == run.label.casefold() or directory in run.results_file.resolve().parents[:2]],
    ):
        if named:
            return named
    known = [*(run.model for run in runs), *(run.label for run in runs)]
    hint = " ".join(["Name a model, a run's label or a run's directory.", *notes[:3]])
    raise make_unknown_name_error("reference", reference, known, hint)


def _pair_with_reference(
    reference: str, named: list[Run], runs: list[Run], notes: list[str]
) -> Iterator[tuple[Run, Run]]:
    """Pair each of the other `runs` with the most similar of the `named` runs."""
    name = str(reference).strip()
    is_single_run = len(named) == 1 and name.casefold() not in (
        named[0].model.casefold(),
        named[0].plain_model.casefold(),
    )

    def is_counterpart(run: Run, own: Run) -> bool:
        if (run.problem, run.setting == GOLD_INPUT_SETTING) != (own.problem, own.setting == GOLD_INPUT_SETTING):
            return False
        # A baseline ignores the prompt, so any of its runs will do.
        return is_single_run or own.is_baseline or (run.setting, run.exemplars) == (own.setting, own.exemplars)

    def get_distance(run: Run, own: Run) -> tuple[float, ...]:
        missing_count = max(run.documents - own.documents, 0)
        similarity = own.setting != run.setting, len(get_signature_differences(run, own)), -own.documents, -own.date
        return own.corpus_id != run.corpus_id, missing_count, *similarity

    for run in (run for run in runs if run not in named):
        if distances := {own: get_distance(run, own) for own in named if is_counterpart(run, own)}:
            yield run, min(distances, key=distances.__getitem__)
        else:
            notes.append(f"Not compared: {name} has no run like {run.label}.")


def _pair_conditions(settings: Sequence[str], runs: list[Run], named: list[Run]) -> list[tuple[Side, Side]]:
    """Pair the conditions that have both `settings` and differ in one factor. With `named`, one side must be theirs."""
    bases = {run: run.setting.removesuffix("_cot") for run in runs}
    aliases = {alias: base for run, base in bases.items() for alias in (base, f"{run.corpus}_{base}")}
    names = [] if isinstance(settings, str) else [name.strip().lower().removesuffix("_cot") for name in settings]
    for name in (name for name in names if name not in aliases):
        raise make_unknown_name_error("setting", name, aliases, "Give --interaction two settings of these runs.")
    if len(names) != 2 or aliases[names[0]] == aliases[names[1]]:
        raise ArgevalError("--interaction takes two representations, such as am_indices am_bio, and finds _cot itself.")
    minuend, subtrahend = map(aliases.__getitem__, names)

    conditions: dict[tuple[str, ...], dict[str, Run]] = defaultdict(dict)
    for run in select_largest_runs(runs)[0]:
        reasoning = "" if run.setting == bases[run] else " cot"
        conditions[run.corpus_id, run.model, reasoning, run.exemplars][bases[run]] = run
    sides = {
        key: Side(f"{key[1]}{key[2]} {key[3]}-shot: {minuend} minus {subtrahend}", (own[minuend], own[subtrahend]))
        for key, own in sorted(conditions.items())
        if minuend in own and subtrahend in own and own[minuend].problem == own[subtrahend].problem
    }
    pairs = [
        (sides[first], sides[second])
        for first, second in combinations(sides, 2)
        if first[0] == second[0] and sum(map(str.__ne__, first, second, strict=True)) == 1
        if not named or not set(named).isdisjoint(sides[first].runs + sides[second].runs)
    ]
    if not pairs:
        raise ArgevalError(
            f"--interaction needs runs of both {minuend} and {subtrahend} under two conditions that differ only in the "
            "model, only in the number of exemplars, or only in _cot."
        )
    return pairs


def _make_record(pair: Comparison) -> dict[str, Value]:
    record: dict[str, Value] = {
        "First": pair.first,
        "Second": pair.second,
        "Metric": pair.metric,
        "Documents": pair.documents,
        "First score": Score(pair.first_score),
        "Second score": Score(pair.second_score),
        "Difference": Score(pair.difference),
        "95% interval": Range(pair.low, pair.high),
        "p": PValue(pair.p),
        "Holm's p": PValue(pair.p_holm),
        "Result": _describe_result(pair),
    }
    obvious = {*(_TASK_FIELDS if "task" in pair.differs_in else ())}
    if len({value.partition("@")[0] for value in pair.differs_in.get("exemplars", ())}) > 1:
        obvious.add("exemplars")
    if others := [f"{name}: {a} / {b}" for name, (a, b) in pair.differs_in.items() if name not in obvious]:
        record["Also differ in"] = "; ".join(others)
    return record


def _describe_result(pair: Comparison) -> str:
    """Name the significantly better side by the words of its label that the other side's lacks."""
    if pair.better is None:
        return "not significant"
    other_words = (pair.second if pair.better == pair.first else pair.first).split()
    name = " ".join(word for word in pair.better.split() if word not in other_words) or pair.better
    if pair.is_interaction:
        return f"{pair.better.rpartition(':')[0]} has the higher gap"
    return f"{name} is {'higher' if pair.metric in COMPLETION.metrics else 'better'}"


def _make_detail_record(pair: Comparison) -> dict[str, Value]:
    record: dict[str, Value] = {"Verdict": pair.verdict}
    for number, test in enumerate(pair.welch_by_trial, start=1):
        record[f"Welch's t {number}"] = test[0] if test else None
        record[f"Welch's p {number}"] = PValue(test[1]) if test else None
    return record
