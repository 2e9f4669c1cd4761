"""Tables as plain text, Markdown, LaTeX or CSV. Cells are escaped, so none is interpreted as markup or a formula."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

lazy from tabulate import tabulate

lazy from harness_ext.commands.output.latex import format_latex_table

# An underscore inside a word, as in micro_f1, starts no emphasis.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


class Score(NamedTuple):
    """A score in [0, 1] with an optional standard deviation. It is formatted in percent, and in bold if `is_best`."""

    value: float
    std: float | None = None
    is_best: bool = False

    def __str__(self) -> str:
        return f"{100 * self.value:z.2f}" + ("" if self.std is None else f" ± {100 * self.std:.2f}")


class Range(NamedTuple):
    """The bounds of an interval of scores, formatted in percent."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"[{Score(self.low)}, {Score(self.high)}]"


class PValue(NamedTuple):
    """A p-value, which is never rounded to 0."""

    value: float

    def __str__(self) -> str:
        return "< 0.001" if self.value < 0.001 else f"{self.value:.3f}"


type Value = str | int | float | Score | Range | PValue | None
"""The content of a cell. A bare float is an amount in USD."""


def escape_control_characters(text: str) -> str:
    """Return `text` on one line, without the control characters that a terminal would interpret."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e]", " ", text)


def format_cell(cell: Value) -> str:
    """Return a cell as one line of plain text. None is a dash."""
    if isinstance(cell, int | float):
        return f"{cell:,}" if isinstance(cell, int) else f"{cell:,.4f}"
    return "–" if cell is None else escape_control_characters(str(cell))


@dataclass(frozen=True)
class Table:
    """A table that can be exported as plain text, Markdown, LaTeX or CSV."""

    name: str
    """The file name in a report, and the LaTeX label."""
    headings: list[str]
    rows: list[list[Value]]
    caption: str = ""
    title: str = ""
    """The short caption."""

    @classmethod
    def from_records(
        cls, name: str, records: Sequence[Mapping[str, Value]], caption: str = "", title: str = ""
    ) -> Self:
        """Build a table with a row for each of `records`, and a column for each of their keys."""
        headings = list(dict.fromkeys(heading for record in records for heading in record))
        return cls(name, headings, [[*map(record.get, headings)] for record in records], caption, title)

    @property
    def is_numeric(self) -> list[bool]:
        """For each column, whether it has no text cell."""
        return [not any(isinstance(row[index], str) for row in self.rows) for index in range(len(self.headings))]

    def text(self) -> str:
        """Return the table in aligned columns for a terminal, without its caption."""
        return self._align_columns(format_cell, "plain")

    def markdown(self) -> str:
        """Return the table in Markdown, with the caption below it."""
        table = self._align_columns(_format_markdown, "pipe")
        return f"{table}\n" + (f"\n{_format_markdown(self.caption)}\n" if self.caption else "")

    def latex(self) -> str:
        """Return the table as a LaTeX float that needs no package, with the label `tab:NAME`."""
        return format_latex_table(self)

    def csv(self) -> str:
        """Return the table as CSV. A standard deviation and each bound of a range get a numeric column of their own."""
        columns = (
            column
            for heading, *cells in zip(self.headings, *self.rows, strict=True)
            for column in _split_column(str(heading), cells)
        )
        csv.writer(output := io.StringIO()).writerows(map(escape_formula, row) for row in zip(*columns, strict=True))
        return output.getvalue()

    def _align_columns(self, formatter: Callable[[Value], str], table_format: str) -> str:
        headings, rows = [*map(formatter, self.headings)], [[*map(formatter, row)] for row in self.rows]
        alignments = ["right" if is_numeric else "left" for is_numeric in self.is_numeric]
        return tabulate(rows, headings, table_format, colalign=alignments, disable_numparse=True)


def escape_formula(cell: Value) -> Value:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(cell, str):
        return cell.value if isinstance(cell, PValue) else cell
    text = escape_control_characters(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _split_column(heading: str, cells: Sequence[Value]) -> Iterator[list[Value]]:
    if any(isinstance(cell, Range) for cell in cells):
        for index, bound in enumerate(Range._fields):
            yield [f"{heading} {bound}", *(Score(cell[index]) if isinstance(cell, Range) else None for cell in cells)]
        return
    yield [heading, *(Score(cell.value) if isinstance(cell, Score) else cell for cell in cells)]
    deviations = [cell.std if isinstance(cell, Score) else None for cell in cells]
    if any(std is not None for std in deviations):
        yield [f"{heading} std", *(None if std is None else Score(std) for std in deviations)]


def _format_markdown(cell: Value) -> str:
    text = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", format_cell(cell))
    return f"**{text}**" if isinstance(cell, Score) and cell.is_best else text
