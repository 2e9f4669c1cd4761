"""`rescore`: verifying finished runs by scoring their saved responses again."""

import math
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np

from harness_ext.errors import ArgevalError
from harness_ext.metrics.breakdowns import Breakdown
from harness_ext.metrics.documents import Document
from harness_ext.metrics.scores import DocumentCounts, stack_counts
from harness_ext.metrics.statistics import CountMatrix
from harness_ext.metrics.trials import DIAGNOSTICS, ScoredDocument, aggregate_scores
from harness_ext.runs.finding import Paths, describe_unscored_run, find_runs, get_file_date
from harness_ext.runs.migrations import get_counts_as_aggregated, get_rescored_version
from harness_ext.runs.publishing import restore_run
from harness_ext.runs.run import Run, Sample, decode_saved, get_document_identity, iter_json_lines
from harness_ext.runs.signature import format_signature
from harness_ext.runs.writing import get_copy_directory, open_directory, read_task_results, write_run
from harness_ext.task_config import TaskConfig, get_variant_configs, load_task_config
from harness_ext.task_spec import TaskSpec

type Scores = dict[str, float | None]
"""Scores by metric. A standard error is None if there are too few submissions for one."""

_FILE_OPTIONS = ("data", "exemplar_data", "templates", "am_run")


@dataclass(frozen=True)
class Rescored:
    """One run that was scored again, and how its new `scores` compare with the saved ones."""

    run: Run
    """The run as it was saved, with its old scores. After `lm_eval --predict_only` it has none."""
    scores: Scores
    changes: dict[str, tuple[float, float | None]]
    """The saved and the new value of each metric that differs."""
    changed_documents: list[str]
    """The ids of the documents whose counts differ."""
    same_parser: bool
    """Whether the run was saved with the current parser version, in which case nothing may differ."""
    breakdown: dict[str, float]
    """The figures that `breakdown=True` adds, by name."""


@dataclass
class Rescoring:
    """What `rescore` returns."""

    runs: list[Rescored] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Skipped files, and checks that could not be made."""
    failures: list[str] = field(default_factory=list)
    """A message for each run that is damaged, cannot be scored, or disagrees with its responses or the corpus."""


def rescore(
    paths: Paths,
    *,
    output: str | Path | None = None,
    breakdown: bool = False,
    include_path: str | Path | None = None,
    **metadata: Any,
) -> Rescoring:
    """Score runs again with the current parsers. It needs no model, and changes nothing in `paths`.

    Args:
        paths: Sweep directories, outputs of `lm_eval --log_samples` or `--predict_only`, or reports without text.
        output: The directory in which to save the runs with their new scores. By default, nothing is saved.
        breakdown: Whether to add precision and recall, scores by role and length, error types, and a majority vote.
        include_path: The directory with the YAML files of your own tasks, if the runs used any.
        **metadata: The new path of a run's `data`, `exemplar_data`, `templates` or `am_run`, if that file has moved.
    """
    found = find_runs(paths)
    if not (runs := found.runs + found.unscored):
        message = "Found no runs. Name a directory of runs or, for a file of responses, add --task TASK."
        raise ArgevalError("\n  ".join([message, *found.problems[:10]]))
    for name in metadata.keys() - {name for run in runs for name in run.options if name in _FILE_OPTIONS}:
        raise ArgevalError(f"None of these runs names a file as `{name}`. Remove it from --metadata.")
    output = Path(output).expanduser() if output else None
    if output and any(run.results_file.resolve().is_relative_to(output.resolve()) for run in runs):
        raise ArgevalError(f"{output} holds the runs that are to be scored. Give another directory as --output.")
    handled = {*found.damaged, *map(describe_unscored_run, found.unscored)}
    outcome = Rescoring(notes=[note for note in found.problems if note not in handled], failures=found.damaged)
    with TemporaryDirectory() as scratch:
        verifier = _Verifier(outcome, metadata, include_path, Path(scratch))
        # A two-stage run is scored with an AM run's answers, so it comes last.
        for run in sorted(runs, key=lambda run: ("am_run" in run.signature, run.problem, run.label)):
            try:
                verifier.verify_run(run, breakdown, output)
            except ArgevalError as error:
                outcome.failures.append(f"{run.label}: {error}")
    return outcome


def write_rescored_run(run: Run, spec: TaskSpec, directory: Path, scored: list[ScoredDocument] | None = None) -> None:
    """Write `run` to `directory` with the parse results, scores and parser version of `spec`.

    `scored` are the run's documents as `spec` scores them, if the caller has them already.
    """
    scored = scored or [_score_sample(spec, sample, run.trials) for sample in run.samples()]
    results, signature = read_task_results(run), run.signature | {"parser": spec.parser_id}
    if "version" in signature:
        signature["version"] = get_rescored_version(signature["version"], str(spec.config["metadata"].get("version")))
        if signature["version"] != run.signature["version"]:
            results["versions"] = {run.task: spec.config["metadata"]["version"]}
    results["configs"][run.task]["metadata"]["signature"] = format_signature(signature)
    descriptions = {key: value for key, value in results["results"][run.task].items() if not key.endswith(",none")}
    results["results"][run.task] = descriptions | format_results_row(aggregate_scores(scored))

    def update_line(line: dict[str, Any], document: ScoredDocument) -> dict[str, Any]:
        stale = msgspec.json.decode(line.get("metrics", b"[]"))
        current = format_sample_line(document, msgspec.json.decode(line["resps"]))
        return {key: value for key, value in line.items() if key not in stale} | current

    lines = map(update_line, iter_json_lines(run.samples_path), scored, strict=True)
    if run.prompts_file:
        with open_directory(directory):
            shutil.copy(run.prompts_file, directory)
    write_run(directory, get_file_date(run.results_file), results, lines)


def format_sample_line(document: ScoredDocument, responses_by_prompt: Sequence[Sequence[str]]) -> dict[str, Any]:
    """Return the keys of a samples line that depend on the parser, with the trials grouped as the responses are."""
    trials = iter(document.trials)
    parsed = [[next(trials).to_json() for _ in responses] for responses in responses_by_prompt]
    return {"filtered_resps": parsed, "metrics": list(document.metrics), **document.metrics}


def format_results_row(scores: Scores) -> dict[str, object]:
    """Return the scores as lm-eval's results file has them."""
    return {f"{name},none": "N/A" if value is None else value for name, value in scores.items()}


def compute_breakdown(spec: TaskSpec, scored: Sequence[ScoredDocument]) -> dict[str, float]:
    rows = np.arange(len(scored))
    counts = {name: stack_counts([document.metrics[name] for document in scored]) for name in spec.metrics}
    matrices = {name: CountMatrix(rows, rows, array) for name, array in counts.items()}
    answers = [[trial.reading.answer for trial in document.trials] for document in scored]
    return Breakdown(spec.problem, [document.document for document in scored], answers, matrices).to_dict()


class _Verifier:
    """Verifies runs one by one, and keeps the corpora and samples files that later runs may need."""

    def __init__(
        self, outcome: Rescoring, moved_files: Mapping[str, Any], include_path: str | Path | None, scratch: Path
    ) -> None:
        self._outcome, self._moved_files, self._include_path = outcome, moved_files, include_path
        self._scratch = scratch
        self._samples_files: list[Path] = []
        self._corpora: dict[tuple[str, str], dict[str, Document] | ArgevalError] = {}

    def verify_run(self, saved: Run, with_breakdown: bool, output: Path | None) -> None:
        spec, run = self._load_spec(saved), saved
        corpus = self._load_corpus(saved, spec)
        if saved.without_text:
            if isinstance(corpus, ArgevalError):
                raise ArgevalError(f"It was published without text, so it needs the corpus. {corpus}")
            run = restore_run(saved, corpus, self._scratch)
        samples = run.samples()
        scored = [_score_sample(spec, sample, run.trials) for sample in samples]
        self._samples_files.append(run.samples_path)

        scores, same_parser = aggregate_scores(scored), saved.signature["parser"] == spec.parser_id
        saved_counts = {name: _decode_counts(run, samples, name) for name in saved.metrics}
        changed_documents = [
            sample.id
            for index, (sample, document) in enumerate(zip(samples, scored, strict=True))
            if any(rows[index] != document.metrics.get(name, rows[index]) for name, rows in saved_counts.items())
        ]
        changes, breakdown = _find_changes(saved, scores), compute_breakdown(spec, scored) if with_breakdown else {}
        self._outcome.runs.append(Rescored(saved, scores, changes, changed_documents, same_parser, breakdown))

        if same_parser and (changes or changed_documents):
            raise ArgevalError("the saved scores do not follow from the saved responses.")
        if changes or changed_documents:
            _validate_saved_scores(saved, samples, saved_counts)
        if isinstance(corpus, dict):
            _validate_documents(run, samples, corpus)
        if output:  # only a verified run is written, since its copy would pass every check
            write_rescored_run(run, spec, get_copy_directory(run, output), scored)

    def _load_spec(self, run: Run) -> TaskSpec:
        config = _find_task_config(run.signature["task"], self._include_path)
        options = {name: self._moved_files.get(name, value) for name, value in run.options.items()}
        if "am_run" not in run.signature:
            return TaskSpec(config, options)
        for path in [options["am_run"], *self._samples_files]:  # a study that has moved may hold its AM run
            with suppress(ArgevalError):
                spec = TaskSpec(config, options | {"am_run": str(path)})
                if spec.inputs.get_signature([])["am_run"] == run.signature["am_run"]:
                    return spec
        raise ArgevalError(
            f"It pairs the arguments of the AM run in {run.options['am_run']}, which is missing or has changed. "
            """Give that run's path: --metadata '{"am_run": "PATH"}'."""
        )

    def _load_corpus(self, run: Run, spec: TaskSpec) -> dict[str, Document] | ArgevalError:
        """Return the corpus's documents by id, or the error from loading it. Either is cached."""
        if (key := (run.corpus_id, run.problem)) not in self._corpora:
            try:
                self._corpora[key] = {document["id"]: document for document in spec.test}
            except ArgevalError as error:
                self._corpora[key] = error
                self._outcome.notes.append(f"Could not check the saved labels against {run.corpus}. {error}")
        return self._corpora[key]


def _find_task_config(name: str, include_path: str | Path | None) -> TaskConfig:
    """Return a task's configuration. A user's task is sought only in `include_path`, since loading it runs its code."""
    for file in map(str, sorted(Path(include_path).expanduser().rglob("*.yaml")) if include_path else []):
        with suppress(ArgevalError, LookupError):  # the directory may hold other tools' files too
            return {config["task"]: config for config in get_variant_configs(load_task_config(file), file)}[name]
    try:
        return load_task_config(name)
    except ArgevalError:
        raise ArgevalError(f"{name} is not one of argeval's tasks. Give its directory as --include_path.") from None


def _score_sample(spec: TaskSpec, sample: Sample, trial_count: int) -> ScoredDocument:
    document, responses, details = sample.document, sample.replies, sample.details
    line_counts = [len(passage["lines"]) for passage in document["passages"]]
    sides = (side for pair in document["pairs"] for side in zip(pair, line_counts, strict=False))
    if not (
        len(responses) == len(details) == trial_count
        and line_counts == [len(passage["tags"]) for passage in document["passages"]]
        and all(0 <= line < line_count for lines, line_count in sides for line in lines)
    ):
        raise ArgevalError(f"{sample.path} is damaged: {sample.id} has too many or too few labels or trials.")
    return spec.score_document(document, responses, details)


def _decode_counts(run: Run, samples: list[Sample], metric: str) -> list[DocumentCounts]:
    decode = msgspec.json.Decoder(DocumentCounts).decode
    rows = [decode_saved(decode, sample.metrics.get(metric, b"null"), sample.path) for sample in samples]
    class_counts = {len(trial) for row in rows for trial in row["trials"]}
    if {len(row["trials"]) for row in rows} != {run.trials} or len(class_counts) != 1 or 0 in class_counts:
        raise ArgevalError(f"{run.samples_file} is damaged: not every document has {metric} for {run.trials} trials.")
    return rows


def _find_changes(run: Run, scores: Scores) -> dict[str, tuple[float, float | None]]:
    return {
        name: (saved, new)
        for name, saved in run.scores.items()
        if name in scores and ((new := scores[name]) is None or not math.isclose(saved, new, abs_tol=1e-9))
    }


def _validate_saved_scores(run: Run, samples: list[Sample], saved_counts: Mapping[str, list[Any]]) -> None:
    """Raise unless the saved scores are the aggregates of the saved counts, which no parser version affects."""
    columns: dict[str, list[Any]] = {}
    for name, rows in saved_counts.items():
        columns[name] = columns[f"{name}_std"] = get_counts_as_aggregated(run.signature, rows)
    columns["f1"] = columns[run.metric]
    decode_mean = msgspec.json.Decoder(float).decode
    for name in DIAGNOSTICS.keys() & run.scores.keys():
        if all(name in sample.metrics for sample in samples):
            columns[name] = [decode_saved(decode_mean, sample.metrics[name], sample.path) for sample in samples]
    documents = [
        ScoredDocument(sample.document, [], {name: column[index] for name, column in columns.items()})
        for index, sample in enumerate(samples)
    ]
    # Older releases saved a standard error for any number of submissions, so one that is now None is not checked.
    if names := [
        name for name, (_, value) in _find_changes(run, aggregate_scores(documents)).items() if value is not None
    ]:
        raise ArgevalError(f"the saved scores do not follow from the saved per-document counts: {', '.join(names)}.")


def _validate_documents(run: Run, samples: list[Sample], corpus: Mapping[str, Document]) -> None:
    if foreign := [
        sample.id
        for sample in samples
        if sample.id not in corpus or sample.identity != get_document_identity(corpus[sample.id])
    ]:
        raise ArgevalError(
            f"{len(foreign)} of its documents, such as {foreign[0]}, have other text or labels than in the corpus "
            f"{run.corpus}."
        )
    if run.corpus_size != len(corpus):
        raise ArgevalError(f"it says that the corpus {run.corpus} has {run.corpus_size} documents, not {len(corpus)}.")
