"""Reads the costs and responses that versions 0.1.0 and 0.2.0 kept in a study directory outside the current stores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from harness_ext.commands.model_spec import ModelSpec, select_model_arguments
from harness_ext.errors import ArgevalError
from harness_ext.models.budget import LedgerEntry, is_local_url
from harness_ext.response import Response, Usage
from harness_ext.runs.finding import RESPONSES_DIRECTORY, find_runs
from harness_ext.runs.migrations import get_unfinished_key, read_unfinished_responses
from harness_ext.runs.run import Run, get_logged_prompt_hash, hash_prompt, iter_samples
from harness_ext.runs.writing import ARCHIVE_DIRECTORY, read_task_results
from harness_ext.task import Request
from harness_ext.tasks.tokens import estimate_tokens

CONTEXT_ARGUMENTS = ("max_length", "max_model_len", "reasoning_tokens")


class _JournalLine(msgspec.Struct):
    """The cost fields of 0.2.0's `receipt-1`, `hold-1` and `batch-1` records."""

    type: str
    usage: Usage = Usage()
    settles: str | None = None
    id: str = ""
    dollars: float = 0
    input_file: str = ""
    holds: dict[str, float] | None = None


def is_legacy_run(run: Run) -> bool:
    """Return whether a sweep of 0.1.0 (whose `sweep_cell` has one part) or of 0.2.0 (three parts) saved `run`."""
    return bool(run.sweep_cell) and str(run.sweep_cell).count("/") != 1


def read_journal_costs(directory: Path) -> Iterator[LedgerEntry]:
    """Yield the costs and open reservations in 0.2.0's journals under the study `directory`."""
    for path in (directory / RESPONSES_DIRECTORY).glob("*/*/replies-*.jsonl"):
        account, reservations = path.parent.parent.name, dict[str, float]()
        with path.open("rb") as file:
            for line_number, line in enumerate(_decode_lines(file)):
                if line.type == "receipt-1":
                    reservations.pop(line.settles or "", None)
                    yield LedgerEntry.from_usage(f"{path.name}:{line_number}", account, line.usage)
                elif line.type == "hold-1":
                    reservations[line.id] = line.dollars
                elif line.type == "batch-1":
                    reservations[line.input_file] = sum((line.holds or {}).values())
        yield from (LedgerEntry(name, account, dollars) for name, dollars in reservations.items() if dollars)


def list_run_costs(directory: Path, accounts: Mapping[str, str]) -> Iterator[LedgerEntry]:
    """Yield the costs of 0.1.0's runs, which only their results record. `accounts` is by model directory name."""
    for pattern in ("*/*shot/results_*.json", f"*/{ARCHIVE_DIRECTORY}/*/results_*.json"):
        for path in directory.glob(pattern):
            name = path.relative_to(directory).parts[0]
            for run in find_runs(path).runs:
                if run.sweep_cell and "/" not in run.sweep_cell and run.usage and run.usage.dollars:
                    yield LedgerEntry(path.name, accounts.get(name, name), run.usage.dollars, is_final=True)


class _SavedTrial(NamedTuple):
    response: Response
    generation: dict[str, Any]
    run: Run


def find_legacy_responses(
    spec: ModelSpec, url: str, runs: Iterable[Run], unfinished_file: Path, requests: Sequence[Request]
) -> list[Response | None]:
    """Return, for each request, the response that the same model gave in one of `runs` or in `unfinished_file`."""
    runs = [run for run in runs if is_legacy_run(run) and not run.without_text and _has_same_model(run, spec, url)]
    unfinished = read_unfinished_responses(unfinished_file) if unfinished_file.exists() else {}
    saved: dict[tuple[str, str, int], list[_SavedTrial]] = {}
    for run in runs if requests else ():
        with suppress(ArgevalError):  # a damaged samples file gives the trials before the damage
            for key, trial in _read_trials(run):
                saved.setdefault(key, []).append(trial)

    responses = []
    for request in requests:
        prompt_hash = hash_prompt(request.prompt.text)
        trials = saved.get((request.doc["id"], prompt_hash, request.idx), [])
        candidates = [trial.response for trial in trials if _has_same_settings(trial, request)]
        candidates += [
            unfinished[key] for key in _list_unfinished_keys(spec, request, prompt_hash) if key in unfinished
        ]
        responses.append(next(iter(candidates), None))
    return responses


def _decode_lines(lines: Iterable[bytes]) -> Iterator[_JournalLine]:
    for line in lines:
        with suppress(msgspec.DecodeError):  # a kill may have left the line incomplete
            yield msgspec.json.decode(line, type=_JournalLine)


def _has_same_model(run: Run, spec: ModelSpec, url: str) -> bool:
    def describe_model(arguments: dict[str, Any], address: str) -> object:
        selected = {k: v for k, v in select_model_arguments(arguments).items() if k not in CONTEXT_ARGUMENTS}
        return selected, None if is_local_url(address) else urlsplit(address).hostname

    config = read_task_results(run)["config"]
    if run.backend != spec.model or not isinstance(arguments := config.get("model_args"), dict):
        return False
    saved_url = config.get("endpoint") or arguments.get("base_url") or url
    return describe_model(arguments, saved_url) == describe_model(spec.arguments, url)


def _read_trials(run: Run) -> Iterator[tuple[tuple[str, str, int], _SavedTrial]]:
    """Yield a run's responses by document id, prompt hash and trial. A run has no usage for single responses."""
    for sample in iter_samples(run.samples_path, with_requests=True):
        trials = enumerate(sample.trials)
        for (prompt, generation), texts in zip(sample.requests, sample.replies_by_prompt, strict=False):
            for text, (index, trial) in zip(texts, trials, strict=False):
                response = Response(text)
                response.truncated, response.refusal = bool(trial["truncated"]), trial.get("refusal")
                key = sample.document["id"], get_logged_prompt_hash(prompt), index
                yield key, _SavedTrial(response, generation, run)


def _has_same_settings(trial: _SavedTrial, request: Request) -> bool:
    """Compare generation parameters. Token limits may differ if the response ended well within both."""
    # The logged seed of an API back end is the trial's. The signature has the user's.
    saved, current = dict(trial.generation), dict(request.generation)
    saved["seed"], current["seed"] = trial.run.signature.get("seed", "None"), str(current.get("seed"))
    limits = saved.pop("max_gen_toks"), current.pop("max_gen_toks")
    response = trial.response
    is_complete = bool(response) and not response.truncated and estimate_tokens(response) < min(limits)
    return saved == current and (limits[0] == limits[1] or is_complete)


def _list_unfinished_keys(spec: ModelSpec, request: Request, prompt_hash: str) -> Iterator[tuple[str, int]]:
    """Yield the keys that an `unfinished-1` record of `request` may have: with the trial's seed, and without one."""
    arguments = select_model_arguments(spec.arguments) | {k: v for k, v in spec.arguments.items() if k == "base_url"}
    model = f"{spec.model} {sorted(item for item in arguments.items() if item[0] not in CONTEXT_ARGUMENTS)}"
    seed = request.generation.get("seed", arguments.get("seed", 1234))
    for generation in (request.generation | {"seed": (seed or 0) + request.idx}, request.generation):
        yield get_unfinished_key(model, prompt_hash, generation), request.idx
