"""The strict and tolerant readers of sentence labelling's formats.

Each reader finds entries, which are line numbers with a label's name. One tolerant reader serves all formats, since
models mix them: a row has numbers and a label in either order, or one of the two with the other on an adjacent row.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial

import msgspec

from harness_ext.metrics.documents import NO_LABEL, Document, Labels, assign_symbols
from harness_ext.metrics.parsers.extraction import Notes, parser
from harness_ext.metrics.parsers.lexer import QUOTED, Quote, find_quotes, normalize_text, replace_spans
from harness_ext.metrics.parsers.strict import select_indices
from harness_ext.metrics.reading import Parser, Reading

type Entry = tuple[str, str]

_JSON = re.compile(r"""(?s)\{\s*["'].*""")
_JSON_ENTRY_END = re.compile(r"[\]}]")
# A semicolon, or the comma between two entries on one row: `0) claim, 1) premise` or `"0": "claim", "1": "premise"`.
_ENTRY_SEPARATOR = re.compile(r""";|(?<=[^\d\s]), *(?=["']?(?:line )?\d{1,9}["']?[:)])""")
_NEXT_NUMBER = re.compile(r"[*`.]{0,3} +(?:line )?\d{1,9}[:)]")
_OWN_NUMBERS = re.compile(r"\*{0,2}: *\[?\d")
_QUOTE = re.compile(rf"{QUOTED}([\d ]+){QUOTED}")
_FILLER = r"(?:lines?|sentences?|text|labels?|letter|index|and|is|as|an?|the)\b"
_NUMBERS = r"(?<!\d\.)\d+(?: ?(?:-|–|to|through) ?\d+)?(?![^\W_]|\.\d)"
_LABEL_START = re.compile(r"(?:^|[^\w\s]|[\d_]|\b(?:is|as|an?|be|label|letter)) *\Z")
_LABEL_END = re.compile(r" *(?:$|[^\w\s]|[\d_]|because|since)")
_NEGATION = re.compile(r"(?:not|n't)(?: an?)?\W{0,3}\Z")


class _JsonEntry(msgspec.Struct, forbid_unknown_fields=True):
    line: int
    label: str


class _JsonAnswer(msgspec.Struct, forbid_unknown_fields=True):
    labels: list[_JsonEntry]


def _get_vocabulary(document: Document, uses_symbols: bool = False) -> dict[str, str]:
    """Return the label names by the way that a response writes them."""
    names = document["label_names"]
    return dict(zip(assign_symbols(names).values() if uses_symbols else names, names, strict=True))


def _get_numbers(entries: list[Entry]) -> set[str]:
    return {number for numbers, _ in entries for number in numbers.split()}


def _is_numbered_from_one(entries: list[Entry], document: Document) -> bool:
    """Whether `entries` have one label for every line, under the numbers 1 to n."""
    return _get_numbers(entries) == set(map(str, range(1, len(document["passages"][0]["lines"]) + 1)))


def _build_strict_labels(entries: list[Entry], document: Document, notes: list[str]) -> Labels | None:
    is_valid = _get_numbers(entries) and not _is_numbered_from_one(entries, document)
    return _build_labels(entries, document, notes) if is_valid else None


def _build_labels(entries: list[Entry], document: Document, notes: list[str]) -> Labels:
    """Return each line's first label in `entries`. A conflict, a missing line or an index out of range gets a note."""
    labels = [NO_LABEL] * len(document["passages"][0]["lines"])
    for numbers, name in entries:
        for line in select_indices(numbers, len(labels), notes, "line"):
            labels[line] = labels[line] or name
            if labels[line] != name:
                notes.append(f"Line {line} is both {labels[line]} and {name}; kept the first.")
    if missing := labels.count(NO_LABEL):
        notes.append(f"{missing} of {len(labels)} lines have no label, starting at line {labels.index(NO_LABEL)}.")
    return labels


def _read_strict_rows(
    pattern: str, uses_symbols: bool, text: str, document: Document, notes: list[str]
) -> Labels | None:
    """Read rows that all match `pattern`, whose groups are `numbers` and `label`."""
    vocabulary, entries = _get_vocabulary(document, uses_symbols), []
    for row in filter(None, map(str.strip, text.split("\n"))):
        if not (match := re.fullmatch(pattern, row)) or match["label"] not in vocabulary:
            return None
        entries.append((match["numbers"], vocabulary[match["label"]]))
    return _build_strict_labels(entries, document, notes)


def _read_strict_json(text: str, document: Document, notes: list[str]) -> Labels | None:
    try:
        entries = msgspec.json.decode(text, type=_JsonAnswer).labels
    except ValueError:
        return None
    if any(entry.line < 0 or entry.label not in document["label_names"] for entry in entries):
        return None
    return _build_strict_labels([(str(entry.line), entry.label) for entry in entries], document, notes)


@lru_cache(maxsize=8)
def _compile_tokenizer(spellings: tuple[str, ...]) -> re.Pattern[str]:
    """Return a regex with a group `label_INDEX` for each of `spellings`, whose words may have any separator."""
    labels = []
    for index, spelling in sorted(enumerate(spellings), key=lambda item: -len(item[1])):
        words = re.split(r"(?<=[^\W_])[ _-](?=[^\W_])", normalize_text(spelling))
        labels.append(f"(?P<label_{index}>{r'[ _\\-]{0,2}'.join(map(re.escape, words))})")
    return re.compile(rf"(?:{'|'.join(labels)})(?![^\W_])|(?P<numbers>{_NUMBERS})|{_FILLER}|(?P<prose>[^\W_]+)")


def _split_rows(text: str, document: Document, tokenizer: re.Pattern[str]) -> list[str]:
    """Return a row for each entry, with the indices of a quote's lines in its place, between two `QUOTED`."""

    def is_label(quote: Quote) -> bool:  # a heading such as "Summary" may be both a line and a label
        rest = re.split(r"[\d\n]", text[quote.end : quote.end + 80])[0]
        kinds = [token.lastgroup or "" for token in tokenizer.finditer(text[quote.start : quote.end] + rest)]
        return "".join(kinds[:1]).startswith("label") and "label" not in "".join(kinds[1:]) and "prose" not in kinds[:2]

    def separate_entry(token: re.Match[str]) -> str:  # `0: claim 1: premise`, or `claim: 0 2 premise: 1`
        is_name = str(token.lastgroup).startswith("label") and not token[0].isdigit()
        follows_number = token.string[max(token.start() - 5, 0) : token.start()].rstrip(" ,*")[-1:].isdigit()
        if is_name and follows_number and _OWN_NUMBERS.match(token.string, token.end()):
            return f"\n{token[0]}"
        return f"{token[0]}\n" if is_name and _NEXT_NUMBER.match(token.string, token.end()) else token[0]

    quotes = [quote for quote in find_quotes(text, document) if not is_label(quote)]
    text = replace_spans(text, [(*quote[:2], f"{QUOTED}{' '.join(map(str, quote.lines))}{QUOTED}") for quote in quotes])
    text = _JSON.sub(lambda json: _JSON_ENTRY_END.sub("\n", json[0].replace("\n", " ")), text)
    return _ENTRY_SEPARATOR.sub("\n", tokenizer.sub(separate_entry, text)).split("\n")


def _read_row(row: str, tokenizer: re.Pattern[str], names: list[str], is_grouped: bool) -> tuple[str, list[str]]:
    """Return a row's line numbers and labels, but none that are part of its prose. A quote overrides a wrong number."""
    quoted = match[1] if (match := _QUOTE.search(row)) else ""
    tokens = [token for token in tokenizer.finditer(_QUOTE.sub(QUOTED, row)) if token.lastgroup]
    has_prose, in_prose = any(token.lastgroup == "prose" for token in tokens), False
    numbers: list[str] = []
    labels: list[str] = []
    for token in tokens:
        kind, _, index = str(token.lastgroup).partition("_")
        # Only its position tells a label named "1" from a line number.
        if kind == "numbers" or (token[0].isdigit() and (labels or bool(numbers) == is_grouped)):
            is_remark = in_prose or (numbers and labels and not is_grouped)
            numbers += [] if is_remark else ["~".join(re.findall(r"\d+", token[0]))]
        elif kind == "label" and (not has_prose or _is_delimited(token)):
            labels.append(names[int(index)])
            in_prose = in_prose and bool(numbers)
        else:
            in_prose = True
    return " ".join(numbers) if not quoted or set(numbers) & set(quoted.split()) else quoted, labels


def _is_delimited(label: re.Match[str]) -> bool:
    """Whether `label` is a verdict, as in "so it is a request.", and not a word, as in "a request for data"."""
    before = label.string[max(label.start() - 12, 0) : label.start()]
    is_affirmed = _LABEL_START.search(before) and not _NEGATION.search(before)
    return bool(is_affirmed and _LABEL_END.match(label.string, label.end()))


def _pair_rows(rows: Iterable[tuple[str, list[str]]]) -> Iterator[Entry]:
    """Yield the entries of `rows`. A label alone belongs to the numbers above it, or else heads those below it."""
    pending = heading = ""
    for numbers, labels in rows:
        if labels and (numbers or pending):
            yield numbers or pending, labels[0]
            pending = heading = ""
        elif labels:
            heading = labels[0]
        elif numbers and heading:
            yield numbers, heading
        else:
            pending = numbers or pending


def _read_tolerant(text: str, document: Document, vocabulary: Mapping[str, str], is_grouped: bool) -> Reading | None:
    tokenizer, names = _compile_tokenizer(tuple(vocabulary)), list(vocabulary.values())
    rows = [_read_row(row, tokenizer, names, is_grouped) for row in _split_rows(text, document, tokenizer)]
    count, notes = len(document["passages"][0]["lines"]), Notes()
    entries = [(notes.expand_ranges(numbers, count + 1), name) for numbers, name in _pair_rows(rows)]
    unnumbered = [name for numbers, labels in rows if not numbers for name in labels]
    if len(_get_numbers(entries)) < len(unnumbered) == count:
        return notes.reading(unnumbered)
    if _is_numbered_from_one(entries, document):
        notes.add("The lines are numbered from 1; subtracted 1.")
        entries = [(str(int(number) - 1), name) for numbers, name in entries for number in numbers.split()]
    return notes.reading(_build_labels(entries, document, notes)) if entries else None


def _create_parser(pattern: str | None, uses_symbols: bool = False, is_grouped: bool = False) -> Parser:
    """Return the parser of JSON, or of rows that match `pattern`. If `is_grouped`, a label precedes its lines."""

    def read_labels(text: str, document: Document) -> Reading | None:
        return _read_tolerant(text, document, _get_vocabulary(document, uses_symbols), is_grouped)

    read_strict = partial(_read_strict_rows, pattern, uses_symbols) if pattern else _read_strict_json
    return parser(read_labels, read_strict, read_steps=lambda *_: None)  # `read_labels` reads steps as rows


label_names = _create_parser(r"(?P<numbers>\d+)\) (?P<label>.+)")
label_symbols = _create_parser(r"(?P<numbers>\d+)\) (?P<label>.+)", uses_symbols=True)
label_indices = _create_parser(r"(?P<label>.+):(?P<numbers>[\d ]*)", is_grouped=True)
label_json = _create_parser(None)
