import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

REPRESENTATIONS = ["names", "names_cot", "symbols", "indices", "json"]
NAMES = ["request", "reject_request", "summary", "none"]  # as symbols: C, D, F, H
LINES = ["Summary", "We request, as a summary, 3 more runs in Table 2.", "The authors decline to add them."]
EXPECTED = ["none", "request", "reject_request"]
UNUSUAL_NAMES = [
    "0",
    "1",
    "10",
    "Major Claim",
    "major",
    "C++",
    "+",
    "a: b",
    'say "x"',
    "<é&>",
    "主张",
    "D",
    "none",
    "1)",
]


def create_document(lines=LINES, names=NAMES):
    passage = {"role": "review", "lines": lines, "tags": "O" * len(lines), "paragraphs": []}
    return {
        "id": "test-0",
        "submission": "0",
        "passages": [passage],
        "pairs": [],
        "labels": names[:1] * len(lines),
        "label_names": names,
    }


@st.composite
def draw_labelled_documents(draw):
    many_names = [f"label {index}" for index in range(40)]
    names = draw(st.just(many_names) | st.lists(st.sampled_from(UNUSUAL_NAMES + NAMES[:3]), min_size=2, unique=True))
    lines = draw(st.lists(st.sampled_from([*LINES, "", "1) none", "Yes."]), min_size=1, max_size=14))
    return create_document(lines, names), [draw(st.sampled_from(names)) for _ in lines]


@pytest.mark.parametrize("representation", REPRESENTATIONS)
@pytest.mark.parametrize("parsing", ["strict", "tolerant"])
@settings(max_examples=25)
@given(case=draw_labelled_documents())
def test_parsing_inverts_the_template(get_spec, representation, parsing, case):
    spec, (document, labels) = get_spec(f"labels_{representation}", parsing), case
    reading = spec.parse_response(spec.templates.render_response(document, labels), document)
    assert reading.answer == labels
    assert not reading.off_format


@pytest.mark.parametrize("representation", REPRESENTATIONS)
def test_the_tolerant_level_inverts_the_template_in_bold(get_spec, representation):
    spec = get_spec(f"labels_{representation}")
    for document in spec.dev:
        steps, conclusion, answer = spec.render_gold_response(document).rpartition("should be:\n")
        response = steps + conclusion + "\n".join(f"**{row}**" for row in answer.split("\n")[:-1])
        assert spec.parse_response(response, document).answer == document["labels"], response


@pytest.mark.parametrize("representation", REPRESENTATIONS)
@settings(max_examples=40)
@given(st.lists(st.sampled_from([*NAMES, *LINES, *'{}[]":,)\n\0- CD', "0", "2", "9" * 5000, "line", "²"])).map("".join))
def test_any_response_gives_one_known_label_or_none_per_line(get_spec, representation, response):
    answer = get_spec(f"labels_{representation}").parse_response(response, create_document()).answer
    assert len(answer) == len(LINES)
    assert set(answer) <= {*NAMES, ""}


@pytest.mark.parametrize(
    ("representation", "response"),
    [
        ("names", "0. None\n1. Request\n2. Reject request"),
        ("names", "The labels of the 3 lines:\n- Line 0: `none`\n- Line 1: `request`\n- Line 2: reject-request"),
        ("names", "0) none, 1) request, 2) reject_request"),
        ("names", "none\nrequest\nreject_request"),
        ("names", "none, request, reject_request"),
        ("names", "0) none (a heading)\n1) request (see Table 2)\n2) reject_request - not a request"),
        ("names", "0) none\n1) This is not a summary, it is a request.\n2) reject_request"),
        ("names", f"0) {LINES[0]} - none\n1) {LINES[1]} - request\n2) {LINES[2]} - reject_request"),
        ("names", f"0) none\n1) {LINES[1]}\nLabel: request\n2) {LINES[2]}\nLabel: reject_request"),
        ("names", f"{LINES[2]} (reject_request)\n{LINES[1]} (request)\n0: none"),
        ("names", "| line | label |\n| --- | --- |\n| 0 | none |\n| 1 | request |\n| 2 | reject_request |"),
        ("names", "<think>0) summary</think>0: none\n1: request\n2: reject_request"),
        ("names", "0) summary\nWait, that is wrong.\n0) none\n1) request\n2) reject_request"),
        ("names_cot", f'Line 0 reads "Summary" Its label is none.\nLine 1 reads "{LINES[1]}" Its label is request.\n'
         "Line 2 declines a request for runs, so it is reject_request."),
        ("symbols", "0) h\n1) **C** (it's e.g. a wish)\n2) D."),
        ("symbols", "H C D"),
        ("indices", "request: 1\nreject_request: [2]\nsummary: none\nNone: line 0"),
        ("indices", "**request**\n- 1\n\n**reject_request**\n- 2\n\n**summary**\n\n**none**\n- 0"),
        ("indices", '{"request": [1], "summary": [], "reject_request": [2], "none": [0]}'),
        ("indices", "0: none 1: request 2: reject_request"),
        ("indices", "request: 1, reject_request: 2 none: 0"),
        ("names", "0) none 1) request 2) reject_request"),
        ("indices", "0: none\n1: request\n2: reject_request"),
        ("json", '```json\n{\n"0": "none",\n"1": "request",\n"2": "reject_request"\n}\n```'),
        ("json", '{"labels": ["none", "request", "reject_request"]}'),
        ("json", '[{"label":"none",\n"line":0},\n{"label":"request",\n"line":1},\n{"label":"reject_request","line":2'),
    ],
)  # fmt: skip
def test_only_the_tolerant_level_reads_other_presentations(get_spec, representation, response):
    reading = get_spec(f"labels_{representation}").parse_response(response, create_document())
    assert reading.answer == EXPECTED
    assert reading.off_format
    assert get_spec(f"labels_{representation}", "strict").parse_response(response, create_document()).answer != EXPECTED


@pytest.mark.parametrize(
    ("representation", "response", "expected", "note"),
    [
        ("names", "0) none\n2) request", ["none", "", "request"], "1 of 3 lines have no label"),
        ("names", "0) praise\n1) none\n2) none", ["", "none", "none"], "starting at line 0"),
        ("names", "1) none\n2) request\n3) reject_request", EXPECTED, "numbered from 1"),
        ("names", "0-2) none\n7) request", ["none"] * 3, "Dropped line 7"),
        ("indices", "request: 0 1\nnone: 1 2", ["request", "request", "none"], "Line 1 is both request and none"),
        ("json", '{"0": "praise", "1": "request", "2": "none"}', ["", "request", "none"], "starting at line 0"),
    ],
)
def test_an_incomplete_or_conflicting_answer_gets_a_note(get_spec, representation, response, expected, note):
    reading = get_spec(f"labels_{representation}").parse_response(response, create_document())
    assert reading.answer == expected
    assert note in " ".join(reading.notes)
    assert reading.off_format


@pytest.mark.parametrize(("representation", "response"), [("names", "0: 1\n1: 1\n2: 0"), ("indices", "1: 0, 1\n0: 2")])
def test_numeric_labels_are_told_from_line_numbers_by_position(get_spec, representation, response):
    reading = get_spec(f"labels_{representation}").parse_response(response, create_document(names=["0", "1"]))
    assert reading.answer == ["1", "1", "0"]


@pytest.mark.parametrize("representation", REPRESENTATIONS)
@pytest.mark.parametrize(
    "response", ["", "none", "I cannot help with this request.", f"1) {LINES[1]}\n2) {LINES[2]}", '{"labels": []}']
)
def test_a_response_without_labels_is_unreadable(get_spec, representation, response):
    reading = get_spec(f"labels_{representation}").parse_response(response, create_document())
    assert reading.unreadable
    assert reading.answer == [""] * 3
