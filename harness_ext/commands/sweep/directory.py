"""One model's directory in a study: an index of its runs, which is read once, and the replacement of a cell's run."""

import glob
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from harness_ext.commands.sweep.config import Cell, to_canonical_json
from harness_ext.commands.sweep.migrations import is_legacy_run
from harness_ext.errors import ArgevalError
from harness_ext.files import hash_texts, write_file
from harness_ext.runs.finding import OVERSIZED_FILE, find_runs
from harness_ext.runs.run import OversizedCell, Run
from harness_ext.runs.writing import (
    ARCHIVE_DIRECTORY,
    archive_run,
    compress_if_large,
    open_directory,
    replace_directory,
)


class ModelDirectory:
    """The runs of one model. A run's `sweep_cell` is `SETTINGS/DOCUMENTS`, which are hashes of each."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._runs_by_directory: dict[Path, Run] = {}
        self._runs_by_settings: dict[str, Run] = {}
        self._runs_by_base_name: dict[str, list[Run]] = defaultdict(list)
        self._find_archived_runs = cache(lambda directory: find_runs(directory).runs)
        self._owners: dict[Path, Cell] = {}
        """The cell that uses each directory in this sweep."""
        for directory in sorted(path.glob("[!.]*shot*/")):
            for run in find_runs(directory).runs:
                self._index_run(run)

    def has_runs(self, cell: Cell) -> bool:
        """Return whether the cell's task and exemplar count have a run, under any settings."""
        return bool(self._runs_by_base_name[cell.base_name])

    def find_run(self, settings_hash: str) -> Run | None:
        """Return the run with these settings, on any documents."""
        run = self._runs_by_settings.get(settings_hash)
        return run if run and self._is_current(run) else None

    def find_legacy_run(self, cell: Cell, options: Mapping[str, Any], temperature: str) -> Run | None:
        """Return the run that 0.1.0 or 0.2.0 made for the cell, whose `sweep_cell` cannot be compared."""
        for run in filter(self._is_current, self.list_legacy_runs(cell)):
            has_same_options = to_canonical_json(run.options) == to_canonical_json(options)
            if has_same_options and run.signature["temperature"] in (temperature, "default"):
                return run
        return None

    def list_legacy_runs(self, cell: Cell) -> list[Run]:
        """Return the runs that 0.1.0 or 0.2.0 made of the cell's task and exemplar count, newest first."""
        archived = (self.path / ARCHIVE_DIRECTORY).glob(f"{glob.escape(cell.base_name)}*")
        runs = [run for directory in archived for run in self._find_archived_runs(directory)]
        runs += filter(self._is_current, self._runs_by_base_name[cell.base_name])
        return sorted(filter(is_legacy_run, runs), key=lambda run: -run.date)

    def get_unfinished_file(self, cell: Cell) -> Path:
        """Return the file in which 0.2.0 kept a stock back end's responses until the cell was finished."""
        return self.path / f".{cell.base_name}.unfinished.jsonl"

    def has_legacy_responses(self, cell: Cell) -> bool:
        return bool(self.list_legacy_runs(cell)) or self.get_unfinished_file(cell).exists()

    def keep_run(self, cell: Cell, run: Run) -> Run:
        """Prevent other cells of this sweep from replacing `run`, and return it."""
        self._owners[run.results_file.parent] = cell
        return run

    def save_run(self, cell: Cell, previous: Run | None, write_files: Callable[[Path], object]) -> Run:
        """Call `write_files` with a temporary directory, which replaces the cell's directory if it succeeds.

        The directory of the `previous` run is kept, although a cell's name changes when an option becomes an axis.
        """
        directory = previous.results_file.parent if previous else self.path / cell.name
        if self._owners.get(directory, cell) != cell:  # two values may have the same directory name
            directory = self.path / f"{cell.name}_{hash_texts(to_canonical_json(cell.options))}"
        with replace_directory(directory) as temporary:
            write_files(temporary)
            runs = find_runs(temporary).runs
            if not runs or not runs[0].is_complete():  # lm-eval only logs a failure to save
                raise ArgevalError(f"Cannot save the results in {self.path}. Free space there.")
            if previous and previous.results_file.parent == directory:
                _delete_if_contained(previous, runs[0])
            with open_directory(temporary):
                compress_if_large(runs[0].samples_path)
        self._index_run(run := find_runs(directory).runs[0])
        return self.keep_run(cell, run)

    def save_oversized_cell(self, cell: Cell, record: OversizedCell) -> None:
        """Replace the cell's run, if any, with the record that its prompts exceed the context window."""
        archive_run(directory := self.path / cell.name)
        self._runs_by_directory.pop(directory, None)
        write_file(directory / OVERSIZED_FILE, msgspec.json.encode(record))

    def _index_run(self, run: Run) -> None:
        self._runs_by_directory[run.results_file.parent] = run
        suffix = f"_{run.exemplars}shot"
        self._runs_by_base_name[run.task.removesuffix(suffix) + suffix].append(run)
        if run.sweep_cell and not is_legacy_run(run):
            self._runs_by_settings[run.sweep_cell.partition("/")[0]] = run

    def _is_current(self, run: Run) -> bool:
        return self._runs_by_directory.get(run.results_file.parent) is run


def _delete_if_contained(old: Run, new: Run) -> None:
    """Delete the files of `old` if `new` has its signature and all its responses, as after `limit` was raised."""

    def collect_responses(run: Run) -> set[tuple[str, ...]]:
        return {(sample.identity, *sample.replies) for sample in run.samples()}

    with suppress(ArgevalError, OSError):  # a damaged run is archived
        if old.signature == new.signature and collect_responses(old) <= collect_responses(new):
            for file in filter(None, (old.results_file, old.samples_file, old.prompts_file)):
                file.unlink()
