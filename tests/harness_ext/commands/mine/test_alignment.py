"""Links from the input's structure. Where a test lists them, the model's links are excluded."""

import json
from pathlib import Path

import pytest

from harness_ext import ArgevalError, mine
from harness_ext.corpora.sample import SAMPLE

FILES = Path(__file__).parent / "files"
REVIEW = """## Weaknesses
1. The survey covers one season only, so the counts may not hold.
2. The depth of the ponds is given without units.

## Questions
- Why was the northern pond dropped from the sample?
"""


def list_links(*paths, **options):
    """Return, for each point in the order of the reviews, the text that the structure links to it."""
    return [
        " ".join(text for text, link in zip(point.answers, point.links, strict=True) if link.source != "model")
        for points in mine(*paths, **options).points.values()
        for point in sorted(points, key=lambda point: point.lines)
    ]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("**W1: Seasons**\n\nAdded.\n\n**W2: Units**\n\n## Q1\n\nTODO", ["Added.", "", "TODO"]),
        ("W1-W2: Done.", ["W1-W2: Done.", "W1-W2: Done.", ""]),
        ("Re Weakness 2: Done.\n\n## Other changes\n\nMany.", ["", "Re Weakness 2: Done.", ""]),
        ("W1: Which season?\nA1: Autumn.\nW2:", ["A1: Autumn.", "", ""]),
        ("> The survey covers one season only\n\nThanks.", ["Thanks.", "", ""]),
        ("> The survey covers one season only\n\n> The depth of the ponds is given\n\nAdded.", ["", "Added.", ""]),
        ("> The survey covers one season only\n\n> Something about metres\n\nAdded.", ["", "", ""]),
        ("Why was the northern pond dropped from the sample? It dried.", ["", "", "It dried."]),
        (
            '"The depth of the ponds is given" - now in metres',
            ["", '"The depth of the ponds is given" - now in metres', ""],
        ),
        # The authors number the points in their own way.
        ("Q1: Seasons.\n\nAdded.\n\nQ2: Units.\n\nAdded too.", ["", "", ""]),
        ("Q1: Seasons.\n\nAdded.", ["", "", ""]),
        ("W1: The depth of the ponds is given without units.\n\nAdded.", ["", "Added.", ""]),
        ("# General response\n\nW1: Done.\n\n> The depth of the ponds is given\n\nAdded.", ["", "", ""]),
    ],
)
def test_labels_and_quotations(write_files, reply, expected):
    assert list_links(*write_files({"review.md": REVIEW, "reply.md": reply})) == expected


@pytest.mark.parametrize("template", ["> {}", "{}", "*{}*", '"{}"'])
def test_a_reply_that_only_copies_the_review_has_no_links(write_files, template):
    reply = "\n\n".join(map(template.format, filter(None, REVIEW.splitlines())))
    [pair] = mine(*write_files({"review.md": REVIEW, "reply.md": reply})).documents
    assert pair.pairs == []


def test_a_general_response_is_not_linked_by_its_labels(write_files):
    def make_note(name, parent, kind, signer, **content):
        return {
            "id": name,
            "forum": "f",
            "replyto": parent,
            "invitation": kind,
            "signature": signer,
            "content": content,
        }

    notes = [
        make_note("r", "f", "Official_Review", "Reviewer_xK3p", review=REVIEW),
        make_note("s", "f", "Official_Review", "Reviewer_9aQz", review=REVIEW),
        make_note("a", "r", "Official_Comment", "Authors", comment="W2: Units added."),
        make_note("g", "f", "Official_Comment", "Authors", title="Changes (1/1)", comment="W1: A new title."),
    ]
    assert list_links(*write_files({"a.json": json.dumps(notes)})) == ["", "W2: Units added.", "", "", "", ""]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            "draft_review.md draft_reply.md",
            ["We have added", "We agree", "Strong", "TODO", "", "No.", "The layer", "", "", ""],
        ),
        ("short_review.md short_reply.md", ["We have added", "Thanks."]),
        ("skeleton_review.md skeleton_reply.md", ["Over ten", "", "We now", "Yes.", "Thank you again"]),
        ("two_reviewers.md two_reviewers_reply.md", ["W1: We removed", "", "", "W2: Adverse"]),
        ("empty_responses.csv", ["", "", "", "", "", "", "Done", "We added them."]),
        ("table_letter.md", ["We doubled it.", "Fixed."]),
        ("letter.md", ["**Response:** We agree", "**Response:** This was"]),
        ("letter.tex", ["\\textbf{We agree", "\\textbf{This was"]),
        ("sole_author.md", ["I sampled", "I agree", "I lost", "I have added", "TODO"]),
        ("blind_review_headings.md", ["We thank", "We have added"]),
        ("bold_letter.md", ["**We have shortened", "**We thank", "**The figure", "**Fixed.**", ""]),
        ("short_reply.md", ["We have added", "Thanks."]),
    ],
)
def test_files_as_people_save_them(names, expected):
    links = list_links(*(FILES / name for name in names.split()))
    assert [text[: len(prefix) or None] for text, prefix in zip(links, expected, strict=True)] == expected


@pytest.mark.parametrize(
    ("name", "letter", "expected"),
    [
        (
            "a.txt",
            "1. Why?\nResponse: So.\n1. First.\n2. Second.\n2. How?\n3. When?\nResponse: Now.",
            ["Response: So.\n1. First.\n2. Second.", "", "Response: Now."],
        ),
        ("a.txt", "Why?\nResponse: So.\nHow?\nResponse: Thus.", ["Response: So.", "Response: Thus."]),
        ("a.txt", "Q1: Why?\nA1: So.\n\nAnd more.\nQ2: How?", ["A1: So.\n\nAnd more.", ""]),
        ("a.md", "*Why?*\n\nReply: So.\n\nAnd more.\n\n*How?*\n\nReply:", ["Reply: So.\n\nAnd more.", ""]),
        ("a.md", "# Rebuttal\n\n> Why?\n\n### Details\n\n> How?\n\nThus.", ["", "Thus."]),
        ("a.tex", "\\RC{Why?}\n\\AR{So.}\n\\RC{How?}", ["\\AR{So.}", ""]),
        (
            "a.tex",
            "Why?\n\n{\\color{blue} So.}\n\nHow?\n\n\\textcolor{blue}{Thus.}",
            ["{\\color{blue} So.}", "\\textcolor{blue}{Thus.}"],
        ),
        ("a.md", "Response to Reviewer 2\n\n*Why?*\n\nSo.", ["So."]),
        ("a.tex", "\\RC{It drifts.\n\nWhy?}\n\\AR{So.}", ["\\AR{So.}"]),
        ("a.csv", "comment,response\nWhy?,✓\nHow?,# runs is 5\nWhen?,", ["✓", "# runs is 5", ""]),
    ],
)
def test_letters(write_files, name, letter, expected):
    assert list_links(*write_files({name: letter})) == expected


@pytest.mark.parametrize(
    "text",
    [
        (FILES / "pdf_text_letter.txt").read_text("utf-8"),
        (FILES / "draft_review.md").read_text("utf-8"),
        (FILES / "skeleton_review.md").read_text("utf-8"),
        "The paper is slow.\n\n> We have added noise to each layer.\n\nWhy? Please explain.",
        "**The survey is short.**\n\nIt has one season.\n\n**Units are missing.**\n\nAdd them.",
        "Why is it slow?\n\nWe agree, and have fixed it.",
        "Why?\nResponse: So.\nOne paragraph.\nAnother.\nResponse: Thus.",
        "1. Why?\nResponse: So.\nUnnumbered.\nResponse: Thus.",
    ],
    ids=lambda text: text[:25],
)
def test_one_file_without_marked_sides_is_refused(write_files, text):
    [path] = write_files({"a.md": text})
    with pytest.raises(ArgevalError, match="--no-reply"):
        mine(path)
    assert mine(path, no_reply=True).documents[0].reply is None


def test_ticked_list_items_are_points():
    assert [point.text[:5] for point in mine(FILES / "task_list.md", no_reply=True).points["task_list"]][:3] == [
        "- [x]",
        "- [ ]",
        "- [ ]",
    ]


def test_a_list_item_keeps_its_formula_and_nested_items(write_files):
    item = "1. It assumes\n$$\na = b\n$$\nwhich fails:\n   - for a\n   - for b\n\nSo the bound is void."
    points = mine(*write_files({"a.md": f"Weaknesses:\n{item}\n2. Too slow."}), no_reply=True).points["a"]
    assert [point.text for point in points] == [item, "2. Too slow."]


def test_text_without_structure_gets_the_prediction_of_an_evaluation(write_files, sample_miner):
    rows = [{part["role"]: " ".join(part["lines"]) for part in document["passages"]} for document in SAMPLE.test()]
    compared_count = 0
    for pair in mine(*write_files({"a.json": json.dumps(rows)})).documents:
        document = pair.to_document()
        review = document["passages"][0]
        if (
            pair.pairs
            and all(link.source == "model" for link in pair.pairs)
            and sample_miner.tag([review]) == [review["tags"]]
        ):
            review["arguments"] = sample_miner.assess(document).points
            assert sample_miner.pair([document]) == [document["pairs"]]
            compared_count += 1
    assert compared_count >= 3
