"""Review-Rebuttal Submission v2 (Cheng et al., 2020, 2021), and its format of five columns."""

import hashlib
import html
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, product
from pathlib import Path
from typing import Any

from harness_ext.metrics.documents import Document, Passage, Role, split_into_passages, tags_of

URL = (
    "https://raw.githubusercontent.com/LiyingCheng95/ArgumentPairExtraction/"
    "154e19f9f2ed2aeb75be3011c71c4b5a77be26de/data/RR-submission-v2"
)
SHA256 = {
    "dev": "52cffab94989d99d4a47a3ac525ea9a52ff291ee6fd3629ad9198985f49af36f",
    "test": "5359929d40e783d8fb1c4ee5a5c83c7e9f7f0aa4aaaa63b23644b8c0bb26d3b7",
}

# The corpus's sentence splitter cut through some HTML links, and through some garbled quotation marks such as ‚Äú.
_HTML_TAG = r"</?(?:a|span)(?: [^<>]*)?>"
_LINK = re.compile(_HTML_TAG + r'|<a href="([^"]*)"|target="_blank" rel="nofollow">')
_SPLIT_QUOTE = re.compile(r"(?<!\S)(?=Ä[úùôòìî¶®])")
_MOJIBAKE_STARTS = tuple(b"\xc2\xc3\xc4\xc5\xce\xcf\xe2\xef".decode("mac_roman"))


Row = tuple[str, str, str]
"""A sentence; O, or B or I with the id of its pair, as in B-3; and `review` or `reply`."""


def passages(**_: Any) -> Any:
    """Return AM's dataset, with each review and each reply as a document."""
    return _load_dataset(split_into_passages)


def pairs(**_: Any) -> Any:
    """Return APE's dataset, with each review-reply pair as a document."""
    return _load_dataset(list)


@cache
def _load_dataset(make_documents: Callable[[list[Document]], list[Document]]) -> Any:
    import datasets

    splits = datasets.DatasetDict()
    for split, sha256 in SHA256.items():
        path = Path(os.environ.get("ARGEVAL_DATA", ""), "rrv2", f"{split}.txt").expanduser()
        path = path if path.is_file() else Path(datasets.DownloadManager().download(f"{URL}/{split}.txt"))
        if hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
            raise ValueError(f"{path} is not RRv2's {split} split: its SHA-256 is wrong. Delete it to fetch it again.")
        splits[split] = datasets.Dataset.from_list(make_documents(read_pairs(path, split)))
    return splits


def read_pairs(path: Path, split: str) -> list[Document]:
    """Read a published file, in which a blank line ends a pair and tabs separate the columns."""
    blocks = re.split(r"\n\n+", path.read_text("utf-8").strip("\n"))
    documents = []
    for number, block in enumerate(blocks):
        cells = [line.split("\t") for line in block.split("\n")]
        rows = [(row[0], row[2], row[3].lower()) for row in cells]
        documents.append(build_pair(f"{split}-{number}", cells[0][4], rows))
    return documents


def build_pair(name: str, submission: str, rows: Sequence[Row]) -> Document:
    """Pair each review argument with every reply argument that has the same pair id."""
    review, arguments = _build_passage(rows, "review")
    reply, rebuttals = _build_passage(rows, "reply")
    links = [link for k in arguments for link in product(arguments[k], rebuttals[k])]
    passages, pairs = [review, reply], sorted(links)
    return {"id": name, "submission": submission, "passages": passages, "pairs": pairs}


def _build_passage(rows: Sequence[Row], role: Role) -> tuple[Passage, dict[str, list[list[int]]]]:
    """Return a passage and its arguments by pair id. As in MLMC's loader, an I that continues nothing is an O."""
    rows = [row for row in rows if row[2] == role]
    arguments: dict[str, list[list[int]]] = defaultdict(list)
    for line, (_, label, _) in enumerate(rows):
        tag, _, key = label.partition("-")
        if tag == "B":
            arguments[key].append([line])
        elif tag == "I" and key in arguments and arguments[key][-1][-1] == line - 1:
            arguments[key][-1].append(line)
    lines = [clean_sentence(row[0]) for row in rows]
    tags = tags_of(chain(*arguments.values()), len(rows))
    breaks = [line for line, row in enumerate(rows) if row[0].startswith("<sep>")]
    return {"role": role, "lines": lines, "tags": tags, "paragraphs": breaks}, arguments


def clean_sentence(text: str) -> str:
    """Remove the corpus's markup, and repair its Mac Roman mojibake.

    >>> clean_sentence("<sep> the model‚Äôs 3√ó3 <tab>kernel &amp; stride")
    'the model’s 3×3 kernel & stride'
    """
    if "<" in text:
        text = _LINK.sub(r"\1", text.replace("<sep>", " ").replace("<tab>", " "))
    if not text.isascii():
        text = _SPLIT_QUOTE.sub("‚", text).removesuffix("‚")
        text = re.sub(r"[^\x00-\x7f]+", _fix_mojibake, text)
    if "&" in text:
        text = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)
    return " ".join(text.split())


def _fix_mojibake(match: re.Match[str]) -> str:
    with suppress(UnicodeError):
        if match[0].startswith(_MOJIBAKE_STARTS):
            return match[0].encode("mac_roman").decode()
    return match[0]
