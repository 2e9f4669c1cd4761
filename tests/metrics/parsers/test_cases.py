from pathlib import Path

import pytest
import yaml

from harness_ext.metrics.documents import get_linked_lines
from harness_ext.metrics.parsers import LineMatcher, Notes
from support.documents import document, passage

CASES = yaml.safe_load(Path(__file__).with_name("responses.yaml").read_text("utf-8"))
REVIEW, REPLY = passage(CASES.pop("review")), passage(CASES.pop("reply"), role="reply")
REVIEW["arguments"], REPLY["arguments"] = [[1, 2], [4]], [[1, 2], [3]]
EXAMPLES = Path(__file__).parents[3] / "docs" / "example"
GAP = REVIEW["lines"][2]


def parse_response(spec, response):
    return spec.parse_response(response, document(REVIEW, REPLY) if "_ape_" in spec.name else document(REVIEW))


@pytest.mark.parametrize(("setting", "case"), [(setting, case) for setting in CASES for case in CASES[setting]])
def test_case(get_spec, setting, case):
    reading = parse_response(get_spec(setting), case["response"])
    if "tags" in case:
        assert reading.answer == case["tags"]
    else:
        assert get_linked_lines(reading.answer, 6) == get_linked_lines(case["pairs"], 6)
    assert reading.unreadable == case.get("unreadable", False)
    assert bool(reading.notes) == case.get("noted", False)


@pytest.mark.parametrize(
    ("setting", "response", "expected"),
    [
        ("am_indices", "<think>(0)</think>Here are 2:\n|begin response|\n(1) 2\n(4)\n|end response|\n(0)", "OBIOBO"),
        ("am_indices", "## Answer\n```text\n(1) 2\n(4)\n```\nNote: Lines 0 and 3 are no arguments.", "OBIOBO"),
        ("am_indices", "(1) 2\r\n(99)\r\nI hope this is correct", "OBIOOO"),
        ("am_indices", "Here is my answer:\nnone", "OOOOOO"),
        ("am_bio", "I tagged each line.\nO\nB\nI", "OBIOOO"),
        ("am_bio_cot", "Any steps.\nSo the answer should be:\n```\nO B I O B O\n```", "OBIOBO"),
        ("am_concrete", f"Sure!\n|START| {REVIEW['lines'][1]}\n{GAP}\nI hope this helps.", "OBIOOO"),
        ("ape_matrix", "Sure!\n0 0 0 0 0\n0 1 1 0 0\n0 0", [([1], [1, 2])]),
    ],
)
def test_strict_parsing_reads_the_requested_syntax(get_spec, setting, response, expected):
    reading = parse_response(get_spec(setting, "strict"), response)
    assert not reading.unreadable
    assert reading.answer == expected


@pytest.mark.parametrize(
    ("setting", "response"),
    [
        ("am_indices", ""),
        ("am_indices", "- (1)\n- 2"),
        ("am_indices", "Answer: (1) 2\n(4)"),
        ("am_indices", "(1) 2\nArgument 2 (line 4): not explained"),
        ("am_indices", "(0) 1\nWait, that is wrong. There are no arguments."),
        ("am_bio", "O, B, I, O, B, O"),
        ("am_bio_cot", "O\nB\nI\nO\nB\nO"),
        ("am_concrete", f"|START| {REVIEW['lines'][1]}\n{GAP.rstrip('.')}"),
        ("am_json", "(1) 2"),
        ("ape_indices", "Argument 0 (1, 2): 1, 2"),
    ],
)
def test_strict_parsing_reads_no_part_of_another_syntax(get_spec, setting, response):
    assert parse_response(get_spec(setting, "strict"), response).unreadable


@pytest.mark.parametrize("parsing", ["tolerant", "strict"])
@pytest.mark.parametrize(
    ("setting", "response", "expected"),
    [
        ("am_indices", "(4)\n(1) 2", False),
        ("am_indices", "<think>Hm.</think>\n|begin response|\n(1) 2\n|end response|\nDone!", False),
        ("am_indices", "Sure!\n(1) 2", True),
        ("am_indices", "- (1)\n- 2", True),
        ("am_indices", "", True),
        ("am_indices", "(298) 299", True),
        ("am_bio", "O\nB\nI\nO\nB\nO\nO", True),
        ("am_bio_cot", "Any steps.\nSo the answer should be:\nO\nB", True),
        ("am_json", '{\n  "arguments": [[1, 2]]\n}', False),
        ("am_json", "(1) 2", True),
        ("am_bio_cot", "Any steps.\nSo the answer should be:\nO\nB\nI\nO\nB\nO", False),
        ("am_bio_cot", "O\nB\nI\nO\nB\nO", True),
        ("ape_json", '{"pairs":[]}', False),
        ("ape_matrix", "none", False),
    ],
)
def test_off_format(get_spec, parsing, setting, response, expected):
    assert parse_response(get_spec(setting, parsing), response).off_format is expected


@pytest.mark.parametrize(
    ("response", "is_off_format", "strict_answer"),
    [("1 x 2\n4 x 1", False, "OBIOBO"), ("So:\n1 x 2\n4 x 1", True, "OBIOBO"), ("1x2, 4x1", True, "OOOOOO")],
)
def test_a_user_template_defines_the_strict_syntax(get_spec, response, is_off_format, strict_answer):
    path = str(EXAMPLES / "rrv2_am_lengths.yaml")
    reading = parse_response(get_spec(path), response)
    assert reading.answer == "OBIOBO"
    assert reading.off_format is is_off_format
    assert parse_response(get_spec(path, "strict"), response).answer == strict_answer


def test_a_user_format_copies_lines_tolerantly(get_spec):
    response = f"Sure!\n<arg>**The baseline in Table 2 isn’t tuned** {GAP.upper()}</arg>\n<arg>Invented words.</arg>"
    reading = parse_response(get_spec(str(EXAMPLES / "rrv2_am_tagged.yaml")), response)
    assert reading.answer == "OBIOOO"
    assert "invented words" in reading.notes[0]


def test_the_line_matcher_assigns_equal_lines_in_turn():
    matcher = LineMatcher(REVIEW, Notes())
    assert [matcher.find_lines("\nMinor:\n"), matcher.find_lines("minor")] == [[3], [5]]


def test_the_line_matcher_accepts_the_entire_passage():
    assert LineMatcher(REVIEW, Notes()).find_lines("\n".join(REVIEW["lines"])) == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("exemplar_count", [0, 2])
@pytest.mark.parametrize(
    "setting", ["am_indices", "am_bio_cot", "am_concrete", "am_json", "ape_indices", "ape_match", "labels_names"]
)
def test_an_echoed_prompt_is_ignored(get_spec, setting, exemplar_count):
    spec = get_spec(setting)
    templates, [doc, *_] = spec.templates, spec.inputs.prepare(spec.test)
    exemplars = [
        f"{templates.render_question(exemplar)}\n{spec.render_gold_response(exemplar)}"
        for exemplar in spec.inputs.prepare(spec.dev)[:3]
    ]
    instructions = templates.render_instructions("review", bool(exemplar_count))
    prompt = "\n\n".join([instructions, *exemplars[:exemplar_count], templates.render_question(doc)])
    answer = spec.render_gold_response(doc)
    expected = spec.parse_response(answer, doc).answer
    assert spec.parse_response(f"{prompt}\n{answer}", doc).answer == expected
    assert spec.parse_response(f"user\n{prompt}\nassistant\n{answer}\n\n{exemplars[2]}", doc).answer == expected
    assert spec.parse_response(prompt, doc).unreadable
