"""A strict and a tolerant parser for each answer format. Neither guesses content.

`strict` reads the requested syntax. If that fails, `extraction` searches the response for its answer, `lexer` and
`rows` turn the answer into rows of typed tokens, and `am` or `ape` turns the rows into tags or pairs. `labels`
has both levels' readers for sentence labelling.
"""

from collections.abc import Callable
from dataclasses import replace

from harness_ext.metrics.documents import Answer, Document
from harness_ext.metrics.parsers import am, ape
from harness_ext.metrics.parsers.am import am_bio, am_concrete, am_indices, am_json
from harness_ext.metrics.parsers.ape import ape_concrete, ape_indices, ape_json, ape_match, ape_matrix
from harness_ext.metrics.parsers.completion import continuation
from harness_ext.metrics.parsers.extraction import FormatParser, Notes, Step, parse_chain_of_thought, parser
from harness_ext.metrics.parsers.labels import label_indices, label_json, label_names, label_symbols
from harness_ext.metrics.parsers.rows import LineMatcher
from harness_ext.metrics.parsers.strict import (
    StrictReader,
    blank_reasoning,
    extract_answer,
    get_empty_answer,
    parse_strict,
)
from harness_ext.metrics.reading import Parser, Reading

__all__ = [
    "PARSER_VERSION",
    "LineMatcher",
    "Notes",
    "am_bio",
    "am_concrete",
    "am_indices",
    "am_json",
    "ape_concrete",
    "ape_indices",
    "ape_json",
    "ape_match",
    "ape_matrix",
    "blank_reasoning",
    "build_parser",
    "continuation",
    "get_packaged_name",
    "label_indices",
    "label_json",
    "label_names",
    "label_symbols",
    "parser",
]

PARSER_VERSION = 3
"""Part of a run's signature. Raise it when any parse result changes: tests/test_golden_parses.py checks that."""


def build_parser(
    parser: Parser,
    write: Callable[[Document, Answer], str],
    *,
    after_reasoning: bool = False,
    strict: bool = False,
    get_fallback: Callable[[Document], Answer] = get_empty_answer,
) -> Parser:
    """Return a task's parser. A response is off format unless the strict level reads it as it is, without notes.

    Args:
        parser: The parser of the answer format.
        write: Renders an answer as a response. It defines the strict syntax of a format without a strict reader.
        after_reasoning: Whether responses are chains of thought.
        strict: Whether a response that the strict level rejects is unreadable.
        get_fallback: Returns the answer that an unreadable response is scored as.
    """
    format_parser = parser if isinstance(parser, FormatParser) else None
    read_strict = format_parser.read_strict if format_parser else None
    read_steps = (format_parser.read_steps if format_parser else None) or _read_default_steps

    def parse_tolerant(response: str, document: Document) -> Reading:
        if after_reasoning:
            return parse_chain_of_thought(response, document, parser, read_steps)
        return (format_parser.search_response if format_parser else parser)(response, document)

    def apply_fallback(reading: Reading, document: Document) -> Reading:
        # The shared steps read `none` as the empty answer of AM or APE, which is no answer in another problem.
        if reading.unreadable or reading.answer == get_empty_answer(document) != get_fallback(document):
            return Reading(get_fallback(document), reading.notes, unreadable=True, off_format=True)
        return reading

    def parse_response(response: str, document: Document) -> Reading:
        tolerant, read = None, read_strict
        if read is None:
            tolerant = parse_tolerant(response, document)
            read = _make_template_reader(tolerant, extract_answer(write(document, tolerant.answer), after_reasoning))
        reading = apply_fallback(parse_strict(response, document, read, after_reasoning), document)
        if strict or not reading.unreadable:
            return reading
        return apply_fallback(replace(tolerant or parse_tolerant(response, document), off_format=True), document)

    return parse_response


def get_packaged_name(parser: Parser) -> str | None:
    """Return the name of a packaged parser, or None for a user's."""
    return next((name for name in __all__ if globals()[name] is parser), None)


def _make_template_reader(reading: Reading, rendered: str) -> StrictReader:
    """Return a strict reader that accepts only `rendered`, the template's text for `reading`, in any white space."""

    def read_rendered(text: str, document: Document, notes: list[str]) -> Answer | None:
        notes += reading.notes
        return reading.answer if not reading.unreadable and text.split() == rendered.split() else None

    return read_rendered


def _read_default_steps(steps: list[Step], document: Document) -> Reading | None:
    return (am.read_steps if len(document["passages"]) == 1 else ape.read_steps)(steps, document)
