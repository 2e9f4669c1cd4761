"""Writing runs in lm-eval's format, and replacing them in a study's directory."""

import json
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from compression import zstd
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from harness_ext.errors import ArgevalError
from harness_ext.files import write_file
from harness_ext.runs.finding import OVERSIZED_FILE
from harness_ext.runs.migrations import migrate_metadata
from harness_ext.runs.run import ZSTD_SUFFIX, OversizedCell, Run, SavedPrompt, get_prompt_text, hash_prompt
from harness_ext.secrets import redact_results

ARCHIVE_DIRECTORY = ".earlier"
"""The subdirectory of a model's directory that holds replaced runs. It is hidden, so `find_runs` skips it."""
MAX_PLAIN_BYTES = 2_000_000

_WINDOW_BITS = 27  # 128 MB, the largest window that `zstd --decompress` accepts by default
_KEYS_BY_TASK = ("results", "configs", "versions", "n-shot", "higher_is_better", "n-samples", "task_hashes")


def get_directory_name(text: str) -> str:
    """Return a model's or task's name as a safe directory name.

    >>> get_directory_name("meta-llama/Llama-3.1-8B")
    'meta-llama_Llama-3.1-8B'
    """
    return re.sub(r"^\.|[^\w.@+-]+", "_", text[-100:])


def get_copy_directory(run: Run | OversizedCell, root: Path) -> Path:
    """Return the directory for a copy of `run`, which is `root`/MODEL/TASK_Nshot."""
    suffix = f"_{run.exemplars}shot"
    duplicate = re.search(r" #\d+$", run.label) if isinstance(run, Run) else None  # each has its own prompts file
    name = run.task.removesuffix(suffix) + suffix + (duplicate[0] if duplicate else "")
    return root / get_directory_name(run.model) / get_directory_name(name)


def read_task_results(run: Run) -> dict[str, Any]:
    """Return the run's results file in the current format, without its other tasks and without credentials."""
    results: dict[str, Any] = redact_results(json.loads(run.results_file.read_bytes()))
    results |= {key: {run.task: results[key][run.task]} for key in _KEYS_BY_TASK if run.task in results.get(key, {})}
    config = results["configs"][run.task]
    config["metadata"] = migrate_metadata(config["metadata"])
    return {key: value for key, value in results.items() if key not in ("groups", "group_subtasks")}


def write_run(directory: Path, date: str, results: Mapping[str, Any], lines: Iterable[Mapping[str, Any]]) -> Path:
    """Write one task's samples file and then its results file, whose path is returned."""
    [task] = results["configs"]
    samples_file, results_file = directory / f"samples_{task}_{date}.jsonl", directory / f"results_{date}.json"
    with open_directory(directory):
        with samples_file.open("wb") as file:
            file.writelines(msgspec.json.encode(line) + b"\n" for line in lines)
        compress_if_large(samples_file)
    write_file(results_file, json.dumps(results, indent=2))
    return results_file


def compress_if_large(path: Path) -> None:
    """Replace a file of over `MAX_PLAIN_BYTES` with a compressed one, whose name ends in `ZSTD_SUFFIX`."""
    if path.stat().st_size > MAX_PLAIN_BYTES:
        with path.open("rb") as plain, _open_compressor(path.with_name(path.name + ZSTD_SUFFIX)) as compressed:
            shutil.copyfileobj(plain, compressed, 2**20)
        path.unlink()


@contextmanager
def open_prompt_writer(path: Path) -> Iterator[Callable[[str, Any], str]]:
    """Yield a function that writes a document's id and its prompt to `path`, and returns the prompt's hash."""

    def write_prompt(document_id: str, prompt: Any) -> str:
        file.write(msgspec.json.encode(SavedPrompt(document_id, get_prompt_text(prompt))) + b"\n")
        return hash_prompt(prompt)

    with _open_compressor(path) as file:
        yield write_prompt


@contextmanager
def replace_directory(cell: Path) -> Iterator[Path]:
    """Yield a hidden directory to write in, which replaces the directory `cell` only if the block succeeds."""
    temporary = cell.with_name(f".{cell.name}.{time.time_ns()}")
    try:
        with open_directory(temporary):  # fails before the caller makes any request
            pass
        yield temporary
        with open_directory(cell.parent):
            archive_run(cell)
            temporary.rename(cell)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def archive_run(cell: Path) -> None:
    """Move a cell's directory to `ARCHIVE_DIRECTORY`, so that its responses are not lost."""
    (cell / OVERSIZED_FILE).unlink(missing_ok=True)
    if cell.is_dir() and any(cell.iterdir()):
        (cell.parent / ARCHIVE_DIRECTORY).mkdir(exist_ok=True)
        cell.rename(cell.parent / ARCHIVE_DIRECTORY / f"{cell.name}.{time.time_ns()}")
    elif cell.is_dir():
        cell.rmdir()


@contextmanager
def open_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and raise ArgevalError for an OSError in the block."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise ArgevalError(
            f"Cannot write in {directory}: {error.strerror}. Free space or choose another directory."
        ) from error


def _open_compressor(path: Path) -> zstd.ZstdFile:
    """Open `path` for writing. Long-distance matching stores the exemplars that all prompts repeat only once."""
    option = zstd.CompressionParameter
    return zstd.open(path, "wb", options={option.window_log: _WINDOW_BITS, option.enable_long_distance_matching: True})
