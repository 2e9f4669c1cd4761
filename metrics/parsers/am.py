"""The tolerant readers of AM's formats: line numbers, one tag for each line, copied lines, and reasoning steps."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

from harness_ext.metrics.documents import Document
from harness_ext.metrics.parsers import strict
from harness_ext.metrics.parsers.extraction import Notes, Step, parser
from harness_ext.metrics.parsers.lexer import Kind, is_counting
from harness_ext.metrics.parsers.rows import Grammar, Row, read_rows, tokenize_copies
from harness_ext.metrics.reading import Reading

# A row such as "Line 3: not an argument".
_NO_ARGUMENT = re.compile(
    r"[\W\d_]*(?:(?:line|sentence)s?[\W\d_]*)?(?:not an? arg|not part of|no arguments?\W*$|non-arg|outside)"
)
_NUMBERED_QUOTE = [Kind.OPEN, Kind.NUMBER, Kind.CLOSE, Kind.QUOTE]
_STARTS = {Kind.OPEN, Kind.ARGUMENT, Kind.START}
# In a step: a tag after a punctuation mark or a word such as "is", and before a mark or the end of the row.
_STEP_TAG = re.compile(r"""(?:["“'`(*:=>→-] ?|\b(?:is|as|with|an?|label|tag) )([bio])(?=["”'`)*.]|$| [(-])""")
# In a step: a verdict in words. Each group is named after its tag.
_STEP_VERDICT = re.compile(
    r"(?P<O>(?:not|n't) (?:\w{1,12} ){0,4}argument|outside|no argument|non-argument)"
    r"|(?P<B>(?:start|begin|open|introduce)\w{0,4} (?:\w{1,12} ){0,3}argument|new argument)"
    r"|(?P<I>continu|(?:follows|part of|same|extends) (?:\w{1,12} ){0,3}argument)"
)


class _Verdict(NamedTuple):
    """A tag, with the number or the quote that identifies its line, if any."""

    tag: str
    number: str = ""
    quoted: Sequence[int] = ()


def _is_index_row(kinds: list[Kind]) -> bool:
    kinds = [kind for kind in kinds if kind not in (Kind.ARGUMENT, Kind.LINK, Kind.DASH, Kind.QUOTE)]
    return kinds[:2] == [Kind.OPEN, Kind.NUMBER] or set(kinds) == {Kind.NUMBER}


def _read_indices(text: str, document: Document) -> Reading | None:
    """Read line numbers: `(5)` starts an argument and `6` continues it. A group, as in JSON's `[5, 6]`, is one."""
    grammar = Grammar({Kind.NUMBER, Kind.ARGUMENT, Kind.QUOTE}, _is_index_row, lambda kinds: Kind.NUMBER in kinds)
    rows = [row for row in read_rows(text, document, grammar) if row.tokens]
    if not any(Kind.NUMBER in row.kinds for row in rows):
        return None
    # Beside a real answer, "(1)" before a quote of another line only numbers the arguments, so that row is dropped.
    consistent = [row for row in rows if row.kinds[:4] != _NUMBERED_QUOTE or row.tokens[1].text in map(str, row.quoted)]
    rows = rows if all(row.quoted for row in consistent) else consistent
    notes, count = Notes(), len(document["passages"][0]["lines"])
    groups = _group_numbers([row for row in rows if not _NO_ARGUMENT.match(row.text)])
    expanded = [(is_start, notes.expand_ranges(" ".join(numbers), count)) for is_start, numbers in groups]
    return notes.reading(strict.build_tags(expanded, count, notes))


def _group_numbers(rows: list[Row]) -> list[tuple[bool, list[str]]]:
    """Return groups of numbers, and whether each starts an argument. If no start is marked, each row or range does."""
    tokens = [token for row in rows for token in row.tokens]
    is_list = len(rows) > 1 or any(token.kind is Kind.LINE or "~" in token.numbers for token in tokens)
    is_unmarked = is_list and not any(token.kind in _STARTS for token in tokens)
    groups: list[tuple[bool, list[str]]] = [(is_unmarked, [])]
    for row in rows:
        before, last, has_one_dash = [Kind.BREAK] * 2, "", row.kinds.count(Kind.DASH) == 1
        for token in (token for token in row.tokens if token.kind not in (Kind.LINE, Kind.LINK)):
            if token.kind in _STARTS or token.kind is Kind.CLOSE or (is_unmarked and "~" in last + token.numbers):
                groups.append((is_unmarked or token.kind in _STARTS, []))
            if token.kind is Kind.NUMBER:
                ends_range = before[1] is Kind.END or (before == [Kind.CLOSE, Kind.DASH] and has_one_dash)  # (5)-7
                groups[-1][1].append(f"{last}~{token.numbers}" if ends_range and last.isdigit() else token.numbers)
                last = token.numbers
            before = [before[1], token.kind]
        groups += [(is_unmarked, [])] if last else []  # a heading's start carries over to the next row
    return groups


def _is_tag_row(kinds: list[Kind]) -> bool:
    """Whether a tag opens or closes the row, or is next to its line's number or text."""
    kinds = [kind for kind in kinds if kind not in (Kind.OPEN, Kind.CLOSE, Kind.STOP)]
    return Kind.TAG in kinds and (kinds[0] is not Kind.PROSE or kinds[-1] is Kind.TAG)


def _read_tags(text: str, document: Document) -> Reading | None:
    count, notes = len(document["passages"][0]["lines"]), Notes()
    rows = read_rows(text, document, Grammar({Kind.TAG, Kind.QUOTE}, _is_tag_row, lambda kinds: Kind.TAG in kinds))
    if is_counting((row.item for row in rows if row.item), (1,)):  # "1.", "2.", … count items, not lines
        rows = [Row(row.text, row.tokens, "", row.block) for row in rows]
    # Beside a block with a tag for every line, other tags are a legend or a draft.
    blocks = [list(_find_verdicts(block, count)) for _, block in groupby(rows, lambda row: row.block)]
    verdicts = next((block for block in reversed(blocks) if len(block) == count), list(_find_verdicts(rows, count)))
    tags = "".join(token.text for row in rows for token in row.tokens if token.kind is Kind.TAG)
    if len(tags) == count != len(verdicts):  # a tag for every line, so numbers beside them are the lines' own text
        return notes.reading(tags.upper())
    return _assign_tags(verdicts, document) if verdicts else None


def _find_verdicts(rows: Iterable[Row], count: int) -> Iterator[_Verdict]:
    quoted: list[int] = []  # a line's text may be on the row above its tag
    for row in rows:
        quoted = row.quoted or quoted
        tokens = row.tokens
        if row.kinds.count(Kind.TAG) == 1:  # then its numbers may be on either side, but not within prose
            tokens = [*takewhile(lambda token: token.kind not in (Kind.PROSE, Kind.QUOTE), tokens)]
            tokens = [token for token in tokens if token.kind is Kind.NUMBER] + [row.tokens[row.kinds.index(Kind.TAG)]]
        numbers = ""
        for token in tokens:
            numbers += f" {token.numbers}"
            if token.kind is Kind.TAG:
                lines = [*map(str, Notes().lines(numbers, 2 * count + 9))] or [numbers.strip() or row.item]
                yield from (_Verdict(tag.upper(), line, quoted) for line in lines for tag in token.text)
                numbers, quoted = "", []


def _assign_tags(verdicts: Sequence[_Verdict], document: Document) -> Reading:
    """Assign tags to lines: by quote if every tag has one, else by number if every tag has one, else in order."""
    count, notes = len(document["passages"][0]["lines"]), Notes()
    if len(verdicts) != count and verdicts[0].number and verdicts[-1] == _Verdict("O", "", []):  # "All others: O"
        verdicts = verdicts[:-1]
    numbers = [verdict.number for verdict in verdicts]
    is_list = len(numbers) == count or (is_counting(numbers, (1,)) and len(numbers) > count)
    if all(verdict.quoted for verdict in verdicts) and len(verdicts) != count:
        last = -1  # a quote that matches several lines means the next of them
        numbers = [str(last := next((n for n in quoted if n > last), quoted[0])) for *_, quoted in verdicts]
    elif not all(numbers) or (is_list and set(numbers) != set(map(str, range(count)))):
        return notes.reading(strict.read_am_bio(" ".join(tag for tag, *_ in verdicts), document, notes) or "")
    tags: dict[int, str] = {}
    for number, verdict in zip(numbers, verdicts, strict=True):
        for line in notes.lines(number, count):
            if tags.setdefault(line, verdict.tag) != verdict.tag:
                notes.add(f"Line {line} is both {tags[line]} and {verdict.tag}; kept the first.")
    return notes.reading("".join(tags.get(line, "O") for line in range(count)))


def _read_copied_arguments(text: str, document: Document) -> Reading | None:
    tokens = list(tokenize_copies(text, document, notes := Notes()))
    # Arguments are separated by |START|, else by headings, else by empty rows or list items.
    opener = next((kind for kind in (Kind.START, Kind.ARGUMENT) if any(t.kind is kind for t in tokens)), Kind.BREAK)
    arguments: list[tuple[str, strict.Copies]] = [("B" if opener is Kind.BREAK else "I", [])]
    for token in tokens:
        if token.kind is opener:
            arguments.append(("B", []))
        elif token.text == "complete":
            arguments[-1][1].append(token.lines)
        elif token.kind is Kind.PROSE and opener is Kind.START and not arguments[-1][1]:  # first line miscopied
            arguments[-1] = ("I", [])
    if opener is Kind.START and not all(copies for _, copies in arguments[1:]):
        notes.add("Dropped an argument that copies no line of the passage.")
    is_answer = opener is Kind.START or any(copies for _, copies in arguments)
    return notes.reading(strict.build_copied_tags(arguments, document["passages"][0])) if is_answer else None


def read_steps(steps: list[Step], document: Document) -> Reading | None:
    """Read the tags from the steps of a chain of thought: the last verdict on a step's first row that has one."""
    verdicts = []
    for step in steps:
        found = (_STEP_TAG.findall(row) or [m.lastgroup for m in _STEP_VERDICT.finditer(row)] for row in step.rows)
        verdicts += [_Verdict(tags[-1].upper(), step.number, step.quoted or ()) for tags in found if tags][:1]
    return _assign_tags(verdicts, document) if verdicts else None


am_indices = parser(_read_indices, strict.read_am_indices)
am_json = parser(_read_indices, strict.read_am_json)
am_bio = parser(_read_tags, strict.read_am_bio)
am_concrete = parser(_read_copied_arguments, strict.read_am_concrete)
