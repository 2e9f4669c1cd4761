"""Upgrades of what earlier releases stored, applied on read: results, response journals and mined reviews."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from harness_ext.files import hash_texts
from harness_ext.metrics.scores import DocumentCounts
from harness_ext.records import convert_value
from harness_ext.response import Response
from harness_ext.runs.signature import format_signature, parse_signature

_VERSION_1_OPTIONS = ("templates", "data", "exemplar_data", "am_run", "amr_parser", "amr_engine", "amr_beams", "trials")
_SOURCE_HASH = re.compile("[0-9a-f]{12}")
_TEMPLATE_HASHES = {
    "34e580fdc3ce": "71a053b48bf8",
    "2aab09b58210": "9228403115bc",
    "eef6adf7bd7c": "140bdad2e3fe",
    "4da7b89f7b0c": "9dcba58c00d0",
    "28b326f3620b": "094b48d86556",
    "6012e5aae24a": "554fdf3b5595",
    "0fe0afa1e9bc": "fc3535aa7981",
    "aa73fff3652f": "58c64cd72b02",
    "05afa9e29d29": "2d085548364c",
    "6292ab7520c0": "530c31e367f5",
    "c72c49ee5aa0": "0a4f16276982",
    "3b79e3a250b3": "ca6fee85d5ef",
    "4a7564d51c47": "6ed5ca6662e7",
    "7252ccf33d94": "f6cd60addda4",
    "9b2260f3c82f": "4f33a6d24b2d",
    "77bf9db67988": "56589bd3514f",
    "517beb18a3d4": "85cc3829e7f9",
    "4962c3b75459": "01c74d6c3372",
    "358294038c89": "902e23c867e2",
    "4ff59f45ce7e": "8a2e7c7d1f9c",
    "e35b40955982": "cceaf63751d1",
}
"""Maps 0.2.0's hash of each packaged task's template source to the hash of what those templates render."""


def migrate_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return a task's saved `metadata` in the current format."""
    signature = parse_signature(metadata["signature"])
    if "setting" not in metadata:  # 0.1.0 saved these only inside the signature
        corpus = signature["corpus"].partition("@")[0]
        metadata = metadata | {
            "corpus": corpus,
            "setting": signature["task"].removeprefix(f"{corpus}_"),
            "exemplars": re.split(r"@|(?<=max)", signature["exemplars"])[0],  # from "4@57b3…" or "max8192@57b3…"
            "options": {name: metadata[name] for name in _VERSION_1_OPTIONS if name in metadata},
        }
    if _SOURCE_HASH.fullmatch(signature.setdefault("parser", "1")):  # 0.2.0 identified its parsers by their source
        signature["parser"] = "2"
    if signature.get("templates") in _TEMPLATE_HASHES:
        signature["templates"] = _TEMPLATE_HASHES[signature["templates"]]
    return metadata | {"signature": format_signature(signature)}


def migrate_scores(scores: dict[str, float]) -> dict[str, float]:
    """Drop the standard errors of standard errors that lm-eval added to the results of 0.1.0 and 0.2.0."""
    return {name: value for name, value in scores.items() if not name.endswith(("_stderr_stderr", "_std_stderr"))}


def get_rescored_version(saved_version: str, current_version: str) -> str:
    """Return a run's task version after rescoring. Version 3 has version 2's prompts, and version 1 had others."""
    return current_version if (saved_version, current_version) == ("2", "3") else saved_version


def get_counts_as_aggregated(signature: Mapping[str, str], documents: Sequence[DocumentCounts]) -> list[DocumentCounts]:
    """Return counts from which today's aggregation gives the scores that the run's own release computed.

    Up to parser version 2, macro_f1 counted an absent class as 0. A negligible gold count marks each class as present.
    """
    if signature["parser"] not in ("1", "2"):
        return list(documents)
    return [
        counts | {"trials": [[(correct, found, gold + 1e-13) for correct, found, gold in row] for row in rows]}
        for counts in documents
        for rows in [counts["trials"]]
    ]


def has_encrypted_refusal_message(trials: Sequence[Mapping[str, Any]]) -> bool:
    """Return whether a published sample is from 0.2.0, which encrypted refusal messages and showed `refused`."""
    return any(trial.get("refusal") == "refused" for trial in trials)


def upgrade_store_record(fields: dict[str, Any]) -> dict[str, Any] | None:
    """Return a journal line's `fields` in the response store's format, or None if the store does not need them.

    `hold-1` is read by the cost ledger. `finished-1` only prevented reuse, which is now the default.
    """
    match fields["type"]:
        case "receipt-1":
            reasoning_tokens = 0 if "limit" in fields else fields["parameters"].get("reasoning_tokens")
            return {name: fields[name] for name in ("key", "usage", "model", "parameters")} | {
                "type": "response-1",
                "choices": {trial: _upgrade_choice(choice) for trial, choice in fields["draws"].items()},
                "token_limit": fields.get("limit"),
                "has_reasoning": bool(fields.get("thinks") or reasoning_tokens),
                "is_probe": fields.get("probe", False),
                "request_id": fields.get("settles"),
                "texts": fields.get("texts"),
            }
        case "batch-1":
            return {
                "type": "batch-2",
                "input_file": fields["input_file"],
                "custom_ids": None if fields.get("holds") is None else list(fields["holds"]),
                "batch_id": fields["batch"],
                "is_collected": fields["collected"],
            }
        case "whole-1":
            return fields | {"type": "prompt-check-1"}
        case "cut-1":
            return {"type": "invalidation-1", "key": fields["key"], "input_tokens": fields["tokens"]}
    return None


def _upgrade_choice(choice: dict[str, Any]) -> dict[str, Any]:
    return {
        "text": choice["text"],
        "truncated": choice.get("truncated", False),
        "refusal": (choice.get("reason") or "refused") if choice.get("refused") else None,
        "is_repetitive": choice.get("loops", False),
    }


def find_cache_journals(directory: Path, url: str, model: str, weights: Sequence[str], seed: int | None) -> list[Path]:
    """Return the journals that `lm_eval` wrote under the cache's `directory` for exactly this model."""
    urls = {url.replace("//127.0.0.1", f"//{host}") for host in ("127.0.0.1", "localhost", "[::1]")}
    names = (hash_texts(spelling, model, *weights, str(seed)) for spelling in urls)
    return [path for name in names for path in (directory / name).glob("*.jsonl")]


def find_study_journals(
    directory: Path, provider: str, model: str, weights: Sequence[str], seed: int | None
) -> Iterator[tuple[Path, bool]]:
    """Yield each journal of `model` in a study's `directory`, and whether it was written for the same `weights`.

    An empty `model` matches every model.
    """
    weights_hash = hash_texts(*sorted({PurePosixPath(name).name for name in (model, *weights)}))
    pattern = f"{hash_texts(provider, str(seed))}-{hash_texts(model) if model else '*'}-*/replies-*.jsonl"
    return ((path, path.parent.name.endswith(weights_hash)) for path in directory.glob(pattern))


def get_old_key_settings(settings: list[Any], token_limit: int) -> list[list[Any]]:
    """Return the `settings` that 0.2.0 and 0.1.0 hashed into a response's key. 0.1.0 included the token limit."""
    return [settings, [*settings[:2], token_limit, *settings[2:]]]


def read_unfinished_responses(path: Path) -> dict[tuple[str, int], Response]:
    """Return the responses in a sweep's `unfinished-1` file, by `get_unfinished_key` and trial."""
    responses = {}
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # a kill may have left a line incomplete
            fields = json.loads(line)
            responses[fields["key"], fields["trial"]] = response = Response(fields["text"])
            response.truncated = bool(fields["truncated"])
    return responses


def get_unfinished_key(model: str, prompt_hash: str, generation_kwargs: Mapping[str, Any]) -> str:
    """Return a key in an `unfinished-1` file. `generation_kwargs` include the trial's own seed."""
    return hash_texts(model, prompt_hash, json.dumps(generation_kwargs, sort_keys=True))


class _UnsureLink(msgspec.Struct):
    review: list[int]
    reply: list[int]


class _MinedPairV1(msgspec.Struct):
    unsure: list[_UnsureLink] = []
    notes: list[str] = []


class _MinedV1(msgspec.Struct):
    documents: list[_MinedPairV1]


def upgrade_mined(content: Any, location: str) -> Any:
    """Return the decoded mined.json `content` in the format `argeval-mined-2`. Errors start with `location`.

    The entries of `unsure` were never labels, so they become notes. `accuracy` described verdicts that are no longer
    shown, so it is marked as such.
    """
    if not isinstance(content, dict) or content.get("format") != "argeval-mined-1":
        return content
    documents = []
    for stored, pair in zip(
        content.get("documents") or [], convert_value(content, _MinedV1, location).documents, strict=True
    ):
        notes = [
            f"argeval 0.2.0 was unsure of review sentences {link.review}"
            + (f"; their likeliest link was to reply sentences {link.reply}." if link.reply else ".")
            for link in pair.unsure
        ]
        documents.append(stored | {"notes": pair.notes + notes})
    accuracy = f"Stated by the release that wrote this file: {content['accuracy']}" if content.get("accuracy") else ""
    return content | {"format": "argeval-mined-2", "accuracy": accuracy, "documents": documents}
