"""The response store: every response is appended to a file when it arrives, and is reused from there.

Each process appends to its own JSON Lines file, whose first line is the model's identity, and reads all other files.
So processes need no lock to write, and copying one machine's directory over another's loses nothing. Users keep these
files: a record type may gain a field with a default, and any other change needs a new tag and a migration.
"""

import logging
import re
import time
import uuid
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import filelock
import msgspec
from msgspec.structs import replace

from harness_ext.errors import ArgevalError
from harness_ext.files import get_cache_directory, hash_texts
from harness_ext.models.budget import UsageHistory, is_local_url
from harness_ext.response import Usage
from harness_ext.runs.migrations import find_cache_journals, find_study_journals, upgrade_store_record

NEUTRAL_SERVERS = ("openai", "azure", "deepseek")
"""The servers whose default sampler filters no tokens, so that it equals the neutral sampler."""
MIN_COMPRESSED_CHARACTERS = 300
MAX_HISTORY_PROMPTS = 200

_KEY_PATTERN = re.compile(rb'\{"type":"[\w-]+","key":"(\w+)"')

log = logging.getLogger("lm_eval.argeval")


class IdentityError(ArgevalError):
    """A run would mix the responses of models that are not confirmed to be the same."""


class ModelIdentity(msgspec.Struct, frozen=True):
    """What distinguishes one model's responses from another's."""

    backend: str
    address: str
    """The endpoint's base URL. Empty for a back end that runs in this process."""
    model: str
    fingerprint: str | None = None
    """What identifies the weights, if the endpoint lists more than a name."""
    seed: int | None = 1234
    server: str = "unknown"
    weights: tuple[str, ...] = ()
    """The listing's `id`, `root` and `size`. A server that accepts any name may change them behind `model`."""

    @property
    def provider(self) -> str:
        """The host, or "local" for the user's own server, whose address differs between machines."""
        return "local" if is_local_url(self.address) else urlsplit(self.address).hostname or ""

    @property
    def name(self) -> str:
        """A hash that is equal for models that are requested in the same way, whatever their weights."""
        return hash_texts(self.backend, self.provider, self.model, str(self.seed))

    @property
    def digest(self) -> str:
        """A hash that is equal only for the same model. Without a fingerprint, that needs the same address."""
        is_portable = self.fingerprint and self.provider == "local"
        return hash_texts(self.name, "" if is_portable else self.address, self.fingerprint or "".join(self.weights))

    def __str__(self) -> str:
        weights = self.fingerprint or next((name for name in self.weights if name not in ("None", self.model)), None)
        return self.model + f" at {self.address}" * bool(self.address) + f" with weights {weights}" * bool(weights)


class Choice(msgspec.Struct, omit_defaults=True, gc=False):
    """One response as the model sent it, with its classification."""

    text: str
    truncated: bool = False
    refusal: str | None = None
    fault: str | None = None
    """Why this is a server fault. Its text is kept because it was billed, but is never scored."""
    is_repetitive: bool = False
    """Whether it was truncated while its text or reasoning was in a loop."""
    has_end_marker: bool = False
    """Whether it was truncated after a line that ends with the end marker, because no stop word was sent."""


class ResponseRecord(msgspec.Struct, tag="response-1", omit_defaults=True):
    """The result of one request for the prompt `key`. An auxiliary request has usage but no choices."""

    key: str
    choices: dict[int, Choice]
    """The choices by trial."""
    usage: Usage
    model: str | None
    """The model that the response names."""
    parameters: dict[str, Any]
    token_limit: int | None = None
    """The limit of each choice. Release 0.1.0 did not record it."""
    has_reasoning: bool = False
    is_probe: bool = False
    """Whether the request had a raised token limit, to test whether a truncated response would finish."""
    is_unexpected_model: bool = False
    """Whether `model` differs from that of the run's other responses."""
    request_id: str | None = None
    texts: bytes | None = None
    """On disk only: the choices' texts, as a JSON list compressed with zlib."""
    is_unconfirmed: bool = False
    """In memory only: whether the record is from a file with another identity."""


class BatchRecord(msgspec.Struct, tag="batch-2"):
    """A batch's state. It is written before the batch is created, when it has an id, and when it is collected."""

    input_file: str
    custom_ids: list[str] | None
    """`KEY-TRIAL.TRIAL…` for each request. Release 0.1.0 did not record them."""
    batch_id: str | None = None
    is_collected: bool = False


class PromptCheck(msgspec.Struct, tag="prompt-check-1"):
    """The server read a whole prompt of `task`, which was estimated at `size` tokens and reported as `tokens`."""

    task: str
    size: int
    tokens: int


class Invalidation(msgspec.Struct, tag="invalidation-1"):
    """The server may have truncated the prompt `key` in all earlier records that report `input_tokens`."""

    key: str
    input_tokens: int


class _Header(msgspec.Struct, tag="store-1"):
    identity: ModelIdentity
    reuse: bool | None
    is_imported: bool = False
    """Whether the responses are from the results of release 0.2.0 or earlier."""


Record = ResponseRecord | BatchRecord | PromptCheck | Invalidation | _Header
_decoder = msgspec.json.Decoder(Record)


def _decode_record(line: bytes) -> Record | None:
    """Return the record in `line`, or None if it is obsolete, or incomplete after a kill or a full disk."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError):
        try:
            record: Record | None = _decoder.decode(line)
        except msgspec.ValidationError:
            record = msgspec.convert(upgrade_store_record(msgspec.json.decode(line)), Record | None, str_keys=True)
        return record
    return None


def _encode_texts(record: ResponseRecord | None) -> bytes:
    return msgspec.json.encode([choice.text for choice in record.choices.values()]) if record else b""


def _replace_texts(record: ResponseRecord, texts: list[str], compressed: bytes | None) -> ResponseRecord:
    pairs = zip(record.choices.items(), texts, strict=True)
    choices = {trial: replace(choice, text=text) for (trial, choice), text in pairs}
    return replace(record, choices=choices, texts=compressed)


@dataclass(eq=False)
class _StoreFile:
    """One file and its index. Responses stay on disk, since a study may hold a gigabyte of them."""

    path: Path
    header: _Header | None
    """None for a file of release 0.2.0 or earlier."""
    mismatch: str | None = None
    """Why the file's responses are not confirmed to be the current model's."""
    is_external: bool = False
    """Whether a study reads this file from the cache."""
    offsets: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    other_records: list[Record | None] = field(default_factory=list)
    size: int = 0

    @property
    def is_current(self) -> bool:
        """Whether the responses were requested by release 0.3.0 or later."""
        return bool(self.header and not self.header.is_imported)

    @property
    def reuse(self) -> bool | None:
        """The setting of the run that wrote the file."""
        return self.header.reuse if self.header else None

    def update_index(self) -> None:
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self.size)
            for line in file:
                if line.endswith(b"\n"):
                    self._index_line(line)

    def read_records(self, key: str) -> Iterator[ResponseRecord | Invalidation]:
        """Yield the records of `key`, oldest first, without those that are damaged."""
        if key not in self.offsets:
            return
        first = None
        with self.path.open("rb") as file:
            for offset in self.offsets[key]:
                file.seek(offset)
                record = _decode_record(file.readline())
                if isinstance(record, ResponseRecord):
                    if record.texts:
                        try:
                            texts = zlib.decompressobj(zdict=_encode_texts(first)).decompress(record.texts)
                            record = _replace_texts(record, msgspec.json.decode(texts), None)
                        except zlib.error, msgspec.DecodeError:
                            continue
                    first = first or record
                    yield record
                elif isinstance(record, Invalidation):
                    yield record

    def append_record(self, record: Record) -> None:
        if isinstance(record, ResponseRecord) and len(texts := _encode_texts(record)) >= MIN_COMPRESSED_CHARACTERS:
            # A prompt's responses are similar, so its first record is the compression dictionary of the later ones.
            first = next((old for old in self.read_records(record.key) if isinstance(old, ResponseRecord)), None)
            compressor = zlib.compressobj(level=3, zdict=_encode_texts(first))
            record = _replace_texts(record, [""] * len(record.choices), compressor.compress(texts) + compressor.flush())
        line = msgspec.json.encode(record) + b"\n"
        with self.path.open("ab") as file:
            if file.tell() != self.size:  # a full disk left an incomplete line
                file.truncate(self.size)
            file.write(line)
        self._index_line(line)

    def _index_line(self, line: bytes) -> None:
        if match := _KEY_PATTERN.match(line):
            self.offsets[match[1].decode()].append(self.size)
        elif not line.startswith(b'{"type":"hold-1"'):
            self.other_records.append(_decode_record(line))
        self.size += len(line)


def _list_files(directory: Path) -> list[Path]:
    """Return the store files in `directory`, oldest first."""
    return sorted(directory.glob("responses-*.jsonl"))


def _read_header(path: Path) -> _Header | None:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return record if isinstance(record := _decode_record(file.readline()), _Header) else None
    return None


class ResponseStore:
    """The stored responses of one model.

    Args:
        identity: The model.
        directory: A study's directory for the model. None selects the cache, which a study reads too.
        reuse: None reuses the responses whose identity is confirmed. True also reuses those of another model with the
            same name. False reuses only what this store has added and, so that a study can resume, what the study
            requested under the same setting.
    """

    def __init__(self, identity: ModelIdentity, directory: Path | None = None, reuse: bool | None = None) -> None:
        self.identity, self.reuse, self.is_study = identity, reuse, directory is not None
        self._cache_directory = get_cache_directory() / "replies" / f"model-{identity.name}"
        self.directory = Path(directory).expanduser().resolve() if directory else self._cache_directory
        self.served_model: str | None = None
        """The model that all responses of the run must name."""
        self._files: dict[Path, _StoreFile] = {}
        """The files in ascending order of precedence: from the cache, from earlier releases, and then by age."""
        self._own_file: _StoreFile | None = None
        self._import_file: _StoreFile | None = None
        self._is_indexed = False

    @classmethod
    def open_offline(cls, directory: Path, backend: str, address: str, model: str | None, seed: int | None) -> Self:
        """Open a study's store without a server. The weights, and `model` if it is None, are those of the last run."""
        identity = ModelIdentity(backend, address, model or "", seed=seed)
        for header in filter(None, map(_read_header, reversed(_list_files(Path(directory).expanduser())))):
            if header.identity.name == replace(identity, model=model or header.identity.model).name:
                return cls(header.identity, directory, header.reuse or None)
        return cls(identity, directory, reuse=True)

    @property
    def has_old_files(self) -> bool:
        """Whether any file is from release 0.2.0 or earlier, and so has other keys."""
        return any(not file.header for file in self._files.values())

    def update_index(self) -> None:
        """Index what other processes have appended since the last call."""
        if not self._is_indexed:
            if self.is_study:
                self._add_files(self._cache_directory, is_external=True)
            if self.identity.backend == "openai-chat":
                self._add_old_journals()
            self._is_indexed = True
        self._add_files(self.directory, is_external=False)
        for file in self._files.values():
            if file not in (self._own_file, self._import_file):
                file.update_index()

    @contextmanager
    def lock_prompts(self, keys: Iterable[str]) -> Iterator[None]:
        """Wait while another process requests the same `keys`, so that this one can reuse its responses."""
        with self._explain_write_errors():
            self.directory.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.directory / f".{hash_texts(*sorted(keys))}.lock")
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                log.info("Waiting for another process that is requesting the same responses.")
                lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def check_identity(self, keys: Collection[str]) -> None:
        """Raise IdentityError if a model is new here, and would replace or join responses under the same name."""
        files = [file for file in self._files.values() if not file.is_external]
        if self.reuse is not None or any(file.is_current and not (file.mismatch or file.reuse) for file in files):
            return
        for file in reversed(files):
            batches = [record for record in file.other_records if isinstance(record, BatchRecord)]
            stored_keys = {*file.offsets, *(name.partition("-")[0] for b in batches for name in b.custom_ids or ())}
            if file.mismatch and (stored_keys if self.is_study else not stored_keys.isdisjoint(keys)):
                raise IdentityError(
                    f"The model is {self.identity}, but the responses in {file.path.parent} {file.mismatch}. "
                    "Add reuse=true to the model's arguments to use them anyway, or reuse=false to request new ones"
                    f"{', or give the model another `name` to keep both' * self.is_study}."
                )

    def read_records(self, keys: Iterable[str], *, may_copy: bool = False) -> list[ResponseRecord]:
        """Return the reusable records of one prompt, which has any of `keys`, in descending order of precedence.

        With `may_copy`, a study copies the records that it takes from the cache, so that it stays self-contained.
        """
        found: list[tuple[_StoreFile, ResponseRecord]] = []
        for file in self._get_reusable_files():
            position = 0
            for record in (record for key in keys for record in file.read_records(key)):
                if isinstance(record, ResponseRecord):
                    record.is_unconfirmed = bool(file.mismatch)
                    found.insert(position, (file, record))
                    position += 1
                else:
                    for _, earlier in found:
                        if earlier.usage.input_tokens == record.input_tokens:
                            earlier.choices = {}
        found.sort(key=lambda pair: pair[1].is_unconfirmed)
        records = [record for file, record in found if not file.is_external]
        for record in (record for file, record in found if file.is_external):
            if any(all(_is_improvement(record, old, trial) for old in records) for trial in record.choices):
                records.append(record)
                if may_copy and not record.is_unconfirmed:
                    self.add_record(record)
        return records

    def add_record(self, record: Record) -> None:
        """Append `record` to this process's file."""
        with self._explain_write_errors():
            self._own_file = self._own_file or self._create_file(_Header(self.identity, self.reuse))
            self._own_file.append_record(record)

    def import_record(self, record: ResponseRecord) -> None:
        """Store `record`, which an earlier release saved in its results, unless its trials are imported already."""
        files = [file for file in self._files.values() if file.header and file.header.is_imported]
        imported = (old for file in files for old in file.read_records(record.key) if isinstance(old, ResponseRecord))
        if all(
            old.choices.keys() != record.choices.keys() or old.token_limit != record.token_limit for old in imported
        ):
            with self._explain_write_errors():
                self._import_file = self._import_file or self._create_file(_Header(self.identity, None, True))
                self._import_file.append_record(record)

    def get_open_batches(self) -> list[BatchRecord]:
        """Return the batches that are not collected. They are new responses, so `reuse=False` takes them too."""
        latest: dict[str, BatchRecord] = {}
        for file in self._files.values():
            for record in file.other_records if self.reuse or not file.mismatch else ():
                if isinstance(record, BatchRecord) and not latest.setdefault(record.input_file, record).is_collected:
                    latest[record.input_file] = record
        return [batch for batch in latest.values() if not batch.is_collected]

    def get_prompt_checks(self) -> list[PromptCheck]:
        """Return the checks that the reusable responses have passed."""
        records = (record for file in self._get_reusable_files() for record in file.other_records)
        return [record for record in records if isinstance(record, PromptCheck)]

    def read_recent_records(self) -> Iterator[ResponseRecord]:
        """Yield the records of the most recently stored prompts, newest prompt first."""
        files = [file for file in self._get_reusable_files() if not file.is_external]
        keys = (key for file in reversed(files) for key in reversed(file.offsets))
        for _, key in zip(range(MAX_HISTORY_PROMPTS), keys, strict=False):
            yield from self.read_records([key])

    def get_usage_history(self) -> UsageHistory:
        """Return what the recent records show about the model's usage, for cost estimates."""
        self.update_index()
        history, records = UsageHistory(), list(self.read_recent_records())
        # A truncated response understates the reasoning.
        for record in [r for r in records if not all(choice.truncated for choice in r.choices.values())] or records:
            history.add_record(record.usage, record.choices, record.has_reasoning)
        return history

    def _get_reusable_files(self) -> list[_StoreFile]:
        files = [file for file in self._files.values() if self.reuse or not file.mismatch]
        if self.reuse is not False:
            return files
        if not self.is_study:
            return [self._own_file] if self._own_file else []
        # reuse=false was the default of earlier releases, whose studies reused their own responses.
        return [file for file in files if not file.is_external and not (file.is_current and file.reuse is not False)]

    def _create_file(self, header: _Header) -> _StoreFile:
        self.directory.mkdir(parents=True, exist_ok=True)
        path = self.directory / f"responses-{0 if header.is_imported else time.time_ns()}-{uuid.uuid4().hex[:8]}.jsonl"
        (file := _StoreFile(path, header, self._find_mismatch(header))).append_record(header)
        self._files = {path: file} | self._files if header.is_imported else self._files | {path: file}
        return file

    def _find_mismatch(self, header: _Header | None) -> str | None:
        if header and header.identity.digest != self.identity.digest:
            return f"are from {header.identity}"
        if (not header or header.is_imported) and self.identity.server not in NEUTRAL_SERVERS:
            return "are from an earlier argeval, which used the back end's default sampler instead of the neutral one"
        return None

    def _add_files(self, directory: Path, is_external: bool) -> None:
        for path in _list_files(directory):
            if (
                path not in self._files
                and (header := _read_header(path))
                and header.identity.name == self.identity.name
            ):
                self._files[path] = _StoreFile(path, header, self._find_mismatch(header), is_external)

    def _add_old_journals(self) -> None:
        identity, cache_root = self.identity, self._cache_directory.parent
        settings = identity.model, identity.weights, identity.seed
        journals = [(path, True) for path in find_cache_journals(cache_root, identity.address, *settings)]
        journals += find_study_journals(self.directory, identity.provider, *settings)
        for path, has_same_weights in sorted(journals, key=lambda journal: journal[0].stat().st_mtime):
            mismatch = self._find_mismatch(None) if has_same_weights else "are from other weights"
            is_external = self.is_study and not path.is_relative_to(self.directory)
            self._files[path] = _StoreFile(path, None, mismatch, is_external)

    @contextmanager
    def _explain_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ArgevalError(
                f"Cannot store responses in {self.directory}: {error.strerror}. Free space there, or make it writable."
            ) from error


def rank_choice(record: ResponseRecord, trial: int) -> tuple[int, int]:
    """Return a sort key for the choices of one trial: none or a fault, truncated by limit, refused, complete."""
    choice = record.choices.get(trial)
    if not choice or choice.fault:
        return 0, 0
    return (1, record.token_limit or 0) if choice.truncated else (2, 0) if choice.refusal else (3, 0)


def _is_improvement(record: ResponseRecord, other: ResponseRecord, trial: int) -> bool:
    return rank_choice(record, trial) > rank_choice(other, trial)
