"""Readers of a user's labelled file: JSON Lines, RRv2's five columns, or the JSON that `argeval mine` writes."""

import re
import unicodedata
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import yaml
lazy from ftfy import fix_encoding

from harness_ext.corpora.corpus import STRING_LOADER, create_labelled_document, create_passage
from harness_ext.corpora.mined import read_mined
from harness_ext.errors import ArgevalError, make_unknown_name_error
from harness_ext.files import hash_texts, read_text
from harness_ext.metrics.documents import Document, LabelSet, Role, Tags
from harness_ext.records import (
    TableLayout,
    convert_value,
    decode_json,
    detect_table_layout,
    read_csv_rows,
    read_json_lines,
)
from harness_ext.tasks import rrv2

_EXAMPLE = '{"id": "essay-1", "lines": ["Cities should ban cars.", "They pollute.", "Thank you."], %s}'
_TAGS_HINT = "In JSON Lines, each line of the file is a document: " + _EXAMPLE % '"tags": ["B", "I", "O"]'
_LABELS_HINT = "Each line of the file must be a document: " + _EXAMPLE % '"labels": ["claim", "premise", "other"]'
_CONVERSION_HINT = f"Convert other formats, such as brat or token-level CoNLL, to one tag per sentence. {_TAGS_HINT}"
_SPLITS = {"train": "dev", "dev": "dev", "validation": "dev", "test": "test"}
"""The split of the corpus that each value of `split` belongs to."""

_COLUMNS = "sentence; O, B-Review, I-Reply…; O, B-1, I-1…; Review or Reply; submission id"
_LABEL_CELL = re.compile(r"O|[BI]-\w{1,20}|Review|Reply", re.IGNORECASE)
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')


class _Record(msgspec.Struct):
    """A line of a JSON Lines file. Other keys are the user's own."""

    id: str | int
    lines: Annotated[list[str], msgspec.Meta(min_length=1)]
    tags: str | list[str] | None = None
    labels: list[str | int] | None = None
    group: str | int | None = None
    split: str | None = None


class _Row(NamedTuple):
    """A row of a five-column file."""

    line_number: int
    follows_blank: bool
    sentence: str
    tag: str
    pair_id: str
    role: Role
    submission: str


def read_file(path: Path, split: str, label_set: LabelSet | None = None) -> list[Document]:
    """Return the documents in `split` of the file at `path`. A file that names no splits is both dev and test.

    With a `label_set` they are sentence-labelling documents, and otherwise they have arguments.
    """
    if label_set:
        records = _select_records(path, split, _LABELS_HINT)
        return [_convert_labels(record, location, split, label_set) for location, record in records.items()]
    if path.is_dir():
        raise ArgevalError(f"{path} is a directory, not a labelled file. {_CONVERSION_HINT}")
    return _read_arguments(path, split, hash_texts(read_text(path)))


def has_dev_split(path: Path) -> bool:
    """Return whether the file at `path` has documents whose `split` reserves them for exemplars."""
    return _is_json_lines(path) and any(record.split == "dev" for record in _read_records(path).values())


def _is_json_lines(path: Path) -> bool:
    if path.suffix.lower() == ".json":  # the files of `argeval mine` have no such key
        return bool(re.search(r'"lines"\s*:', read_text(path), re.IGNORECASE))
    return path.suffix.lower() == ".jsonl" or bool(re.match(r'\s*\{\s*"', read_text(path)))


@lru_cache(maxsize=4)
def _read_arguments(path: Path, split: str, content_hash: str) -> list[Document]:
    """Every cell of a sweep loads the file, which is parsed again only if `content_hash` changes."""
    if _is_json_lines(path):
        records = _select_records(path, split, _TAGS_HINT)
        return [_convert_tags(record, location, split) for location, record in records.items()]
    return read_mined(path) if path.suffix.lower() == ".json" else read_columns(path, split)


# JSON Lines


def _read_records(path: Path, hint: str = _TAGS_HINT) -> dict[str, _Record]:
    """Return the validated records by location. `hint` ends an error about the format."""
    return _parse_records(path, hint, hash_texts(read_text(path)))


@lru_cache(maxsize=4)
def _parse_records(path: Path, hint: str, content_hash: str) -> dict[str, _Record]:
    if re.match(r"\s*\[\s*\{", text := read_text(path)):
        items = enumerate(decode_json(text, path, hint=hint), 1)
        values = [(f"{path}, item {number}", value) for number, value in items]
    else:
        values = list(read_json_lines(path, hint=hint))
    records = {location: _convert_record(value, location, hint) for location, value in values}
    if not records:
        raise ArgevalError(f"{path} is empty. {hint}")
    has_splits, locations = any(record.split for record in records.values()), dict[tuple[str, object], str]()
    for location, record in records.items():
        if has_splits and not record.split:
            raise ArgevalError(f"{location}: `split` is missing. Give every document a `split`, or none.")
        if (first := locations.setdefault((str(record.id), record.split), location)) != location:
            raise ArgevalError(f"{location}: the id {record.id!r} is also in {first}. Give each document a unique id.")
    return records


def _convert_record(value: Any, location: str, hint: str) -> _Record:
    fields = {key.strip().lower(): item for key, item in convert_value(value, dict, location, hint).items()}
    # pandas saves an integer column with missing values as floats.
    fields |= {key: int(item) for key, item in fields.items() if isinstance(item, float) and item.is_integer()}
    for name in {"group", "split"} - fields.keys():
        for key in get_close_matches(name, fields, cutoff=0.8):  # a misspelt key would change the results unnoticed
            raise ArgevalError(f"{location}: the key {key!r} is not read. Did you mean {name!r}?")
    record: _Record = convert_value(fields, _Record, location, hint)
    if record.split and (split := record.split.strip().lower()) not in _SPLITS:
        raise ArgevalError(f"{location}: `split` must be one of {', '.join(_SPLITS)}, got {record.split!r}.")
    record.split = _SPLITS[split] if record.split else None
    return record


def _select_records(path: Path, split: str, hint: str) -> dict[str, _Record]:
    records = _read_records(path, hint).items()
    selected = {location: record for location, record in records if record.split in (None, split)}
    if split == "test" and not selected:
        raise ArgevalError(f'{path} has no document to evaluate. Set `split` to "test" in some.')
    return selected


def _get_submission(record: _Record, split: str) -> str:
    """Without a `group`, a document is its own. The prefix keeps apart two files that both count ids from 1."""
    return f"{split}-{record.id}" if record.group in (None, "") else str(record.group).strip()


def _validate_length(key: str, values: list[Any], record: _Record, location: str) -> None:
    if len(values) != len(record.lines):
        raise ArgevalError(f"{location}: there are {len(record.lines)} `lines` but {len(values)} `{key}`.")


def _convert_tags(record: _Record, location: str, split: str) -> Document:
    """Return a review with an empty reply, which AM does not evaluate."""
    if record.tags is None:
        raise ArgevalError(f"{location}: `tags` is missing. For `labels`, run a custom_labels_ task. {_TAGS_HINT}")
    tags = re.findall(r"\w-[^\s,]+|[^\s,]", record.tags) if isinstance(record.tags, str) else record.tags
    _validate_length("tags", tags, record, location)
    passages = [create_passage(record.lines, _normalize_tags(tags, location)), create_passage([]) | {"role": "reply"}]
    return Document(id=str(record.id), submission=_get_submission(record, split), passages=passages, pairs=[])


def _normalize_tags(tags: list[str], location: str) -> Tags:
    """Drop the types. As in CoNLL's scorer, an I starts an argument after an O or after another type.

    >>> _normalize_tags(["I", "o", "B-Claim", "I-Claim", "I-Premise", "I"], "")
    'BOBIBI'
    """
    normalized = []
    for previous, tag in pairwise(tag.strip().upper() for tag in ["O", *tags]):
        if not re.fullmatch(r"O|[BI](-.+)?", tag):
            raise ArgevalError(f"{location}: a tag must be B, I or O, or typed as in B-Claim, got {tag!r}.")
        continues = previous != "O" and len({previous[2:], tag[2:]} - {""}) < 2
        normalized.append("B" if tag[0] == "I" and not continues else tag[0])
    return "".join(normalized)


def _get_labels(record: _Record, location: str) -> list[str]:
    if record.labels is None:
        raise ArgevalError(f"{location}: `labels` is missing. For `tags`, run a custom_am_ task. {_LABELS_HINT}")
    _validate_length("labels", record.labels, record, location)
    return [_normalize_label(label, location) for label in record.labels]


def _normalize_label(label: str | int, location: str) -> str:
    if not (name := " ".join(str(label).split())) or "|" in name:
        raise ArgevalError(f"{location}: a label must not be empty or contain '|', got {label!r}.")
    return name


def _get_label_key(label: str) -> str:
    """Return a key that is equal for two spellings of a label."""
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def _convert_labels(record: _Record, location: str, split: str, label_set: LabelSet) -> Document:
    names, labels = {_get_label_key(name): name for name in label_set.definitions}, []
    for label in _get_labels(record, location):
        if _get_label_key(label) not in names:
            raise make_unknown_name_error(
                f"label in {location}:", label, label_set.definitions, "Or add it to the set."
            )
        labels.append(names[_get_label_key(label)])
    submission = _get_submission(record, split)
    return create_labelled_document(str(record.id), submission, create_passage(record.lines), labels, label_set)


def infer_label_set(paths: list[Path]) -> LabelSet:
    """Return the labels in the files at `paths`, sorted and without definitions. Each has its first spelling."""
    names: dict[str, str] = {}
    for path in paths:
        for location, record in _read_records(path, _LABELS_HINT).items():
            for label in _get_labels(record, location):
                names.setdefault(_get_label_key(label), label)
    return LabelSet({name: "" for _, name in sorted(names.items())})


def read_label_set(path: Path) -> LabelSet:
    """Read a YAML or JSON file that maps each label's name to its definition."""
    hint = "Write a line for each label, as in `claim: states a position`. Quote a definition that has a colon."
    try:
        content = yaml.load(read_text(path).expandtabs(), STRING_LOADER)
    except yaml.YAMLError as error:
        raise ArgevalError(f"{path} is not valid YAML: {' '.join(str(error).split())}. {hint}") from error
    entries: dict[str, str] = convert_value(content, dict[str, str], str(path), hint)
    definitions = {_normalize_label(name, str(path)): " ".join(text.split()) for name, text in entries.items()}
    if len({_get_label_key(name) for name in definitions}) < max(len(entries), 2):
        raise ArgevalError(f"{path} must have at least two labels, and none that differ only in case. {hint}")
    return LabelSet(definitions)


# Five columns


def read_columns(path: Path, split: str) -> list[Document]:
    """Read a file in RRv2's columns, as published or as a spreadsheet saves it.

    A document begins with a Review row that follows a blank line or a reply. In a file without replies, a new
    submission also begins one.
    """
    rows = list(_parse_rows(path))
    if not rows:
        raise ArgevalError(f"{path} is empty. It needs rows of five columns: {_COLUMNS}.")
    has_replies, blocks = any(row.role == "reply" for row in rows), [rows[:1]]
    for previous, row in pairwise(rows):
        is_boundary = previous.role == "reply" if has_replies else previous.submission != row.submission
        if row.role == "review" and (row.follows_blank or is_boundary):
            blocks.append([])
        blocks[-1].append(row)
    for block, following in pairwise(blocks):
        # A blank line here may equally be an empty row within one review.
        is_ambiguous = block[-1].role == "review" and (following[-1].role == "reply" or following[0].tag == "I")
        if is_ambiguous and block[-1].submission == following[0].submission:
            raise ArgevalError(
                f"{path}, lines {block[0].line_number} to {block[-1].line_number}: this review has no reply, and the "
                "next rows may continue it. Remove the blank line, or move the review after its submission's others."
            )
    return [_convert_rows(f"{split}-{index}", block, path) for index, block in enumerate(blocks)]


def _parse_rows(path: Path) -> Iterator[_Row]:
    follows_blank, hint = False, _CONVERSION_HINT
    for line_number, sentence, labels in _split_rows(path):
        try:
            parsed = _parse_label_cells(labels) if f"{sentence}{labels}".strip() else None
        except ValueError as error:
            found = f"{sentence}\t{labels}".strip()[-60:]
            raise ArgevalError(f"{path}, line {line_number}: {error}, but found {found!r}. {hint}".strip()) from error
        if parsed:
            hint = ""  # the file is in the right format
            yield _Row(line_number, follows_blank, sentence, *parsed)
        follows_blank = not parsed


def _split_rows(path: Path) -> Iterator[tuple[int, str, str]]:
    """Yield each row's line number, sentence, and other cells joined by tabs. Title rows are skipped."""
    text = read_text(path)
    layout = detect_table_layout(text, lambda cells: any(map(_LABEL_CELL.fullmatch, cells[1:-1])))
    separator, title_rows = layout or TableLayout("\t", 0)
    lines = text.split("\n")
    if "".join(lines[:title_rows]).count('"') % 2:  # no title, but a first cell with a line break in it
        title_rows = 0
    if separator == "\t":
        for line_number, line in enumerate(lines[title_rows:], title_rows + 1):
            sentence, _, labels = line.partition("\t")
            yield line_number, _unquote_sentence(sentence, labels), labels
    else:
        for line_number, cells in read_csv_rows(text, TableLayout(separator, title_rows), path):
            yield line_number, "".join(cells[:1]), "\t".join(cells[1:])


def _unquote_sentence(sentence: str, labels: str) -> str:
    """Undo a spreadsheet's quoting, but keep the marks of a sentence that is a quotation, as some in RRv2 are.

    A spreadsheet's quoting shows in doubled quotation marks inside the sentence, or in quoted labels.
    """
    quoted = _QUOTED_CELL.fullmatch(sentence)
    return quoted[1].replace('""', '"') if quoted and ('""' in quoted[1] or labels.startswith('"')) else sentence


@cache
def _parse_label_cells(labels: str) -> tuple[str, str, Role, str]:
    """Return the tag, pair id, role and submission. Any further columns are the user's own."""
    cells = "\t".join(cell.strip(' "') for cell in labels.split("\t")[:4])
    pattern = r"(?:O|([BI])-(?:Review|Reply))\t(?:O|([BI])-(\w+))\t(Review|Reply)\t([^\t]+)"
    if not (match := re.fullmatch(pattern, cells, re.IGNORECASE)):
        raise ValueError(f"expected five columns ({_COLUMNS})")
    tag, pair_tag, pair_id, role, submission = match.groups("O")
    if tag.upper() != pair_tag.upper():
        raise ValueError("the two tags disagree. Columns 2 and 3 must start with the same letter")
    return tag.upper(), pair_id, "review" if role.lower() == "review" else "reply", submission


def _convert_rows(document_id: str, rows: list[_Row], path: Path) -> Document:
    first = rows[0]
    if mismatch := next((row for row in rows if row.submission != first.submission), None):
        raise ArgevalError(
            f"{path}, line {mismatch.line_number}: the submission is {mismatch.submission!r}, but "
            f"{first.submission!r} on line {first.line_number}, where this document begins. Correct one of them."
        )
    if first.role == "reply":
        raise ArgevalError(f"{path}, line {first.line_number}: this reply has no review. Put Review rows before it.")
    labelled = [(row.sentence, f"{row.tag}-{row.pair_id}", row.role) for row in rows]
    document = rrv2.build_pair(document_id, first.submission, labelled)
    # RRv2's reader fixes only Mac Roman mojibake, and a user's file may have that of other encodings.
    for passage in document["passages"]:
        passage["lines"] = [line if line.isascii() else fix_encoding(line) for line in passage["lines"]]
    return document
