"""The tolerant search for the answer in a response, shared by all formats and problems.

The answer follows the last announcement or retraction after which the format's reader finds one. It runs to the
end of the response, or to the heading of an afterword.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import update_wrapper
from itertools import islice, pairwise
from typing import NamedTuple, Self

from harness_ext.metrics.documents import Answer, Document
from harness_ext.metrics.parsers import strict
from harness_ext.metrics.parsers.lexer import (
    QUOTED,
    mask_quotes,
    normalize_text,
    parse_integer,
    replace_spans,
    tokenize_rows,
)
from harness_ext.metrics.reading import Parser, Reading

Reader = Callable[[str, Document], Reading | None]
"""Reads one format from normalized text, and returns None if the text holds no answer in it."""
StepReader = Callable[[list["Step"], Document], Reading | None]

MAX_CANDIDATES = 12

# "The answer is: none" is excluded, because the instructions contain it and models repeat them.
_CONCLUSION = re.compile(
    r"answer should be[*_]{0,3}(?::|(?=\n))|(?:final|my|correct|corrected|the(?!.{0,16}none)) answer(?: is)?[*_]{0,3}:"
)
# |end response| and its variants: [END OF ANSWER], <|end_response|>, or the bare words on a row of their own.
_MARKER = r"[|<\[\n][|*# ]{{0,4}}{}[ _](?:of[ _])?(?:response|answer)(?: ?\\?[|>\]]{{1,2}}|[*:]{{0,3}}(?=\n))"
_BEGIN, _END = re.compile(_MARKER.format("(?:begin|start)")), re.compile(_MARKER.format("end"))
_MARKERS_MENTIONED = re.compile(r"\|begin response\|\W{0,4}(?:and|\.\.\.)\W{0,4}\|end response\|")
_QUESTION_START, _QUESTION_END = re.compile(r"(?=(?:Passage|Review passage):\r?\n)"), re.compile(r"\n\r?\nResponse:")
# "argument 1" or "Line 3", at the start of a row or after a marker.
_NUMBERED_LABEL = re.compile(r"[\n|][^\w\n]{0,8}([a-z]{1,12}) #?(\d{1,3})")
_ROW = r"\n[^\w\n\0]{0,8}"  # the start of a row, with any bullet or emphasis
# The heading "Passage:" with no quote soon after it: the model continues with an example of its own.
_INVENTED_PASSAGE = re.compile(_ROW + r"(?:review |new |next )?passage(?: \d+)?[*_:]*\n(?![^\0]{0,60}\0)")
_ANSWER_HEADING = re.compile(_ROW + r"(?:final )?(?:answer|response|output|result)s?[*_]{0,3}(?::|(?=\n))")
# A row such as "Explanation", "Lines that are not arguments:" or "Alternatively:".
_AFTERWORD_HEADING = re.compile(
    _ROW + r"(?:(?:explanation|reasoning|rationale|justification|analysis|note)s?[*_:]{0,6}|[a-z' ]{0,40}"
    r"\b(?:(?:not|non)[a-z -]{1,20}argument|exclud|left out|omitted|skipped|alternativ)[a-z ,*]{0,30}:\**)(?=\n)"
)
_FENCE = re.compile(r"\n(```|~~~)[`~]{0,9} ?[\w-]{0,20}(\n.*?)(?:\n\1|\Z)", re.DOTALL)
# A row such as "None." or "The answer is: none (all is summary)"; a sentence such as "I found no arguments."
_NONE = re.compile(r"[^a-z\0]{0,16}(?:[a-z ]{0,30}(?::| is)[\W_]{0,12})?(?:none|n/a)(?! [a-z]|\w)|none because")
_NOTHING_FOUND = re.compile(
    r"(?:\bno|(?:not|n't) \w+ any|none of the) (?!other|more)(?:\w+ ){0,2}(?:argu|pair|match|rebut)"
)
# A step names its line or quotes it within a few words: "Now, line 3 …", "We now read …".
_STEP = re.compile(r"[\W\d_]{0,12}?(?:[a-z']{1,9},? ){0,4}?(?:(?:line|sentence|graph) \(?(\d{1,6})\b|read(?:s|ing)?\b)")


class Notes(list[str]):
    """The notes on one response: what could not be used, and why."""

    def add(self, note: str) -> None:
        """Record `note`. A reading keeps each note once, and at most 20."""
        self.append(note)

    def reading(self, answer: Answer) -> Reading:
        """Return `answer` with the notes."""
        return Reading(answer, tuple(dict.fromkeys(self))[: strict.MAX_NOTES])

    def lines(self, numbers: str, length: int, name: str = "line") -> list[int]:
        """Return the distinct indices in `numbers`, in its order. An index out of range gets a note.

        Args:
            numbers: Numbers and ranges, such as "2 5~7".
            length: The passage's line count.
            name: The term for a line in a note, as in "Dropped reply line 9".
        """
        return strict.select_indices(self.expand_ranges(numbers, length), length, self, name)

    def expand_ranges(self, numbers: str, length: int) -> str:
        """Replace each range with its indices below `length`, and its last index."""

        def expand_range(match: re.Match[str]) -> str:
            first, last = map(parse_integer, match.groups())
            if first > last:
                self.add(f"Dropped the backward range {first}-{last}.")
                return ""
            return " ".join([*map(str, range(first, min(last, length))), match[2]])

        return re.sub(r"(?<!\d)(\d+)~(\d+)", expand_range, numbers) if "~" in numbers else numbers


class Step(NamedTuple):
    """One step of a chain of thought."""

    number: str  # the line that it names, or ""
    quoted: list[int]  # the lines that match its quote
    rows: list[str]  # its first rows after the number or quote


class FormatParser:
    """A format's readers. Calling it parses a response: strictly if possible, else tolerantly."""

    def __init__(self, read: Reader, read_strict: strict.StrictReader | None, read_steps: StepReader | None) -> None:
        update_wrapper(self, read)
        self.read, self.read_strict, self.read_steps = read, read_strict, read_steps

    def __deepcopy__(self, memo: object) -> Self:
        return self  # lm-eval copies a task's config, and packaged parsers are recognized by identity

    def __call__(self, response: str, document: Document) -> Reading:
        reading = strict.parse_strict(response, document, self.read_strict or (lambda *_: None))
        return self.search_response(response, document) if reading.unreadable else reading

    def search_response(self, response: str, document: Document) -> Reading:
        """Return the reading of the likeliest part of `response` that holds an answer."""
        text, masked, notes = _normalize_response(_strip_prompt(response, document), document)
        for spans in islice(_find_candidates(masked), MAX_CANDIDATES):
            if reading := self.read("".join(text[span] for span in spans).strip(), document):
                return replace(reading, notes=notes + reading.notes)
            if _is_empty_answer("".join(masked[span] for span in spans)):
                return Reading(strict.get_empty_answer(document), notes)
        return Reading(strict.get_empty_answer(document), notes, unreadable=True)


def parser(
    read: Reader, read_strict: strict.StrictReader | None = None, read_steps: StepReader | None = None
) -> Parser:
    """Turn a function that reads one format into a parser, which also finds the answer within the response.

    Args:
        read: Gets each likely part of the response in turn, in lower case, until it returns a reading.
        read_strict: Reads only the requested syntax. By default, that is what the task's template writes.
        read_steps: Reads a chain of thought that lacks its final answer. By default, the steps give tags or links.
    """
    return FormatParser(read, read_strict, read_steps)


def parse_chain_of_thought(response: str, document: Document, parse: Parser, read_steps: StepReader) -> Reading:
    """Parse the final answer of `response` with `parse`. If there is none, read the verdicts of its steps."""
    response = _strip_prompt(response, document)
    _, conclusion, answer = strict.extract_answer(response).partition(strict.CONCLUSION)
    if conclusion and conclusion not in answer and not (reading := parse(answer, document)).unreadable:
        return reading
    text, masked, notes = _normalize_response(response, document)
    conclusions = list(_CONCLUSION.finditer(masked))
    reading = parse(text[conclusions[-1].end() :] if conclusions else text, document)
    if (reading.unreadable or not conclusions) and (verdicts := read_steps(_split_steps(text, document), document)):
        reading, notes = verdicts, (*notes, "No final answer: read the steps' verdicts.")
    return replace(reading, notes=notes + reading.notes)


def _split_steps(text: str, document: Document) -> list[Step]:
    steps = []
    for row, tokens in tokenize_rows(text, document):
        if match := _STEP.match(row):
            quoted = next((list(token.lines) for token in tokens if token.lines), [])
            steps.append(Step(match[1] or "", quoted, [row[match.end() :].rpartition(QUOTED)[2]]))
        elif row and steps and len(steps[-1].rows) < 3:
            steps[-1].rows.append(row)
    return steps


def _strip_prompt(response: str, document: Document) -> str:
    """Remove the prompt from a response that begins with it: everything up to the end of the document's question."""
    if "assage:" not in response:
        return response
    instructions, *questions = _QUESTION_START.split(strict.blank_reasoning(response))
    instructions, mention_count = _MARKERS_MENTIONED.subn("", instructions)
    if not questions or strict.BEGIN_MARKER in instructions or strict.END_MARKER in instructions:
        return response
    passages = document["passages"]
    texts = [text for passage in passages for text in (*passage["lines"], *passage.get("graphs", ())) if text]
    overlaps = [sum(len(text) for text in texts if len(text) > 11 and text in question) for question in questions]
    # A view may show no text of the document. Its question is then taken to be the last.
    index = overlaps.index(max(overlaps)) if any(overlaps) else len(questions) - 1
    is_echo = mention_count or (index and any(overlaps))
    question_end = _QUESTION_END.search(questions[index])
    return "".join(questions[index:])[question_end.end() :] if is_echo and question_end else response


def _normalize_response(response: str, document: Document) -> tuple[str, str, tuple[str, ...]]:
    """Return the normalized text up to the end marker or an invented passage, a copy with quotes masked, and notes."""
    text = "\n".join(["", *map(str.strip, normalize_text(strict.blank_reasoning(response)).splitlines()), ""])
    text = _END.split(_MARKERS_MENTIONED.sub("", text), maxsplit=1)[0] + "\n"
    # A model in a loop can write megabytes. Each end that is kept can hold ten copies of the document.
    limit = 20_000 + 10 * sum(len(line) + 20 for passage in document["passages"] for line in passage["lines"])
    notes = ("Skipped the middle of a response far longer than any answer.",) * (len(text) > 2 * limit)
    text = f"{text[:limit]}\n{text[-limit:]}" if notes else text
    text = replace_spans(text, [(*marker.span(), "\n") for marker in _find_inner_markers(text)])
    masked = _INVENTED_PASSAGE.split(mask_quotes(text, document), maxsplit=1)[0]
    return text[: len(masked)] + "\n", masked + "\n", notes


def _find_inner_markers(text: str) -> Iterator[re.Match[str]]:
    """Yield the begin markers across which a numbering continues, as from "argument 0" to "argument 1"."""
    numbers: dict[str, int] = {}
    for before, after in pairwise(_NUMBERED_LABEL.finditer(text) if _BEGIN.search(text) else ()):
        numbers[before[1]] = int(before[2])
        if numbers.get(after[1]) == int(after[2]) - 1:
            yield from _BEGIN.finditer(text, before.end(), after.start(1))


def _find_candidates(text: str) -> Iterator[list[slice]]:
    """Yield the spans that may hold the answer, likeliest first."""
    cues = [*_BEGIN.finditer(text), *_CONCLUSION.finditer(text), *strict.RETRACTION.finditer(text)]
    afterwords = _find_headings(_AFTERWORD_HEADING, text)
    for start in sorted({0, *(cue.end() for cue in cues + _find_headings(_ANSWER_HEADING, text))}, reverse=True):
        if fenced := [slice(*fence.span(2)) for fence in _FENCE.finditer(text, start)]:
            yield fenced
        if end := next((heading.start() for heading in afterwords if heading.start() >= start), None):
            yield [slice(start, end)]
        yield [slice(start, None)]


def _find_headings(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """Return the matches that occur only once. A repeated one, such as "Response:" after each argument, is a label."""
    return [heading for heading in islice(pattern.finditer(text), MAX_CANDIDATES) if text.count(heading[0]) == 1]


def _is_empty_answer(text: str) -> bool:
    rows = [row for row in text.split("\n") if row and not row.startswith("if ")]  # an echo of the instruction
    return any(map(_NONE.match, rows)) or any(map(_NOTHING_FOUND.search, rows[:1] + rows[-1:])) or "[]" in text
