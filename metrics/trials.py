"""Parsed responses, scored documents, and their aggregation into a run's scores."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import fmean
from typing import Any

from harness_ext.metrics.documents import Document
from harness_ext.metrics.reading import Reading
from harness_ext.metrics.scores import compute_standard_error, mean_f1, std_over_trials

DIAGNOSTICS = {
    "unreadable": attrgetter("reading.unreadable"),
    "off_format": attrgetter("reading.off_format"),
    "truncated": attrgetter("truncated"),
    "exemplars": attrgetter("exemplars"),
}
"""The metrics of every problem that are a mean over trials."""


@dataclass(frozen=True)
class Trial:
    """One parsed response. A field is None if the back end does not report it."""

    reading: Reading
    truncated: bool | None = None
    exemplars: int | None = None
    refusal: str | None = None
    """The provider's message, if it refused the prompt or filtered the response."""

    def to_json(self) -> str:
        """Return the trial as it is logged in `filtered_resps`."""
        fields = vars(self.reading) | {"truncated": self.truncated, "exemplars": self.exemplars}
        if self.refusal is not None:
            fields["refusal"] = self.refusal
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Trial:
        """Invert `to_json`. Each pair of an APE answer becomes a list."""
        fields = json.loads(text)
        reading = Reading(fields["answer"], tuple(fields["notes"]), fields["unreadable"], fields.get("off_format"))
        return cls(reading, fields.get("truncated"), fields.get("exemplars"), fields.get("refusal"))


@dataclass(frozen=True)
class ScoredDocument:
    document: Document
    trials: list[Trial]
    metrics: dict[str, Any]
    """The document's contribution to each metric, as in its line of a samples file."""


def get_aggregation(metric: str) -> Callable[[Sequence[Any]], float]:
    """Return the function that aggregates all documents' values of `metric`."""
    return fmean if metric in DIAGNOSTICS else std_over_trials if metric.endswith("_std") else mean_f1


def aggregate_scores(documents: Sequence[ScoredDocument]) -> dict[str, float | None]:
    """Return each metric that all `documents` have, and the standard error `X_stderr` of each F1 score `X`."""
    scores: dict[str, float | None] = {}
    for name in documents[0].metrics:
        if all(name in document.metrics for document in documents):
            values, aggregate = [document.metrics[name] for document in documents], get_aggregation(name)
            scores[name] = aggregate(values)
            if aggregate is mean_f1:
                scores[f"{name}_stderr"] = compute_standard_error(values)
    return scores
