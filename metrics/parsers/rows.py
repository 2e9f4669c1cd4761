"""Splitting an answer into rows of tokens. A row is part of the answer, perhaps with a remark, or it is prose.

JSON and Markdown tables are first converted to rows that are readable on their own: `review: [5 6] | reply: [1]`.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, groupby, takewhile
from typing import Any, NamedTuple

from harness_ext.metrics.documents import Document, Passage
from harness_ext.metrics.parsers import lexer, strict
from harness_ext.metrics.parsers.lexer import Kind, Token

LABELS = {Kind.START, Kind.ARGUMENT, Kind.REVIEW, Kind.REPLY}
_MARKS = {Kind.LINK, Kind.DASH, Kind.OPEN, Kind.STOP, Kind.COMMENT}
_PHRASE_ENDS = {Kind.CLOSE, Kind.QUOTE, Kind.START, Kind.ARGUMENT}
_BULLETS = {Kind.ITEM, *_MARKS} - {Kind.OPEN}
_MARKED = [Kind.OPEN, Kind.NUMBER]
# The first and last tokens of "(0)", "Line 0", "0" and "Argument 0". Before "is a summary", they only begin a sentence.
_SUBJECTS = [Kind.OPEN, Kind.CLOSE], [Kind.LINE, Kind.NUMBER], [Kind.NUMBER] * 2, [Kind.ARGUMENT] * 2
_PROSE = Token(Kind.PROSE)
_NEXT_ITEM = re.compile(r" (?=\d{1,3}\. (?:[(\[]|argument|[bio]\b))")  # of a numbered list on one row
MAX_DEPTH = 8
_PROSE_LABEL = re.compile(
    r"\b(?:not|non|no)\b.{0,20}argu|outside|exclu|skip|ignor|omit|left out|total|count\b|number of|\bnum\b|confiden"
    r"|reason|explan|summar|\bnotes?\b|\bother|\bun(?:pair|answer|match)"
)
"""A key, or words before a colon, which say that the numbers after them are no part of the answer."""

# An object, or a list that holds lists or strings, or that runs over several rows.
_JSON_START = re.compile(r"""\{\s*["'“”]?[\w ]{1,40}["'“”]?\s*:|\[(?:\s*[{\[]|\(\[|\n|(["'])[^\n"']{0,999}\1[,\]])""")
# The last two alternatives, which have no group name, match comments.
_JSON_TOKEN = re.compile(
    r"""(?P<open>[{\[(]) | (?P<close>[}\])]) | (?P<strict>[:,]|"(?:[^"\\\n]|\\.)*"?)
    | ['“”](?P<quoted>[^'“”\n]*)['“”] | (?P<bare>\w+(?:[ .-]\w+)*) | (?://|\#)[^\n]* | /\*[^\n]{0,200}?\*/""",
    re.VERBOSE,
)
_NUMBER_LIST = re.compile(r"\[[^\]]*\]|none")
_TABLE = re.compile(r"^(?=.*\|).*\n(?=.*\|)[|: ]*-[-|: ]*(?:\n(?=.*\|).*)+", re.MULTILINE)  # headings, a rule, and rows
_CELL_BORDER = re.compile(r"(?<!\\)(?<!start)\|(?!start\\?\|)")


class Grammar(NamedTuple):
    """What a format says about a row, given the kinds of its tokens."""

    content: set[Kind]  # a row with none of these kinds is prose
    is_requested: Callable[[list[Kind]], bool]  # the row begins as the instructions request
    is_complete: Callable[[list[Kind]], bool]  # a complete entry: the rest is a remark


@dataclass
class Row:
    text: str
    tokens: list[Token]  # its answer, with one PROSE token for each run of prose
    item: str = ""  # its number in a numbered list, if any
    block: int = 0  # a number shared by adjacent rows that begin alike

    @property
    def kinds(self) -> list[Kind]:
        return [token.kind for token in self.tokens]

    @property
    def quoted(self) -> list[int]:
        """The document's lines that match the row's first quote."""
        return next((list(token.lines) for token in self.tokens if token.lines), [])


def read_rows(text: str, document: Document, grammar: Grammar) -> list[Row]:
    """The answer's rows, taken from JSON if the text has any. Rows of prose between them have no tokens."""
    text = "\n".join(_NEXT_ITEM.sub("\n", row) if row.startswith("1. ") else row for row in text.split("\n"))
    for convert in (_convert_json, _convert_tables):
        rows = [
            Row(
                row,
                _select_answer(tokens, grammar),
                "".join(first.numbers for first in tokens[:1] if first.kind is Kind.ITEM),
            )
            for row, tokens in lexer.tokenize_rows(convert(text, document), document)
        ]
        rows = _drop_echo(rows, len(document["passages"][0]["lines"]))
        _convert_list_numbers(rows)
        if blocks := _find_answer_blocks(rows, grammar):
            first, last = min(blocks), max(blocks)
            return [row if row.block in blocks else Row(row.text, []) for row in rows if first <= row.block <= last]
    return []


def _select_answer(tokens: list[Token], grammar: Grammar) -> list[Token]:
    """A row's answer tokens. Prose that punctuation delimits is skipped; prose after the answer ends it."""
    answer: list[Token] = []
    in_prose = False

    def is_complete() -> bool:
        return grammar.is_complete([token.kind for token in answer[:99]])  # bounded, for linear time

    for phrase in _split_phrases(list(dropwhile(lambda token: token.kind in _BULLETS, tokens))):
        kinds = [token.kind for token in phrase]
        if Kind.PROSE not in kinds and kinds[0] is not Kind.COMMENT:
            # After prose, "Tuning: 5" and "Tuning (line 5)" answer, but "Equation (5)" and "The gap is 5" do not.
            in_prose &= kinds[1:2] == [Kind.NUMBER] and (kinds[0] is Kind.OPEN or phrase[0].text.isalpha())
            answer += [] if in_prose else phrase
            continue
        if phrase[0].text in ("is", "are") and [token.kind for token in answer[:1] + answer[-1:]] in _SUBJECTS:
            return [_PROSE]
        head = list(takewhile(lambda kind: kind is not Kind.PROSE, kinds))  # the symbols that run into the words
        is_subject = not answer and Kind.TAG not in head and (len(head) < 2 or Kind.LINE in head)  # "Line 3 says"
        is_remark = head == [Kind.DASH, Kind.NUMBER] or (kinds[0] in _MARKS and is_complete())  # "(5) - 3 runs only"
        answer += [_PROSE] if in_prose or is_subject or is_remark else [*phrase[: len(head)], _PROSE]
        in_prose = kinds[0] is not Kind.OPEN or kinds[-1] is not Kind.CLOSE  # an aside ends with its bracket
        if in_prose and is_complete():
            break
    return answer


def _split_phrases(tokens: list[Token]) -> Iterator[list[Token]]:
    """Split before each delimiter or quote, and after each closing one, but not within "(see: Table 2)"."""
    last_close = max((index for index, token in enumerate(tokens) if token.kind is Kind.CLOSE), default=0)
    start, in_aside = 0, False
    for index, token in enumerate(tokens[1:], 1):
        previous = tokens[index - 1].kind
        in_aside |= previous is Kind.PROSE and tokens[start].kind is Kind.OPEN and index <= last_close
        in_aside &= previous is not Kind.CLOSE and token.kind is not Kind.QUOTE
        if not in_aside and (token.kind in _MARKS or token.kind is Kind.QUOTE or previous in _PHRASE_ENDS):
            yield tokens[start:index]
            start = index
    yield from [tokens[start:]] if tokens else []


def _drop_echo(rows: list[Row], length: int) -> list[Row]:
    """Drop an echo: rows that copy the passage from its start, unmarked. It may skip a line, or be truncated."""
    echo: list[int] = []
    expected = 0
    for position, row in enumerate(rows):
        if {Kind.START, Kind.TAG} & set(row.kinds) or Kind.ARGUMENT in row.kinds[:1] or row.kinds[:2] == _MARKED:
            break
        if found := [line for line in row.quoted if expected <= line <= expected + 2 * bool(echo)]:
            expected = found[0] + 1
            echo.append(position)
    return rows[: echo[0]] + rows[echo[-1] + 1 :] if len(echo) >= max(min(length, 4), 0.8 * expected, 1) else rows


def _convert_list_numbers(rows: list[Row]) -> None:
    """In "5) The baseline …" the 5 names a line, as in the prompt, unless the list only counts its items or echoes."""
    listed = [row for row in rows if row.item and row.kinds[:1] in ([Kind.QUOTE], [Kind.PROSE])]
    items = [row.item for row in listed]
    is_echo = lexer.is_counting(items, (0,)) and all({Kind.NUMBER, Kind.NONE}.isdisjoint(row.kinds) for row in listed)
    agrees = all(row.item in map(str, row.quoted) for row in listed)
    if not is_echo and (agrees or (any(row.quoted for row in listed) and not lexer.is_counting(items))):
        for row in listed:
            row.tokens[:0] = Token(Kind.LINE), Token(Kind.NUMBER, row.item)


def _find_answer_blocks(rows: list[Row], grammar: Grammar) -> set[int]:
    """Set each row's `block`, and return the blocks that hold the answer, not a walk-through or an afterword."""

    def is_requested(row: Row) -> bool:
        return Kind.NONE in row.kinds[:1] or grammar.is_requested(row.kinds)

    def classify_row(row: Row) -> str:
        opens_in_words = not {Kind.PROSE, Kind.LINE}.isdisjoint(row.kinds[:1])
        is_denied = opens_in_words and _PROSE_LABEL.search(row.text.partition(":")[0])
        if not is_requested(row) and (is_denied or grammar.content.isdisjoint(row.kinds)):
            return "prose"
        return "loose" if any_requested and opens_in_words and not is_requested(row) else "answer"

    # Blocks with a row in the requested format win, and then those with a row that has no remark.
    blocks, any_requested = [], any(map(is_requested, rows))
    for number, (kind, group) in enumerate(groupby(rows, classify_row)):
        for row in (block := list(group)):
            row.block = number
        blocks += [block] if kind == "answer" and any_requested == any(map(is_requested, block)) else []
    bare = [block for block in blocks if any(Kind.PROSE not in row.kinds for row in block)]
    is_spaced = any_requested or all(len(block) == 1 for block in bare)  # empty rows may separate an answer's rows
    return {block[0].block for block in (bare or blocks) + [group for group in blocks if is_spaced and len(group) == 1]}


def _convert_json(text: str, document: Document) -> str:
    """The rows of all JSON in the text."""
    rows: list[str] = []
    end, masked = 0, lexer.mask_quotes(text, document) if _JSON_START.search(text) else ""
    while start := _JSON_START.search(masked, end):
        repaired, end = _repair_json(text, start.start())
        with suppress(ValueError):
            rows.append(_format_rows(json.loads(repaired, parse_int=str, parse_float=str, strict=False)))
    return lexer.normalize_text("\n".join(rows))


def _convert_tables(text: str, document: Document) -> str:
    """The text with each table's headings put before its cells."""
    tables = _TABLE.finditer(lexer.mask_quotes(text, document) if _TABLE.search(text) else "")
    return lexer.replace_spans(text, [(*table.span(), _convert_table(text[slice(*table.span())])) for table in tables])


def _convert_table(text: str) -> str:
    cells = (_CELL_BORDER.split(row.strip("|")) for row in text.split("\n"))
    headings, _, *rows = ([cell.replace("\\|", "|") for cell in row] for row in cells)
    is_matrix = any(map(str.isdigit, "".join(headings)))  # whose headings only number its columns
    return "\n".join(
        " | ".join(row) if is_matrix else _format_rows(dict(zip(headings, row, strict=False))) for row in rows
    )


def _repair_json(text: str, start: int) -> tuple[str, int]:
    """Repair the JSON at `start` (comments, odd quotes, trailing commas, truncation). Returns it and its end."""
    pieces: list[str] = []
    closers, closed, end = "", (0, ""), start
    for token in _JSON_TOKEN.finditer(text, start):
        if token["open"]:
            pieces.append("{" if token[0] == "{" else "[")
            closers = ("}" if token[0] == "{" else "]") + closers
        elif token["close"]:
            pieces[len(pieces) - (pieces[-1] == ",") :], closers = [closers[0]], closers[1:]
            closed = len(pieces), closers
        elif token.lastgroup:
            pieces.append(token["strict"] or json.dumps(token[token.lastgroup]))
        end = token.end()
        if not 0 < len(closers) <= MAX_DEPTH:
            break
    return "".join(pieces[: closed[0]]) + closed[1], end


def _format_rows(value: Any) -> str:
    if isinstance(value, dict):
        fields = [(key, _format_rows(field)) for key, field in _select_fields(value)]
        is_one_row = not any(key.isdigit() or "\n" in rows for key, rows in fields)
        return (" | " if is_one_row else "\n").join(f"{key}: {rows}" for key, rows in fields)
    if not value or not isinstance(value, list):
        return value if isinstance(value, str) else "none"
    rows = [_format_rows(item) for item in value]
    if all(isinstance(item, str) and lexer.get_kinds(item) == {Kind.NUMBER} for item in value):
        return f"[{' '.join(rows)}]"
    if len(rows) == 2 and all(map(_NUMBER_LIST.fullmatch, rows)):  # perhaps the two sides of a pair
        return " | ".join(rows)
    return ("\n\n" if isinstance(value[0], list) else "\n").join(rows)


def _select_fields(record: dict[str, Any]) -> list[tuple[str, Any]]:
    """The fields that hold the answer, unlike "explanation". Keys keep only the words that the lexer knows."""
    if requested := [("", record[key]) for key in ("arguments", "pairs") if isinstance(record.get(key), list)]:
        return requested[-1:]
    record = {key: value for key, value in record.items() if not _PROSE_LABEL.search(key.replace("_", " "))}
    keys = [
        " ".join(word for word in lexer.WORD.findall(key[:80]) if Kind.PROSE not in lexer.get_kinds(word))
        for key in record
    ]
    fields = [(key, value) for key, value in zip(keys, record.values(), strict=True) if key]
    # If another field holds the review's lines, {"argument": 1} only numbers the record, and is dropped.
    counters = [
        field for field in fields if Kind.ARGUMENT in lexer.get_kinds(field[0]) and str(field[1]).strip(" *").isdigit()
    ]
    if counters and any(Kind.REPLY not in lexer.get_kinds(field[0]) for field in fields if field is not counters[0]):
        fields.remove(counters[0])
    return fields or [("", value) for value in record.values()][-1:]


def _is_copy_row(kinds: list[Kind]) -> bool:
    first = next((kind for kind in kinds if kind not in (Kind.OPEN, Kind.LINE, Kind.NUMBER)), None)
    return first in LABELS or (first is Kind.QUOTE and Kind.PROSE not in kinds)


def tokenize_copies(text: str, document: Document, notes: list[str]) -> Iterator[Token]:
    """Yield the tokens of an answer that copies lines, with a BREAK for each empty row and list item."""
    for row in read_rows(text, document, Grammar({Kind.QUOTE, *LABELS}, _is_copy_row, is_complete=lambda _: False)):
        texts = {token.text for token in row.tokens}
        has_words = Kind.PROSE in row.kinds if row.tokens else any(map(str.isalpha, row.text))
        if "partial" in texts or (has_words and "complete" not in texts):
            excerpt = row.text[:80].replace(lexer.QUOTED, "…")
            notes.append(f"Dropped words that are no line of the passage: {excerpt!r}.")
        yield from [Token(Kind.BREAK)] * bool(row.item or not row.text) + row.tokens


class LineMatcher:
    """Finds the lines of a passage that a response copies. Make one for each response and passage.

    Args:
        passage: One of the document's `passages`.
        notes: Gets a note for text that is no line of the passage.
    """

    def __init__(self, passage: Passage, notes: list[str]) -> None:
        self._document = Document(id="", submission="", passages=[passage], pairs=[])
        self._notes = notes
        self._matched: list[int] = []

    def find_lines(self, text: str) -> list[int]:
        """Return the distinct indices of the lines in `text`, sorted. Of equal lines, an unmatched one is preferred."""
        text = lexer.normalize_text(text).strip()
        # After a label, the lexer also accepts a very short line, and a run of lines from index 0 is no echo.
        tokens = tokenize_copies(f"|start| {text}", self._document, self._notes)
        copies = [token.lines for token in tokens if token.text == "complete"]
        indices = strict.resolve_copies(copies, self._matched, self._matched[-1] if self._matched else -1)
        self._matched += indices
        return sorted(set(indices))
