"""The JSON that `argeval mine` writes, which users can correct and then evaluate on."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Final, Literal

import msgspec
from msgspec import UNSET, UnsetType

from harness_ext.errors import ArgevalError
from harness_ext.files import read_text
from harness_ext.metrics.documents import Document, Passage, Role, Tags, get_spans, tags_of
from harness_ext.records import convert_value, decode_json
from harness_ext.runs.migrations import upgrade_mined

FORMAT: Final = "argeval-mined-2"

Index = Annotated[int, msgspec.Meta(ge=0)]
LinkSource = Literal["table", "letter", "label", "quotation", "model", "file"]
"""The first four are the input's structure. "file" is a link that was stored without a source."""


class Sentence(msgspec.Struct):
    """A sentence, by its character offsets into the passage's text. Only `start` and `end` are required."""

    start: Index
    end: Index
    tag: Literal["B", "I", "O", "b", "i", "o"] = "O"
    text: str = ""
    """A copy of the sentence for people to read. Programs use the offsets."""
    paragraph: bool | UnsetType = UNSET
    """Whether it starts a paragraph. If unset, any line break before the sentence does."""
    plain: str | UnsetType = UNSET
    """The model's input, if that differs from `text`: no markup, and "> " before a block quote."""


class MinedPassage(msgspec.Struct):
    text: str
    sentences: list[Sentence]

    def get_tags(self) -> Tags:
        return re.sub("(?<![BI])I", "B", "".join(sentence.tag for sentence in self.sentences).upper())

    def set_spans(self, spans: Iterable[list[int]]) -> None:
        """Tag the sentences so that each of the disjoint `spans` is one argument."""
        for sentence, tag in zip(self.sentences, tags_of(spans, len(self.sentences)), strict=True):
            sentence.tag = tag  # type: ignore[assignment]

    def get_text(self, lines: Iterable[int]) -> str:
        """Return the sentences at the indices `lines` as written. Other words between two become a line break."""
        sentences = [self.sentences[line] for line in lines]
        gaps = ["", *(self.text[before.end : after.start] for before, after in pairwise(sentences))]
        return "".join(
            ("\n" if re.search(r"[^\W_]", gap) else gap) + self.text[sentence.start : sentence.end]
            for gap, sentence in zip(gaps, sentences, strict=False)
        )

    def to_passage(self, role: Role) -> Passage:
        return Passage(
            role=role,
            lines=[
                sentence.plain or " ".join(self.text[sentence.start : sentence.end].split())
                for sentence in self.sentences
            ],
            tags=self.get_tags(),
            paragraphs=[
                line
                for line, (before, after) in enumerate(pairwise(self.sentences), 1)
                if ("\n" in self.text[before.end : after.start] if after.paragraph is UNSET else after.paragraph)
            ],
        )


class Link(msgspec.Struct, omit_defaults=True):
    """The sentence indices of one point and of the reply text linked to it. Only a model's link has a `probability`."""

    review: list[Index]
    reply: list[Index]
    source: LinkSource = "file"
    probability: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None

    def get_probability(self) -> float | None:
        """Return 1 for a link from the input's structure, and otherwise `probability`."""
        return self.probability if self.source in ("model", "file") else 1.0


class LeftOut(msgspec.Struct):
    """Text in the input that is in no review or reply: its location or name, the reason, and the text."""

    what: str
    why: str
    text: str = ""


class MinedPair(msgspec.Struct, kw_only=True):
    """A review, its reply and the links between them."""

    id: str
    submission: str
    title: str = ""
    number: str = ""
    reviewer: str = ""
    analysed: bool = True
    """False if the model gave no usable response, so that there are no labels."""
    letter: bool = False
    """True if comments and responses alternate in one text, which both passages then hold."""
    review: MinedPassage
    reply: MinedPassage | None = None
    pairs: list[Link] = []
    notes: list[str] = []
    left_out: list[LeftOut] = []

    def set_labels(self, points: list[list[int]], links: list[Link]) -> None:
        """Replace the labels with the sentence indices of `points`, and their `links`."""
        self.pairs = sorted(links, key=lambda link: (link.review, link.reply))
        self.review.set_spans(points)
        if self.reply:
            self.reply.set_spans(link.reply for link in links)

    def to_document(self) -> Document:
        """A review without a reply gets an empty one."""
        return Document(
            id=self.id,
            submission=self.submission,
            passages=[self.review.to_passage("review"), (self.reply or MinedPassage("", [])).to_passage("reply")],
            pairs=[(sorted(set(link.review)), sorted(set(link.reply))) for link in self.pairs],
        )


class Mined(msgspec.Struct, kw_only=True):
    format: Literal["argeval-mined-2"]
    labelled_by: str = ""
    accuracy: str = ""
    left_out: list[LeftOut] = []
    documents: list[MinedPair]


def read_mined(path: Path) -> list[Document]:
    """Read the mined.json at `path` as labelled documents."""
    pairs = parse_mined(decode_json(read_text(path), path), path).documents
    if unlabelled := next((pair for pair in pairs if not pair.analysed), None):
        raise ArgevalError(
            f"{path}, document {unlabelled.id!r}: it was not analysed, so it has no labels. "
            'Remove it, or label it and set "analysed" to true.'
        )
    return [pair.to_document() for pair in pairs]


def parse_mined(content: object, path: Path) -> Mined:
    """Upgrade and validate the decoded `content` of the file at `path`: its offsets, tags and pairs must agree."""
    location = f"{path} is not in the format that `argeval mine` writes"
    mined: Mined = convert_value(upgrade_mined(content, location), Mined, location)
    if not mined.documents:
        raise ArgevalError(f"{path} has no documents.")
    [(document_id, count)] = Counter(pair.id for pair in mined.documents).most_common(1)
    if count > 1:
        raise ArgevalError(f"{path}: {count} documents have the id {document_id!r}. Give each a unique id.")
    for pair in mined.documents:
        _validate_pair(pair, f"{path}, document {pair.id!r}")
    return mined


def _validate_pair(pair: MinedPair, location: str) -> None:
    for role, passage in (("review", pair.review), ("reply", pair.reply or MinedPassage("", []))):
        for index, sentence in enumerate(passage.sentences):
            if not sentence.start <= sentence.end <= len(passage.text) or (
                sentence.text and sentence.text.split() != passage.text[sentence.start : sentence.end].split()
            ):
                raise ArgevalError(f"{location}: {role} sentence {index}'s offsets do not give its text. Correct them.")
        arguments = get_spans(passage.get_tags())
        for link in pair.pairs:
            if (lines := sorted(set(getattr(link, role)))) not in arguments:
                raise ArgevalError(
                    f"{location}: `pairs` names the {role} sentences {lines}, which are not one argument. "
                    "Tag them B, I, I…, or correct the pair."
                )
