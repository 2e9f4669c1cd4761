"""Finding runs in directories of lm-eval's results and samples files, and giving each a unique label."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path, PurePath
from typing import Any

import msgspec

from harness_ext.errors import ArgevalError
from harness_ext.metrics.documents import Tags
from harness_ext.metrics.problems import AM
from harness_ext.response import Usage
from harness_ext.runs.migrations import migrate_metadata, migrate_scores
from harness_ext.runs.run import PROMPTS_FILE, ZSTD_SUFFIX, OversizedCell, Run, get_signature_differences
from harness_ext.runs.signature import parse_signature

OVERSIZED_FILE = "does_not_fit.json"
REPORT_MARK = ".argeval-report"
"""The file that marks a report's directory, which a search for runs does not enter."""
PUBLISHED_RUNS = "runs"
"""The subdirectory in which a report without text keeps its copy of the runs."""
RESPONSES_DIRECTORY = "argeval-replies"
"""The subdirectory that holds a study's response store."""

_HASH = re.compile(r"@?\b[0-9a-f]{12}\b")
_FILE_OPTIONS = {"templates": "templates", "exemplars": "exemplar_data", "am_run": "am_run"}
"""Maps each signature field that holds a file's hash to the task option that names the file."""

Paths = str | Path | Iterable[str | Path]


@dataclass
class Found:
    runs: list[Run] = field(default_factory=list)
    oversized: list[OversizedCell] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """A message for each file or task that was skipped."""
    unscored: list[Run] = field(default_factory=list)
    """The runs of `lm_eval --predict_only`, which have responses but no scores."""
    damaged: list[str] = field(default_factory=list)
    """Those of the `problems` that are about a damaged or half-written run."""


def find_runs(paths: Paths) -> Found:
    """Find finished runs, oldest first. Each file that cannot be used is named in the result's `problems`.

    Args:
        paths: One path or several. Each is a results file, a samples file, or a directory to search recursively.
    """
    roots = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | Path) else paths)]
    files = list({file.resolve(): file for root in roots for file in _iter_files(root)}.values())
    found, used = Found(), set()
    for file in files:
        try:
            if file.name == OVERSIZED_FILE:
                found.oversized.append(msgspec.json.decode(file.read_bytes(), type=OversizedCell))
                used.add(file)
            elif file.suffix == ".json":
                used.update(_add_results(file, found))
        except OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError:
            pass  # the file stays unused, and is reported below
    for file in (file for file in files if file not in used):
        if re.fullmatch(r"results_.+\.json|samples_.+\.jsonl(\.zst)?", file.name):
            cause = "is damaged or half-written" if file.suffix == ".json" else "has no readable results file"
            found.damaged.append(f"{file} {cause}. Restore the run, or repeat it.")
        else:
            found.problems.append(f"Skipped {file}, which is not part of a run.")
    found.problems += found.damaged
    found.runs, found.unscored = label_runs(found.runs), label_runs(found.unscored)
    found.problems += map(describe_unscored_run, found.unscored)
    return found


def require_runs(paths: Paths) -> Found:
    """Like `find_runs`, but raise ArgevalError if there is no run."""
    if not (found := find_runs(paths)).runs:
        message = "Found no runs. Name a sweep's directory, or the --output_path of `lm_eval --log_samples`."
        raise ArgevalError("\n  ".join([message, *found.problems[:10]]))
    return found


def describe_unscored_run(run: Run) -> str:
    return f"{run.results_file} has no scores for {run.task}. Compute them with `argeval score PATH --output DIR`."


def read_am_answers(path: Path) -> dict[str, tuple[list[str], list[Tags]]]:
    """Return the lines and each trial's tags of every passage of the one AM run at `path`."""
    runs = [run for run in require_runs(path).runs if run.problem == AM.name]
    runs = [run for run in runs if not _is_json_lines(path) or run.samples_file == path]
    if len(runs) != 1:
        names = "".join(f"\n  {run.samples_file}" for run in runs[:10])
        raise ArgevalError(f"{path} holds {len(runs)} AM runs. Set am_run to the samples file of one.{names}")
    return {sample.id: (sample.document["passages"][0]["lines"], sample.answers) for sample in runs[0].samples()}


def get_file_date(file: Path) -> str:
    """Return the date with which lm-eval ends the names of a results file and of its samples files."""
    return file.name.rpartition("_")[2].partition(".json")[0]


def get_model_name(config: dict[str, Any]) -> str:
    """Return the most specific name of the model in the `config` part of lm-eval's results."""
    arguments = config.get("model_args") or {}
    if isinstance(arguments, str):
        arguments = dict(argument.partition("=")[::2] for argument in arguments.split(","))
    named = map(arguments.get, ("peft", "pretrained", "model"))
    return str(next(filter(None, (config.get("model_label"), *named, config.get("model_requested"))), config["model"]))


def _iter_files(root: Path) -> Iterator[Path]:
    """Yield the files under `root` that are not hidden. A samples file brings its results file along."""
    if (root / REPORT_MARK).exists() and (root / PUBLISHED_RUNS).is_dir():
        yield from _iter_files(root / PUBLISHED_RUNS)
    elif root.is_dir():
        for path in sorted(root.iterdir()):
            is_internal = path.name.startswith(".") or path.name == RESPONSES_DIRECTORY
            if not is_internal and not (path / REPORT_MARK).exists() and path.exists():
                yield from _iter_files(path)
    elif not root.exists():
        raise ArgevalError(f"{root} does not exist.")
    else:
        yield root
        yield from sorted(root.parent.glob(f"*_{get_file_date(root)}.json")) if _is_json_lines(root) else []


def _is_json_lines(file: Path) -> bool:
    return file.name.removesuffix(ZSTD_SUFFIX).endswith(".jsonl")


def _add_results(file: Path, found: Found) -> list[Path]:
    """Add the runs of a results file to `found`, and return every file that belongs to it."""
    results = json.loads(file.read_bytes())
    own_tasks = [task for task, config in results["configs"].items() if "signature" in (config.get("metadata") or {})]
    runs = [_read_run(file, results, task) for task in own_tasks]
    scored = [run for run in runs if run.metrics]
    found.runs += scored
    found.unscored += [run for run in runs if run not in scored]
    if other_tasks := [task for task in results["configs"] if task not in own_tasks]:
        found.problems.append(f"Skipped the tasks in {file} that are not argeval's: {', '.join(other_tasks)}.")
    samples_files = [path for task in results["configs"] for path in _get_samples_paths(file, task)]
    return [file, file.with_name(PROMPTS_FILE), *samples_files]


def _get_samples_paths(results_file: Path, task: str) -> list[Path]:
    name = f"samples_{task}_{get_file_date(results_file)}.jsonl"
    return [results_file.with_name(name + suffix) for suffix in ("", ZSTD_SUFFIX)]


def _read_run(file: Path, results: dict[str, Any], task: str) -> Run:
    metadata, config = migrate_metadata(results["configs"][task]["metadata"]), results["config"]
    scores = {
        name.removesuffix(",none"): float(value)
        for name, value in results["results"][task].items()
        if isinstance(value, float) or (isinstance(value, int) and name.endswith(",none"))
    }
    model, prompts_file = get_model_name(config), file.with_name(PROMPTS_FILE)
    run = Run(
        model=model,
        plain_model=model,
        backend=str(config["model"]),
        task=task,
        problem=metadata["problem"],
        setting=metadata["setting"],
        exemplars=str(metadata["exemplars"]),
        corpus=metadata["corpus"],
        options=metadata["options"],
        signature=parse_signature(metadata["signature"]),
        scores=migrate_scores(scores),
        documents=int(results["n-samples"][task]["effective"]),
        corpus_size=int(results["n-samples"][task]["original"]),
        usage=Usage(**metadata["usage"]) if metadata["usage"] else None,
        date=float(results["date"]),
        results_file=file,
        samples_file=next(filter(Path.is_file, _get_samples_paths(file, task)), None),
        prompts_file=prompts_file if prompts_file.is_file() else None,
        sweep_cell=config.get("sweep_cell"),
        error_share=config.get("error_share", 1.0),
        without_text=config.get("without_text", False),
    )
    if not {"task", "corpus"} <= run.signature.keys() or run.trials < 1:
        raise ValueError(f"incomplete signature in {file}")
    return run


def label_runs(runs: Iterable[Run]) -> list[Run]:
    """Return the runs, oldest first, each with a unique label.

    A model that ran a cell in two configurations counts as two models, such as `mini` and `mini (wording 2)`.
    """
    by_model: dict[str, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: (-run.documents, run.date)):  # a smaller run never takes a larger's name
        by_model[run.plain_model].append(run)
    label_counts: Counter[str] = Counter()
    labelled = []
    for run in (run for model_runs in by_model.values() for run in _name_configurations(model_runs)):
        label = f"{run.model} {run.signature['task']} {run.exemplars}-shot"
        label_counts[label] += 1
        labelled.append(replace(run, label=label if label_counts[label] == 1 else f"{label} #{label_counts[label]}"))
    return sorted(labelled, key=lambda run: run.date)


def _name_configurations(runs: list[Run]) -> Iterator[Run]:
    """Set `model` and `variant` of one model's runs, which are sorted by descending size."""
    cells: dict[tuple[str, ...], list[Run]] = defaultdict(list)
    for run in runs:
        cells[run.corpus_id, run.setting, run.exemplars].append(run)
    # Where the two runs that differ in a field also differ in size, the larger one's value is left out of names.
    varied: set[str] = set()
    implicit: dict[str, str] = {}
    for larger, smaller in (pair for cell in cells.values() for pair in combinations(cell, 2)):
        for name in get_signature_differences(larger, smaller):
            if (value := _describe_field(larger, name)) != _describe_field(smaller, name) and name not in varied:
                varied.add(name)
                if larger.documents > smaller.documents:
                    implicit[name] = value

    def describe_run(run: Run) -> list[str]:
        values = {name: _describe_field(run, name) for name in sorted(varied)}
        return [value for name, value in values.items() if value and value != implicit.get(name)]

    for cell in cells.values():
        for run in cell:
            similar = [other for other in cell if describe_run(other) == describe_run(run)]
            details = ", ".join(describe_run(run) + _describe_revisions(run, similar))
            values = {name: _describe_field(run, name) for name in sorted(varied)}
            variant = {name: text.removeprefix(name).strip() or "true" for name, text in values.items() if text}
            yield replace(run, model=f"{run.plain_model} ({details})" if details else run.plain_model, variant=variant)


def _describe_field(run: Run, name: str) -> str:
    """Return a signature field without its hashes, such as `wording 2`. It is empty for an option's default."""
    value = _HASH.sub("", run.signature.get(name, ""))
    if option := _FILE_OPTIONS.get(name):
        window = [f"window {value.removeprefix('max')}"] if value.startswith("max") else []
        file = [f"{option} {PurePath(run.options[option]).name}"] if run.options.get(option) else []
        return ", ".join(window + file)
    if name == "parser":  # its name differs between settings, and is no property of the model
        value = value.rpartition("@")[2].removesuffix("+")
    if value.lower() in ("", "none", "true"):
        return name if value.lower() == "true" else ""
    return f"{name} {value}"


def _describe_revisions(run: Run, similar: list[Run]) -> list[str]:
    """Return details such as `templates revision 2`, for a run that differs from `similar[0]` only in hashes."""
    return [
        f"{name} revision {list(dict.fromkeys(other.signature.get(name, 'unset') for other in similar)).index(own) + 1}"
        for name, (_, own) in get_signature_differences(similar[0], run).items()
    ]
