"""The tolerant readers of APE's formats: line or argument numbers, a matrix, copied lines, and reasoning steps."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise

from harness_ext.metrics.documents import Document, split_at_gaps
from harness_ext.metrics.parsers import strict
from harness_ext.metrics.parsers.extraction import Notes, Step, parser
from harness_ext.metrics.parsers.lexer import Kind, Token, is_counting, parse_integer
from harness_ext.metrics.parsers.rows import LABELS, Grammar, Row, read_rows, tokenize_copies
from harness_ext.metrics.reading import Reading

MAX_ENTRIES = 2000
REVIEW, REPLY = 0, 1
_SIDES = {Kind.ARGUMENT: REVIEW, Kind.REVIEW: REVIEW, Kind.REPLY: REPLY}
_SEPARATORS = {Kind.LINK, Kind.DASH}
_VALUES = {Kind.NUMBER, Kind.NONE}
_STEP_LINKS = re.compile(r"no reply line|reply lines? ((?:\d{1,9}(?:,? and |, ?| ?- ?| to | |\b))+)")


def _is_entry_row(kinds: list[Kind]) -> bool:
    return Kind.ARGUMENT in kinds[:1] or (Kind.PROSE not in kinds and not {Kind.NUMBER, *_SIDES}.isdisjoint(kinds[:1]))


def _has_both_sides(kinds: list[Kind]) -> bool:
    return sum(kind in _VALUES for kind, _ in groupby(kinds)) + (Kind.REPLY in kinds) > 1


_ENTRY_GRAMMAR = Grammar({Kind.NUMBER, *_SIDES}, _is_entry_row, _has_both_sides)
_MATRIX_GRAMMAR = Grammar(
    content={Kind.NUMBER},
    is_requested=lambda kinds: set(kinds[:2]) == {Kind.NUMBER},
    is_complete=lambda kinds: kinds.count(Kind.NUMBER) > 1,
)


def _read_indices(text: str, document: Document) -> Reading | None:
    """Read pairs of line numbers: `argument 0 (5 6) : 1 2 3`, or JSON."""
    counts = [len(passage["lines"]) for passage in document["passages"]]
    entries = _read_entries(read_rows(text, document, _ENTRY_GRAMMAR), counts, notes := Notes())
    return notes.reading(strict.build_pairs(entries, document, notes)) if entries else None


def _read_matches(text: str, document: Document) -> Reading | None:
    """Read pairs of the given arguments' numbers: `argument 0 : rebuttal 1`."""
    rows = read_rows(text, document, _ENTRY_GRAMMAR)
    for row in rows:
        row.tokens = [part for token in row.tokens for part in _split_ordinal(token)]
    entries = _read_entries(rows, [len(passage["arguments"]) for passage in document["passages"]], notes := Notes())
    return notes.reading(strict.build_matches(entries, document, notes)) if entries else None


def _split_ordinal(token: Token) -> list[Token]:
    """Give the number in "argument 2" or "rebuttal 3" its own token, since in matching it is the answer."""
    has_ordinal = token.kind in _SIDES and token.numbers and not token.text.startswith("pair")
    return [token, Token(Kind.NUMBER, token.numbers)] if has_ordinal else [token]


def _read_entries(rows: list[Row], counts: list[int], notes: Notes) -> strict.Entries:
    """Return the review's and the reply's numbers of each distinct entry, with ranges expanded up to `counts`."""
    entries = [
        *dict.fromkeys(
            tuple(" ".join(sides.get(side, "?")) for side in (REVIEW, REPLY)) for sides in _group_sides(rows)
        )
    ]
    if len(entries) > MAX_ENTRIES:
        notes.add(f"Dropped all but the first {MAX_ENTRIES} entries.")
    if any("?" in entry for entry in entries):
        notes.add("Dropped an entry that names only one side.")
    return [
        (notes.expand_ranges(review, counts[REVIEW]), notes.expand_ranges(reply, counts[REPLY]))
        for review, reply in entries[:MAX_ENTRIES]
    ]


def _group_sides(rows: list[Row]) -> Iterator[dict[int, list[str]]]:
    """Yield each entry's numbers by side. Without a label, the review's precede a separator such as ":" or "->"."""
    sides: dict[int, list[str]] = {}
    side, label, is_separated = REVIEW, None, False
    for row in rows:
        tokens = (token for token in row.tokens if token.kind not in (Kind.LINE, Kind.QUOTE, Kind.PROSE))
        runs = [list(run) for _, run in groupby(tokens, lambda token: token.kind)]
        kinds, is_first = [run[0].kind for run in runs], True
        for i, (kind, run) in enumerate(zip(kinds, runs, strict=True)):
            label = _SIDES.get(kind, label)
            is_separated |= kind in _SEPARATORS or (kind is Kind.CLOSE and i + 1 < len(runs))
            is_ordinal = len(run) == 1 and kinds[i - 1 : i + 3] == [Kind.LINK, Kind.NUMBER, Kind.OPEN, Kind.NUMBER]
            if kind not in _VALUES or is_ordinal:  # the 1 in "(5 6) : 1 (2 3)"
                continue
            ahead = [later for later in kinds[i + 1 : i + 6] if later not in (Kind.OPEN, Kind.CLOSE, Kind.REPLY)]
            is_left_side = len(ahead) > 1 and ahead[0] in _SEPARATORS and ahead[1] in _VALUES
            is_left_side |= is_first and ahead == [Kind.LINK]  # a row that is truncated after its colon
            if label is None and (not sides or (is_left_side and (is_first or side == REPLY))):
                label = REVIEW
            elif label is None and side == REVIEW and is_separated and not is_left_side:
                label = REPLY
            if label in sides:
                if len(sides) == 2:
                    yield sides
                # A second rebuttal directly after the first belongs to the same argument.
                sides = {REVIEW: sides[REVIEW][:99]} if label == side == REPLY and REVIEW in sides else {}
            side = side if label is None else label
            sides.setdefault(side, []).extend(token.numbers for token in run)
            label, is_separated, is_first = None, False, False
    if len(sides) == 2 or (sides and any(Kind.ARGUMENT in row.kinds for row in rows)):
        yield sides


def _read_matrix(text: str, document: Document) -> Reading | None:
    """Read a table of 0 and 1: a row for each review line, and a column for each reply line."""
    height, width = (len(passage["lines"]) for passage in document["passages"])
    labels, rows = [], []
    for row in read_rows(text, document, _MATRIX_GRAMMAR):
        if cells := [cell for token in row.tokens if token.kind is Kind.NUMBER for cell in token.numbers.split("~")]:
            labels.append(cells.pop(0) if len(cells) > 1 and _has_row_label(row) else row.item)
            rows.append(cells)
    if rows and len(rows[0]) == width and is_counting(rows[0]) and (width > 2 or len(rows) > height):  # column headings
        del labels[0], rows[0]
    is_wider = all(len(cells) == width + 1 or (len(cells) == 2 and len(cells[1]) == width) for cells in rows)
    has_counter = is_wider and is_counting(cells[0] for cells in rows)
    joined = ["".join(cells[has_counter:]) for cells in rows]
    if len(joined) == 1 and len(joined[0]) == height * width:  # all on one row
        joined = [joined[0][start : start + width] for start in range(0, height * width, width)]
    joined, labels, notes = [row for row in joined if not row.strip("01")], [*filter(None, labels)], Notes()
    is_in_order = len(labels) != len(joined) or (is_counting(labels, (1,)) and len(joined) >= height)
    numbered = enumerate(joined) if is_in_order else zip(map(parse_integer, labels), joined, strict=True)
    return notes.reading(strict.build_matrix(numbered, height, width, notes)) if joined else None


def _has_row_label(row: Row) -> bool:
    """Whether the row starts with its own number, as in "Row 3 - 0 1", "3: 0 1" and "3 [0 1]"."""
    first, second = row.tokens[0], row.tokens[1:2]
    return first.kind in (Kind.LINE, Kind.REVIEW) or (first.text.isdigit() and second[0].text in (":", "["))


def _read_copied_pairs(text: str, document: Document) -> Reading | None:
    """Read copied lines under the headings `argument n` and `rebuttal n`."""
    height, notes = len(document["passages"][0]["lines"]), Notes()
    sections: list[tuple[str, str, strict.Copies]] = []
    for token, following in pairwise([*tokenize_copies(text, document, notes), Token(Kind.BREAK)]):
        if token.kind in LABELS and token.kind is not Kind.START:
            label = "rebuttal" if token.kind is Kind.REPLY else "argument"
            sections.append((label, token.numbers or following.numbers, []))
        elif token.text == "complete" and sections:
            is_reply = sections[-1][0] == "rebuttal"
            if copy := [line - height * is_reply for line in token.lines if (line >= height) == is_reply]:
                sections[-1][2].append(copy)
            else:
                notes.add(f"Dropped a line of the other passage under {' '.join(sections[-1][:2]).strip()}.")
    is_answer = any(copies or (label == "rebuttal" and number) for label, number, copies in sections)
    return notes.reading(strict.build_copied_pairs(sections, notes)) if is_answer else None


def read_steps(steps: list[Step], document: Document) -> Reading | None:
    """Read the pairs from the steps of a chain of thought. Adjacent review lines with equal links are one argument."""
    height, width = (len(passage["lines"]) for passage in document["passages"])
    notes = Notes()
    links: dict[int, list[int]] = {}
    for step in steps:
        if verdict := _STEP_LINKS.search("\n".join(step.rows)):
            for line in notes.lines(step.number or str(step.quoted[:1]), height, "review line"):
                ranges = re.sub(" ?- ?| to ", "~", verdict[1] or "")
                links.setdefault(line, sorted(notes.lines(ranges, width, "reply line")))
    groups = groupby(sorted(links), links.__getitem__)
    pairs = [(run, reply) for reply, lines in groups if reply for run in split_at_gaps(lines)]
    return notes.reading(pairs) if links else None


ape_indices = parser(_read_indices, strict.read_ape_indices)
ape_json = parser(_read_indices, strict.read_ape_json)
ape_match = parser(_read_matches, strict.read_ape_match)
ape_matrix = parser(_read_matrix, strict.read_ape_matrix)
ape_concrete = parser(_read_copied_pairs, strict.read_ape_concrete)
