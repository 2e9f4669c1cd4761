"""The alignment as Python objects, terminal text, JSON and a page. Text is always shown as it was written."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from harness_ext.commands.output.pages import render_page
from harness_ext.commands.output.tables import escape_control_characters
from harness_ext.corpora.mined import LeftOut, Link, Mined, MinedPair
from harness_ext.files import write_file
from harness_ext.metrics.documents import get_spans

JSON_FILE, PAGE_FILE = "mined.json", "index.html"
PAGE_TITLE = "Points and links"
MAX_LISTED = 20
"""The terminal lists at most this many left-out items for each reason. The JSON and the page list all."""

_ROW = re.compile(r"\S.{0,93}(?= |$)|\S+")  # wraps lines; textwrap would take a second per thousand reviews


@dataclass(frozen=True)
class Point:
    """A reviewer's point, and the reply text that is linked to it.

    Attributes:
        text: The point as written.
        answers: The text of each link, as written.
        links: The sentence indices, source and probability of each link, in the order of `answers`.
        lines: The indices of the point's sentences in the review.
        link_probability: The highest probability among the links: 1 for one from the input's structure, and 0 if there
            is no link. It is None if no link has a probability, as with a language model.
    """

    text: str
    answers: list[str]
    links: list[Link]
    lines: list[int]
    link_probability: float | None


@dataclass(frozen=True)
class Mining:
    """The result of `mine`. `str()` gives what `argeval mine` prints.

    Attributes:
        content: The content of mined.json.
        is_loaded: Whether the labels were loaded from an earlier mined.json.
    """

    content: Mined
    is_loaded: bool = False

    @property
    def documents(self) -> list[MinedPair]:
        """Each review with its reply and their labels."""
        return self.content.documents

    @property
    def points(self) -> dict[str, list[Point]]:
        """The points of each review by its id: first those without a link, then the least certain."""
        return {pair.id: _list_points(pair) for pair in self.documents}

    def __str__(self) -> str:
        lines = [line for pair in self.documents for line in _format_review(pair)]
        lines += [*_format_left_out(self.content.left_out), _describe_division(self.documents), self.content.accuracy]
        return "\n".join(map(escape_control_characters, lines))

    def save(self, output_directory: str | Path) -> None:
        """Write the labels as mined.json, and the page as index.html.

        Args:
            output_directory: The directory to write to. Files with those names are replaced.
        """
        write_file(Path(output_directory, JSON_FILE), msgspec.json.format(msgspec.json.encode(self.content), indent=1))
        self.save_page(output_directory)

    def save_page(self, output_directory: str | Path) -> None:
        """Write only index.html.

        Args:
            output_directory: The directory to write to. A file with that name is replaced.
        """
        papers = defaultdict(list)
        for pair in self.documents:
            papers[pair.submission].append((pair, _list_points(pair)))
        page = render_page(
            "mine/page.html",
            title=PAGE_TITLE,
            content=self.content,
            division=_describe_division(self.documents),
            reviews=[review for reviews in papers.values() for review in reviews],
            get_review_name=_get_review_name,
            summarize_review=_summarize_review,
            describe_link=_describe_link,
        )
        write_file(Path(output_directory, PAGE_FILE), page)


def _list_points(pair: MinedPair) -> list[Point]:
    links_by_line = defaultdict(list)
    for link in pair.pairs:
        links_by_line[min(link.review)].append(link)
    points = []
    for lines in get_spans(pair.review.get_tags()) if pair.analysed else []:
        links = links_by_line[lines[0]]
        answers = [pair.reply.get_text(sorted(link.reply)) for link in links] if pair.reply else []
        known = [probability for link in links if (probability := link.get_probability()) is not None]
        points.append(
            Point(pair.review.get_text(lines), answers, links, lines, max(known, default=None if links else 0.0))
        )
    return sorted(points, key=lambda point: (bool(point.links), point.link_probability or 0))


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _describe_division(pairs: list[MinedPair]) -> str:
    review_count = sum(len(pair.review.sentences) for pair in pairs)
    reply_count = sum(len(pair.reply.sentences) for pair in pairs if pair.reply)
    counts = f"{_format_count(review_count, 'review sentence')} and {_format_count(reply_count, 'reply sentence')}"
    return f"Read {_format_count(len(pairs), 'review')}: {counts}."


def _get_review_name(pair: MinedPair) -> str:
    reviewer = "" if pair.reviewer in pair.id else f"reviewer {pair.reviewer}"
    details = ", ".join(filter(None, [pair.number and f"paper {pair.number}", pair.title, reviewer]))
    return f"{'Review ' * pair.id.isdigit()}{pair.id}{f' ({details})' * bool(details)}"


def _summarize_review(pair: MinedPair, points: list[Point]) -> str:
    counts = f"{_format_count(len(points), 'point')}, {sum(not point.links for point in points):,} without a link"
    reply = _format_count(len(pair.reply.sentences), "reply sentence") if pair.reply else "no reply"
    review = _format_count(len(pair.review.sentences), "review sentence")
    return f"{counts if pair.analysed else 'not analysed'}; {review}, {reply}"


def _describe_link(link: Link) -> str:
    return link.source if link.probability is None else f"{link.source} {link.probability:.2f}"


def _format_review(pair: MinedPair) -> Iterator[str]:
    points = _list_points(pair)
    yield f"{_get_review_name(pair)}: {_summarize_review(pair, points)}"
    yield from (f"Note: {note}" for note in pair.notes)
    yield from (*_format_left_out(pair.left_out), "")
    for point in points:
        yield from _wrap_text("POINT", point.text)
        for link, answer in zip(point.links, point.answers, strict=True):
            yield from _wrap_text(f"  {_describe_link(link)}:", answer)
        yield from [""] if point.links else ["  no link", ""]


def _format_left_out(left_out: list[LeftOut]) -> Iterator[str]:
    names_by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for item in left_out:
        names_by_reason[item.why][item.what] = None
    for reason, names in names_by_reason.items():
        remainder = f"; and {len(names) - MAX_LISTED:,} more, listed in {JSON_FILE}" * (len(names) > MAX_LISTED)
        yield f"Left out ({reason}): {'; '.join(list(names)[:MAX_LISTED])}{remainder}"


def _wrap_text(label: str, text: str) -> list[str]:
    rows = [row for line in text.split("\n") for row in _ROW.findall(escape_control_characters(line))]
    return [f"{'' if index else label:14}{row}" for index, row in enumerate(rows)]
