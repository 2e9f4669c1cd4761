"""A run, which is one model's results on one task, and the reader of its samples and prompts."""

import hashlib
import io
from collections import Counter
from collections.abc import Callable, Iterator
from compression import zstd
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from harness_ext.errors import ArgevalError
from harness_ext.metrics.documents import Document
from harness_ext.metrics.problems import PROBLEMS
from harness_ext.metrics.trials import DIAGNOSTICS
from harness_ext.response import Usage
from harness_ext.runs.signature import hash_documents

ZSTD_SUFFIX = ".zst"
PROMPTS_FILE = "prompts.jsonl.zst"
IMPORTED_BACKEND = "saved-replies"
"""The back end that is recorded for a run made from another tool's responses."""
SINGLE_PROMPT_NOTE = (
    "A run without the option vary has a single prompt. A difference between two such runs shows that their prompts "
    "differ, and may not generalize to other wordings and exemplars."
)

_MODEL_FIELDS = frozenset({"model", "served", "reuse"})
"""The signature fields that identify the model, and not the protocol."""
_PROMPT_REFERENCE = f"In {PROMPTS_FILE}, with the SHA-256 "
_METRIC_NAMES = frozenset(DIAGNOSTICS).union(*(problem.metrics for problem in PROBLEMS.values()))
_decode_document = msgspec.json.Decoder(Document).decode
_decode_texts = msgspec.json.Decoder(list[list[str]]).decode
_decode_trial = msgspec.json.Decoder(dict[str, Any]).decode


class _Details(TypedDict, total=False):
    truncated: bool | None
    exemplars: int | None
    refusal: str | None


_decode_details = msgspec.json.Decoder(_Details).decode


class SavedPrompt(msgspec.Struct):
    id: str
    """The id of the prompt's document."""
    prompt: str


class OversizedCell(msgspec.Struct):
    """What a sweep saves in place of a run for a cell that exceeds the model's context length."""

    model: str
    task: str
    exemplars: str
    reason: str


class Sample(msgspec.Struct, gc=False):
    """One line of a samples file. Its fields stay raw JSON, so that a caller decodes only what it uses."""

    path: Path
    id: str
    identity: str
    """A hash of the document's id, text and labels, which matches it across runs. Two corpora may share an id."""
    doc: msgspec.Raw
    resps: msgspec.Raw
    """For each distinct prompt of the document, the responses."""
    filtered_resps: msgspec.Raw
    """The parse result of each of those responses, as a JSON string."""
    metrics: dict[str, msgspec.Raw]
    """The document's counts for each F1 score, and its means for the other metrics."""
    sealed: str = ""
    """In a copy without the corpus's text, the encrypted responses."""
    requests: list[tuple[str, dict[str, Any]]] = msgspec.field(default_factory=list)
    """Each distinct prompt as it was logged, with its generation settings. It is read only `with_requests`."""

    @property
    def document(self) -> Document:
        """The document, with its gold labels."""
        return decode_saved(_decode_document, self.doc, self.path)

    @property
    def replies(self) -> list[str]:
        """The response of each trial."""
        return [response for responses in self.replies_by_prompt for response in responses]

    @property
    def replies_by_prompt(self) -> list[list[str]]:
        return decode_saved(_decode_texts, self.resps, self.path)

    @property
    def trials(self) -> list[dict[str, Any]]:
        """For each response, the parsed `answer`, the parser's `notes`, and flags such as `unreadable`."""
        return self._decode_trials(_decode_trial)

    @property
    def details(self) -> list[dict[str, Any]]:
        """For each response, what its text does not show: `truncated`, `exemplars` and any `refusal`."""
        return self._decode_trials(_decode_details)

    @property
    def answers(self) -> list[Any]:
        return [trial["answer"] for trial in self.trials]

    def _decode_trials(self, decode: Callable[[str], Any]) -> list[dict[str, Any]]:
        groups = decode_saved(_decode_texts, self.filtered_resps, self.path)
        return [decode_saved(decode, text, self.path) for texts in groups for text in texts]


@dataclass(frozen=True, eq=False)
class Run:
    """One model's finished evaluation on one task, as `find_runs` reads it."""

    model: str
    """The model's name in tables. If it ran in several configurations, the name says which: `mini (wording 2)`."""
    plain_model: str
    backend: str
    """lm-eval's name for the kind of model, such as `openai-chat` or `baseline-trained`."""
    task: str
    """The task's full name, such as `rrv2_am_indices_4shot`."""
    problem: str
    setting: str
    """The task without its corpus, such as `am_indices_cot`."""
    exemplars: str
    """The number of exemplars, or `max` for as many as fit."""
    corpus: str
    options: dict[str, Any]
    """The task options that were given, such as `trials`."""
    signature: dict[str, str]
    """The fields of the signature, which determine which scores are comparable."""
    scores: dict[str, float]
    documents: int
    """The number of documents that were evaluated."""
    corpus_size: int
    """The number of documents that the task has."""
    usage: Usage | None
    """The responses' tokens and cost, or None if the back end does not report them."""
    date: float
    results_file: Path
    samples_file: Path | None
    """None if the run had no --log_samples."""
    prompts_file: Path | None = None
    """The file in which a sweep keeps the prompts, in place of the samples file."""
    sweep_cell: str | None = None
    """A sweep's hash of the cell's settings."""
    error_share: float = 1.0
    """The share of the significance level that tests of this run may spend. It is below 1 in a sequential design."""
    without_text: bool = False
    """Whether it is a published copy, whose documents' lines and responses are blank."""
    label: str = ""
    """A name that is unique among the runs that were loaded together."""
    variant: dict[str, str] = field(default_factory=dict)
    """Its non-default value of each signature field in which the model's configurations differ."""

    @property
    def metrics(self) -> list[str]:
        """The problem's metrics that the run has, with the primary one first."""
        return [name for name in PROBLEMS[self.problem].metrics if name in self.scores]

    @property
    def metric(self) -> str:
        return self.metrics[0]

    @property
    def corpus_id(self) -> str:
        """The corpus with a hash of its content, as in `rrv2@7dbd46b7a548`, since all users' corpora are `custom`."""
        return self.signature["corpus"]

    @property
    def exemplar_count(self) -> float:
        """The number of exemplars. For `max`, it is the mean over the documents."""
        return self.scores.get("exemplars", inf) if self.exemplars == "max" else int(self.exemplars)

    @property
    def is_baseline(self) -> bool:
        """Whether the run says nothing about the task's prompt: it is a baseline's, or its prompts are unknown."""
        return is_baseline(self.backend) or self.backend == IMPORTED_BACKEND

    @property
    def is_sequential(self) -> bool:
        """Whether a sequential design, such as `preset: findings`, chose the number of documents."""
        return self.error_share < 1

    @property
    def has_one_prompt(self) -> bool:
        """Whether a language model had a single wording and a single choice of exemplars."""
        return not self.is_baseline and "vary" not in self.signature

    @property
    def trials(self) -> int:
        return int(self.signature["trials"])

    @property
    def samples_path(self) -> Path:
        """`samples_file`. Raises ArgevalError if there is none."""
        if self.samples_file is None:
            raise ArgevalError(f"{self.results_file} has no samples file for {self.task}: run with --log_samples.")
        return self.samples_file

    def samples(self) -> list[Sample]:
        """Return each document's sample. Raises ArgevalError if one is damaged, missing or repeated."""
        samples = list(iter_samples(self.samples_path))
        if repeated := [name for name, count in Counter(sample.id for sample in samples).items() if count > 1]:
            raise ArgevalError(f"{self.samples_file} is damaged: the document {repeated[0]} is repeated.")
        if len(samples) != self.documents:
            raise ArgevalError(
                f"{self.samples_file} is damaged or half-written: it has {len(samples)} of {self.documents} documents."
            )
        return samples

    def prompts(self) -> Iterator[SavedPrompt]:
        """Return each distinct prompt, exactly as sent, with its document's id. A copy without text has none."""
        if self.prompts_file:
            return iter_json_lines(self.prompts_file, SavedPrompt)
        samples = iter_samples(self.samples_path, with_requests=True)
        return (SavedPrompt(sample.id, prompt) for sample in samples for prompt, _ in sample.requests)

    def is_complete(self) -> bool:
        try:
            return bool(self.samples())
        except ArgevalError:
            return False


def is_baseline(model: str) -> bool:
    return model.startswith("baseline-")


def get_signature_differences(first: Run, second: Run) -> dict[str, tuple[str, str]]:
    """Return the fields in which two runs' signatures differ, with both values.

    A field that a run did not record is unknown, and no difference: baselines and older releases have no `sampler` and
    no `_MODEL_FIELDS`, and another tool's responses have no field about their prompts.
    """
    unshared = first.signature.keys() ^ second.signature.keys()
    is_imported = IMPORTED_BACKEND in (first.backend, second.backend)
    ignored = unshared if is_imported else unshared & {*_MODEL_FIELDS, "sampler"}
    if first.plain_model != second.plain_model:
        ignored |= _MODEL_FIELDS
    values = {
        name: (first.signature.get(name, "unset"), second.signature.get(name, "unset"))
        for name in first.signature | second.signature
    }
    return {name: pair for name, pair in values.items() if pair[0] != pair[1] and name not in ignored}


def iter_json_lines(path: Path, kind: Any = dict[str, msgspec.Raw]) -> Iterator[Any]:
    """Yield each line of a plain or compressed JSON Lines file as the msgspec type `kind`."""
    decode = msgspec.json.Decoder(kind).decode
    try:
        with zstd.open(path, "rb") if path.suffix == ZSTD_SUFFIX else path.open("rb", buffering=0) as file:
            yield from (decode(line) for line in io.BufferedReader(file, 2**20) if not line.isspace())
    except (OSError, EOFError, zstd.ZstdError, msgspec.DecodeError, UnicodeError) as error:
        raise ArgevalError(f"{path} is damaged or half-written ({error}). Restore it, or repeat the run.") from error


def iter_samples(path: Path, with_requests: bool = False) -> Iterator[Sample]:
    """Yield the samples of a file. A run's prompts may be gigabytes, so they are decoded only `with_requests`."""
    for line in iter_json_lines(path):
        try:
            doc, name, identity = _intern_document(bytes(line["doc"]))
            # An uncopied raw field would keep its whole line in memory, prompt included.
            metrics = {metric: line[metric].copy() for metric in _METRIC_NAMES if metric in line}
            sample = Sample(path, name, identity, doc, line["resps"].copy(), line["filtered_resps"].copy(), metrics)
            if "sealed" in line:
                sample.identity = msgspec.json.decode(line["fingerprint"], type=str)
                sample.sealed = msgspec.json.decode(line["sealed"], type=str)
            if with_requests and "arguments" in line:
                requests = msgspec.json.decode(line["arguments"], type=dict[str, dict[str, Any]]).values()
                sample.requests = [(get_prompt_text(request["arg_0"]), request["arg_1"]) for request in requests]
        except (KeyError, msgspec.DecodeError, UnicodeError) as error:
            raise ArgevalError(f"{path} is damaged ({type(error).__name__}: {error}).") from error
        yield sample


def decode_saved[Value](decode: Callable[[Any], Value], raw: object, path: Path | None) -> Value:
    """Apply `decode` to raw JSON from the file at `path`. Raises ArgevalError if it has the wrong structure."""
    try:
        return decode(raw)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ArgevalError(f"{path} is damaged ({error}).") from error


def get_document_identity(document: Document) -> str:
    """Return the `identity` of a sample of `document`."""
    return _intern_document(msgspec.json.encode(document))[2]


@lru_cache(maxsize=8192)  # all runs of a study repeat the same documents
def _intern_document(encoded: bytes) -> tuple[msgspec.Raw, str, str]:
    document = _decode_document(encoded)
    return msgspec.Raw(encoded), document["id"], hash_documents([document])


def get_prompt_text(prompt: Any) -> str:
    """Return a prompt as a string. lm-eval's chat back ends wrap it in a 1-tuple, which is logged as a list."""
    return str(prompt if isinstance(prompt, str) else prompt[0])


def hash_prompt(prompt: Any) -> str:
    return hashlib.sha256(get_prompt_text(prompt).encode()).hexdigest()


def get_prompt_reference(prompt_hash: str) -> str:
    """Return what a sweep's samples file holds in place of a prompt."""
    return _PROMPT_REFERENCE + prompt_hash


def get_logged_prompt_hash(logged: str) -> str:
    """Return the hash of the prompt that a samples file holds or refers to."""
    return logged.removeprefix(_PROMPT_REFERENCE) if logged.startswith(_PROMPT_REFERENCE) else hash_prompt(logged)
