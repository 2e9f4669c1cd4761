"""Reading reviews from tables, JSON and OpenReview exports (API v1 and v2)."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness_ext.commands.mine.alignment import (
    FORM_FIELD,
    FORM_VALUE,
    MAX_CHARACTERS,
    Batch,
    InvalidReviewError,
    Turn,
    get_section,
)
from harness_ext.commands.mine.text import ALPHANUMERIC, Paragraph, split_paragraphs
from harness_ext.corpora.mined import LeftOut, Sentence
from harness_ext.records import TableLayout, detect_table_layout, read_csv_rows

MAX_DEPTH = 8
"""The nesting depth to which reviews are searched for."""

_KEYS = {
    "comment": r"(?:reviewers?_?s?_|referee_)?comments?",
    "review": r"(?:main_|official_|full_)?review(?:_text|_body)?|referee_report"
    r"|summary|strengths|weaknesses|questions|limitations",
    "reply": r"(?:authors?_?s?_|our_|general_)?(?:reply|replies|rebuttals?|responses?|answer)(?:_text|_?\d)?",
    "id": r"(?:review_)?id",
    "submission": r"(?:submission|paper|forum|manuscript)(?:_id)?",
    "title": r"(?:paper_|submission_)?title",
    "number": r"(?:paper|submission)_(?:number|no)|number",
    "reviewer": r"(?:reviewer|referee)(?:_id|_name|_number)?",
}
_KEY = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _KEYS.items()))
_WRAPPER_KEY = re.compile(r"\w*(?:reviews|notes|data|papers|results|items)", re.I)
_NOTE_METADATA = re.compile(
    r"id|forum|replyto|number|\w*date|(?:parent_?)?invitations?|signatures?|.*readers|writers|details.*|domain|license"
    r"|version|original|referent|notes|replies"
)

Record = tuple[str, Any]
"""A location, such as "a.csv, line 3", and the value that was read there."""


@dataclass
class _Note:
    """An OpenReview post. `kind` has the last part of each invitation, and `signer` the last part of the signature."""

    id: str
    forum: str
    parent: str
    kind: str
    signer: str
    date: float
    number: str
    content: dict[str, Any]

    @property
    def location(self) -> str:
        return f"{self.kind.partition(' ')[0] or 'note'} {self.id}" + f" by {self.signer}" * bool(self.signer)

    @property
    def is_paper(self) -> bool:
        return self.id == self.forum or (not self.parent and "submission" in self.kind)

    @property
    def is_review(self) -> bool:
        """A reviewer's comment on the paper counts too, since late reviews are often posted so."""
        is_late = self.parent == self.forum and re.fullmatch(r"(?i)(?:anon)?reviewer_?\w*", self.signer)
        is_invited = re.search(r"(?<!meta)(?<!meta_)(?<!ethics_)review\b", self.kind) and self.signer != "Authors"
        return not self.is_paper and bool(is_late or is_invited)

    @property
    def text(self) -> str:
        title = _format_value(self.content.get("title"))
        return _format_value([title and f"## {title}", *(self.content[key] for key in self.content if key != "title")])


@dataclass
class RecordReader:
    """Collects the reviews in rows and objects, however they are nested, and adds them to `batch`."""

    batch: Batch
    other_keys: dict[str, None] = field(default_factory=dict)
    """The keys of the objects that hold no review, for an error message."""
    _forums: dict[str, dict[str, _Note]] = field(default_factory=lambda: defaultdict(dict))
    _comments: dict[tuple[tuple[str, str], ...], list[tuple[str, str]]] = field(default_factory=dict)
    _row_count: int = 0

    def read_records(self, records: Iterable[Record], default_id: str) -> None:
        """Add the reviews in `records`. Rows of comments that name no reviewer form the review `default_id`."""
        for location, value in records:
            self._read_value(location, value, {}, depth=0)
        for fields, rows in self._comments.items():
            self._add_comments(rows, **_complete_fields(dict(fields), default_id))
        for notes in self._forums.values():
            self._read_forum(notes)

    def _read_value(self, location: str, value: Any, inherited: Mapping[str, Any], depth: int) -> None:
        """`inherited` has fields of the enclosing objects, such as the paper's title or a rebuttal to all reviews."""
        if isinstance(value, list) and depth < MAX_DEPTH:
            for number, item in enumerate(value, 1):
                self._read_value(f"{location}, item {number}", item, inherited, depth + 1)
            return
        if not isinstance(value, dict) or depth >= MAX_DEPTH:
            self._leave_out(location, "not a review", _format_value(value))
            return
        record = {_normalize_key(key): child for key, child in value.items()}
        nested = {key: child for key, child in value.items() if _has_objects(child) and not _is_rebuttal(key, child)}
        own = {_normalize_key(key): child for key, child in value.items() if key not in nested}
        if _is_note(record):
            nested = {key: child for key, child in nested.items() if key not in ("id", "content")}
            note = _parse_note({key: child for key, child in record.items() if key not in map(_normalize_key, nested)})
            if record.get("ddate"):
                self._leave_out(note.location, "deleted", note.text)
            else:
                self._forums[note.forum or note.id * note.is_paper][note.id] = note
        elif {"review", "comment"} & set(map(_get_field, own)) and not any("review" in key.lower() for key in nested):
            self._read_row(location, record, inherited)
            return
        else:
            self.other_keys |= dict.fromkeys(value)
            known = {"paper" if key == "id" else key: child for key, child in own.items() if nested and _get_field(key)}
            unknown = {key: child for key, child in own.items() if not (nested and _get_field(key))}
            self._leave_out(location, f"no review in {', '.join(unknown)}", _format_value(unknown))
            inherited = {**inherited, **known}
        for key, child in nested.items():
            paper = {} if _WRAPPER_KEY.fullmatch(key) else {"paper": key}
            self._read_value(f"{location}, {key}", child, {**paper, **inherited}, depth + 1)

    def _read_row(self, location: str, record: dict[str, Any], inherited: Mapping[str, Any]) -> None:
        cells: dict[str | None, dict[str, Any]] = defaultdict(dict)
        for key, value in {**inherited, **record}.items():
            cells[_get_field(key)][key] = value
        names = ("id", "submission", "title", "number", "reviewer")
        fields = {name: _format_value(list(cells[name].values())[-1:]) for name in names}
        location += f" (id {fields['id']})" * bool(fields["id"])
        left_out = [
            LeftOut(key, "an unknown column", text) for key in cells[None] if (text := _format_value(record[key]))
        ]
        reply = _format_value({key: value for key, value in cells["reply"].items() if key in record})
        general = _format_value({key: value for key, value in cells["reply"].items() if key not in record})
        # Without a column of responses, "comments" is a whole review.
        if not cells["review"] and not general and (cells["reply"] or "comments" not in "".join(cells["comment"])):
            if (
                ALPHANUMERIC.search(comment := _format_value(cells["comment"]))
                and len(comment + reply) < MAX_CHARACTERS
            ):
                self._comments.setdefault(tuple(fields.items()), []).append((comment, reply))
                self.batch.left_out += left_out
            else:
                self._leave_out(location, "the comment has no text, or is too long", _format_value(record))
            return
        self._row_count += 1
        review, form_fields = _join_review_fields(cells["review"] | cells["comment"], is_form=False)
        fields = _complete_fields(fields, str(self._row_count))
        self._add_review(location, review, reply, general, left_out=left_out + form_fields, **fields)

    def _add_review(self, location: str, review: str, reply: str, general: str, **fields: Any) -> None:
        """Add a `review` with its own `reply` and the `general` response, or list it as left out."""
        source = _format_value([reply, general and f"## Response to all reviewers\n\n{general}"])
        try:
            if max(len(review), len(source)) > MAX_CHARACTERS:
                raise InvalidReviewError(f"over the limit of {MAX_CHARACTERS:,} characters")
            review_paragraphs, reply_paragraphs = (self._split_text(location, text) for text in (review, reply))
            for paragraph in self._split_text(location, source[len(reply) :], len(reply)):
                paragraph.is_general = True
                reply_paragraphs.append(paragraph)
            self.batch.add_review((review, source), review_paragraphs, reply_paragraphs, **fields)
        except InvalidReviewError as error:
            self.batch.left_out.append(LeftOut(location, str(error), _format_value([review, reply])[:MAX_CHARACTERS]))

    def _add_comments(self, rows: list[tuple[str, str]], **fields: str) -> None:
        """Add one reviewer's `rows` of a comment and a response. Their cells are joined into one source text."""
        turns: list[Turn] = []
        offset = 0
        for row in rows:
            turns.append(([], []))
            for paragraphs, cell in zip(turns[-1], row, strict=True):
                paragraphs += self._split_text(fields["id"], cell, offset)
                if cell and not paragraphs:  # a cell such as "✓" has no sentence, and is not empty
                    paragraphs.append(Paragraph([Sentence(offset, offset + len(cell), text=cell)], cell))
                offset += len(cell) + 2
        self.batch.add_turns("\n\n".join(cell for row in rows for cell in row), turns, "table", **fields)

    def _split_text(self, location: str, text: str, offset: int = 0) -> list[Paragraph]:
        paragraphs, comments = split_paragraphs(text, offset=offset) if text else ([], [])
        self._leave_out(location, "LaTeX comments", "\n".join(comments))
        return paragraphs

    def _leave_out(self, location: str, reason: str, text: str) -> None:
        self.batch.left_out += [LeftOut(location, reason, text)] if ALPHANUMERIC.search(text) else []

    def _read_forum(self, notes: dict[str, _Note]) -> None:
        """Add each review among one paper's `notes`, with the authors' posts below it and to the whole forum."""
        paper = next((note for note in notes.values() if note.is_paper), None)
        reviews = {note.id: note for note in notes.values() if note.is_review}
        own, general = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for note in sorted(notes.values(), key=lambda note: note.date):
            if note.is_review or (note is paper and note.content.keys() == {"title"}):
                continue
            ancestors = _get_ancestors(note, notes)
            if note is paper or not _is_by_authors(note, paper):
                self._leave_out(note.location, "neither a review nor the authors' reply", note.text)
            elif review := next((ancestor for ancestor in ancestors if ancestor.is_review), None):
                own[review.id].append(note.text)
            elif reviews and ancestors[-1].parent in (note.forum, "") and _is_by_authors(ancestors[-1], paper):
                addressees = _find_addressees(ancestors[-1].text, reviews)
                for review_id in addressees or reviews:
                    (own if len(addressees) == 1 else general)[review_id].append(note.text)
            else:
                self._leave_out(note.location, "a reply to no review in this file", note.text)
        for note in reviews.values():
            text, form_fields = _join_review_fields(note.content, is_form=True)
            self._add_review(
                note.location,
                text,
                _format_value(own[note.id]),
                _format_value(general[note.id]),
                id=note.id,
                submission=note.forum or note.id,
                title=_format_value(paper and paper.content.get("title")),
                number=(paper and paper.number) or note.number,
                reviewer=note.signer.replace("_", " ").removeprefix("Reviewer "),
                left_out=form_fields,
            )


def find_table_layout(text: str, *, is_table: bool) -> TableLayout | None:
    """Return the layout of `text` if it has a header with a review column and, unless `is_table`, another column."""

    def score_header(cells: list[str]) -> int:
        keys = dict.fromkeys(_normalize_key(cell) for cell in cells if len(cell) < 40)
        fields = set(map(_get_field, keys)) - {None}
        has_reviews = fields & {"review", "comment"} or _is_note(keys)
        return 100 * len(fields) + len(cells) if has_reviews and (is_table or len(fields) > 1) else 0

    return detect_table_layout(text, score_header) or (detect_table_layout(text, len) if is_table else None)


def read_table_rows(batch: Batch, path: Path, text: str, layout: TableLayout) -> Iterator[Record]:
    """Yield each row of `text` as a dict by column name. Rows that do not match the header go to `batch.left_out`."""
    if (title := "\n".join(text.split("\n")[: layout.title_rows]).strip(" \n\t,;")) and not title.startswith("sep="):
        batch.left_out.append(LeftOut(f"{path}, line 1", "it precedes the header", title))
    rows = read_csv_rows(text, layout, path)
    header = [name.strip() for name in next(rows)[1]]
    names = [
        name if name and name not in header[:index] else f"{name}_{index + 1}" for index, name in enumerate(header)
    ]
    for number, cells in rows:
        if any(map(str.strip, cells[len(header) :])):
            reason = f"more cells than the header has: text with {layout.separator!r} needs double quotes"
            batch.left_out.append(LeftOut(f"{path}, line {number}", reason, layout.separator.join(cells)))
        elif ALPHANUMERIC.search("".join(cells)) and [cell.strip() for cell in cells] != header:
            yield f"{path}, line {number}", dict.fromkeys(names) | dict(zip(names, cells, strict=False))


def _normalize_key(key: str) -> str:
    return re.sub(r"[\s'’-]+", "_", key.strip(" \t\xa0'\"*").lower())


def _get_field(key: str) -> str | None:
    return match.lastgroup if (match := _KEY.fullmatch(key)) else None


def _format_value(value: object) -> str:
    """Return a JSON `value` as text. The items of a list or object become paragraphs, and null and NaN are empty."""
    if isinstance(value, dict | list):
        return "\n\n".join(filter(None, map(_format_value, value.values() if isinstance(value, dict) else value)))
    return "" if value is None or value != value else str(value).strip().replace("\r\n", "\n").replace("\r", "\n")


def _complete_fields(fields: dict[str, str], default_id: str) -> dict[str, str]:
    paper = fields["submission"] or fields["number"] or fields["title"]
    review_id = fields["id"] or (f"{paper}/{fields['reviewer']}".lstrip("/") if fields["reviewer"] else default_id)
    return fields | {"id": review_id, "submission": paper or review_id}


def _join_review_fields(fields: Mapping[str, object], *, is_form: bool) -> tuple[str, list[LeftOut]]:
    """Join a review's text `fields`, each under its name. Also returns the others: scores, boxes and private notes."""
    texts, left_out = {}, []
    for key, value in fields.items():
        name, text = key.replace("_", " ").capitalize(), _format_value(value)
        is_choice = not isinstance(value, str) or FORM_VALUE.fullmatch(text) or re.fullmatch(r"[\w ,/-]{,30}", text)
        is_text_field = key in ("review", "main_review", "comment") or get_section(name) not in ("", "other")
        if text and re.search("confidential|private", key):
            left_out.append(LeftOut(name, "not meant for the authors"))
        elif text and is_form and ((is_choice and not is_text_field) or re.search("conduct|acknowledg", key)):
            left_out.append(LeftOut(name, FORM_FIELD, text))
        elif text:
            texts[name] = text
    if len(texts) == 1 and get_section(*texts) in ("", "other"):
        return next(iter(texts.values())), left_out
    return "\n\n".join(f"## {name}\n\n{text}" for name, text in texts.items()), left_out


def _has_objects(value: object) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict | list) for item in value))


def _is_rebuttal(key: str, value: Any) -> bool:
    """Whether a field is a reply to the reviews beside it. OpenReview's `replies`, a list of notes, is not."""
    items = value if isinstance(value, list) else [value]
    return _get_field(_normalize_key(key)) == "reply" and not any(
        isinstance(item, dict) and _is_note(item) for item in items
    )


def _is_note(record: Mapping[str, Any]) -> bool:
    keys = {key.partition(".")[0] for key in record}
    return "id" in keys and bool(
        keys & {"invitation", "invitations"} or ("content" in keys and keys & {"forum", "replyto"})
    )


def _parse_note(record: Mapping[str, Any]) -> _Note:
    """The content of `record` may be nested, or flattened into keys such as `content.summary.value`."""
    content = record.get("content") or {}
    content = (dict(content) if isinstance(content, dict) else {"comment": content}) | {
        key.removeprefix("content.").removesuffix(".value"): value
        for key, value in record.items()
        if key != "content" and not _NOTE_METADATA.fullmatch(key)
    }
    invitations = _format_value([record.get("invitation"), record.get("invitations")])
    dates = (_format_value(record.get(name)) for name in ("cdate", "tcdate", "mdate", "tmdate"))
    number = re.search(r"/(?:Submission|Paper)(\d+)/", invitations, re.I)
    return _Note(
        id=_format_value(record["id"]),
        forum=_format_value(record.get("forum")),
        parent=_format_value(record.get("replyto")),
        kind=" ".join(re.findall(r"(\w+)(?![\w/.-])", invitations)).lower(),
        signer=_format_value(record.get("signatures") or record.get("signature")).rpartition("/")[2].strip("[]'\" "),
        date=next((float(date) for date in dates if re.fullmatch(r"\d+(?:\.\d+)?", date)), 0),
        number=number[1] if number else _format_value(record.get("number")),
        content={key: value.get("value") if isinstance(value, dict) else value for key, value in content.items()},
    )


def _is_by_authors(note: _Note, paper: _Note | None) -> bool:
    """Decided by the signature, else by the paper's author list, else by the invitation."""
    if note.signer.lower() == "authors" or re.search("reviewer|chair|editor|committee|anonymous", note.signer, re.I):
        return note.signer.lower() == "authors"
    names = _format_value([paper.signer, paper.content.get("authorids"), paper.content.get("authors")]) if paper else ""
    if note.signer and (note.signer in names or (note.signer.startswith("~") and "~" in names)):
        return note.signer in names
    return bool(re.search("rebuttal|author|response|reply|official_comment", note.kind))


def _get_ancestors(note: _Note, notes: dict[str, _Note]) -> list[_Note]:
    """Return `note`, its parent, that note's parent and so on, without the paper."""
    ancestors = {note.id: note}
    while (parent := notes.get(note.parent)) and not parent.is_paper and parent.id not in ancestors:
        note = ancestors[parent.id] = parent
    return list(ancestors.values())


def _find_addressees(text: str, reviews: dict[str, _Note]) -> list[str]:
    """Return the ids of the `reviews` whose reviewers the first line of `text` names."""
    first_line = text.partition("\n")[0]
    words = [] if len(first_line) > 100 or re.search(r"(?i)\ball\b", first_line) else re.findall(r"[^\W_]+", first_line)
    names = {review_id: note.signer.rpartition("_")[2] for review_id, note in reviews.items()}
    # A bare number in a title such as "Response (1/2)" names no reviewer.
    return [
        key for key, name in names.items() if name in words and (not name.isdigit() or f"eviewer {name}" in first_line)
    ]
