"""Tables as LaTeX floats that need no package, and fit one column or both columns of a two-column paper."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator

from harness_ext.commands.output.tables import Score, Table, Value, format_cell

# Widths are in characters of \footnotesize. They choose the float and the line breaks; LaTeX measures the final fit.
_COLUMN_WIDTH, _TEXT_WIDTH, _COLUMN_GAP = 54, 128, 2
_WRAP_WIDTHS = (45, 36, 28, 22, 18)
_PAGE_LINE_COUNT = 50

_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after the \\ that ends a row, [ and * would be parsed as its options
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "–": "--",
}
# The definitions are local to the float, and booktabs' rules take precedence. A tabular that exceeds the line gets a
# smaller font, and is then scaled if graphicx is loaded.
_FLOAT = r"""\begin{%(environment)s}[tp]
\centering
\providecommand{\toprule}{\hline\noalign{\smallskip}}\providecommand{\midrule}{\toprule}
\providecommand{\bottomrule}{\hline}
\def\stack#1#2#3{\begin{tabular}[#1]{@{}#2@{}}#3\end{tabular}}
\def\gap{.45em}\def\content{\setlength{\tabcolsep}{\gap}\begin{tabular}{@{}%(alignments)s@{}}
\toprule
%(headings)s
\midrule
%(rows)s
\bottomrule
\end{tabular}}
\def\fit#1{\ifdim\wd0>\linewidth\sbox0{\fontsize{#1}{#1}\linespread{1.2}\selectfont\content}\fi}
\sbox0{\footnotesize\content}\fit8\fit7
\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}%%
\else\def\gap{.25em}\fit7\fit6\fit5\fi\fi\usebox0
%(caption)s
\end{%(environment)s}
"""


def format_latex_table(table: Table) -> str:
    """Return `table` as a `table` float if it fits one column, else as `table*`.

    The caption has the title and the first sentence of `table.caption`, whose other sentences become a note.
    Columns are never split. Rows that exceed a page continue in another float, under the same table number.
    """
    for wrap_width in _WRAP_WIDTHS:
        columns = [_wrap_column(cells, wrap_width) for cells in zip(table.headings, *table.rows, strict=True)]
        width = sum(_COLUMN_GAP + max(len(line) for cell in column for line in cell) for column in columns)
        if width <= _TEXT_WIDTH:
            break
    alignments = ["r" if is_numeric else "l" for is_numeric in table.is_numeric]
    headings, *rows = zip(*columns, strict=True)
    row_sources = [
        _format_row(row, alignments, "t", [isinstance(cell, Score) and cell.is_best for cell in cells])
        for row, cells in zip(rows, table.rows, strict=True)
    ]
    title = _escape_text(table.title or table.name)
    summary, _, note = map(_escape_text, table.caption.partition(". "))
    caption = " ".join(filter(None, [table.title and f"{title}.", summary + "." * bool(note)]))
    first_caption = rf"\caption[{title}]{{{caption}}}\label{{tab:{re.sub(r'[^\w-]', '-', table.name, flags=re.A)}}}"
    first_caption += f"\n\\smallskip\\parbox{{\\linewidth}}{{\\footnotesize\\raggedright {note}}}" * bool(note)
    next_caption = rf"\addtocounter{{table}}{{-1}}\caption[]{{{title} (continued).}}"
    fields = {
        "environment": "table" if width <= _COLUMN_WIDTH else "table*",
        "alignments": "".join(alignments),
        "headings": _format_row(headings, alignments, "b", [False] * len(headings)),
    }
    reserved_count = max(map(len, headings)) + len(table.caption) // 60
    line_count = _PAGE_LINE_COUNT * min(max(width / 110, 1), 1.4)  # a wide table gets a smaller font
    pages = _paginate_rows([max(map(len, row)) for row in rows], max(line_count - reserved_count, 10))
    return "".join(
        _FLOAT % {**fields, "rows": "\n".join(row_sources[page]), "caption": next_caption if index else first_caption}
        for index, page in enumerate(pages)
    )


def _wrap_column(cells: tuple[Value, ...], wrap_width: int) -> list[list[str]]:
    """Return the lines of each cell. The heading, which is first, wraps at the width of the other cells."""
    heading, *texts = (_replace_unsupported(format_cell(cell)) for cell in cells)
    wrapped = [[text] if len(text) <= wrap_width else textwrap.wrap(text, wrap_width) or [""] for text in texts]
    width = max([6, len(heading) // 3, *map(len, heading.split()), *(len(line) for lines in wrapped for line in lines)])
    return [textwrap.wrap(heading, min(width, wrap_width)) or [""], *wrapped]


def _paginate_rows(line_counts: list[int], page_line_count: float) -> Iterator[slice]:
    start = 0
    for index in range(1, len(line_counts)):
        if sum(line_counts[start : index + 1]) > page_line_count:
            yield slice(start, index)
            start = index
    yield slice(start, None)


def _format_row(cells: tuple[list[str], ...], alignments: list[str], anchor: str, is_bold: list[bool]) -> str:
    sources = []
    for lines, alignment, bold in zip(cells, alignments, is_bold, strict=True):
        source = r"\\".join(map(_escape_text, lines))
        source = source if len(lines) == 1 else rf"\stack{{{anchor}}}{{{alignment}}}{{{source}}}"
        sources.append(rf"\textbf{{{source}}}" if bold else source)
    return " & ".join(sources) + r" \\"


def _replace_unsupported(text: str) -> str:
    """Replace each character that pdfLaTeX's default fonts lack, and would fail on, by its code point.

    >>> _replace_unsupported("Gémma 模")
    'Gémma U+6A21'
    """
    unsupported = r"[^ -~±–À-ÅÇ-ÏÑ-ÖÙ-Ýß-ïñ-öø-ý]"
    return re.sub(unsupported, lambda match: f"U+{ord(match[0]):04X}", unicodedata.normalize("NFC", text))


def _escape_text(text: str) -> str:
    escaped = _replace_unsupported(format_cell(text)).translate(str.maketrans(_ESCAPES))
    return re.sub(r"(?<![\w-])-(?=\d+\.\d)", "$-$", escaped)  # a minus sign, not a hyphen
