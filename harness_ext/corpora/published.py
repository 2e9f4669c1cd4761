"""The published corpora, which are downloaded from pinned commits and verified by checksum.

RRv2 (Cheng et al., 2020, 2021) states no licence. DISAPERE (Kennard et al., 2022) is under CC BY-NC 4.0, and F1000RD
(Kuznetsov et al., 2022) under CC BY-SA 4.0.
"""

import csv
import hashlib
import json
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from harness_ext.corpora.corpus import LABEL_SETS, Corpus, create_corpus, create_labelled_document, create_passage
from harness_ext.errors import ArgevalError
from harness_ext.files import download_file, get_cache_directory
from harness_ext.metrics.documents import Document, Pairs, Passage, Role, split_at_gaps, tags_of
from harness_ext.tasks import rrv2

RRV2_TRAIN_BLOB_ID = "32eedbf4748e6413dd3a5051ec896b7c991eb22e"
"""The Git blob id of train.txt at the pinned commit, which serves as its checksum."""

DISAPERE_URL = "https://raw.githubusercontent.com/nnkennard/DISAPERE/9adab87b997852c5447cfee6e3fd5bfad5e70311"
DISAPERE_SHA256 = "39d90749db64904fab001c7defd86bfbd08dfa572c38c3e5ef19b25585f5523e"
F1000RD_URL = "https://raw.githubusercontent.com/UKPLab/f1000rd/77555d5c138bd770ccd9048b94cc3b2b0637b0be/data/simple"
F1000RD_SHA256 = {
    "prag.csv": "729106f4a66fced3bd89b9856eabfcdcc18030b16db1c887e8e1b35d3e70a1c1",
    "splits.csv": "ac7284e0746df8767422784ccfa1dda6206520b82673f6a9ce7c1aa785461985",
    "review_paper_mapping.csv": "18eecddad82e16106b361eefb2500ea6531f4c27b058436969e97df18b4e773d",
}

type _Record = dict[str, Any]
"""One of DISAPERE's JSON files: a review and its rebuttal, as one annotator labelled them."""

_SENTENCE_KEYS: dict[Role, str] = {"review": "review_sentences", "reply": "rebuttal_sentences"}
_LABEL_PREFIX = re.compile(r"^(?:arg|asp|pol|rebuttal)[_-]")
_read_rrv2_pairs = cache(rrv2.read_pairs)


def compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def compute_git_blob_id(content: bytes) -> str:
    """Return the id that `git hash-object` gives a file with this content.

    >>> compute_git_blob_id(b"")
    'e69de29bb2d1d6434b8b29ae775ad8c2e48c5391'
    """
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def fetch_file(name: str, url: str, checksum: str, compute_checksum: Callable[[bytes], str] = compute_sha256) -> Path:
    """Return the verified file `name` in ARGEVAL_DATA, or else in the cache, to which it is downloaded once."""
    directory = os.environ.get("ARGEVAL_DATA")
    if directory and not Path(directory).expanduser().is_dir():
        raise ArgevalError(f"ARGEVAL_DATA is {directory}, which is not a directory. Correct it or unset it.")
    path = Path(directory, name).expanduser() if directory else None
    if path is None or not path.is_file():
        path = get_cache_directory("data") / name
    if not path.is_file():
        hint = f"save it as {name} in a directory and set ARGEVAL_DATA to that"
        if compute_checksum(download_file(url, path, hint).read_bytes()) != checksum:
            path.unlink()
            raise ArgevalError(f"{url} sent a file with the wrong checksum. Try again, or {hint}.")
    elif compute_checksum(path.read_bytes()) != checksum:
        raise ArgevalError(f"{path} is corrupt: its checksum is wrong. Delete it to have it fetched from {url}.")
    return path


def fetch_rrv2_file(split: str) -> Path:
    name, url = f"rrv2/{split}.txt", f"{rrv2.URL}/{split}.txt"
    if split == "train":
        return fetch_file(name, url, RRV2_TRAIN_BLOB_ID, compute_git_blob_id)
    return fetch_file(name, url, rrv2.SHA256[split])


def _read_rrv2(split: str) -> list[Document]:
    return _read_rrv2_pairs(fetch_rrv2_file(split), split)


@cache
def _read_disapere_records(directory: str) -> list[_Record]:
    path = fetch_file("disapere/DISAPERE.zip", f"{DISAPERE_URL}/DISAPERE.zip", DISAPERE_SHA256)
    with zipfile.ZipFile(path) as archive:
        names = (name for name in archive.namelist() if name.startswith(f"DISAPERE/{directory}/"))
        return [json.loads(archive.read(name)) for name in sorted(names) if name.endswith(".json")]


def _create_disapere_corpus(name: str, convert: Callable[[str, _Record], Document], roles: list[Role]) -> Corpus:
    """Return a corpus whose documents `convert` makes from an id and a record, and that shows the passages `roles`."""

    def read_split(split: str) -> list[Document]:
        records = _read_disapere_records(f"final_dataset/{split}")
        return [convert(f"{split}-{index}", record) for index, record in enumerate(records)]

    @cache
    def read_annotations() -> dict[str, list[Document]]:
        finals = _read_disapere_records("final_dataset/test")
        indices = {record["metadata"]["review_id"]: index for index, record in enumerate(finals)}
        annotations = defaultdict(list)
        for record in _read_disapere_records("extra_annotations/test"):
            index = indices[record["metadata"]["review_id"]]
            # Five of these files have a longer rebuttal than the final version, and one has only its first 2 lines.
            lengths = {key: len(finals[index][key]) for key in map(_SENTENCE_KEYS.__getitem__, roles)}
            if all(len(record[key]) >= length for key, length in lengths.items()):
                truncated = record | {key: record[key][:length] for key, length in lengths.items()}
                annotations[f"test-{index}"].append(convert(f"test-{index}", truncated))
        return dict(annotations)

    return create_corpus(name, read_split, has_spans=name in LABEL_SETS, annotations=read_annotations)


def _convert_disapere_links(document_id: str, record: _Record) -> Document:
    contexts = [
        sorted(set(lines)) if kind == "context_sentences" else []
        for kind, lines in (sentence["alignment"] for sentence in record["rebuttal_sentences"])
    ]
    pairs: Pairs = [
        (context, list(lines)) for context, lines in groupby(range(len(contexts)), contexts.__getitem__) if context
    ]
    review = _convert_disapere_passage(record, "review", [lines for lines, _ in pairs])
    reply = _convert_disapere_passage(record, "reply", [lines for _, lines in pairs])
    return Document(id=document_id, submission=record["metadata"]["forum_id"], passages=[review, reply], pairs=pairs)


def _convert_disapere_passage(record: _Record, role: Role, linked: list[list[int]]) -> Passage:
    sentences = record[_SENTENCE_KEYS[role]]
    # Linked sets overlap, so these tags only approximate arguments. They serve for training, never for scoring.
    tags = tags_of((run for lines in linked for run in split_at_gaps(lines)), len(sentences))
    paragraphs = [line for line, previous in enumerate(sentences[:-1], 1) if "\n" in previous["suffix"]]
    return create_passage([sentence["text"] for sentence in sentences], tags) | {"role": role, "paragraphs": paragraphs}


def _create_disapere_label_corpus(name: str) -> Corpus:
    key = name.removeprefix("disapere_")
    role: Role = "reply" if key.startswith("rebuttal") else "review"

    def convert_labels(document_id: str, record: _Record) -> Document:
        labels = [_LABEL_PREFIX.sub("", sentence[key]).replace("-", "_") for sentence in record[_SENTENCE_KEYS[role]]]
        passage = _convert_disapere_passage(record, role, [])
        return create_labelled_document(document_id, record["metadata"]["forum_id"], passage, labels, LABEL_SETS[name])

    return _create_disapere_corpus(name, convert_labels, [role])


def _read_f1000rd_table(name: str) -> list[dict[str, str]]:
    path = fetch_file(f"f1000rd/{name}", f"{F1000RD_URL}/{name}", F1000RD_SHA256[name])
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _read_f1000rd(split: str) -> list[Document]:
    """Return the reviews of the papers in `split`. A sentence's id, `REVIEW_PARAGRAPH@INDEX`, gives the paragraphs."""
    papers = {row["review_id"]: row["paper_id"] for row in _read_f1000rd_table("review_paper_mapping.csv")}
    splits = {row["paper_id"]: row["split"] for row in _read_f1000rd_table("splits.csv")}
    selected = (row for row in _read_f1000rd_table("prag.csv") if splits[papers[row["review_id"]]] == split)
    label_set, documents = LABEL_SETS["f1000rd_pragmatics"], []
    for index, (review_id, group) in enumerate(groupby(selected, itemgetter("review_id"))):
        rows = list(group)
        passage = create_passage([row["review_text"] for row in rows])
        passage["paragraphs"] = [n for n, row in enumerate(rows) if n and row["review_sentence_id"].endswith("@0")]
        labels = [row["prag"].lower() for row in rows]
        documents.append(create_labelled_document(f"{split}-{index}", papers[review_id], passage, labels, label_set))
    return documents


RRV2 = Corpus("rrv2", dev=partial(_read_rrv2, "dev"), test=partial(_read_rrv2, "test"))
RRV2_TRAIN = Corpus("rrv2-train", dev=partial(_read_rrv2, "train"), test=RRV2.test)
"""RRv2 with its train split, of about 3,800 pairs, as `dev`."""
DISAPERE = _create_disapere_corpus("disapere", _convert_disapere_links, ["review", "reply"])
DISAPERE_LABELS = [_create_disapere_label_corpus(name) for name in LABEL_SETS if name.startswith("disapere_")]
F1000RD = create_corpus("f1000rd_pragmatics", _read_f1000rd)
