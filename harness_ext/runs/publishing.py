"""Copies of runs without the corpus's text, which only someone who has the corpus can restore.

A response may quote or paraphrase any part of its document, so no filter could clean it. Each document's responses are
therefore encrypted, with the document's text as the key.
"""

import hashlib
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from harness_ext.errors import ArgevalError
from harness_ext.files import write_file
from harness_ext.metrics.documents import Document
from harness_ext.runs.finding import OVERSIZED_FILE, Found, find_runs, get_file_date
from harness_ext.runs.migrations import has_encrypted_refusal_message
from harness_ext.runs.run import Run, Sample, iter_json_lines
from harness_ext.runs.writing import get_copy_directory, read_task_results, write_run

_PUBLIC_PASSAGE_KEYS = ("role", "tags", "paragraphs")
_DIGEST_BYTES = 16
_REMOVED_REFUSAL = "message removed"
_OVERSIZED_REASON = "The prompts and their responses exceed the model's context length."


def publish_runs(found: Found, directory: Path) -> Found:
    """Copy runs to `directory` with their scores, labels and parsed answers but no text, and return the copies."""
    problems = list(found.problems)
    for run in found.runs:
        try:
            lines = [_remove_text(sample, line) for sample, line in _iter_lines(run)]
        except ArgevalError as error:
            problems.append(str(error))
        else:
            _write_copy(run, directory, lines, without_text=True)
    for cell in found.oversized:  # a provider's message may quote the prompt
        content = msgspec.json.encode(msgspec.structs.replace(cell, reason=_OVERSIZED_REASON))
        write_file(get_copy_directory(cell, directory) / OVERSIZED_FILE, content)
    if not directory.exists():
        raise ArgevalError("\n  ".join(["Found no run with its samples to publish.", *problems[:10]]))
    return replace(find_runs(directory), problems=problems)


def restore_run(run: Run, documents: Mapping[str, Document], directory: Path) -> Run:
    """Copy a published run to `directory` with its text restored. `documents` are the corpus's, by id."""
    lines = (_restore_text(sample, line, documents) for sample, line in _iter_lines(run))
    [restored] = find_runs(_write_copy(run, directory, lines, without_text=False)).runs
    return replace(restored, model=run.model, label=run.label)


def _iter_lines(run: Run) -> Iterator[tuple[Sample, dict[str, msgspec.Raw]]]:
    return zip(run.samples(), iter_json_lines(run.samples_path), strict=True)


def _write_copy(run: Run, directory: Path, lines: Iterable[Mapping[str, Any]], without_text: bool) -> Path:
    results = read_task_results(run)
    results["config"]["without_text"] = without_text
    results["config"].pop("refused", None)  # a provider's message may quote the prompt
    return write_run(get_copy_directory(run, directory), get_file_date(run.results_file), results, lines)


def _remove_text(sample: Sample, line: Mapping[str, msgspec.Raw]) -> Mapping[str, Any]:
    if sample.sealed:
        if has_encrypted_refusal_message(sample.trials):
            raise ArgevalError(
                f"{sample.path} was not published again: its encrypted refusal messages may quote a credential. "
                "Publish the original run, or the copy that `argeval score PATH --output DIR` restores."
            )
        return line
    document, encode = sample.document, msgspec.json.encode
    passages = [
        {key: value for key, value in passage.items() if key in _PUBLIC_PASSAGE_KEYS}
        | {"lines": [""] * len(passage["lines"])}
        for passage in document["passages"]
    ]
    trials = list(map(_remove_refusal_message, sample.trials))
    parsed = _remove_refusal_messages(msgspec.json.decode(sample.filtered_resps))
    public_keys = ["doc_id", "filter", "metrics", "prompt_hash", *msgspec.json.decode(line["metrics"])]
    return {key: line[key] for key in public_keys if key in line} | {
        "doc": document | {"passages": passages},
        "resps": [[""] * len(trials)],
        "filtered_resps": [[encode(trial | {"notes": []}).decode() for trial in trials]],
        "fingerprint": sample.identity,
        "sealed": _encrypt_content(encode({"resps": sample.resps, "filtered_resps": parsed}), document),
    }


def _restore_text(sample: Sample, line: Mapping[str, msgspec.Raw], documents: Mapping[str, Document]) -> dict[str, Any]:
    source = documents.get(sample.id)
    if source is None or (content := _decrypt_content(sample.sealed, source)) is None:
        raise ArgevalError(
            f"Cannot decrypt the responses for {sample.id} in {sample.path}: they are damaged, or the text in your "
            "copy of the corpus differs from the run's."
        )
    pairs = zip(sample.document["passages"], source["passages"], strict=True)
    document = sample.document | {"passages": [blank | {"lines": passage["lines"]} for blank, passage in pairs]}
    public = {key: value for key, value in line.items() if key not in ("fingerprint", "sealed")}
    decrypted = msgspec.json.decode(content)
    parsed = _remove_refusal_messages(decrypted["filtered_resps"])
    return public | {"doc": document, "resps": decrypted["resps"], "filtered_resps": parsed}


def _remove_refusal_message(trial: dict[str, Any]) -> dict[str, Any]:
    """Keep only the fact of a refusal. The provider's message may quote the prompt or a credential."""
    return trial | {"refusal": _REMOVED_REFUSAL} if trial.get("refusal") else trial


def _remove_refusal_messages(filtered_resps: list[list[str]]) -> list[list[str]]:
    encode, decode = msgspec.json.encode, msgspec.json.decode
    return [[encode(_remove_refusal_message(decode(text))).decode() for text in texts] for texts in filtered_resps]


def _encrypt_content(content: bytes, document: Document) -> str:
    """Return a digest followed by the ciphertext, in Base64. The digest is the nonce, and verifies decryption."""
    compressed = zlib.compress(content, 1)
    digest = _compute_digest(compressed)
    return b64encode(digest + _apply_key_stream(compressed, digest, document)).decode()


def _decrypt_content(encrypted: str, document: Document) -> bytes | None:
    try:
        data = b64decode(encrypted)
    except ValueError:
        return None
    digest = data[:_DIGEST_BYTES]
    compressed = _apply_key_stream(data[_DIGEST_BYTES:], digest, document)
    return zlib.decompress(compressed) if _compute_digest(compressed) == digest else None


def _compute_digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_DIGEST_BYTES]


def _apply_key_stream(data: bytes, nonce: bytes, document: Document) -> bytes:
    """XOR `data` with the SHAKE-256 stream of `nonce` and the document's text. This is its own inverse."""
    text = "\n".join(line for passage in document["passages"] for line in passage["lines"])
    stream = hashlib.shake_256(nonce + text.encode()).digest(len(data))
    return bytes(np.frombuffer(data, np.uint8) ^ np.frombuffer(stream, np.uint8))
