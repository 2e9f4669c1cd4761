"""The corpora by name, and the choice of their exemplars and training data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from harness_ext.corpora.corpus import Corpus, remove_overlap
from harness_ext.corpora.custom import has_dev_split, infer_label_set, read_file, read_label_set
from harness_ext.corpora.published import DISAPERE, DISAPERE_LABELS, F1000RD, RRV2, RRV2_TRAIN
from harness_ext.corpora.sample import SAMPLE, SAMPLE_LABELS
from harness_ext.errors import ArgevalError, make_unknown_name_error
from harness_ext.metrics.documents import Document, LabelSet

__all__ = ["CORPORA", "CUSTOM", "CUSTOM_LABELS", "RRV2", "Corpus", "TrainingData", "load_corpus", "load_training_data"]

CUSTOM = "custom"
CUSTOM_LABELS = "custom_labels"
CORPORA = {corpus.name: corpus for corpus in (RRV2, SAMPLE, DISAPERE, SAMPLE_LABELS, *DISAPERE_LABELS, F1000RD)}
"""The built-in corpora by name. A name is also the prefix of the corpus's tasks, as in `rrv2_am_indices`."""


def load_corpus(
    name: str,
    data: str | list[Document] | None = None,
    exemplar_data: str | None = None,
    label_set: str | None = None,
) -> Corpus:
    """Return the corpus `name`. Its documents are read on first use.

    Args:
        name: A key of `CORPORA`, or `custom` or `custom_labels` for `data`.
        data: The path of a labelled file or, for `custom`, a list of documents.
        exemplar_data: A key of `CORPORA`, `rrv2-train` or a labelled file, whose dev split replaces the corpus's.
            The default is the dev split of `data` or, for `custom` without one, of RRv2.
        label_set: For `custom_labels`, a file of label names and definitions. The default is the labels in the data.
    """
    if name in CORPORA:
        return _replace_exemplars(CORPORA[name], lambda: exemplar_data) if exemplar_data else CORPORA[name]
    if name not in (CUSTOM, CUSTOM_LABELS):
        raise make_unknown_name_error("corpus", name, [*CORPORA, CUSTOM, CUSTOM_LABELS])
    if name == CUSTOM and data and isinstance(data, list):
        return _replace_exemplars(Corpus(CUSTOM, list, lambda: data), lambda: exemplar_data or RRV2.name)
    if not data or isinstance(data, list):
        raise ArgevalError("""A custom_ task needs your labelled file: add --metadata '{"data": "FILE"}'.""")

    path, labels = Path(data).expanduser(), None
    if name == CUSTOM_LABELS:
        labels = _load_label_set(path, exemplar_data, label_set)
    corpus = Corpus(name, dev=list, test=cache(partial(read_file, path, "test", labels)), label_set=labels)
    fallback = RRV2.name if name == CUSTOM else None
    return _replace_exemplars(corpus, cache(lambda: exemplar_data or (data if has_dev_split(path) else fallback)))


def _load_label_set(data: Path, exemplar_data: str | None, label_set: str | None) -> LabelSet:
    """Return the label set in the file `label_set`, or else of the corpus `exemplar_data`, or else of the files."""
    if label_set:
        return read_label_set(Path(label_set).expanduser())
    if exemplar_data and (source := _find_builtin_corpus(exemplar_data)):
        return source.label_set or infer_label_set([data])
    return infer_label_set([data, Path(exemplar_data).expanduser()] if exemplar_data else [data])


def _find_builtin_corpus(name: str) -> Corpus | None:
    return RRV2_TRAIN if name == RRV2_TRAIN.name else CORPORA.get(name)


def _read_dev_split(source: str, label_set: LabelSet | None = None) -> list[Document]:
    """Return the dev split of the built-in corpus or labelled file `source`, which must have `label_set`."""
    if not (corpus := _find_builtin_corpus(source)):
        return read_file(Path(source).expanduser(), "dev", label_set)
    found, expected = (", ".join(item.definitions) if item else "B, I, O" for item in (corpus.label_set, label_set))
    if found != expected:
        raise ArgevalError(f"{source} has the labels {found}, but the task has {expected}. Choose other data.")
    return corpus.dev()


def _replace_exemplars(corpus: Corpus, get_source: Callable[[], str | None]) -> Corpus:
    """Return `corpus` with the dev split of `get_source()`, less the documents that overlap with its test split."""

    @cache
    def read_candidates() -> list[Document]:
        return _read_dev_split(source, corpus.label_set) if (source := get_source()) else []

    @cache
    def read_exemplars() -> list[Document]:
        return remove_overlap(read_candidates(), corpus.test())

    def get_exemplar_hint() -> str:
        total = len(read_candidates())
        if removed := total - len(read_exemplars()):
            return (
                f"{removed} of the {total} records in {get_source()} were removed because they overlap with the test "
                "split in a submission, a group or a passage. Set `exemplar_data` to other data."
            )
        return "" if total else 'Give some documents `"split": "dev"`, or set `exemplar_data` to a second file.'

    return replace(corpus, dev=read_exemplars, get_exemplar_hint=get_exemplar_hint)


@dataclass(frozen=True)
class TrainingData:
    """The review-reply pairs that a supervised baseline is trained on."""

    name: str
    """Such as `rrv2-dev`, `rrv2-train` or a file's name."""
    pairs: list[Document]
    overlap_count: int = 0
    """The number of pairs excluded because they share a submission or a passage with the evaluated ones."""
    no_reply_count: int = 0
    """The number of reviews excluded because they have no reply."""

    def __str__(self) -> str:
        counts = {
            "from the evaluated submissions or passages": self.overlap_count,
            "with no reply": self.no_reply_count,
        }
        excluded = " and ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)
        return f"{len(self.pairs):,} pairs of {self.name}" + (f" (left out: {excluded})" if excluded else "")


def load_training_data(source: str | Corpus, evaluated: list[Document]) -> TrainingData:
    """Return the pairs to train on, without those that would leak answers.

    Args:
        source: A corpus or its name, for its dev split; `rrv2-train`; or the path of a labelled file.
        evaluated: The documents that the trained model will be evaluated on.
    """
    if isinstance(source, Corpus):
        name, candidates = f"{source.name}-{source.dev_split}", source.dev()
    else:
        name, candidates = f"{source}-dev" if source in CORPORA else Path(source).name, _read_dev_split(source)
    disjoint = remove_overlap(candidates, evaluated)
    pairs = [pair for pair in disjoint if sum(bool(passage["lines"]) for passage in pair["passages"]) == 2]
    data = TrainingData(name, pairs, len(candidates) - len(disjoint), len(disjoint) - len(pairs))
    linked = [pair for pair in pairs if pair["pairs"] and all("B" in passage["tags"] for passage in pair["passages"])]
    if len(pairs) < 2 or not linked:
        raise ArgevalError(
            "Training needs at least 2 review-reply pairs, 1 of them with linked arguments, "
            f"but there are {data}, {len(linked)} with links. Label more pairs."
        )
    return data
