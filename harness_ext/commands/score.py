"""`score`: scoring a file of responses from any tool, and saving it as a run."""

import logging
import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from harness_ext.commands.output.tables import escape_control_characters
from harness_ext.commands.rescore import Scores, compute_breakdown, format_results_row, format_sample_line
from harness_ext.errors import ArgevalError
from harness_ext.files import read_text
from harness_ext.metrics.trials import ScoredDocument, aggregate_scores
from harness_ext.records import convert_value, decode_json, detect_table_layout, read_csv_rows, read_json_lines
from harness_ext.runs.finding import find_runs
from harness_ext.runs.run import IMPORTED_BACKEND, ZSTD_SUFFIX, get_document_identity, iter_json_lines, iter_samples
from harness_ext.runs.signature import format_signature
from harness_ext.runs.writing import get_directory_name, replace_directory, write_run
from harness_ext.secrets import redact_text
from harness_ext.task_config import load_task_config
from harness_ext.task_spec import TaskSpec, reject_unused_options

log = logging.getLogger("lm_eval.argeval")

_TRUNCATED = ("length", "max_tokens", "model_length", "repetition")
_RESPONSE_COLUMN = re.compile(r"(repl(y|ies)|responses?)[ _-]?\d*")
_JSON_HINT = 'Each record must be {"id": "…", "replies": ["…"]}, or a line of OpenAI Batch output.'


class _Record(msgspec.Struct):
    """A document's responses in argeval's own format, of which a table's row is one form."""

    id: str
    replies: list[str | None] | str | msgspec.UnsetType = msgspec.UNSET
    reply: str | msgspec.UnsetType | None = msgspec.UNSET
    response: str | msgspec.UnsetType | None = msgspec.UNSET
    truncated: list[bool | None] | bool | None = None
    trial: int | None = None


class _Message(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    index: int = 0
    finish_reason: str | None = None


class _Responses(NamedTuple):
    id: str
    texts: list[str]
    details: list[dict[str, Any]]
    trial: int | None = None
    """The trial's number, in a file that has a record for each trial."""


def score(
    task: str,
    file: str | Path,
    *,
    partial: bool = False,
    breakdown: bool = False,
    name: str | None = None,
    output: str | Path | None = None,
    **metadata: Any,
) -> Scores:
    """Score a file of responses, and return the task's metrics by name.

    Args:
        task: A task's name, or the path of its YAML file.
        file: Records `{"id": …, "replies": […]}` as JSON Lines or a JSON array, a CSV file with the columns `id` and
            `reply`, OpenAI Batch output whose `custom_id` is the document's id, or a run's samples file.
        partial: Whether the file may omit documents.
        breakdown: Whether to add precision and recall, scores by role and length, error types, and a majority vote.
        name: The model's name in the saved run. It must be given together with `output`.
        output: The study directory in which to save the responses as a run. By default, nothing is saved.
        **metadata: Task options, as for `lm_eval --metadata`.
    """
    if bool(name and name.strip()) != bool(output):
        raise ArgevalError("To save the responses as a run, give both --name NAME and --output DIR.")
    spec, path = TaskSpec(load_task_config(task), metadata), Path(file).expanduser()
    reject_unused_options([(spec, spec.config.get("exemplars", 0))])
    if path.is_dir():
        raise ArgevalError(f"{path} is a directory. Remove --task to score the runs in it.")
    is_samples_file = _is_samples_file(path)
    entries = _read_samples_file(path, spec) if is_samples_file else _merge_trials(_read_responses(path, partial))
    documents = {document["id"]: document for document in spec.test}
    _validate_entries(path, entries, documents, partial or is_samples_file, metadata.get("trials"))

    scored = [spec.score_document(documents[entry.id], entry.texts, entry.details) for entry in entries]
    scores = aggregate_scores(scored)
    if name and output:
        lines = (
            {"doc": document.document, "resps": [entry.texts], **format_sample_line(document, [entry.texts])}
            for document, entry in zip(scored, entries, strict=True)
        )
        _save_run(spec, name.strip(), Path(output).expanduser(), scored, scores, lines)
    return scores | (compute_breakdown(spec, scored) if breakdown else {})


def _is_samples_file(path: Path) -> bool:
    try:
        return {"doc", "resps"} <= next(iter_json_lines(path), {}).keys()
    except ArgevalError:
        if path.suffix == ZSTD_SUFFIX:
            raise
        return False


def _read_samples_file(path: Path, spec: TaskSpec) -> list[_Responses]:
    found = find_runs(path)
    runs = [run for run in found.runs + found.unscored if run.samples_file == path]
    samples = runs[0].samples() if runs else list(iter_samples(path))  # only its run tells that a file is incomplete
    if samples[0].sealed:
        raise ArgevalError(f"{path} was published without text. Remove --task to score it.")
    if others := {sample.identity for sample in samples} - set(map(get_document_identity, spec.test)):
        raise ArgevalError(f"{path} has {len(others)} documents that are not this task's. Remove --task to score it.")
    return [_Responses(sample.id, sample.replies, sample.details) for sample in samples]


def _read_responses(path: Path, partial: bool) -> Iterator[_Responses]:
    failures = []
    for location, record in _iter_records(path):
        if not (isinstance(record, dict) and "custom_id" in record):
            yield _convert_record(convert_value(record, _Record, location, _JSON_HINT), location)
        elif isinstance(entry := _convert_batch_record(record, location), str):
            failures.append(entry)
        else:
            yield entry
    if failures:  # a failed request says nothing about the model, so it is never scored as an empty response
        message = f"{path} has {len(failures)} failed requests: {_join_first(failures)}."
        if not partial:
            raise ArgevalError(f"{message} Send them again, or add --partial to score the rest.")
        log.warning("%s They are skipped.", message)


def _iter_records(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield each record of a JSON array, of JSON Lines or of a table, with its location."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        records = decode_json(text, path, hint=_JSON_HINT)
        yield from ((f"{path}, item {number}", record) for number, record in enumerate(records, start=1))
    elif text.lstrip().startswith("{") or not text.strip():
        yield from read_json_lines(path, hint=_JSON_HINT)
    else:
        yield from _iter_table_records(text, path)


def _iter_table_records(text: str, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    def is_header(cells: list[str]) -> bool:
        names = [cell.lower() for cell in cells]
        return "id" in names and any(map(_RESPONSE_COLUMN.fullmatch, names))

    if (layout := detect_table_layout(text, is_header)) is None:
        raise ArgevalError(f"{path} is not JSON, and has no header row with the columns id and reply. {_JSON_HINT}")
    (_, header), *rows = read_csv_rows(text, layout, path)
    names = [cell.strip(" \xa0'").lower() for cell in header]
    for number, cells in rows:
        location = f"{path}, line {number}"
        if not "".join(cells).strip():
            continue
        if len(cells) < len(names) - names.count("") or "".join(cells[len(names) :]).strip():
            raise ArgevalError(
                f"{location} has {len(cells)} cells, not {len(names)}. Put each response in double quotes."
            )
        row = list(zip(names, cells, strict=False))
        record: dict[str, Any] = {"replies": [cell for name, cell in row if _RESPONSE_COLUMN.fullmatch(name)]}
        for name, cell in row:
            if name in ("id", "trial", "truncated") and (value := cell.strip()):
                record[name] = value if name == "id" else decode_json(value.lower(), path, number, f"Check `{name}`.")
        yield location, record


def _convert_record(record: _Record, location: str) -> _Responses:
    given = [value for value in (record.replies, record.reply, record.response) if value is not msgspec.UNSET]
    if len(given) != 1:
        raise ArgevalError(f"{location} needs exactly one of `replies`, `reply` and `response`. {_JSON_HINT}")
    texts = given[0] if isinstance(given[0], list) else [given[0]]
    flags = [record.truncated] if isinstance(record.truncated, bool) else record.truncated or [None] * len(texts)
    if not texts or len(flags) != len(texts):
        raise ArgevalError(f"{location}: give one response, and any `truncated` flag, for each trial.")
    details = [{"truncated": flag} for flag in flags]
    return _Responses(record.id.strip(), [text or "" for text in texts], details, record.trial)


def _convert_batch_record(record: Mapping[str, Any], location: str) -> _Responses | str:
    """Return the choices in a line of Batch output or, if its request failed, its id with the reason."""
    hint = "Give the output file of a batch for /v1/chat/completions."
    if "response" not in record:
        raise ArgevalError(f"{location} has no `response`. {hint}")
    response = convert_value(record["response"] or {}, dict[str, Any], location, hint)
    body = convert_value(response.get("body") or {}, dict[str, Any], location, hint)
    if error := record.get("error") or body.get("error") or str(response.get("status_code", 200)) != "200":
        code = error.get("code") if isinstance(error, dict) else None
        return redact_text(f"{record['custom_id']} ({code or response.get('status_code')})")
    if not (choices := convert_value(body.get("choices", []), list[_Choice], location, hint)):
        raise ArgevalError(f"{location} has no `choices`. {hint}")
    choices.sort(key=lambda choice: choice.index)
    details = [
        {
            "truncated": choice.finish_reason in _TRUNCATED,
            "refusal": choice.message.refusal
            or ("content_filter" if choice.finish_reason == "content_filter" else None),
        }
        for choice in choices
    ]
    return _Responses(str(record["custom_id"]), [choice.message.content or "" for choice in choices], details)


def _merge_trials(entries: Iterable[_Responses]) -> list[_Responses]:
    """Join the entries of a document that have distinct `trial` numbers. Any others stay, as repeated ids."""
    groups: dict[str, list[_Responses]] = defaultdict(list)
    for entry in entries:
        groups[entry.id].append(entry)
    merged = []
    for document_id, group in groups.items():
        if len({entry.trial for entry in group} - {None}) == len(group):
            group.sort(key=lambda entry: entry.trial or 0)
            texts = [text for entry in group for text in entry.texts]
            group = [_Responses(document_id, texts, [details for entry in group for details in entry.details])]
        merged += group
    return merged


def _validate_entries(
    path: Path, entries: list[_Responses], known_ids: Collection[str], partial: bool, trial_count: int | None
) -> None:
    if not entries:
        raise ArgevalError(f"{path} has no responses.")
    ids = Counter(entry.id for entry in entries)
    trial_count = trial_count or Counter(len(entry.texts) for entry in entries).most_common(1)[0][0]
    problems = {
        f"unknown ids (this task's look like {next(iter(known_ids))})": [name for name in ids if name not in known_ids],
        "repeated ids (number a document's trials in `trial`)": [name for name, count in ids.items() if count > 1],
        "missing ids (--partial scores the rest)": [] if partial else [name for name in known_ids if name not in ids],
        f"uneven trial counts (expected {trial_count})": [own.id for own in entries if len(own.texts) != trial_count],
    }
    if messages := [f"{len(names)} {problem}: {_join_first(names)}" for problem, names in problems.items() if names]:
        raise ArgevalError("\n  ".join([f"Cannot score {path}. It has", *messages]))


def _join_first(names: Sequence[str], limit: int = 5) -> str:
    return escape_control_characters(", ".join([*(name[:60] for name in names[:limit]), *["…"] * (len(names) > limit)]))


def _save_run(
    spec: TaskSpec,
    name: str,
    study: Path,
    scored: list[ScoredDocument],
    scores: Scores,
    lines: Iterable[Mapping[str, Any]],
) -> None:
    """Save a run whose prompts are unknown. Its number of exemplars is the one in the task's name, or 0."""
    model_directory, task, exemplars = (
        study / get_directory_name(name),
        spec.config["task"],
        spec.config.get("exemplars", 0),
    )
    if model_directory.is_dir() and any(run.backend != IMPORTED_BACKEND for run in find_runs(model_directory).runs):
        raise ArgevalError(f"{model_directory} holds a model's own runs. Choose another --name.")
    signature = {
        key: value for key, value in spec.get_signature(exemplars).items() if key not in ("version", "templates")
    }
    signature |= {"exemplars": exemplars, "trials": len(scored[0].trials)}
    metadata = {
        "problem": spec.problem.name,
        "setting": spec.setting,
        "corpus": spec.corpus.name,
        "exemplars": exemplars,
        "options": {key: value for key, value in spec.given_options.items() if not isinstance(value, list)},
        "signature": format_signature(signature | (spec.inputs.get_signature([]) if spec.options.am_run else {})),
        "usage": None,
    }
    results = {
        "results": {task: format_results_row(scores)},
        "configs": {task: {"task": task, "metadata": metadata}},
        "n-samples": {task: {"original": len(spec.test), "effective": len(scored)}},
        "config": {"model": IMPORTED_BACKEND, "model_label": name},
        "date": time.time(),
        "argeval_version": version("argeval"),
    }
    with replace_directory(model_directory / get_directory_name(f"{spec.name}_{exemplars}shot")) as directory:
        write_run(directory, f"{datetime.now():%Y-%m-%dT%H-%M-%S.%f}", results, lines)
