"""The two scoring steps that a task's YAML names. `TaskSpec.score_document` runs them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from harness_ext.metrics import parsers
from harness_ext.metrics.documents import Answer, Document
from harness_ext.metrics.problems import Problem
from harness_ext.metrics.reading import Parser
from harness_ext.metrics.trials import DIAGNOSTICS, Trial


@dataclass(frozen=True)
class Read:
    """The filter that parses each response into an answer.

    Args:
        parser: The parser of the task's answer format.
        after_reasoning: Whether responses are chains of thought, whose steps count if the final answer is missing.
    """

    parser: Parser
    after_reasoning: bool = False

    def build_parser(self, problem: Problem[Any], write: Callable[[Document, Answer], str], parsing: str) -> Parser:
        """Return the parser at the level `parsing`. `write` defines the syntax of a user's format."""
        return parsers.build_parser(
            self.parser,
            write,
            after_reasoning=self.after_reasoning,
            strict=parsing == "strict",
            get_fallback=problem.get_empty_answer,
        )


def process_results(
    document: Document, trials: Sequence[Trial], problem: Problem[Any], metrics: Sequence[str]
) -> dict[str, Any]:
    """Return the counts of each of the problem's `metrics`, and the mean of each diagnostic that all trials have."""
    answers = [trial.reading.answer for trial in trials]
    values: dict[str, Any] = {name: problem.count(name, document, answers) for name in metrics}
    values["f1"] = values[f"{problem.primary_metric}_std"] = values[problem.primary_metric]
    for name, get_value in DIAGNOSTICS.items():
        if None not in (per_trial := list(map(get_value, trials))):
            values[name] = fmean(per_trial)
    return values
