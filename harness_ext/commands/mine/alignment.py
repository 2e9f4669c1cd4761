"""Linking a review's points to the reply: by the text's explicit structure first, and by a model for the remainder."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from harness_ext.commands.mine.text import ALPHANUMERIC, ITEM_MARK, Paragraph
from harness_ext.corpora.mined import LeftOut, Link, LinkSource, MinedPair, MinedPassage
from harness_ext.errors import ArgevalError
from harness_ext.metrics.documents import split_at_gaps

MAX_CHARACTERS, MAX_SENTENCES = 200_000, 1000
"""The limits on one review or reply. RRv2's longest has 190 sentences."""
MIN_QUOTED_WORDS = 6
"""The fewest words that a sentence without quotation marks must copy from the review to be a quotation."""
FORM_FIELD = "a field of the review form"

Spans = list[list[int]]
"""The sentence indices of each of several points or answers."""
Linker = Callable[[Spans, Spans], Iterator[tuple[int, int, float | None]]]
"""Given points and answers, yields the point index, answer index and probability of each link that a model predicts."""
Turn = tuple[list[Paragraph], list[Paragraph]]
"""A comment, and the response to it."""

_SECTIONS = {
    "W": r"weakness(?:es)?|weak|cons|negatives?|reject|shortcomings|drawbacks",
    "Q": r"questions?|clarifications?",
    "concerns": r"minor|major|concerns|issues|typos?|suggestions|nits|nitpicks|changes|revisions|corrections|specific",
    "other": r"summary|strengths?|strong|pros|positives?|accept|overview|overall|general|conclusions?|references"
    r"|comments|remarks|limitations|assessment|recommendation|review",
    "": r"and|or|of|for|to|the|main|other|additional|further|detailed|points?|paper|authors?|reasons|requested",
}
"""The words of each kind of section title. Labels such as W2 and Q1 refer to the items of the first two kinds."""
_TITLE_WORD = re.compile("|".join(f"(?P<_{section}>{words})" for section, words in _SECTIONS.items()))
_LABEL_KIND = r"(?:weakness(?:es)?|questions?|comments?|concerns?|points?|[WQC])[ #.]{0,2}"
_LABEL_NUMBER = r"\d{1,2}(?:\.\d{1,2}|[a-e])?\b"
_LABELS = re.compile(
    r"[\W\d]{0,6}(?:(?:re|response|reply|answer|regarding|on|for|to)\b\W{0,3}(?:to )?)?"
    rf"(?P<labels>{_LABEL_KIND}{_LABEL_NUMBER}"
    rf"(?: ?(?:[,&+/–-]|and) ?(?:{_LABEL_KIND})?{_LABEL_NUMBER}(?! [a-z]{{4}})){{0,9}})(?! (?-i:[a-z]))",
    re.I,
)
_LABEL = re.compile(rf"(?P<range>[–-] ?)?(?P<kind>{_LABEL_KIND})?(?P<number>{_LABEL_NUMBER})", re.I)
RESPONSE_LABEL = re.compile(
    r"[\W\d]{0,6}(?:(?i:(?:our |authors?\W?s?\W? )?(?:response|reply|answer)(?: to (?:comment|point|question))?"
    r"|authors?|actions?(?: taken)?)[ #]*(?:[A-Z]?\d[\d.a-e]{0,5})? ?(?:[:.\])–—]|- |$)"
    r"|(?:A|AR|AC|AU)[\d.]{0,5} ?[:\]]|A\d[\d.]{0,4}[.)])"
)
FORM_VALUE = re.compile(  # "4: Weak accept", "3 = Good", "7/10" or "N/A, this is new to me", but not "2 runs are few."
    r"[-+]?\d{1,2}(?:\.\d)?(?:/\d+)?(?:(?: ?[:=(]| [–-]) ?\D.*|[.:]?(?: [\w-]+){0,4})"
    r"|(?:yes|no|n/a|none|affirmed)(?:[.,:;] .{0,60}|\.| ethic.*)?|(?:weak |strong |borderline )?(?:accept|reject)\.?",
    re.I,
)
_FORM_NAME = re.compile(
    r"(?:\w+ ){0,3}(?:rating|confidence|score|soundness|presentation|contribution|originality|significance|quality"
    r"|clarity|novelty|reproducibility|recommendation|assessment|expertise|ethics|conduct)(?: \w+){0,2}",
    re.I,
)
_CITATION = re.compile(r"\[\w{1,3}\] .*\b(?:19|20)\d\d\b")
_WORD = re.compile(r"[^\W_]+")
_QUOTATION = re.compile(r'\W{0,6}["“]([^"“”]+)["”]')


class InvalidReviewError(ArgevalError):
    """One review cannot be used. A batch lists it as left out, and continues."""


@dataclass
class Thread:
    """A review and its reply: the `pair` that receives the labels, and the paragraphs of each side."""

    pair: MinedPair
    review: list[Paragraph]
    reply: list[Paragraph]


@dataclass
class Batch:
    """The threads of an input, and the text that belongs to none of them."""

    threads: list[Thread] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)

    def add_review(
        self, sources: tuple[str, str], review: list[Paragraph], reply: list[Paragraph], **fields: Any
    ) -> None:
        """Add a `review` and its `reply`, whose offsets point into `sources`. `fields` go to `MinedPair`."""
        review, form_fields = _remove_form_fields(review)
        pair = _make_pair(sources, review, reply, **fields)
        pair.left_out = [*pair.left_out, *form_fields]
        if any(side and len(side.sentences) > MAX_SENTENCES for side in (pair.review, pair.reply)):
            raise InvalidReviewError(f"over the limit of {MAX_SENTENCES:,} sentences")
        self.threads.append(Thread(pair, review, reply))

    def add_turns(self, source: str, turns: list[Turn], link_source: LinkSource, **fields: Any) -> None:
        """Add a letter or a table of comments: each comment is a point, linked to the response in its turn."""
        review, reply = ([paragraph for turn in turns for paragraph in turn[side]] for side in (0, 1))
        pair = _make_pair((source, source), review, reply, letter=True, **fields)
        review_lines, reply_lines = _index_paragraphs(review), _index_paragraphs(reply)
        points, links = [], []
        for comment, response in turns:
            point = [line for _ in comment for line in next(review_lines)[1]]
            answer = [
                line
                for paragraph, lines in (next(reply_lines) for _ in response)
                for line in lines
                if link_source == "table" or not is_title(paragraph)
            ]
            if point and (link_source == "table" or answer or not all(map(is_title, comment))):
                points.append(point)
                links += [Link(point, span, link_source) for span in split_at_gaps(answer)]
        pair.set_labels(points, links)
        self.threads.append(Thread(pair, review, reply))


@dataclass
class _Anchor:
    """A label or quotation in the reply: the `review` lines that it names, and the `reply` lines that follow it."""

    source: LinkSource
    review: list[int]
    list_mark: str = ""
    reply: list[int] = field(default_factory=list)


@dataclass
class _Outline:
    """What a review's own structure marks.

    Attributes:
        items: The labelled paragraphs, and the list items under a title such as Weaknesses.
        unlisted: The paragraphs under such a title that precede any list.
        explicit: The items under each label that the review writes.
        implied: The items under each label that their position implies: W2 is the second item under Weaknesses.
    """

    items: Spans = field(default_factory=list)
    unlisted: Spans = field(default_factory=list)
    explicit: dict[str, Spans] = field(default_factory=lambda: defaultdict(list))
    implied: dict[str, Spans] = field(default_factory=lambda: defaultdict(list))


def align_thread(thread: Thread, model_points: Spans, model_answers: Spans, find_links: Linker) -> None:
    """Label `thread.pair`. The model's spans and links apply only to text that the structure does not account for."""
    outline = _find_outline(thread.review)
    anchors, reserved = _find_anchors(thread, outline)
    paragraphs = list(_index_paragraphs(thread.review))

    # Each line belongs to the first span that has it. A quoted paragraph starts a point.
    starts = {anchor.review[0] for anchor in anchors} & {lines[0] for _, lines in paragraphs}
    points = list(outline.items)
    assigned = set(chain(*points, *(lines for paragraph, lines in paragraphs if is_title(paragraph))))
    for span in [*model_points, *(anchor.review for anchor in anchors)]:
        points += _split_spans([[line for line in span if line not in assigned]], starts)
        assigned.update(span)
    points = sorted([*points, *filter(assigned.isdisjoint, outline.unlisted)])

    links = [
        Link(point, span, anchor.source)
        for anchor in anchors
        for point in points
        if not set(point).isdisjoint(anchor.review)
        for span in split_at_gaps(anchor.reply)
    ]
    candidates = _split_spans([[line for line in span if line not in reserved] for span in model_answers], set())
    # The model also sees the linked answers, because their order is evidence for the others.
    answers = sorted([*candidates, *(span for anchor in anchors for span in split_at_gaps(anchor.reply))])
    links += [
        Link(points[point], answers[answer], "model", probability)
        for point, answer, probability in find_links(points, answers)
        if answers[answer][0] not in reserved
    ]
    thread.pair.set_labels(points, links)


def get_section(title: str) -> str:
    """Return the kind of section that `title` names, or "" if it is not a section title.

    >>> get_section("3. Summary of weaknesses:"), get_section("Weak baselines.")
    ('W', '')
    """
    words = [_TITLE_WORD.fullmatch(word) for word in re.findall("[a-z]+", title.lower())] if len(title) < 70 else []
    kinds = {str(word.lastgroup)[1:] if word else None for word in words}
    if None in kinds or _LABELS.match(title):
        return ""
    return "other" if "strength" in title.lower() else next((kind for kind in _SECTIONS if kind in kinds), "")


def parse_labels(text: str) -> tuple[list[str], str]:
    """Return the labels that start `text`, and the remainder. W is a weakness, Q a question and C any other comment.

    >>> parse_labels("Re Weakness 2 & Q1-3: Fixed.")
    (['W2', 'Q1', 'Q2', 'Q3'], ': Fixed.')
    """
    if not (match := _LABELS.match(text)):
        return [], text
    labels, kind, previous = [], "", ""
    for label in _LABEL.finditer(match["labels"]):
        kind, number = (label["kind"] or kind)[0].upper().replace("P", "C"), label["number"]
        if label["range"] and (previous + number).isdigit():
            labels += [f"{kind}{between}" for between in range(int(previous) + 1, int(number))]
        labels.append(f"{kind}{number}")
        previous = number
    return labels, text[match.end() :]


def _make_pair(sources: tuple[str, str], review: list[Paragraph], reply: list[Paragraph], **fields: Any) -> MinedPair:
    if not review:
        raise InvalidReviewError("the review has no text")
    first, second = (
        MinedPassage(source, [copy(sentence) for paragraph in side for sentence in paragraph.sentences])
        for source, side in zip(sources, (review, reply), strict=True)
    )
    return MinedPair(review=first, reply=second if reply else None, **fields)


def _remove_form_fields(paragraphs: list[Paragraph]) -> tuple[list[Paragraph], list[LeftOut]]:
    """Separate fields such as "Rating: 4", whose value may be on the next line, from a review's `paragraphs`."""
    kept: list[Paragraph] = []
    fields = []
    for paragraph in paragraphs:
        name, _, value = paragraph.text.partition(": ")
        if FORM_VALUE.fullmatch(value) and _FORM_NAME.fullmatch(name):
            fields.append(LeftOut(name, FORM_FIELD, value))
        elif kept and FORM_VALUE.fullmatch(paragraph.text) and _FORM_NAME.fullmatch(kept[-1].text.rstrip(":")):
            fields.append(LeftOut(kept.pop().text.rstrip(":"), FORM_FIELD, paragraph.text))
        else:
            kept.append(paragraph)
    return kept, fields


def _index_paragraphs(paragraphs: Sequence[Paragraph]) -> Iterator[tuple[Paragraph, list[int]]]:
    start = 0
    for paragraph in paragraphs:
        yield paragraph, list(range(start, start := start + len(paragraph.sentences)))


def is_title(paragraph: Paragraph) -> bool:
    """Whether `paragraph` is a heading, a section title or a label without text."""
    text = parse_labels(paragraph.text)[1]
    text = text[label.end() :] if (label := RESPONSE_LABEL.match(text)) else text
    return "heading" in paragraph.styles or not ALPHANUMERIC.search(text) or bool(get_section(paragraph.text))


def _split_spans(spans: Spans, starts: set[int]) -> Spans:
    """Split `spans` into disjoint runs: at `starts`, at gaps, and wherever another of them starts or ends."""
    starts = starts | {line for span in spans for run in split_at_gaps(span) for line in (run[0], run[-1] + 1)}
    runs: Spans = []
    for line in sorted(set(chain(*spans))):
        if line in starts:
            runs.append([])
        runs[-1].append(line)
    return runs


def get_list_mark(text: str) -> str:
    """Return the form of the list mark that starts `text`, such as "1." for any number with a full stop, or ""."""
    return re.sub(r"[a-z]+", "a", re.sub(r"\d+", "1", mark[0].strip())) if (mark := ITEM_MARK.match(text)) else ""


def _find_outline(review: list[Paragraph]) -> _Outline:
    outline, section, item_count = _Outline(), "", 0
    first_mark: tuple[str, int] | None = None  # the mark and indentation of the current list's items
    pending: list[int] = []  # the lines after an item, which belong to it only if another item follows
    for paragraph, lines in _index_paragraphs(review):
        text, (title, _, remainder) = paragraph.text, paragraph.text.partition(": ")
        labels, item = parse_labels(text)[0], ITEM_MARK.match(text)
        if not labels and (get_section(text) or (not item and (get_section(title) or is_title(paragraph)))):
            section, item_count, first_mark = get_section(text) or get_section(title), 0, None
            if is_title(paragraph):
                continue
            text, item = remainder, ITEM_MARK.match(remainder)
        has_concerns, mark = section not in ("", "other"), (get_list_mark(text), paragraph.indent // 2)
        if labels or (item and has_concerns and first_mark in (None, mark)):
            if first_mark:
                outline.items[-1] += pending
            outline.items.append(lines)
            item_count, first_mark, pending = item_count + 1, ("label", 0) if labels else mark, []
            has_text = not (paragraph.styles or is_title(paragraph))
            for label in labels:
                outline.explicit[label].append(lines)
            if item and not labels:
                outline.implied[f"{section}{item['number'] or item_count}"].append(lines)
                outline.implied[f"C{item['number'] or item_count}"].append(lines)
        elif first_mark:
            is_separate = has_text and paragraph.follows_blank_line and not paragraph.indent and text[:1].isupper()
            (pending if pending or is_separate else outline.items[-1]).extend(lines)
            has_text = True
        elif has_concerns:
            outline.unlisted.append(lines)
    return outline


def _resolve_labels(thread: Thread, outline: _Outline, quoted: Spans) -> dict[str, list[int]]:
    """Return the review lines that each label names, given the review lines `quoted` by each line of the reply.

    Implied labels of a kind are unused if the authors number the points in their own way: a label of that kind names no
    item, or comes with a quotation of another item, or they write only Q for a review that also has weaknesses.
    """
    used_kinds, invalid_kinds = set(), {label[0] for label in outline.explicit}
    for paragraph, lines in _index_paragraphs(thread.reply):
        labels = [] if paragraph.is_general else parse_labels(paragraph.text)[0]
        named = {line for label in labels for item in outline.implied.get(label, []) for line in item}
        is_contradicted = any(quoted[line] and named.isdisjoint(quoted[line]) for line in lines)
        used_kinds |= {label[0] for label in labels}
        invalid_kinds |= {label[0] for label in labels if is_contradicted or label not in outline.implied}
    if "W1" in outline.implied and "W" not in used_kinds:
        invalid_kinds.add("Q")
    implied = {label: items for label, items in outline.implied.items() if label[0] not in invalid_kinds}
    return {label: items[0] for label, items in (implied | outline.explicit).items() if len(items) == 1}


def _find_anchors(thread: Thread, outline: _Outline) -> tuple[list[_Anchor], set[int]]:
    """Find the labels and quotations in the reviewer's own reply, each with the text up to the next such mark.

    Also returns the reply lines that a model may not link: the anchors' text, quotations and headings.
    """
    index = _QuotationIndex([sentence.plain or sentence.text for part in thread.review for sentence in part.sentences])
    quotations = [
        index.find_quotation(sentence.plain or sentence.text) for part in thread.reply for sentence in part.sentences
    ]
    lines_by_label = _resolve_labels(thread, outline, [quoted for quoted, _ in quotations])
    anchors, reserved = [_Anchor("label", [])], set()  # an anchor without review lines ends the one before it
    for paragraph, lines in _index_paragraphs(thread.reply):
        text, anchor, is_quote = paragraph.text, anchors[-1], "quote" in paragraph.styles
        labels, mark, is_response = parse_labels(text)[0], get_list_mark(text), RESPONSE_LABEL.match(text)
        is_restatement = bool(labels and not is_response and (paragraph.styles or text.endswith("?")))
        is_heading = is_restatement or is_title(paragraph) or ("bold" in paragraph.styles and text[-1] not in ".!")
        if anchor.reply:
            is_boundary = is_heading or is_quote or paragraph.has_lead_in
        else:
            is_boundary = is_heading or (is_quote and anchor.source == "quotation" and paragraph.follows_blank_line)
        is_boundary = (is_boundary and not is_response) or bool(mark and mark == anchor.list_mark)
        if paragraph.is_general or labels or is_boundary:
            named = [] if paragraph.is_general else [line for label in labels for line in lines_by_label.get(label, [])]
            if named or not (is_response and not anchor.reply) or paragraph.is_general:
                anchors.append(_Anchor("label", sorted(named), mark))

        can_quote = not paragraph.is_general and not _CITATION.match(text)
        for line in lines:
            (quoted, is_only_quotation), anchor = quotations[line], anchors[-1]
            if quoted and can_quote and (is_only_quotation or line == lines[0]):
                is_same_block = anchor.source == "quotation" and (line > lines[0] or not paragraph.follows_blank_line)
                if not anchor.reply and (is_same_block or not set(quoted).isdisjoint(anchor.review)):
                    anchor.review = sorted({*anchor.review, *quoted})
                else:
                    anchors.append(anchor := _Anchor("quotation", quoted, mark))
            if is_only_quotation or is_heading or (is_quote and anchor.review):
                reserved.add(line)
            elif anchor.review:
                anchor.reply.append(line)
                reserved.add(line)
    return [anchor for anchor in anchors if anchor.review], reserved


class _QuotationIndex:
    """Finds copies of a review's sentences by word trigrams, so that a quotation may omit a word or fix a typo."""

    def __init__(self, review_lines: list[str]) -> None:
        self._line_by_words: dict[tuple[str, ...], int] = {}
        self._lines_by_trigram: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for line, words in enumerate(map(_split_words, review_lines)):
            self._line_by_words.setdefault(words, line)
            for trigram in set(_get_trigrams(words)):
                self._lines_by_trigram[trigram].append(line)

    def find_quotation(self, text: str) -> tuple[list[int], bool]:
        """Return the review lines that the reply sentence `text` quotes, and whether it has no words of its own."""
        words, quotation = _split_words(text), _QUOTATION.match(parse_labels(text)[1])
        is_marked = text.startswith(">") or text.strip()[:1] in '"“'
        if words in self._line_by_words and len(words) >= (1 if is_marked else 3):
            return [self._line_by_words[words]], True
        if quotation and len(quoted_words := _split_words(quotation[1])) < len(words):
            return self._find_sources(quoted_words, min_share=0.85, min_words=4), False
        sources = self._find_sources(words, *((0.6, 3) if is_marked else (0.85, MIN_QUOTED_WORDS)))
        return sources, bool(sources)

    def _find_sources(self, words: tuple[str, ...], min_share: float, min_words: int) -> list[int]:
        """Return the lines from which `words` were copied, if at least `min_share` and `min_words` of them were."""
        trigrams = enumerate(_get_trigrams(words))
        matches = {
            index: self._lines_by_trigram[trigram] for index, trigram in trigrams if trigram in self._lines_by_trigram
        }
        if len({index + shift for index in matches for shift in range(3)}) < max(min_words, min_share * len(words)):
            return []
        sources, unmatched = list[int](), list(matches.values())
        while unmatched:
            [(line, trigram_count)] = Counter(chain(*unmatched)).most_common(1)
            if sources and trigram_count < 3:
                break
            sources.append(line)
            unmatched = [lines for lines in unmatched if line not in lines]
        return sorted(sources)


def _split_words(text: str) -> tuple[str, ...]:
    """Return the case-folded words of `text`, without a label or list mark, which a quotation may add or drop."""
    text = parse_labels(text)[1].lstrip('>"“ ')
    return tuple(_WORD.findall(text[mark.end() if (mark := ITEM_MARK.match(text)) else 0 :].casefold()))


def _get_trigrams(words: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    return zip(words, words[1:], words[2:], strict=False)
