"""Users' files of records: JSON, JSON Lines, and tables with any usual separator."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from harness_ext.errors import ArgevalError
from harness_ext.files import read_text

MAX_TITLE_ROWS = 20
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def read_json_lines(path: Path, value_type: Any = Any, hint: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each line's location, such as "a.jsonl, line 3", and its value. Blank lines are skipped.

    Each value is converted to `value_type`, and `hint` ends the error for an invalid line.
    """
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            location = f"{path}, line {number}"
            yield location, convert_value(decode_json(line, path, number, hint), value_type, location, hint)


def convert_value(value: Any, value_type: Any, location: str, hint: str = "") -> Any:
    """Return `value` as a `value_type`, or raise an error that starts with `location` and ends with `hint`."""
    try:
        return msgspec.convert(value, value_type)
    except msgspec.ValidationError as error:
        raise ArgevalError(f"{location}: {error}. {hint}".strip()) from error


def decode_json(text: str, path: Path, first_line: int = 1, hint: str = "") -> Any:
    """Return the value of `text`, which starts at `first_line` of `path`. `hint` ends any error."""
    try:
        value = json.loads(text)
        if _SURROGATE.search(text):  # a lone surrogate is valid JSON but not valid UTF-8, so it becomes "?"
            return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
        return value
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise ArgevalError(f"{path}, line {line}: not valid JSON ({error.msg}). {hint}".strip()) from error
    except (RecursionError, ValueError) as error:
        raise ArgevalError(
            f"{path}, line {first_line}: this JSON is nested too deeply or has too long a number."
        ) from error


class TableLayout(NamedTuple):
    """A table's separator, and the number of lines above its first row."""

    separator: str
    title_rows: int


def detect_table_layout(text: str, score_cells: Callable[[list[str]], int]) -> TableLayout | None:
    """Return the layout under which a line near the top of `text` best fits as the table's first row.

    `score_cells` scores a line's cells, with 0 for no fit. Of equal scores, the earliest line wins.

    >>> detect_table_layout("My reviews\\nid;review\\n1;Fine, thanks.", lambda cells: "review" in cells)
    TableLayout(separator=';', title_rows=1)
    """
    scores = {
        TableLayout(separator, number): score_cells([cell.strip(" \xa0'\"") for cell in line.split(separator)])
        for number, line in enumerate(text.split("\n", MAX_TITLE_ROWS)[:MAX_TITLE_ROWS])
        for separator in "\t,;|"
    }
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] else None


def read_csv_rows(text: str, layout: TableLayout, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and cells of each row of `text` below its title. Errors name `path`."""
    separator, title_rows = layout
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = (f"{line}\n" for line in text.split("\n")[title_rows:])
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=separator != "\t")
    number = title_rows + 1
    try:
        for cells in reader:
            yield number, cells
            number = title_rows + reader.line_num + 1
    except csv.Error as error:
        raise ArgevalError(f"{path}, line {number}: {error}. Check the row's double quotes.") from error
