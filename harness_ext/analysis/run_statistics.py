"""The count matrices of saved runs, on a document index that all of them share."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from harness_ext.errors import ArgevalError
from harness_ext.metrics.breakdowns import Breakdown
from harness_ext.metrics.documents import Document
from harness_ext.metrics.problems import PROBLEMS
from harness_ext.metrics.scores import stack_counts
from harness_ext.metrics.statistics import CountMatrix, Interval
from harness_ext.runs.run import Run, Sample, decode_saved

type DocumentSet = frozenset[int]
"""Indices into `RunStatistics.documents`."""


class _SavedCounts(msgspec.Struct, gc=False):
    trials: msgspec.Raw
    variant: int | None = None


class _Flags(msgspec.Struct, gc=False):
    unreadable: bool
    off_format: bool | None = None
    truncated: bool | None = None
    refusal: str | None = None


class _ParsedAnswer(msgspec.Struct, gc=False):
    answer: Any


class RunStatistics:
    """Reads each run once, and scores it on any subset of its documents."""

    def __init__(self) -> None:
        self.documents: list[Document] = []
        """Every distinct document, by its index in a `CountMatrix`."""
        self.notes: list[str] = []
        """Why each unusable run is unusable."""
        self._indices: dict[str, int] = {}
        self._submissions: list[int] = []
        self._samples: dict[Run, dict[int, Sample]] = {}
        self._document_sets: dict[Run, DocumentSet] = {}
        self._matrices: dict[tuple[Run, str, DocumentSet | None], CountMatrix] = {}
        self._parsed_matrices: dict[Run, CountMatrix] = {}
        self._flags: dict[Run, dict[str, NDArray[np.bool_]]] = {}

    def add_samples(self, run: Run, samples: Iterable[Sample]) -> None:
        """Register samples that the caller has read, so that their file is not read again. No response is kept."""
        rows = {self._get_index(sample): msgspec.structs.replace(sample, resps=msgspec.Raw()) for sample in samples}
        self._samples[run] = dict(sorted(rows.items()))

    def is_usable(self, run: Run) -> bool:
        """Return False if the run's samples are missing or damaged, and add the reason to `notes`."""
        return bool(self.get_documents(run))

    def get_documents(self, run: Run) -> DocumentSet:
        """Return the run's documents, or an empty set if it is unusable."""
        if run not in self._document_sets:
            try:
                self._document_sets[run] = frozenset(self.get_matrix(run).documents.tolist())
            except ArgevalError as error:
                self._document_sets[run] = frozenset()
                self.notes.append(str(error))
        return self._document_sets[run]

    def get_shared_documents(self, runs: Iterable[Run]) -> DocumentSet:
        sets = list(map(self.get_documents, runs))
        return frozenset.intersection(*sets) if sets else frozenset()

    def count_submissions(self, documents: DocumentSet) -> int:
        return len({self._submissions[index] for index in documents})

    def get_matrix(self, run: Run, documents: DocumentSet | None = None, metric: str | None = None) -> CountMatrix:
        """Return the run's counts. The defaults are all of its documents and its primary metric."""
        key = run, metric or run.metric, documents
        if key not in self._matrices:
            if documents is None:
                self._matrices[key] = self._read_matrix(run, metric or run.metric)
            else:
                indices = np.fromiter(documents, np.int64)
                self._matrices[key] = self.get_matrix(run, None, metric).select_documents(indices)
        return self._matrices[key]

    def get_interval(self, run: Run, documents: DocumentSet | None = None, metric: str | None = None) -> Interval:
        """Return a score with its 95% interval. The defaults are those of `get_matrix`."""
        return self.get_matrix(run, documents, metric).get_interval()

    def get_parsed_matrix(self, run: Run) -> CountMatrix:
        """Return the counts without refused and unparsed responses. A document has the mean of its other trials."""
        matrix = self.get_matrix(run)
        if run.scores.get("unreadable") == 0:
            return matrix
        if run not in self._parsed_matrices:
            is_parsed = ~self.get_flags(run)["unreadable"][:, :, None, None]
            trial_counts = is_parsed.sum(axis=1, keepdims=True)
            means = np.sum(matrix.counts * is_parsed, axis=1, keepdims=True) / np.maximum(trial_counts, 1)
            documents = matrix.documents[trial_counts.ravel() > 0]
            self._parsed_matrices[run] = replace(matrix, counts=means).select_documents(documents)
        return self._parsed_matrices[run]

    def get_majority_matrix(self, run: Run, documents: DocumentSet | None = None) -> CountMatrix:
        """Return the counts, on the run's `documents`, of always predicting their most frequent class."""
        matrix, problem = self.get_matrix(run, documents), PROBLEMS[run.problem]
        selected = [self.documents[index] for index in matrix.documents]
        predict = problem.fit_majority_class(lambda: selected)
        counts = [problem.count(run.metric, document, [predict(document)]) for document in selected]
        return replace(matrix, counts=stack_counts(counts))

    def get_flags(self, run: Run, documents: DocumentSet | None = None) -> dict[str, NDArray[np.bool_]]:
        """Return each flag that the run recorded, of the shape (document, trial), with the rows of `get_matrix`."""
        if run not in self._flags:
            self._flags[run] = self._read_flags(run)
        rows = np.isin(self.get_matrix(run).documents, self.get_matrix(run, documents).documents, kind="table")
        return {name: flags[rows] for name, flags in self._flags[run].items()}

    def get_breakdown(self, run: Run, documents: DocumentSet | None = None) -> Breakdown:
        matrices = {metric: self.get_matrix(run, documents, metric) for metric in run.metrics}
        answers = [trial.answer for trial in self._decode_trials(run, documents, _ParsedAnswer)]
        return Breakdown(
            PROBLEMS[run.problem],
            [self.documents[index] for index in matrices[run.metric].documents],
            [answers[start : start + run.trials] for start in range(0, len(answers), run.trials)],
            matrices,
        )

    def _get_index(self, sample: Sample) -> int:
        if sample.identity not in self._indices:
            document = sample.document
            self._indices[sample.identity] = len(self.documents)
            self.documents.append(document)
            # A hash, unlike a counter, sorts the submissions alike whichever run is read first.
            digest = hashlib.blake2b(document["submission"].encode(), digest_size=7).digest()
            self._submissions.append(int.from_bytes(digest))
        return self._indices[sample.identity]

    def _read_matrix(self, run: Run, metric: str) -> CountMatrix:
        if run not in self._samples:
            self.add_samples(run, run.samples())
        samples = self._samples[run]
        rows = _decode_array(run, (sample.metrics.get(metric, b"null") for sample in samples.values()), _SavedCounts)
        return CountMatrix(
            documents=np.array(list(samples)),
            submissions=np.array([self._submissions[index] for index in samples]),
            counts=_decode_counts(run, metric, rows),
            variants=None if rows[0].variant is None else np.array([row.variant or 0 for row in rows]),
            error_share=run.error_share,
        )

    def _read_flags(self, run: Run) -> dict[str, NDArray[np.bool_]]:
        trials = self._decode_trials(run, None, _Flags)
        flags = {
            "unreadable": [trial.unreadable for trial in trials],
            "refused": [trial.refusal is not None for trial in trials],
            "off_format": [trial.off_format for trial in trials],
            "truncated": [trial.truncated for trial in trials],
        }
        return {name: np.fromiter(row, bool).reshape(-1, run.trials) for name, row in flags.items() if None not in row}

    def _decode_trials(self, run: Run, documents: DocumentSet | None, kind: Any) -> list[Any]:
        """Return the parse result of every trial of every document, as the msgspec type `kind`."""
        indices = self.get_matrix(run, documents).documents.tolist()
        groups = _decode_array(run, (self._samples[run][index].filtered_resps for index in indices), list[list[str]])
        texts = ",".join([text for prompts in groups for trials in prompts for text in trials])
        trials = _decode_array(run, [texts.encode()], kind)
        if len(trials) != len(indices) * run.trials:
            raise ArgevalError(f"{run.samples_file} is damaged: not every document has {run.trials} trials.")
        return trials


def _decode_counts(run: Run, metric: str, rows: list[_SavedCounts]) -> NDArray[np.float64]:
    """Return the counts as one array. Decoding a flat list of numbers is much faster than decoding nested lists."""
    text = b",".join(row.trials for row in rows)
    numbers = np.array(_decode_array(run, [text.translate(None, b"[]")], float))
    class_count = max(len(numbers) // (len(rows) * run.trials * 3), 1)
    trial_brackets = b"[%b]" % b",".join([b"[,,]"] * class_count)
    expected = b",".join([b"[%b]" % b",".join([trial_brackets] * run.trials)] * len(rows))
    if text.translate(None, b"0123456789.eE+- \t") != expected:
        raise ArgevalError(f"{run.samples_file} is damaged: not every document has {metric} for {run.trials} trials.")
    return numbers.reshape(len(rows), run.trials, class_count, 3)


def _decode_array(run: Run, items: Iterable[Any], kind: Any) -> list[Any]:
    """Decode many JSON values in one call, which is several times as fast as one call for each."""
    decode: Callable[[bytes], list[Any]] = partial(msgspec.json.decode, type=list[kind])
    return decode_saved(decode, b"[%b]" % b",".join(items), run.samples_file)
