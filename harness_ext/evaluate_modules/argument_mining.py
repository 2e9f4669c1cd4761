"""AM's F1 scores."""

import datasets
import evaluate

from harness_ext.metrics.problems import AM


class ArgumentMining(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        tags = datasets.Sequence(datasets.Value("string"))
        return evaluate.MetricInfo(
            description="micro_f1 and macro_f1 over sentences, and span_f1 over exact arguments.",
            citation="",
            inputs_description="For each passage, a list with a tag for each sentence: B, I, O, or B-Review and so on.",
            features=datasets.Features({"predictions": tags, "references": tags}),
        )

    def _compute(self, predictions: list[list[str]], references: list[list[str]]) -> dict[str, float]:
        for index, (predicted, gold) in enumerate(zip(predictions, references, strict=True)):
            if len(predicted) != len(gold):
                raise ValueError(f"Passage {index} has {len(predicted)} predicted tags for {len(gold)} sentences.")
        return AM.compute_scores(list(map(_parse_tags, references)), list(map(_parse_tags, predictions)))


def _parse_tags(tags: list[str]) -> str:
    letters = [tag.partition("-")[0].upper() for tag in tags]
    if unknown := set(letters) - set("BIO"):
        raise ValueError(f"Tags must be B, I or O, got {sorted(unknown)}.")
    return "".join(letters)
