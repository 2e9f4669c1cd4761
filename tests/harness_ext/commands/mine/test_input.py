import json
from pathlib import Path

import pytest

from harness_ext import ArgevalError
from harness_ext.commands.mine import read_input

FILES = Path(__file__).parent / "files"
REVIEW, REPLY = 'Why "so", then?\nToo slow; fix it.', "Because."
CSV = 'id,review,reply\na,"Why ""so"", then?\nToo slow; fix it.",Because.\nb,Alone.,\n'
EXPECTED = [("a", REVIEW, REPLY), ("b", "Alone.", None)]


def get_pairs(batch):
    return [thread.pair for thread in batch.threads]


def read_pairs(*paths, **options):
    return get_pairs(read_input(*paths, **options))


def read_texts(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    pairs = read_pairs(path, no_reply=isinstance(content, str) and content.startswith(("Word", "xx")))
    return [(pair.id, pair.review.text, pair.reply and pair.reply.text) for pair in pairs]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("a.txt", CSV.replace("reply", "Author's response").encode("utf-16")),
        (
            "a.txt",
            json.dumps({"data": [{"id": "a", "review": REVIEW, "rebuttal": [REPLY]}, {"id": "b", "review": "Alone."}]}),
        ),
        (
            "a.CSV",
            "\ufeffOur reviews, 2026\n\n"
            + CSV.replace("id,review,reply", "ID, Review ,Rebuttal").replace("\n", "\r\n")
            + ",,\r\n",
        ),
        ("a.csv", 'sep=;\nid;review;reply\na;"Why ""so"", then?\nToo slow; fix it.";Because.\n\nb;Alone.\n'),
        (
            "a.jsonl",
            json.dumps({"id": "a", "Review": REVIEW, "reply": REPLY})
            + '\n\n{"id": "b", "review": "Alone.", "reply": null}',
        ),
        ("a.json", json.dumps([{"id": "a", "review": REVIEW, "reply": REPLY}, {"id": "b", "review": "Alone."}])),
    ],
)
def test_tables_and_json(tmp_path, name, content):
    assert read_texts(tmp_path, name, content) == EXPECTED


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("shape", ["list", "notes", "lines", "nested"])
def test_openreview(tmp_path, version, shape):
    def make_note(name, parent, kind, signer, date, **content):
        invitation = f"V/Paper1/-/{kind}"
        fields = {"invitation": invitation, "content": content}
        if version == 2:
            fields = {"invitations": [invitation], "content": {key: {"value": value} for key, value in content.items()}}
        return {
            "id": name,
            "forum": "f",
            "replyto": parent,
            "signatures": [f"V/Paper1/{signer}"],
            "cdate": date,
            **fields,
        }

    notes = [
        make_note("f", None, "Submission", "Authors", 0, abstract="We do things."),
        make_note(
            "r",
            "f",
            "Official_Review",
            "Reviewer_1",
            1,
            summary="It sorts.",
            weaknesses="Too slow.",
            rating="6: accept",
            soundness="3 good",
            presentation=3,
        ),
        make_note("second", "first", "Official_Comment", "Authors", 3, comment="Part two."),
        make_note("first", "r", "Rebuttal", "Authors", 2, title="Reply (1/2)", rebuttal="Part one."),
        make_note("thanks", "second", "Official_Comment", "Reviewer_1", 4, comment="I raise my score."),
        make_note("general", "f", "Official_Comment", "Authors", 5, comment="To all of you."),
        make_note("s", "f", "Official_Review", "Reviewer_2", 1, review="Fine work."),
        make_note("m", "f", "Meta_Review", "Area_Chair", 9, metareview="Accept it."),
    ]
    shapes = {"list": notes, "notes": {"notes": notes}, "nested": [notes[0] | {"details": {"replies": notes[1:]}}]}
    name, content = (
        ("a.json", json.dumps(shapes[shape])) if shape in shapes else ("a.jsonl", "\n".join(map(json.dumps, notes)))
    )
    to_all = "## Response to all reviewers\n\nTo all of you."
    assert read_texts(tmp_path, name, content) == [
        (
            "r",
            "## Summary\n\nIt sorts.\n\n## Weaknesses\n\nToo slow.",
            f"## Reply (1/2)\n\nPart one.\n\nPart two.\n\n{to_all}",
        ),
        ("s", "Fine work.", to_all),
    ]
    left_out = {item.text for item in read_input(tmp_path / name).left_out}
    assert left_out == {"We do things.", "I raise my score.", "Accept it."}


def test_openreview_form_fields_and_a_forum_post_that_names_its_reviewer(write_files):
    def make_note(name, kind, signer, **content):
        return {
            "id": name,
            "forum": "f",
            "replyto": "f",
            "invitation": kind,
            "signatures": [signer],
            "content": content,
        }

    notes = [
        make_note(
            "r", "Review", "Reviewer_xK3p", overall_assessment="The method is too slow.", boxes=["I agree to it."]
        ),
        make_note("s", "Review", "Reviewer_9aQz", overall_assessment="3 = Good: it is sound.", weaknesses="Too slow"),
        make_note("a", "Comment", "Authors", title="Response to Reviewer xK3p", response="It is fast now."),
    ]
    first, second = read_pairs(*write_files({"a.json": json.dumps({"f": notes})}))
    assert (first.review.text, first.reply.sentences[-1].text) == ("The method is too slow.", "It is fast now.")
    assert (second.review.text, second.reply) == ("## Weaknesses\n\nToo slow", None)
    assert [item.what for item in first.left_out + second.left_out] == ["Boxes", "Overall assessment"]


@pytest.mark.parametrize(
    ("name", "last_sentences"),
    [
        ("two_reviews.txt", {"two_reviews/7A": None, "two_reviews/7B": None}),
        ("general_response.json", {"rev1": "The uncertainty is about two points."}),
        ("forum_rebuttal.json", {"R": "We added a second dataset and timings."}),
        ("named_authors.json", {"rev1": "The uncertainty is about two points."}),
        ("null_dates.json", {"R": "Part two."}),
        ("review_as_comment.json", {"rev1": None, "rev2": "The uncertainty is about two points."}),
        ("position_paper.json", {"R": None}),
        ("note_without_content.json", {"R": "We added one."}),
        ("papers_with_notes.json", {"rF": None, "rG": None}),
        ("flat.jsonl", {"rev1": None}),
        ("excel.csv", {"P7/R1": "We tuned the naïve baseline, and it is still worse.", "P8/R1": None}),
    ],
)
def test_each_review_is_found_with_its_reply(name, last_sentences):
    batch = read_input(FILES / name, no_reply=name.endswith(".txt"))
    assert {pair.id: pair.reply and pair.reply.sentences[-1].text for pair in get_pairs(batch)} == last_sentences
    assert batch.left_out == []


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("form_review.txt", ["Ethics Flag", "Rating", "Confidence", "Code Of Conduct"]),
        ("ticked_boxes.json", ["Knowledge of paper", "Impact of knowledge of paper"]),
    ],
)
def test_a_forms_fields_are_named_as_left_out(name, fields):
    [pair] = read_pairs(FILES / name, no_reply=name.endswith(".txt"))
    assert [item.what for item in pair.left_out] == fields
    assert not {item.text for item in pair.left_out} & {sentence.text for sentence in pair.review.sentences}


def test_a_bad_row_or_a_repeated_id_does_not_stop_the_batch(write_files):
    rows = "paper,id,review,mood\nA,R1,Why?,glad\nB,R1,How?\nB,R1,When?\nB,R2,---\nB,R3,One, two,Three\n"
    batch = read_input(*write_files({"a.csv": rows}))
    assert [pair.id for pair in get_pairs(batch)] == ["A/R1", "B/R1", "B/R1 (2)"]
    assert sorted(item.what.partition(", ")[2] for item in batch.left_out) == ["line 5 (id R2)", "line 6"]
    assert [(item.what, item.text) for item in batch.threads[0].pair.left_out] == [("mood", "glad")]


@pytest.mark.parametrize("heading", ["## Reviewer {}", "----- REVIEW {} -----", "Referee #{} (Remarks to the Author):"])
def test_several_reviews_get_their_own_replies_and_the_general_one(write_files, heading):
    reviews = f"Paper 7\n{heading.format(1)}\nWhy?\n{heading.format(2)}\nReviewer 1 is right. How?"
    replies = "To all.\n\n**Response to Reviewer 2**\n\nLike so.\n\n# Reviewer 3\nNo."
    batch = read_input(*write_files({"r.txt": reviews, "a.md": replies}))
    assert [[side["lines"] for side in pair.to_document()["passages"]] for pair in get_pairs(batch)] == [
        [["Why?"], ["To all."]],
        [["Reviewer 1 is right.", "How?"], ["To all.", "Like so."]],
    ]
    assert [item.text for item in batch.left_out] == ["Paper 7", "No."]


@pytest.mark.parametrize("reply", ["", " \n\n"])
def test_an_empty_reply_file_means_no_reply(write_files, reply):
    [pair] = read_pairs(*write_files({"r.md": "Why?", "a.md": reply}))
    assert pair.reply is None


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.md", " \n", "is empty"),
        ("a.pdf", b"%PDF\n\x81\xfe", "not a text file"),
        ("a.txt", "a\n\0", "not a text file"),
        ("a.txt", "Word. " * 2000, "over the limit"),
        ("a.txt", "x" * 10**6, "over the limit"),
        ("a.csv", "name,text\nAda,Why?", "the keys name, text"),
        ("a.csv", "review\n", "has no review"),
        ("a.csv", CSV + 'c,"Open\n', "line 5: .*double quotes"),
        ("a.jsonl", '{"review": null}', "line 1: the review has no text"),
        ("a.jsonl", '\n{"review"', "line 2: not valid JSON"),
        ("a.jsonl", (FILES / "papers_with_reviews.jsonl").read_text(), "the keys forum_id, reviews, rebuttal_dial"),
        ("a.tex", "{" * 10**4, "nothing marks"),
        ("a.json", "[" * 10**5, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_are_named_with_line_and_cause(tmp_path, name, content, message):
    with pytest.raises(ArgevalError, match=f"{name}.*{message}"):
        read_texts(tmp_path, name, content)


def test_a_lone_surrogate_becomes_a_question_mark(tmp_path):
    content = json.dumps({"id": "a\ud83d", "review": "Why\ud83d", "\ud83d": 1})
    assert read_texts(tmp_path, "a.json", content) == [("a?", "Why?", None)]


def test_a_note_whose_id_is_an_object_is_still_read(tmp_path):
    note = {"id": {"value": "r"}, "forum": "F", "invitation": "V/-/Official_Review", "content": {"review": "Why?"}}
    assert [review for _, review, _ in read_texts(tmp_path, "a.json", json.dumps([note]))] == ["Why?"]
