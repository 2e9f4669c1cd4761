"""The lexer, which turns a response into typed tokens. It skips emphasis, bullets, commas and quotation marks.

`**Argument #2** (lines 5-7) → 1, 2 on tuning` is ARGUMENT OPEN LINE NUMBER CLOSE LINK NUMBER NUMBER PROSE PROSE.
A line of the document is one QUOTE token, recognized by its words whatever its punctuation, case and emphasis.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from functools import lru_cache
from itertools import compress, takewhile
from operator import eq
from typing import NamedTuple

from harness_ext.metrics.documents import Document

WORD = re.compile(r"[^\W_]+")
QUOTED = "\0"  # stands in for text that the response quotes from the document
MIN_LETTERS = 12
"""A match with fewer letters, such as "2." or "Answer:", may be a coincidence. It is a quote only if `_is_expected`."""

_VARIANTS = str.maketrans("‘’–—−‐‑", "''-----", QUOTED + "\ufeff")
_HTML_BREAK = re.compile(r"(^\|.*\|\r?$)|<(?:br ?/?|/li|/tr|/p)>", re.MULTILINE)  # a table row is not split
_HTML_TAG = re.compile(r"</?(?:b|i|u|p|br ?/?|em|li|ul|ol|td|th|tr|pre|code|strong|table|answer)>")
# A line's leading punctuation and list number, which a copy may omit; its words; and its trailing punctuation.
_LINE = re.compile(r"([\W_]*(?:(?:\d[\d.]{0,8}|[a-z]|[ivx]{2,4})[.):\]]\W+(?=.*[^\W\d_]))?)(.*[^\W_])(.*)", re.DOTALL)
# What precedes an argument's first copy: a label on the same row, or a numbered one on the row above.
_AFTER_LABEL = re.compile(r"(?:start|argument|rebuttal|reply)(?:(?: #?\d+)?(?:(?!\n\|)\W){1,9}| \d+.*\n[\W\d]{0,9})\Z")
_HEADING = re.compile(r"(?:argument|review|(?P<reply>rebuttal|reply|response|answer))[ *#]{0,4}[\d:\n]")
_STANDALONE = r'(?<!\S)[*`"“”]{{0,3}}({})[*`"“”,]{{0,3}}(?!\S)'  # between spaces, but for emphasis
_ELLIPSIS = re.compile(r".{12,}?\.\.\.")


def _match_words(alternatives: str) -> str:
    return f"(?:{alternatives})(?![a-z])"


class Kind(Enum):
    """The kinds of token, each with its regex. The first that matches wins."""

    # A list item's number, which names no line: "1." or "a)", and the 2 in "2 (5 6) : 1".
    ITEM = (
        r"^[^\w\n(\[\0]{0,9}(?:(?:\d{1,6}|[ac-hj-np-z]|[ivx]{2,4})(?:\)|\.(?=\** ))"
        r"|\d+(?= \([a-z ]{0,14}[\d ,-]{1,99}\) ?:))"
    )
    # Numbers and letters that are prose: 0.9, 2nd, Eq. (4), 3 arguments, B/I/O, a "shortened quote...", I think.
    FIGURE = (
        r"\d+(?:\.\d+|%|(?:st|nd|rd|th)\b| (?:argument|line|sentence|pair|tag|row)s?\b(?![ :#(\[*]{0,6}\d))"
        r"|(?:eqn?|fig|sec|ref)s?\. ?\(?\d+\)?|b/i/o|b\W{1,3}i\W{1,3}(?:(?:and|or) o|o\W{1,2}(?:tag|label))"
        r'|"[^"\n\0]{12,200}\.\.\."'
        r"|i(?='[a-z]| (?!continu|because)[a-z]{2,}(?:[.!:]|,? [a-z\d]))"
    )
    # A number or a range. In "1 - 2 - 4" the dashes only separate, and in "2 - 3 runs" one begins a remark.
    NUMBER = (
        r"(?<!\d-)(?<![\d)] - )\d+(?:-| ?(?:~|\.\.+) ?| (?:to|through) (?:line )?| - (?!\d+ (?!a[rn]|bec)[a-z]{2}))"
        r"\d+(?!\d|-\d| - \(?\d+(?![-\d]))|\d+"
    )
    START = r"[|\[<] ?start ?\\?[|\]>]|" + _match_words("starts?|begins?(?! response)")
    END = _match_words("ends?")
    # These two include their ordinal: "argument 2", and "rebuttal 2" before "(lines 5-7)".
    ARGUMENT = _match_words("argument|arg|point|pair") + r"(?:[ _]?#?\d+(?!,? ?\d|-\d))?"
    REPLY = _match_words(r"reply|replies|rebuttals?|responses?|answer(?= \d|:\W{0,4}\0)") + (
        r"(?: #?\d+(?=[*: ]{1,4}(?:[(\[]?(?:\d|line)|\[))(?! \d))?"
    )
    REVIEW = _match_words("review|reviewer")
    LINE = _match_words(r"lines?|sentences?|indices|index|indexes|idx|rows?|graphs?|[lsr](?=\d)")
    NONE = _match_words("none|null|unanswered|n/a")
    TAG = _match_words("(?!bio[ :-])[bio]+")
    LINK = r"<?[-=]{1,2}>|[:=|→⇒↔⟶➔➜]|" + _match_words("is|are|so|answered|addressed|rebutted|paired|matche[sd]")
    COMMENT = "#|//|" + _match_words("because|since|which")
    FILLER = r"\\(?:begin|end)\{\w+\}|\\boxed|\(s\)|" + _match_words(
        "and|the|of|at|in|on|by|from|with|answers?|output|results?|arguments|pairs|spans?|numbers?|json|text|matrix"
        "|tags?|labels?|class|classification|bio|^continu[a-z]+|np|array"
    )
    PROSE = r"[^\W\d_]+"
    DASH = r"-+"
    OPEN = r"[(\[]"
    CLOSE = r"[)\]]"
    STOP = r"[.!?]+"
    BREAK = r"\n|;|\\\\"
    QUOTE = QUOTED


_TOKEN = re.compile("|".join(f"(?P<{kind.name}>{kind.value})" for kind in Kind), re.MULTILINE)
_KINDS = {**Kind.__members__, "FIGURE": Kind.PROSE}


class Token(NamedTuple):
    kind: Kind
    text: str = ""
    lines: Sequence[int] = ()  # the lines a QUOTE matches; `text` is "complete" or "partial"

    @property
    def numbers(self) -> str:
        """Its number, or its range as `Notes.lines` takes it: 5~7."""
        return "~".join(re.findall(r"\d+", self.text))


def tokenize_rows(text: str, document: Document) -> Iterator[tuple[str, list[Token]]]:
    """Each row's text, without what it quotes, and its tokens. A semicolon ends a row too."""
    quotes = list(find_quotes(text, document))
    text = replace_spans(text, [(quote.start, quote.end, QUOTED) for quote in quotes]) + "\n"
    upcoming, start, row = iter(quotes), 0, []
    for found in _TOKEN.finditer(text):
        kind = _KINDS[str(found.lastgroup)]
        if kind is Kind.QUOTE:
            _, _, lines, is_complete, _ = next(upcoming)
            row += (
                [Token(kind, "complete", lines)] if is_complete else [Token(kind, "partial", lines), Token(Kind.PROSE)]
            )
        elif kind is Kind.BREAK:
            if row or text[start - 1] == "\n":  # a semicolon at a row's end makes no empty row
                yield text[start : found.start()], row
            start, row = found.end(), []
        elif kind is not Kind.FILLER:
            row.append(Token(kind, found[0]))


def get_kinds(text: str) -> set[Kind]:
    return {_KINDS[str(found.lastgroup)] for found in _TOKEN.finditer(text)}


def parse_integer(digits: str) -> int:
    """The digits as an int, capped at 10**9: Python refuses to convert thousands of digits."""
    return int(digits) if len(digits) < 10 else 10**9


def is_counting(numbers: Iterable[str], firsts: tuple[int, ...] = (0, 1)) -> bool:
    """Whether the numbers count up from one of `firsts`."""
    offsets = {parse_integer(text) - position if text.isdigit() else -1 for position, text in enumerate(numbers)}
    return any(offsets <= {first} for first in firsts)


class Quote(NamedTuple):
    start: int
    end: int
    lines: list[int]  # every line with these words; reply lines follow the review's
    is_complete: bool = True
    is_certain: bool = False


def normalize_text(text: str) -> str:
    """Lower-case text without HTML tags or Unicode's variant forms."""
    text = text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()
    return _HTML_TAG.sub(" ", _HTML_BREAK.sub(lambda found: found[1] or "\n", text)).translate(_VARIANTS)


def mask_quotes(text: str, document: Document) -> str:
    """The text with each quoted character masked, so that a copied "Actually, …" is not read as a retraction."""
    return replace_spans(text, ((start, end, QUOTED * (end - start)) for start, end, *_ in find_quotes(text, document)))


def replace_spans(text: str, replacements: Iterable[tuple[int, int, str]]) -> str:
    """The text with each (start, end, new text) replacement made. They must be in order."""
    pieces, position = [""], 0
    for start, end, replacement in replacements:
        pieces += text[position:start], replacement
        position = end
    return "".join(pieces) + text[position:]


def find_quotes(text: str, document: Document) -> Iterator[Quote]:
    """The quotes in normalized text, in order: of complete lines, or of their opening words."""
    found = _get_index(tuple(tuple(passage["lines"]) for passage in document["passages"])).find_candidates(text)
    last = Quote(0, 0, [])
    for index, quote in enumerate(found):
        following = next((other for other in found[index : index + 9] if other.start >= quote.end), Quote(0, 0, []))
        if quote.start >= last.end and (quote.is_certain or _is_expected(text, last, quote, following)):
            yield (last := quote)


def _is_expected(text: str, last: Quote, quote: Quote, following: Quote) -> bool:
    """Whether a short line is next to an adjacent line of the passage, after a label, or after its own number."""
    before, quoted = text[max(quote.start - 80, 0) : quote.start], text[quote.start : quote.end]
    in_row = set(WORD.findall(before.rpartition("\n")[2]))
    is_named = any(in_row == {str(line)} for line in quote.lines)
    if quoted.isdigit() and in_row:  # an index
        return is_named and bool(last.lines)
    is_separated = re.search("start|argument|rebuttal", text[quote.end : following.start][:30])
    if not is_separated and any(line + 1 in following.lines for line in quote.lines):
        return True
    if re.fullmatch(r"(?:\d+[.)]|[-*•>]) ", text[quote.start : quote.end + 1]) and not in_row:  # a list's mark
        return False
    return is_named or bool(_AFTER_LABEL.search(before)) or any(line - 1 in last.lines for line in quote.lines)


class _Index:
    """A document's lines, indexed by their first word. Lines with no letters are indexed by their whole text."""

    def __init__(self, passages: tuple[tuple[str, ...], ...]) -> None:
        self.by_first_word: list[dict[str, dict[tuple[str, ...], list[int]]]] = [{} for _ in passages]
        self.letterless: dict[str, list[int]] = defaultdict(list)
        self.punctuation: dict[int, tuple[str, str]] = {}
        lines = [(side, normalize_text(line)) for side, passage in enumerate(passages) for line in passage]
        for number, (side, line) in enumerate(lines):
            if any(map(str.isalpha, line)) and (parts := _LINE.match(line)):
                words, self.punctuation[number] = tuple(WORD.findall(parts[2])), (parts[1], parts[3])
                self.by_first_word[side].setdefault(words[0], {}).setdefault(words, []).append(number)
            else:
                self.letterless[line.strip() or "-"].append(number)

    def find_candidates(self, text: str) -> list[Quote]:
        found = [
            Quote(*match.span(1), lines)
            for line, lines in self.letterless.items()
            if line.split()[0] in text
            for match in re.finditer(_STANDALONE.format(r"\s*".join(map(re.escape, line.split()))), text)
        ]
        matches = list(WORD.finditer(text))
        words, index, passage = tuple(match[0] for match in matches), 0, 0
        while index < len(words):
            # A rebuttal often repeats its review, so search the passage that the last heading names first. At a
            # number, skip the other passage, whose line may be this same one with a number in front.
            quotes = self._match_lines(words, index, passage) or (
                [] if words[index].isdigit() else self._match_lines(words, index, ~passage)
            )
            is_certain, is_complete, length, lines = max(quotes, default=(False, False, 0, []))
            if length:
                start, end = matches[index].start(), matches[index + length - 1].end()
                found.append(self._extend_quote(Quote(start, end, lines, is_complete, is_certain), text))
            if not is_certain and (heading := _HEADING.match(text, matches[index].start())):
                passage = -1 if heading["reply"] else 0
                length = length or 1 + heading[0][-1].isdigit()  # skip the heading's number too
            index += length or 1
        return sorted(found, key=lambda quote: (quote.start, -quote.end))

    def _match_lines(self, words: tuple[str, ...], index: int, passage: int) -> list[tuple[bool, bool, int, list[int]]]:
        """For each quote from this word on: `is_certain`, `is_complete`, its word count, and its lines."""
        quotes = []
        for line, lines in self.by_first_word[passage].get(words[index], {}).items():
            shared = tuple(
                compress(line, takewhile(bool, map(eq, line, words[index : index + len(line)], strict=False)))
            )
            is_certain = sum(len(word) for word in shared if not word.isdigit()) >= MIN_LETTERS
            if shared == line or (is_certain and len(shared) > 2):
                quotes.append((is_certain, shared == line, len(shared), lines))
        return quotes

    def _extend_quote(self, quote: Quote, text: str) -> Quote:
        """Extend a quote over its line's punctuation, or to its "...". If the sentence runs on, it is partial."""
        opening, closing = self.punctuation[quote.lines[0]]
        start = quote.start - len(opening) * text.endswith(opening, 0, quote.start)
        if not quote.is_complete and (rest := _ELLIPSIS.match(text, quote.start, quote.end + 30)):
            return quote._replace(start=start, end=rest.end())
        end = quote.end + len(closing) * text.startswith(closing, quote.end)
        runs_on = closing == "." and re.match(",? [a-z]", text[quote.end : quote.end + 3])
        return quote._replace(start=start, end=end, is_complete=quote.is_complete and not runs_on)


_get_index = lru_cache(maxsize=8)(_Index)  # built once for all of a document's trials
