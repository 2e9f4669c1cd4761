import pytest

from harness_ext import ArgevalError
from support.running import evaluate, scores


@pytest.mark.parametrize(
    ("task", "document_count", "expected"),
    [
        ("disapere_ape_indices_0shot", 137, {"binary_f1": 0.778}),
        ("disapere_review_action_names_0shot", 138, {"micro_f1": 0.780, "macro_f1": 0.674}),
        ("disapere_rebuttal_action_indices_0shot", 137, {"micro_f1": 0.643}),
    ],
)
def test_the_score_is_near_the_agreement_of_all_annotations(data, task, document_count, expected):
    """`expected` pools all 251 annotations, whereas a run weighs each document equally."""
    results = evaluate("baseline-human", task, metadata={"trials": 6})
    assert results["n-samples"][task] == {"original": 167, "effective": document_count}
    assert {name: scores(results)[name] for name in expected} == pytest.approx(expected, abs=0.03)


def test_a_corpus_without_other_annotations_is_refused():
    with pytest.raises(ArgevalError, match="needs a second annotation.*disapere_"):
        evaluate("baseline-human", "sample_ape_indices")
