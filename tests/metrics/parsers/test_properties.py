import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.documents import am_documents, document, pair_documents, passage
from support.presentations import FRAGMENTS
from support.prose import add_opening, get_transforms, make_wrong_answer

FORMATS = ["am_bio", "am_concrete", "am_indices", "am_json"]
FORMATS += ["ape_concrete", "ape_indices", "ape_json", "ape_match", "ape_matrix"]
SETTINGS = [*FORMATS, "am_bio_cot", "am_concrete_cot", "am_indices_cot", "ape_indices_cot"]
DOCUMENTS = {"am": am_documents, "ape": pair_documents()}


def render_answer(spec, doc, answer):
    return spec.templates.render_response(doc, answer).removesuffix("\n|end response|")


@pytest.mark.parametrize("setting", SETTINGS)
@settings(max_examples=40)
@given(data=st.data())
def test_strict_parsing_inverts_the_template(get_spec, setting, data):
    spec = get_spec(setting, "strict")
    doc = data.draw(DOCUMENTS[spec.problem.name])
    answer = spec.problem.get_gold_answer(doc)
    if re.search("am_concrete|am_indices|am_json", setting):  # these cannot write every I that lacks its B
        answer = doc["passages"][0]["tags"] = re.sub("(?<![BI])I", "B", answer)
    reading = spec.parse_response(render_answer(spec, doc, answer), doc)
    assert not reading.off_format
    assert spec.problem.count(spec.metrics[0], doc, [reading.answer]) == spec.problem.count(
        spec.metrics[0], doc, [answer]
    )


@pytest.mark.parametrize("setting", SETTINGS)
def test_surrounding_prose_does_not_change_the_answer(get_spec, setting):
    spec, rng = get_spec(setting), random.Random(0)
    for doc in rng.choices(spec.inputs.prepare(spec.dev), k=80):
        requested, draft = (
            render_answer(spec, doc, get(doc)) for get in (spec.problem.get_gold_answer, make_wrong_answer)
        )
        steps, conclusion, response = requested.rpartition("So the answer should be:\n")
        for transform in get_transforms(draft.rpartition("should be:\n")[2]):
            response = transform(response, doc, rng) if rng.random() < 0.4 else response
            response = steps + conclusion + response if transform is add_opening else response
        reading, strict = spec.parse_response(response, doc), get_spec(setting, "strict").parse_response(response, doc)
        assert not reading.unreadable, response
        assert reading.answer == spec.parse_response(requested, doc).answer, response
        assert strict.unreadable or strict == reading


@pytest.mark.parametrize("setting", SETTINGS)
@settings(max_examples=40)
@given(data=st.data(), pieces=st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=5), max_size=40))
def test_any_text_gives_an_answer_within_the_document(get_spec, setting, data, pieces):
    spec = get_spec(setting)
    doc = data.draw(DOCUMENTS[spec.problem.name])
    answer = spec.parse_response("".join(pieces), doc).answer
    counts = [len(part["lines"]) for part in doc["passages"]]
    if spec.problem.name == "am":
        assert re.fullmatch("[BIO]" * counts[0], answer)
    else:
        assert all(set() < set(side) <= set(range(n)) for pair in answer for side, n in zip(pair, counts, strict=True))


@pytest.mark.parametrize("template", ["({0})", "argument 0 ({0}) : {0}", "line ({0}) : {0}-{0}"])
@pytest.mark.parametrize("setting", ["am_indices", "am_bio", "ape_indices", "ape_matrix"])
def test_a_number_with_thousands_of_digits_is_no_index(get_spec, setting, template):
    doc = document(*[passage(["One.", "Two."])] * (1 + setting.startswith("ape")))
    assert get_spec(setting).parse_response(template.format("9" * 9999), doc).answer in ("OO", [])


@pytest.mark.parametrize("setting", FORMATS)
def test_an_answer_is_read_before_a_megabyte_of_repetition(get_spec, setting):
    spec, lines = get_spec(setting), passage(["Claim one holds.", "Claim two holds."], "BO")
    doc = document(lines) if spec.problem.name == "am" else document(lines, lines, pairs=[([0], [0])])
    reading = spec.parse_response(
        render_answer(spec, doc, spec.problem.get_gold_answer(doc)) + "\n" + "again | " * 125_000, doc
    )
    assert reading.answer == spec.problem.get_gold_answer(doc)
    assert "Skipped" in reading.notes[0]
