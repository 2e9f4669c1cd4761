"""Splitting plain text, Markdown and LaTeX into paragraphs and sentences.

Markup is masked in a copy of equal length. The model reads that copy, and every offset still points into the source.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import msgspec
import sentencex

from harness_ext.corpora.mined import Sentence

MASK = "\0"
WRAP_WIDTHS = range(60, 130)
"""The line lengths at which a line break may come from word wrapping."""
MAX_STYLE_DEPTH = 20
"""LaTeX groups that are nested more deeply add no style, which bounds the time per paragraph."""
SPLITTER_WINDOW = 10_000
"""Characters per call of sentencex, which takes quadratic time on unmatched quotation marks."""

ITEM_MARK = re.compile(
    r"(?:[-*+•·]|\(?(?P<number>\d{1,2})(?:\.\d{1,2})*[.)]{1,2}|\(?(?:[a-z]|[ivx]{2,4})\)|\[\d{1,2}\])(?:\s|$)"
)
ALPHANUMERIC = re.compile(r"[^\W_]")

_FORMULA = re.compile(
    r"\$\$[^$]{1,2000}\$\$|(?<!\\)\$(?=\S)[^$\n]{1,300}(?<=\S)\$|`(?!`)[^`\n]{1,300}`(?!`)|(?<!\\)\\\[[^\]]{1,2000}\\\]"
    r"|\\begin\{(equation|align|gather|eqnarray)\*?\}.{1,2000}?\\end\{\1\*?\}",
    re.S,
)
_SPAN = r"(?P<text>(?:(?!\n\n|(?:\s|<)\1[\w>])(?s:.)){1,2000}?)"
"""Styled text. It contains no blank line and no second opening delimiter, which is group 1."""
_MARKDOWN_STYLES = [
    (style, re.compile(pattern, re.M))
    for style, pattern in [
        ("heading", r"^ {0,3}#{1,6}[^\S\n]+(?P<text>.+)"),
        ("heading", r"^(?<![^\n]\n)(?P<text>.{1,100}\n)(?:={3,}|-{3,})[ \t]*$"),
        ("quote", r"^[ \t]*>(?![=\d])[> \t]*(?P<text>.*)"),
        ("bold", rf"(?<!\w)(\*\*|__)(?=\S){_SPAN}\1"),
        ("italic", rf"(?<![\w*])([*_])(?=[^\s*_]){_SPAN}(?<=\S)\1(?!\w)"),
        ("bold", rf"<(b|strong)>{_SPAN}</\1>"),
        ("italic", rf"<(i|em)>{_SPAN}</\1>"),
        ("colour", rf"<(font|span) [^<>\n]{{0,99}}color[^<>\n]{{0,99}}>{_SPAN}</\1>"),
    ]
]
_LATEX_DOCUMENT = re.compile(r"^[ \t]*\\(?:documentclass|begin\{document\}|(?:sub)?section\*?\{)", re.M)
_LATEX_TOKEN = re.compile(
    r"(?P<comment>(?<!\d)%.*)|(?P<break>\n\s*\n|\\\\|\\(?:par|newline|\w+skip)\b)|(?P<item>\\item\b)"
    r"|\\(?:label|[vh]space\*?|includegraphics(?:\[.*?\])?)\{[^{}]*\}|\\begin\{(?P<begin>\w+)\*?\}"
    r"|(?P<end>\\end\{\w+\*?\}|\})|\\(?P<switch>color(?=\{)|(?:bf|it|em|bfseries|itshape|rm|normal(?:font|color))\b)"
    r"(?:(?<=\\color)\{(?P<colour>[^{}]*)\})?"
    r"|(?:\\(?P<macro>textcolor(?=\{)|[a-zA-Z]+)(?:(?<=textcolor)\{[^{}]*\}|\*)?)?(?P<group>\{)|\\[a-zA-Z]+|\\(?P<escaped>.)|~"
)
_LATEX_STYLES = {
    "bold": r"textbf|bf|bfseries",
    "italic": r"emph|textit|textsl|it|em|itshape",
    "colour": r"textcolor|color",
    "heading": r"(?:sub)*section|paragraph|title",
    "quote": r"quote|quotation|displayquote",
    "reply": r".*(?:resp|reply|answer).*|a[rc]",
    "review": r".*(?:review|referee|comment|point|question).*|rc",
    "": r"document|itemize|enumerate|description",
}
"""The style of each macro and environment. Any other name is its own style."""

_LEAD_IN = re.compile(r"[A-Z][\w'’ -]{0,40}:(?:\s|$)|[A-Z]\d[\d.]{0,5}[.)]\s|\|")
_ONLY_MARKS = re.compile(r"\W*(?:\(?(?:[A-Z]?[\d.]{1,8}|[a-z]|[ivx]{2,4})[.):]{1,2}\s*){0,3}")
# sentencex takes these abbreviations for the end of a sentence. Those in `ambiguous` can also be one.
_ABBREVIATION = re.compile(
    r"\b(?:(?P<ambiguous>eqn?s?|figs?|secs?|sect|tabs?|tbl|thms?|lem|prop|cor|def|algo?|appx?|refs?|ch|pp|ll|no|vol|al"
    r"|etc|pv|spp?|var|ca|min|max|[a-z])|e\.g|i\.e|cf|vs|viz|w\.r\.t|resp|approx|incl|i\.i\.d|s\.t|suppl?|dr|prof)\.$",
    re.I,
)
_REFERENCE = re.compile(r"[(\[\da-z]|[A-Z](?:\.?\d|[.,;)]|\s(?![a-z]{4}))|[IVX]{2,4}\b")
_EXTRA_BOUNDARY = re.compile(r"[.!?]\)\s+(?=[A-Z])|[:;.?!] +(?=(?:and |or )?\(?(?:[1-9]|[a-e]|i{1,3}|iv)\) )")


class Paragraph(msgspec.Struct):
    """A paragraph, list item, heading or table row.

    Attributes:
        sentences: Its sentences, with their offsets into the source.
        text: Its text without markup.
        styles: The styles of the whole paragraph, such as "heading", "quote" or "italic".
        indent: The number of spaces before it.
        follows_blank_line: Whether a blank line precedes it.
        has_lead_in: Whether it starts in bold.
        is_general: Whether it belongs to a response to several reviewers.
    """

    sentences: list[Sentence]
    text: str
    styles: frozenset[str] = frozenset()
    indent: int = 0
    follows_blank_line: bool = True
    has_lead_in: bool = False
    is_general: bool = False


@dataclass
class _Markup:
    """A source's masked copy, the (start, end, style) of its styled spans, its paragraph breaks and LaTeX comments."""

    masked: str
    spans: list[tuple[int, int, str]] = field(default_factory=list)
    breaks: list[int] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)


def split_paragraphs(source: str, *, is_latex: bool = False, offset: int = 0) -> tuple[list[Paragraph], list[str]]:
    """Return the paragraphs of `source` that have a letter or digit, and its LaTeX comments.

    `offset` is added to every sentence's offsets.
    """
    # Formulas and code become words, so that no sentence or style ends inside them.
    text = _FORMULA.sub(lambda formula: "x" * len(formula[0]), source)
    markup = _mask_latex(text) if is_latex or _LATEX_DOCUMENT.search(source) else _mask_markdown(text)
    bounds = sorted({0, *markup.breaks, len(source)})
    spans_by_paragraph = defaultdict(list)
    for span in markup.spans:
        for index in range(bisect_right(bounds, span[0]) - 1, bisect_right(bounds, span[1] - 1)):
            spans_by_paragraph[index].append(span)

    paragraphs: list[Paragraph] = []
    previous_end = 0
    for index, (start, end) in enumerate(pairwise(bounds)):
        if not (ranges := list(_split_sentences(source, markup.masked, start, end))):
            continue
        first, last, spans = ranges[0][0], ranges[-1][1], spans_by_paragraph[index]
        styles = _get_styles(markup.masked, first, last, spans)
        texts = [_strip_markup(source[left:right], markup.masked[left:right]) for left, right in ranges]
        sentences = [
            Sentence(left + offset, right + offset, text=source[left:right], paragraph=left == first)
            for left, right in ranges
        ]
        for sentence, plain in zip(sentences, texts, strict=True):
            if (plain := "> " * ("quote" in styles) + plain) != sentence.text:
                sentence.plain = plain
        gap = source[previous_end:first]
        paragraphs.append(
            Paragraph(
                sentences,
                " ".join(texts),
                styles,
                indent=len(gap.rpartition("\n")[2].expandtabs(4)),
                follows_blank_line=gap.count("\n") > 1,
                has_lead_in=any(left <= first and style == "bold" for left, _, style in spans),
            )
        )
        previous_end = last
    return paragraphs, markup.comments


def _mask_markdown(text: str) -> _Markup:
    markup = _Markup(text)
    for style, pattern in _MARKDOWN_STYLES:

        def mask_delimiters(match: re.Match[str], style: str = style) -> str:
            markup.spans.append((*match.span(), style))
            return (MASK * (match.start("text") - match.start()) + match["text"]).ljust(len(match[0]), MASK)

        markup.masked = pattern.sub(mask_delimiters, markup.masked)
    headings, quotes = ({start for start, _, style in markup.spans if style == name} for name in ("heading", "quote"))
    start = 0
    for line, next_line in pairwise(markup.masked.split("\n")):
        next_start = start + len(line) + 1
        is_same_block = headings.isdisjoint((start, next_start)) and (start in quotes) == (next_start in quotes)
        if not (is_same_block and _is_wrapped(line.replace(MASK, "").strip(), next_line.replace(MASK, "").strip())):
            markup.breaks.append(next_start)
        start = next_start
    return markup


def _is_wrapped(line: str, next_line: str) -> bool:
    """Whether the break between `line` and `next_line` comes from word wrapping, and so ends no paragraph."""
    if not line or not next_line or ITEM_MARK.match(next_line) or _LEAD_IN.match(next_line):
        return False
    is_unfinished = not line.rstrip('"”’)]').endswith(tuple(".!?:|"))
    return next_line[0].islower() or _is_false_boundary(line, next_line) or (is_unfinished and len(line) in WRAP_WIDTHS)


def _mask_latex(text: str) -> _Markup:
    body_start = max(text.find("\\begin{document}"), 0)
    markup = _Markup("", breaks=[body_start])
    groups: list[list[tuple[int, str]]] = [[]]  # for each open group, the start and name of each style begun in it
    item_numbers: list[int | None] = [None]  # for each open list, the last item's number, or None for bullets

    def close_group(end: int) -> None:
        for start, style in groups.pop():
            markup.spans += [(start, end, style)] if style else []
            while style == "review" and markup.breaks[-1] > start:  # one macro or environment is one comment
                markup.breaks.pop()
            markup.breaks += [start, end] if style in ("heading", "review", "reply") else []

    def mask_token(token: re.Match[str]) -> str:
        start, end, replacement = body_start + token.start(), body_start + token.end(), ""
        if token["begin"] or token["group"]:
            name = token["begin"] or token["macro"]
            groups.append([(start, _get_latex_style(name))] if name and len(groups) < MAX_STYLE_DEPTH else [])
            item_numbers.append(0 if token["begin"] == "enumerate" else None)
        elif token["end"] and len(groups) > 1:
            close_group(end)
            item_numbers.pop()
        elif token["switch"] in ("rm", "normalfont", "normalcolor") or token["colour"] == "black":
            close_group(start)
            groups.append([])
        elif token["switch"] and (style := _get_latex_style(token["switch"])) not in dict(groups[-1]).values():
            groups[-1].append((start, style))
        elif token["item"]:
            number = item_numbers[-1] = None if item_numbers[-1] is None else item_numbers[-1] + 1
            replacement = f"{number}." if number else "-"
            markup.breaks.append(start)
        elif token["comment"] and ALPHANUMERIC.search(token[0]):
            markup.comments.append(token[0].strip("% "))
        elif token["escaped"] or token[0] == "~":
            replacement = token[0][-1] if token[0][-1] in "%&_#${}" else " " if token[0][-1] in "~ " else ""
        if token["break"] or token["begin"] or token[0].startswith("\\end"):
            markup.breaks += [start, end]
        return replacement[: end - start].ljust(end - start, MASK)

    markup.masked = MASK * body_start + _LATEX_TOKEN.sub(mask_token, text[body_start:])
    while groups:
        close_group(len(text))
    return markup


def _get_latex_style(name: str) -> str:
    return next((style for style, names in _LATEX_STYLES.items() if re.fullmatch(names, name, re.I)), f"\\{name}")


def _get_styles(masked: str, start: int, end: int, spans: list[tuple[int, int, str]]) -> frozenset[str]:
    """Return the styles that cover the range's last word, and all of the range but a list mark or label."""
    if not spans:
        return frozenset()
    last_word_index = next(index for index in reversed(range(start, end)) if masked[index].isalnum())
    covered: Counter[str] = Counter()
    for left, right, style in spans:
        covered[style] += min(right, end) - max(left, start)
    final_styles = {style for left, right, style in spans if left <= last_word_index < right}
    return frozenset(
        style for style in final_styles if covered[style] >= max(0.9 * (end - start) - 6, (end - start) / 2)
    )


def _strip_markup(source: str, masked: str) -> str:
    if masked != source:  # an x may stand for a character of a formula
        source = "".join(old if new == "x" else new for old, new in zip(source, masked, strict=True))
    return " ".join(source.replace(MASK, "").split())


def _split_sentences(source: str, masked: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the offsets of each sentence of the paragraph from `start` to `end`, with the markup that adjoins it."""
    text = masked[start:end].replace(MASK, " ").replace("\n", " ")
    if not ALPHANUMERIC.search(text):
        return
    candidates = {match.end() for match in _EXTRA_BOUNDARY.finditer(text)} | {
        window_start + boundary["end_index"]
        for window_start in range(0, len(text), SPLITTER_WINDOW)
        for boundary in sentencex.get_sentence_boundaries("en", text[window_start:][:SPLITTER_WINDOW])[:-1]
    }
    bounds = [start]
    for boundary, next_boundary in pairwise([*sorted(candidates), len(text)]):
        before, after = text[bounds[-1] - start : boundary].strip(), text[boundary:next_boundary].lstrip()
        if ALPHANUMERIC.search(after) and not _is_false_boundary(before, after):
            index = start + next_boundary - len(after)
            while masked[index - 1] == MASK and not source[index - 1].isspace():
                index -= 1
            bounds.append(index)
    for left, right in pairwise([*bounds, end]):
        sentence = source[left:right]
        yield right - len(sentence.lstrip()), left + len(sentence.rstrip())


def _is_false_boundary(before: str, after: str) -> bool:
    """Whether the text `after` a proposed sentence boundary continues the sentence `before` it."""
    if abbreviation := _ABBREVIATION.search(before, max(len(before) - 10, 0)):
        if len(word := abbreviation["ambiguous"] or "") == 1 and word not in "lpL":  # "E. coli", but "App. B. 3 runs"
            return after[:1].islower()
        return not word or bool(_REFERENCE.match(after))
    is_mark = len(before) < 40 and bool(_ONLY_MARKS.fullmatch(before))
    return is_mark or before.endswith(",") or (before.endswith(("]", ")")) and after[:1].islower())
