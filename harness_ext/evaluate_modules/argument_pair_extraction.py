"""APE's F1 scores."""

import datasets
import evaluate

from harness_ext.metrics.documents import Pairs
from harness_ext.metrics.problems import APE

PairLists = list[list[list[int]]]


class ArgumentPairExtraction(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        pairs = datasets.Sequence(datasets.Sequence(datasets.Sequence(datasets.Value("int64"))))
        return evaluate.MetricInfo(
            description="binary_f1 over review × reply cells, and pair_f1 over exact pairs of spans.",
            citation="",
            inputs_description="For each review with its reply, a list of [review lines, reply lines].",
            features=datasets.Features({"predictions": pairs, "references": pairs}),
        )

    def _compute(self, predictions: list[PairLists], references: list[PairLists]) -> dict[str, float]:
        return APE.compute_scores(list(map(_parse_pairs, references)), list(map(_parse_pairs, predictions)))


def _parse_pairs(pairs: PairLists) -> Pairs:
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("Each pair must be [review lines, reply lines].")
    return [(review, reply) for review, reply in pairs]
