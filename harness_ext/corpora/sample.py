"""A small corpus of invented reviews that ships with the package. It is model-written and model-labelled."""

from pathlib import Path

from harness_ext.corpora.corpus import LABEL_SETS, create_corpus, create_labelled_document
from harness_ext.corpora.custom import read_columns
from harness_ext.metrics.documents import Document

_DIRECTORY = Path(__file__).with_name("sample_data")


def _read_pairs(split: str) -> list[Document]:
    return read_columns(_DIRECTORY / f"{split}.txt", split)


def _read_labelled_reviews(split: str) -> list[Document]:
    rows = map(str.split, (_DIRECTORY / "labels.txt").read_text("utf-8").splitlines())
    labels, label_set = {document_id: names for document_id, *names in rows}, LABEL_SETS["sample_labels"]
    return [
        create_labelled_document(pair["id"], pair["submission"], pair["passages"][0], labels[pair["id"]], label_set)
        for pair in _read_pairs(split)
    ]


SAMPLE = create_corpus("sample", _read_pairs)
SAMPLE_LABELS = create_corpus("sample_labels", _read_labelled_reviews)
