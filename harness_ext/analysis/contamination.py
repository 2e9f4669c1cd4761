"""The contamination test of Golchin and Surdeanu (2024): guided against unguided completion of test reviews."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from harness_ext.analysis.ranking import select_largest_runs
from harness_ext.analysis.run_statistics import RunStatistics
from harness_ext.metrics.scores import MIN_SUBMISSIONS
from harness_ext.metrics.statistics import ALPHA, PairedDifference, estimate_difference
from harness_ext.runs.run import Run

GUIDED, UNGUIDED = "completion_guided", "completion_unguided"
MIN_NEAR_EXACT_MATCHES = 2
CONTAMINATION_NOTE = (
    "A model is flagged for contamination if naming the corpus and split significantly raises the rouge_l of its "
    f"completions, or if at least {MIN_NEAR_EXACT_MATCHES} guided completions are near-exact. A negative result does "
    "not prove the data unseen. The text is public without its labels, so a flag does not show that they were seen."
)


class Contamination(NamedTuple):
    """One model's result on one corpus."""

    run: Run
    """The guided run if there is one, else the unguided run."""
    gap: PairedDifference | None
    """Guided minus unguided `rouge_l`. None without both runs on `MIN_SUBMISSIONS` shared submissions."""
    near_exact_count: int
    """The number of near-exact guided completions in a trial. A memorized text is completed under both prompts."""

    @property
    def verdict(self) -> str:
        is_significant = self.gap is not None and self.gap.difference > 0 and self.gap.p < ALPHA
        if is_significant or self.near_exact_count >= MIN_NEAR_EXACT_MATCHES:
            return "flagged"
        return "not flagged" if self.gap else "not tested"

    def __str__(self) -> str:
        evidence = f"the paired test needs {GUIDED} and {UNGUIDED} runs that share {MIN_SUBMISSIONS} submissions"
        if gap := self.gap:
            evidence = (
                f"guided minus unguided rouge_l is {100 * gap.difference:z.1f} points (95% interval "
                f"{100 * gap.low:z.1f} to {100 * gap.high:z.1f}) on {gap.document_count:,} documents"
            )
        count = f"; near-exact guided completions: {self.near_exact_count}" * (self.run.setting == GUIDED)
        return f"{self.run.model} is {self.verdict} for contamination: {evidence}{count}."


def evaluate_contamination(runs: Iterable[Run], statistics: RunStatistics) -> Iterator[Contamination]:
    """Yield a result for each model, corpus and exemplar count that has a completion run among `runs`."""
    groups: dict[tuple[str, ...], dict[str, Run]] = {}
    for run in select_largest_runs(run for run in runs if run.setting in (GUIDED, UNGUIDED))[0]:
        groups.setdefault((run.model, run.corpus_id, run.exemplars), {})[run.setting] = run
    for _, group in sorted(groups.items()):
        guided, unguided = group.get(GUIDED), group.get(UNGUIDED)
        gap = None
        if guided and unguided:
            gap = estimate_difference(statistics.get_matrix(guided), statistics.get_matrix(unguided))
        count = round(guided.scores.get("near_exact_match", 0) * guided.documents) if guided else 0
        yield Contamination(guided or group[UNGUIDED], gap, count)
