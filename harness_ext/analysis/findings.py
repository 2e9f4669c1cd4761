"""The paper's four findings as comparisons between one model's runs: which to make, and what they show."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, NamedTuple

from harness_ext.analysis.ranking import Exclusion, find_pilot_runs, select_largest_runs
from harness_ext.analysis.run_statistics import RunStatistics
from harness_ext.metrics.scores import MIN_SUBMISSIONS
from harness_ext.metrics.statistics import (
    Bearing,
    Hypothesis,
    PairedDifference,
    estimate_difference,
    estimate_interaction,
)
from harness_ext.runs.run import Run, get_signature_differences

METHOD = (
    "A finding holds if every comparison that bears on it supports it, and does not hold if any one refutes it. "
    "A difference counts if it exceeds two points. Each comparison is a paired test over submissions, without refused "
    "and unparsed responses, and one model's intervals have a joint confidence level of 95%."
)
MAX_DROPPED_SHARE = 0.5
"""A run with a larger share of refused and unparsed responses is no evidence."""
_COT = "_cot"
_TOO_FEW_SUBMISSIONS = f"they share fewer than {MIN_SUBMISSIONS} submissions"
_EXPECTED_DIFFERENCES = {"task", "version", "templates", "parser", "stop", "exemplars", "amr"}
"""The signature fields that may differ between the runs of two conditions."""

type Verdict = Literal["holds", "does not hold", "cannot tell", "not tested"]


class Statement(Enum):
    """One testable part of a finding. Each value is the claim, followed by the runs that would test it."""

    NUMBERS = (
        "Without chain of thought, numbered lines beat every representation that has no numbers.",
        "am_indices or ape_indices, and a setting without line numbers",
    )
    FEWER = "Fewer exemplars do worse than four.", "one setting with 0 and with 4 exemplars"
    MORE = "More exemplars do worse than four.", "one setting with 4 and with 16 exemplars"
    GRAPHS = "Text beats AMR graphs.", "am_bio and am_amr"
    MAJORITY = "AMR graphs beat the majority-class baseline.", "am_amr"
    MATRIX = "Line numbers beat the matrix.", "ape_indices and ape_matrix"
    REASONING = "Chain of thought beats answering directly.", "one setting with and without _cot"
    MANY = "With chain of thought, more than four exemplars do no harm.", "one _cot setting with 4 and 16 exemplars"
    INTERACTION = (
        "Chain of thought narrows the gap between representations.",
        "am_indices and a setting without line numbers, each with and without _cot",
    )


FINDINGS = {
    "Line numbers help most": [Statement.NUMBERS],
    "About four exemplars are best": [Statement.FEWER, Statement.MORE],
    "Too abstract a representation hurts, though AMR beats guessing": [
        Statement.GRAPHS,
        Statement.MAJORITY,
        Statement.MATRIX,
    ],
    "Chain of thought helps, however many exemplars": [Statement.REASONING, Statement.MANY, Statement.INTERACTION],
}
_INFERIOR_SETTINGS = {
    Statement.NUMBERS: {
        "am_indices": ["am_concrete", "am_indices_plain", "am_bio", "am_amr_text", "am_amr"],
        "ape_indices": ["ape_concrete", "ape_indices_plain", "ape_matrix"],
    },
    Statement.GRAPHS: {"am_bio": ["am_amr"], "ape_indices": ["ape_amr"]},
    Statement.MATRIX: {"ape_indices": ["ape_matrix"]},
}
"""For each statement, maps a setting to those that it is claimed to beat, at any number of exemplars."""


class Condition(NamedTuple):
    """A setting with a number of exemplars, such as `am_indices` 4-shot."""

    setting: str
    exemplars: str

    def __str__(self) -> str:
        return f"{self.setting} {self.exemplars}-shot" if self.exemplars else self.setting


MAJORITY = Condition("the majority class", "")
"""Always predicting the most frequent class. Its score is computed, so it needs no run."""


class Contrast(NamedTuple):
    """A comparison that is evidence for or against a statement, which claims `hypothesis` of `first` minus `second`."""

    statement: Statement
    first: Condition
    second: Condition
    hypothesis: Hypothesis = "superior"


class Evidence(NamedTuple):
    """The result of one comparison. `difference` is None if the runs give no evidence, and `text` then says why."""

    bearing: Bearing
    text: str
    runs: list[Run]
    first: str
    second: str
    difference: PairedDifference | None


@dataclass(frozen=True)
class Claim:
    """One testable part of a finding, with its evidence."""

    text: str
    required_runs: str
    """A description of the runs that would test the claim."""
    evidence: list[Evidence]
    is_supplementary: bool = False
    """Whether it is reported with the finding, but does not enter the finding's verdict."""

    @property
    def verdict(self) -> Verdict:
        bearings = {evidence.bearing for evidence in self.evidence}
        if "against" in bearings:
            return "does not hold"
        if "for" in bearings and "open" not in bearings:
            return "holds"
        return "cannot tell" if bearings else "not tested"


@dataclass(frozen=True)
class Finding:
    """One of the paper's four findings. It holds only if all of its claims do."""

    title: str
    claims: list[Claim]
    excluded: list[Exclusion] = field(default_factory=list)
    """The model's runs that no finding uses, because they are superseded or smaller than its other runs."""

    @property
    def verdict(self) -> Verdict:
        verdicts = {claim.verdict for claim in self.claims if not claim.is_supplementary}
        if "does not hold" in verdicts:
            return "does not hold"
        return verdicts.pop() if len(verdicts) == 1 else "cannot tell"


def get_contrasts(exemplar_counts: Mapping[Condition, float]) -> list[Contrast]:
    """Return every comparison that bears on a finding, among conditions that are given with their exemplar counts."""
    conditions = sorted(exemplar_counts, key=lambda condition: (condition.setting, exemplar_counts[condition]))
    contrasts = []
    for first in conditions:
        rivals = [(name, rival) for name, table in _INFERIOR_SETTINGS.items() for rival in table.get(first.setting, [])]
        if first.setting.endswith(_COT):
            rivals.append((Statement.REASONING, first.setting.removesuffix(_COT)))
        candidates = (Contrast(name, first, Condition(rival, first.exemplars)) for name, rival in rivals)
        contrasts += [contrast for contrast in candidates if contrast.second in exemplar_counts]
        if first.setting == "am_amr":
            contrasts.append(Contrast(Statement.MAJORITY, first, MAJORITY))
    for setting in dict.fromkeys(condition.setting for condition in conditions):
        series = {condition: exemplar_counts[condition] for condition in conditions if condition.setting == setting}
        contrasts += _iter_exemplar_contrasts(series)
    return contrasts


def _iter_exemplar_contrasts(series: Mapping[Condition, float]) -> Iterator[Contrast]:
    """Yield the comparisons of four exemplars with each other count, among the conditions of one setting.

    The paper says "between 4 and 5", so 3 or 5 exemplars replace a missing 4, and 2 to 8 exemplars may tie with it.
    """
    four = min(series, key=lambda condition: (abs(series[condition] - 4.1), condition.exemplars))
    for other in (condition for condition in series if condition != four and 3 <= series[four] <= 5):
        has_more = series[other] > series[four]
        if not four.setting.endswith(_COT):
            hypothesis: Hypothesis = "superior or equivalent" if 2 <= series[other] <= 8 else "superior"
            yield Contrast(Statement.MORE if has_more else Statement.FEWER, four, other, hypothesis)
        elif has_more:
            yield Contrast(Statement.MANY, other, four, "non-inferior")


def get_distinct_pairs(contrasts: Iterable[Contrast]) -> dict[tuple[Condition, Condition], Hypothesis]:
    """Return each pair of conditions to test, with its hypothesis. A pair may bear on two statements."""
    return {(contrast.first, contrast.second): contrast.hypothesis for contrast in contrasts}


def plan_contrasts(available: Collection[Condition]) -> list[Contrast]:
    """Return the comparisons that `preset: findings` makes among the `available` conditions.

    Every setting is run with four exemplars, or the nearest count. The other counts make up most of the cost, so only
    two settings of each problem get them all, and one chain-of-thought setting gets the largest.
    """
    counts = {condition: float(condition.exemplars.replace("max", "inf")) for condition in available}
    series_limits = {_COT: 1}
    selected: set[Condition] = set()
    for setting in sorted({condition.setting for condition in available}, key=get_setting_priority):
        series = sorted((condition for condition in available if condition.setting == setting), key=counts.__getitem__)
        selected.add(min(series, key=get_distance_from_four))
        group = _COT if setting.endswith(_COT) else setting.partition("_")[0]
        if series_limits.setdefault(group, 2):
            series_limits[group] -= 1
            selected.update(series[-1:] if group == _COT else series)
    return get_contrasts({condition: counts[condition] for condition in selected})


def get_distance_from_four(condition: Condition) -> float:
    """Return how far a condition is from four exemplars. Of two that are equally far, the larger counts as nearer."""
    return abs(float(condition.exemplars.replace("max", "inf")) - 4.1)


def get_setting_priority(setting: str) -> tuple[bool, bool, bool, str]:
    """Return a sort key that puts the settings of the paper's Table 1 first, and AMR, which takes most tokens, last."""
    representation = setting.removesuffix(_COT).partition("_")[2]
    return representation != "indices", representation != "concrete", "amr" in representation, setting


def evaluate_findings(runs: Iterable[Run], statistics: RunStatistics) -> list[Finding]:
    """Return the four findings for one model's `runs` on one corpus. A baseline ignores the prompt, and gets none."""
    runs = [run for run in runs if not run.is_baseline]
    if not runs:
        return []
    cells, contrasts, excluded = _select_evidence_runs(runs, statistics)
    comparison_count = len(get_distinct_pairs(contrasts))
    evidence: dict[Statement, list[Evidence]] = {statement: [] for statement in Statement}
    for statement, first, second, hypothesis in contrasts:
        result = compare_parsed_responses(statistics, cells[first], cells.get(second), comparison_count, hypothesis)
        bearing = "no evidence" if isinstance(result, str) else result.bearing
        compared = [cells[condition] for condition in (first, second) if condition in cells]
        evidence[statement].append(_make_evidence(statistics, str(first), str(second), compared, result, bearing))
    evidence[Statement.INTERACTION] = list(_iter_interaction_evidence(statistics, cells, contrasts))
    return [
        Finding(title, [Claim(*name.value, evidence[name], name is Statement.INTERACTION) for name in names], excluded)
        for title, names in FINDINGS.items()
    ]


def count_comparisons(runs: Iterable[Run], statistics: RunStatistics) -> int:
    """Return the number of comparisons among which `evaluate_findings` divides the significance level."""
    return len(get_distinct_pairs(_select_evidence_runs(runs, statistics)[1]))


def compare_parsed_responses(
    statistics: RunStatistics,
    first: Run,
    second: Run | None,
    comparison_count: int,
    hypothesis: Hypothesis | None = None,
) -> PairedDifference | str:
    """Return the difference between two runs, or the reason why they give no evidence.

    A refused or unparsed response scores as empty, which says nothing about how well the model finds arguments, so such
    responses are dropped. If `second` is None, `first` is compared with `MAJORITY`.
    """
    if reason := _find_unusable_run(statistics, [first, second] if second else [first]):
        return reason
    matrix = statistics.get_parsed_matrix(first)
    other = statistics.get_parsed_matrix(second) if second else statistics.get_majority_matrix(first)
    return estimate_difference(matrix, other, comparison_count, hypothesis) or _TOO_FEW_SUBMISSIONS


def _select_evidence_runs(
    runs: Iterable[Run], statistics: RunStatistics
) -> tuple[dict[Condition, Run], list[Contrast], list[Exclusion]]:
    runs, superseded = select_largest_runs(filter(statistics.is_usable, runs))
    pilots = find_pilot_runs(runs)
    cells = {Condition(run.setting, run.exemplars): run for run in runs if run not in dict(pilots)}
    contrasts = get_contrasts({condition: run.exemplar_count for condition, run in cells.items()})
    return cells, contrasts, superseded + pilots


def _iter_interaction_evidence(
    statistics: RunStatistics, cells: Mapping[Condition, Run], contrasts: list[Contrast]
) -> Iterator[Evidence]:
    """Yield the difference of differences for each gap of finding 1 whose two settings also ran with chain of thought.

    These tests are a family of their own, so they do not widen the intervals that decide the findings.
    """
    designs = [
        [first, second, *(Condition(condition.setting + _COT, condition.exemplars) for condition in (first, second))]
        for statement, first, second, _ in contrasts
        if statement is Statement.NUMBERS
    ]
    designs = [conditions for conditions in designs if set(conditions) <= cells.keys()]
    for conditions in designs:
        runs = [cells[condition] for condition in conditions]
        a1, b1, a2, b2 = map(statistics.get_parsed_matrix, runs)
        if a1.score < b1.score:  # orient the gap without chain of thought so that it is positive
            a1, b1, a2, b2, conditions = b1, a1, b2, a2, [conditions[1], conditions[0]]
        # The gap has narrowed only if it has fallen and has not reappeared with the other sign.
        interaction = estimate_interaction(a1, b1, a2, b2, len(designs), "superior")
        mirrored = estimate_interaction(a1, b1, b2, a2, len(designs), "superior")
        result = _find_unusable_run(statistics, runs) or interaction or _TOO_FEW_SUBMISSIONS
        bearing: Bearing = "no evidence"
        if isinstance(result, PairedDifference) and mirrored:
            bearing = min(result.bearing, mirrored.bearing, key=["against", "open", "for"].index)
        name = f"{conditions[0].setting} minus {conditions[1]} without chain of thought"
        yield _make_evidence(statistics, name, "with it", runs, result, bearing)


def _get_dropped_share(statistics: RunStatistics, run: Run) -> float:
    if "unreadable" in run.scores:
        return run.scores["unreadable"]
    return float(statistics.get_flags(run)["unreadable"].mean())


def _find_unusable_run(statistics: RunStatistics, runs: list[Run]) -> str | None:
    """Return the reason why one of `runs` is no evidence, if any."""
    for run in runs:
        if (share := _get_dropped_share(statistics, run)) > MAX_DROPPED_SHARE:
            return f"{share:.0%} of the responses to {run.setting} {run.exemplars}-shot were refused or unparsed"
        if run.metric != runs[0].metric:
            return f"{run.setting} {run.exemplars}-shot has no {runs[0].metric}"
    return None


def _make_evidence(
    statistics: RunStatistics,
    first: str,
    second: str,
    runs: list[Run],
    result: PairedDifference | str,
    bearing: Bearing,
) -> Evidence:
    parts = [f"{first} against {second}: {result}"]
    if isinstance(result, str):
        return Evidence(bearing, parts[0], runs, first, second, None)
    for run in runs:
        if share := _get_dropped_share(statistics, run):
            parts.append(
                f"{share:.1%} of the responses to {run.setting} {run.exemplars}-shot were refused or unparsed and are "
                f"dropped, and with them it scores {100 * statistics.get_matrix(run).score:.1f}"
            )
    if fields := {name for run in runs for name in get_signature_differences(runs[0], run)} - _EXPECTED_DIFFERENCES:
        parts.append(f"they also differ in {', '.join(sorted(fields))}")
    return Evidence(bearing, "; ".join(parts), runs, first, second, result)
