"""Dividing text, Markdown and LaTeX files into reviews and replies, by their headings, labels and styles only."""

import re
from collections import Counter
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from harness_ext.commands.mine.alignment import (
    MAX_CHARACTERS,
    RESPONSE_LABEL,
    Batch,
    InvalidReviewError,
    Turn,
    get_list_mark,
    get_section,
    is_title,
    parse_labels,
)
from harness_ext.commands.mine.text import Paragraph, split_paragraphs
from harness_ext.corpora.mined import LeftOut
from harness_ext.errors import ArgevalError
from harness_ext.files import read_text

MAX_REVIEWS = 50
"""The most reviews in one text file. Each stores the whole text, so that its offsets point into the file."""
MIN_UNNAMED_SENTENCES = 4
"""Text above the first reviewer's heading is a review if it has this many sentences, and is left out otherwise."""
GENERAL = "all reviewers"
UNMARKED = "it is neither a comment nor a response"

_REVIEWER_HEADING = re.compile(
    r"""\W*
    (?i:(?:authors?\W?s?\W?\s)? (?:responses?|repl(?:y|ies)|answers?|rebuttal|comments?|reports?)?\s?
        (?:to|from|of|by|for)?\s? (?:(?:the|anonymous|official|blind)\s)*
        (?:review\s(?:of|for)\s(?:submission|paper)\W{0,2}\d+\sby\s)?)
    (?: (?i:(?:anon)?(?:review(?:er)?|referee)(?:\sreport)?)
        (?:\W{1,3}|(?=\d)) (?P<name>\d{1,5}[A-Z]?|[A-Z]|(?![a-zA-Z][a-z]{3}\b)[a-zA-Z\d]{4}|(?<=by\sReviewer\s)\w+)\b
      | R(?P<number>\d{1,2})(?=\W*$)
      | (?P<role>(?i:(?:associate\s|handling\s)?editor|meta.?review(?:er)?)))
    (?:\W?s)? (?i:\s?\([^()]*\)|\scomments?|\sreport)?           # "Reviewer #3 (Remarks to the Author)"
    (?:\W*$ | (?P<text>(?i:,?\s(?:comment|point)\s[\d.]+)?:.+))  # "Reviewer 1: The paper…"
    """,
    re.X,
)
_GENERAL_HEADING = re.compile(r"\W*(?:(?:general|global|common) (?:response|reply)|(?:\w+ )?to all)\b.{0,30}", re.I)
_LETTER_TITLE = re.compile(
    r"\W*(?:authors?\W?s?\W? |point.by.point )?(?:responses?|repl(?:y|ies)|answers|rebuttal)\b(?!:).{0,60}", re.I
)
_ITEM_NUMBER = r"\(?(?P<number>\d{1,2})[.)] "
_COMMENT_LABEL = re.compile(
    r"[\W\d]{0,6}(?:(?:reviewer|referee)\W?s?[ #\d,]{0,5})?(?:major |minor )?"
    r"(?:comment|point|question|concern|remark|reviewer|referee|RC|Q|C|R\d[.-][CQW]?)[ #]*[\d.a-e]{0,6} ?(?:[:\])]|$)",
    re.I,
)

Sections = dict[str, list[Paragraph]]
"""The paragraphs under each reviewer's heading. The key "" has those above the first heading."""
Sides = list[bool | None]
"""For each paragraph of a letter: True in a response, False in a comment, None if nothing marks its side."""


def read_two_files(batch: Batch, review_path: Path, review_text: str, reply_path: Path | None) -> None:
    """Add the reviews in `review_text` to `batch`, each with its part of the file at `reply_path`, if there is one."""
    reply_text = read_text(reply_path, 4 * MAX_CHARACTERS) if reply_path else ""
    reviews = _split_sections(review_path, _read_paragraphs(batch, review_path, review_text))
    replies = _split_sections(reply_path, _read_paragraphs(batch, reply_path, reply_text)) if reply_path else {}
    if len(reviews) > 1 and sum(len(paragraph.sentences) for paragraph in reviews.get("", [])) < MIN_UNNAMED_SENTENCES:
        _leave_out(batch, f"{review_path}, the opening", "it precedes the first review", reviews.pop("", []))

    addressed = replies.keys() - {"", GENERAL}
    if len(reviews) == 1 and (not addressed or ("" in reviews and len(addressed) == 1)):
        replies[next(iter(reviews))] = replies.pop("", []) + replies.pop(next(iter(addressed), ""), [])
    elif addressed & reviews.keys():
        for name in sorted(addressed - reviews.keys()):
            _leave_out(batch, f"{reply_path}, the response to {name}", "there is no such review", replies.pop(name))
    own = {name: replies.pop(name, []) for name in reviews if name or len(reviews) == 1}
    general = [replace(paragraph, is_general=True) for section in replies.values() for paragraph in section]
    for name, review in reviews.items():
        reply = sorted(own.get(name, []) + general, key=lambda paragraph: paragraph.sentences[0].start)
        try:
            batch.add_review((review_text, reply_text), review, reply, **_get_fields(review_path, name, len(reviews)))
        except InvalidReviewError as error:
            _leave_out(batch, f"{review_path}, {name}".strip(", "), str(error), review + own.get(name, []))


def read_letter(batch: Batch, path: Path, text: str) -> None:
    """Add the point-by-point letter `text` to `batch`. Raises ArgevalError if nothing marks its two sides."""
    paragraphs = _read_paragraphs(batch, path, text)
    has_title = any(_LETTER_TITLE.fullmatch(paragraph.text) for paragraph in paragraphs[:3])
    if paragraphs and _LETTER_TITLE.fullmatch(paragraphs[0].text) and not _REVIEWER_HEADING.match(paragraphs[0].text):
        _leave_out(batch, f"{path}, the title", UNMARKED, [paragraphs.pop(0)])
    sections = _split_sections(path, paragraphs)
    if any(_is_response_label(paragraph) for section in sections.values() for paragraph in section):
        method, sides = "labels mark the responses", {name: _find_sides_by_labels(sections[name]) for name in sections}
    else:
        method, sides = _find_sides_by_style(sections, has_title)
    if not method or not all(len(sides[name]) == len(sections[name]) for name in sides):
        cause = "nothing marks where each labelled response ends" if method else "nothing marks its two sides"
        raise ArgevalError(
            f"{path} cannot be read as a point-by-point letter: {cause}. To read it as a review without a reply, add "
            '--no-reply. Otherwise give the reply as a second file, or start each turn with "Comment:" or "Response:".'
        )

    turns_by_name: dict[str, list[Turn]] = {}
    for name, section in sections.items():
        turns, unmarked = _group_turns(section, sides.get(name, [None] * len(section)))
        if name in ("", GENERAL) and len(sections) > 1 and not any(response for _, response in turns):
            turns, unmarked = [], section
        _leave_out(batch, f"{path}, {name or 'the opening'}", UNMARKED, unmarked)
        turns_by_name |= {name: turns} if turns else {}
    for name, turns in turns_by_name.items():
        notes = [f"Read as a point-by-point letter in which {method}."]
        batch.add_turns(text, turns, "letter", notes=notes, **_get_fields(path, name, len(turns_by_name)))


def _read_paragraphs(batch: Batch, path: Path, text: str) -> list[Paragraph]:
    if len(text) > MAX_CHARACTERS:
        raise ArgevalError(f"{path} is over the limit of {MAX_CHARACTERS:,} characters. Split it.")
    paragraphs, comments = split_paragraphs(text, is_latex=path.suffix.lower() == ".tex")
    batch.left_out += [LeftOut(str(path), "LaTeX comments", "\n".join(comments))] if comments else []
    return paragraphs


def _split_sections(path: Path, paragraphs: list[Paragraph]) -> Sections:
    sections: Sections = {}
    name = ""
    for paragraph in paragraphs:
        if heading := _REVIEWER_HEADING.match(paragraph.text):
            name = heading["name"] or heading["number"] or heading["role"].capitalize()
            if not heading["text"]:
                continue
        elif _GENERAL_HEADING.fullmatch(paragraph.text):
            name = GENERAL
        sections.setdefault(name, []).append(paragraph)
    if len(sections) > MAX_REVIEWS + 1:
        raise ArgevalError(f"{path} has over {MAX_REVIEWS} reviews. Split it, or give them as rows of a CSV file.")
    return sections


def _get_fields(path: Path, name: str, review_count: int) -> dict[str, str]:
    review_id = f"{path.stem}/{name}" if name and review_count > 1 else path.stem
    return {"id": review_id, "submission": path.stem, "reviewer": name}


def _leave_out(batch: Batch, location: str, reason: str, paragraphs: list[Paragraph]) -> None:
    if text := "\n".join(" ".join(sentence.text for sentence in paragraph.sentences) for paragraph in paragraphs):
        batch.left_out.append(LeftOut(location, reason, text))


def _is_response_label(paragraph: Paragraph) -> bool:
    return "reply" in paragraph.styles or bool(RESPONSE_LABEL.match(paragraph.text))


def _is_comment_label(paragraph: Paragraph) -> bool:
    has_label = "review" in paragraph.styles or _COMMENT_LABEL.match(paragraph.text) or parse_labels(paragraph.text)[0]
    return bool(has_label) and not _is_response_label(paragraph)


def _find_sides_by_labels(section: list[Paragraph]) -> Sides:
    """Assign sides where the responses have labels. Returns an empty list if the end of a response is ambiguous.

    A response ends at a comment's label, or else at a paragraph that is marked as the preceding comment was.
    """
    has_comment_labels = any(map(_is_comment_label, section))
    sides: Sides = []
    comment: list[Paragraph] = []
    response: list[Paragraph] = []
    for paragraph in section:
        if _is_response_label(paragraph):
            if response and not has_comment_labels and (between := response[1 + is_title(response[0]) :]):
                if len(between) > 1 or _get_marks(comment):
                    return []
                sides[-1], comment = False, between  # the only paragraph between two responses
            response = [paragraph]
        elif not response:
            comment.append(paragraph)
        elif (
            _is_comment_label(paragraph)
            or get_section(paragraph.text)
            or (not has_comment_labels and _starts_next_comment(paragraph, comment, response))
        ):
            comment, response = [paragraph], []
        else:
            response.append(paragraph)
        sides.append(bool(response))
    first_comment = next((index for index, paragraph in enumerate(section) if _get_marks([paragraph])), 0)
    return [None] * first_comment + sides[first_comment:] if not any(sides[: first_comment + 1]) else sides


def _get_marks(paragraphs: list[Paragraph]) -> set[str]:
    """Return the labels, list marks and styles by which `paragraphs` are set apart from plain text."""
    return {
        mark
        for paragraph in paragraphs
        for mark in (
            "label" * _is_comment_label(paragraph),
            get_list_mark(paragraph.text),
            *paragraph.styles - {"heading"},
        )
        if mark
    }


def _starts_next_comment(paragraph: Paragraph, comment: list[Paragraph], response: list[Paragraph]) -> bool:
    if "heading" in paragraph.styles or (not is_title(response[0]) and response[0].styles - paragraph.styles):
        return True
    numbers = [int(item["number"]) for paragraph in comment if (item := re.match(_ITEM_NUMBER, paragraph.text))]
    if numbers and (item := re.match(_ITEM_NUMBER, paragraph.text)):  # the response may have a numbered list too
        own_count = sum(bool(re.match(_ITEM_NUMBER, paragraph.text)) for paragraph in response)
        return int(item["number"]) == numbers[-1] + 1 != own_count + 1
    first_marks = next((marks for paragraph in comment if (marks := _get_marks([paragraph]))), set())
    return not first_marks.isdisjoint(_get_marks([paragraph]))


def _find_sides_by_style(sections: Sections, has_title: bool) -> tuple[str, dict[str, Sides]]:
    """Assign sides by the most frequent style of whole paragraphs. Returns a description and the sides, or "".

    The order tells which side has the style: each reviewer's section starts with a comment and ends with a response.
    A review's own subheadings and quotations of the paper look similar, so those orders need further evidence.
    """
    named = {name: section for name, section in sections.items() if name not in ("", GENERAL)} or sections
    bodies = [
        [paragraph for paragraph in section if not is_title(paragraph) or _is_comment_label(paragraph)]
        for section in named.values()
    ]
    counts = Counter(style for body in bodies for paragraph in body for style in sorted(paragraph.styles))
    if not counts:
        return "", {}
    [(style, _)] = counts.most_common(1)
    runs = [
        [is_styled for is_styled, _ in groupby(style in paragraph.styles for paragraph in body)]
        for body in bodies
        if body
    ]
    first_sides = {section[0] for section in runs if section[0] != section[-1]}
    turn_count = sum(section.count(True) for section in runs)
    has_form = any(
        get_section(paragraph.text) and not paragraph.styles - {"heading"}
        for part in named.values()
        for paragraph in part
    )
    is_reply, is_repeated = first_sides == {False}, turn_count > 1 and not has_form
    if style == "quote":
        is_certain = not is_reply and any(len(section) > 1 for section in runs) and (has_title or is_repeated)
    else:
        is_certain = len(first_sides) == 1 and (has_title or (is_repeated and is_reply))

    sides: dict[str, Sides] = {name: [] for name in named}
    for name, section in named.items():
        for paragraph in section:
            is_inside_response = sides[name][-1:] == [True] and style != "quote" and paragraph.styles == {"quote"}
            is_heading = is_title(paragraph) and not _is_comment_label(paragraph)
            sides[name].append(is_inside_response or (not is_heading and (style in paragraph.styles) == is_reply))
    description = f"the {'responses' if is_reply else 'comments'} have the style “{style}”"
    return description if is_certain else "", sides


def _group_turns(section: list[Paragraph], sides: Sides) -> tuple[list[Turn], list[Paragraph]]:
    """Return the turns of a `section`, and the paragraphs before its first comment.

    A title, a label or the next item of a list starts a new comment, so a comment without a response stays separate.
    """
    turns: list[Turn] = []
    unmarked = []
    for paragraph, is_response in zip(section, sides, strict=True):
        if is_response is None or (is_response and not turns):
            unmarked.append(paragraph)
        elif is_response:
            turns[-1][1].append(paragraph)
        elif not turns or turns[-1][1] or _starts_new_point(paragraph, turns[-1][0]):
            turns.append(([paragraph], []))
        else:
            turns[-1][0].append(paragraph)
    return turns, unmarked


def _starts_new_point(paragraph: Paragraph, comment: list[Paragraph]) -> bool:
    first = comment[0]
    if _is_comment_label(paragraph) or is_title(paragraph) or get_section(first.text):
        return True
    mark, first_mark = get_list_mark(paragraph.text), get_list_mark(first.text)
    if _is_comment_label(first) or paragraph.indent > first.indent:
        return False
    if first_mark or comment[-1].text.endswith(":"):
        return mark == first_mark and bool(mark)
    return bool(mark and not get_list_mark(comment[-1].text)) or bool(paragraph.styles and paragraph.follows_blank_line)
