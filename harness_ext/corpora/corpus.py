"""The corpus type, and what the readers of all corpora share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from harness_ext.metrics.documents import Document, LabelSet, Passage

STRING_LOADER: Any = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
"""Reads every YAML scalar as a string, so that labels such as `no` and `1` keep their spelling."""

LABEL_SETS = {
    name: LabelSet(**fields)
    for name, fields in yaml.load(Path(__file__).with_name("label_sets.yaml").read_bytes(), STRING_LOADER).items()
}


@dataclass(frozen=True)
class Corpus:
    """Documents to evaluate on and to take exemplars from. Each split is read on first use.

    Args:
        name: The prefix of the corpus's tasks, such as `rrv2`.
        dev: Returns the documents to take exemplars from or to train on.
        test: Returns the documents to evaluate on.
        has_spans: False where only links between sentences are labelled, which rules out AM and `pair_f1`.
        dev_split: The name of the split that `dev` returns. It is `test` for a task that is evaluated on the dev split.
        label_set: The labels of a sentence-labelling corpus. None for a corpus of arguments.
        annotations: Returns other annotators' versions of test documents, by document id.
        get_exemplar_hint: Returns sentences that explain why `dev` has few documents, for an error message.
    """

    name: str
    dev: Callable[[], list[Document]]
    test: Callable[[], list[Document]]
    has_spans: bool = True
    dev_split: str = "dev"
    label_set: LabelSet | None = None
    annotations: Callable[[], dict[str, list[Document]]] = dict
    get_exemplar_hint: Callable[[], str] = str


def create_corpus(name: str, read_split: Callable[[str], list[Document]], **fields: Any) -> Corpus:
    """Return a built-in corpus that calls `read_split` once for `dev` and once for `test`."""
    dev, test = cache(lambda: read_split("dev")), cache(lambda: read_split("test"))
    return Corpus(name, dev, test, label_set=LABEL_SETS.get(name), **fields)


def create_labelled_document(
    document_id: str, submission: str, passage: Passage, labels: list[str], label_set: LabelSet
) -> Document:
    """Return a sentence-labelling document. `labels` has a name from `label_set` for each line of `passage`."""
    return Document(
        id=document_id,
        submission=submission,
        passages=[passage | {"tags": "O" * len(passage["lines"])}],
        pairs=[],
        labels=labels,
        label_names=list(label_set.definitions),
    )


def create_passage(sentences: list[str], tags: str = "") -> Passage:
    """Return a passage of `sentences` without paragraph breaks. A sentence's whitespace becomes single spaces."""
    return Passage(role="review", lines=[" ".join(text.split()) for text in sentences], tags=tags, paragraphs=[])


def remove_overlap(documents: list[Document], evaluated: list[Document]) -> list[Document]:
    """Return the `documents` that share no submission or passage with `evaluated`, and so leak no answer."""
    keys = {key for document in evaluated for key in _get_overlap_keys(document)}
    return [document for document in documents if keys.isdisjoint(_get_overlap_keys(document))]


def _get_overlap_keys(document: Document) -> list[str]:
    texts = ("\n".join(passage["lines"]) for passage in document["passages"] if passage["lines"])
    return [document["submission"], *texts]
