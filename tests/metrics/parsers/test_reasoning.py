import pytest

from harness_ext.metrics.parsers import blank_reasoning
from support.presentations import REASONING_TAGS


@pytest.mark.parametrize(("opener", "closer"), REASONING_TAGS)
def test_reasoning_is_replaced_by_spaces(opener, closer):
    reasoning = f"{opener}Perhaps (0), then |end response|.{closer}"
    assert blank_reasoning(f"{reasoning}(1) 2") == " " * len(reasoning) + "(1) 2"


@pytest.mark.parametrize("opener", [opener for opener, _ in REASONING_TAGS if opener])
def test_truncated_reasoning_leaves_nothing(opener):
    assert blank_reasoning(f"{opener}Perhaps\n(0) 1").isspace()


@pytest.mark.parametrize("opener", ["<think>", ""])
@pytest.mark.parametrize("mention", ["`</think>`", '"</think>"', "</think>", "(</think>)", "<think> and </think>,"])
def test_a_mentioned_closing_tag_closes_nothing(opener, mention):
    assert blank_reasoning(f"{opener}I end with {mention} later.\n(0) 1\nNo.</think>\n(1) 2").strip() == "(1) 2"


def test_truncated_reasoning_may_quote_its_closing_tag():
    assert blank_reasoning("<think>I end with `</think>` later.\n(0) 1").isspace()


@pytest.mark.parametrize(
    "response",
    [
        "(1) 2\n<reasoning>Not (0).</reasoning>\n(4)",
        "<think>Not line 0 </think> (1) 2 (4)",
        '<think>Not "Minor"</think>(1) 2\n<think>Also</think>(4)',
    ],
)
def test_text_outside_reasoning_is_kept(response):
    assert blank_reasoning(response).split() == ["(1)", "2", "(4)"]


@pytest.mark.parametrize("response", ["Why are the <think> and </think> tags needed?", "analysis of (1) is missing"])
def test_a_mention_is_not_reasoning(response):
    assert blank_reasoning(response) == response
