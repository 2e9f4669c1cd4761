"""Presentation never changes a score: gold answers score 1 in every presentation."""

from functools import cache

import pytest

from harness_ext.task_config import load_task_config
from harness_ext.task_spec import TaskSpec
from support.presentations import PRESENTATIONS, WRAPPERS


@pytest.fixture(params=["sample", pytest.param("rrv2", marks=pytest.mark.slow)])
def corpus(request):
    if request.param == "rrv2":
        request.getfixturevalue("data")
    return request.param


@cache
def render_gold_responses(corpus, setting):
    spec = TaskSpec(load_task_config(f"{corpus}_{setting}"), {})
    documents = spec.inputs.prepare(spec.dev)[:: 1 if corpus == "sample" else 12]
    responses = [
        spec.templates.render_response(document, spec.problem.get_gold_answer(document)) for document in documents
    ]
    return spec, documents, [response.removesuffix("\n|end response|") for response in responses]


def assert_perfect_score(corpus, setting, present, copies_text):
    spec, documents, responses = render_gold_responses(corpus, setting)
    readings = [spec.parse_response(present(*pair), pair[0]) for pair in zip(documents, responses, strict=True)]
    assert not any(reading.unreadable for reading in readings)
    scores = spec.problem.compute_scores(
        [*map(spec.problem.get_gold_answer, documents)], [reading.answer for reading in readings]
    )
    # A copy does not identify one of two equal lines, and a line that is only `*` is indistinguishable from markup.
    assert scores[spec.metrics[0]] >= (0.998 if copies_text and corpus == "rrv2" else 1)


@pytest.mark.parametrize(("setting", "style"), [(key, style) for key in PRESENTATIONS for style in PRESENTATIONS[key]])
def test_answer_styles(corpus, setting, style):
    def present(document, response):
        return response if response == "none" else PRESENTATIONS[setting][style](document)

    assert_perfect_score(corpus, setting, present, "concrete" in setting or "text" in style or "echo" in style)


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("setting", [*PRESENTATIONS, "am_json", "ape_json"])
def test_answer_wrappers(corpus, setting, wrapper):
    assert_perfect_score(corpus, setting, lambda _, response: WRAPPERS[wrapper](response), "concrete" in setting)


@pytest.mark.parametrize("setting", ["am_indices_cot", "am_concrete_cot", "ape_indices_cot"])
def test_steps_count_if_the_final_answer_is_missing(corpus, setting):
    assert_perfect_score(corpus, setting, lambda _, text: text.rpartition("So the answer should be:")[0], False)
