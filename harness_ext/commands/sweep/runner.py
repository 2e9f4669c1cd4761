"""Evaluates or estimates a model's cells. Only the model's response store decides which responses are requested."""

import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple

from lm_eval.loggers import EvaluationTracker

from harness_ext.commands.model_spec import ModelSpec, parse_arguments, select_model_arguments
from harness_ext.commands.sweep.config import Cell, SweepConfig, expand_axes, to_canonical_json
from harness_ext.commands.sweep.directory import ModelDirectory
from harness_ext.commands.sweep.migrations import find_legacy_responses
from harness_ext.commands.sweep.model import StudyModel, UsageSummary
from harness_ext.errors import ArgevalError, ContextLengthError
from harness_ext.files import hash_texts
from harness_ext.inputs import AmrInputs
from harness_ext.models.backends import format_chat
from harness_ext.models.budget import DEFAULT_LIMIT, BudgetExceededError, CostEstimate, CostLedger, CostLimit
from harness_ext.models.openai_chat.model import ChatModel
from harness_ext.models.validation import import_responses
from harness_ext.response import Response
from harness_ext.runs.run import PROMPTS_FILE, OversizedCell, Run, get_prompt_reference
from harness_ext.runs.writing import MAX_PLAIN_BYTES, get_directory_name, open_directory, open_prompt_writer
from harness_ext.runtime import override_attributes
from harness_ext.secrets import redact_text
from harness_ext.task import ArgevalTask, OfflineBackend, Request
from harness_ext.task_spec import TaskSpec, reject_unused_options
lazy from harness_ext.commands.rescore import write_rescored_run

Status = Literal["done", "already done", "scored again", "to do", "skipped", "does not fit", "over budget", "failed"]

# Constants of the disk estimate, fitted to `python -m benchmarks.study_size`.
_BYTES_PER_TOKEN = 3
_COMPRESSED_FRACTION, _STORED_FRACTION = 0.35, 0.12
_SAMPLE_OVERHEAD_BYTES, _RECORD_BYTES = 380, 800

log = logging.getLogger("lm_eval.argeval")


@dataclass(frozen=True)
class Outcome:
    """The status of one cell of one model, with its run if it has one."""

    model: str
    task: str
    exemplars: int | str
    options: dict[str, object]
    """The cell's value of each axis."""
    status: Status
    run: Run | None = None
    estimate: CostEstimate | None = None
    """In a dry run, the cost of a cell that is `to do`."""
    reason: str = ""

    @property
    def is_finished(self) -> bool:
        return self.status in ("done", "already done", "scored again")


class Job(NamedTuple):
    """One evaluation of a cell. A sequential sweep overrides the study's `limit`, and sets `Run.error_share`."""

    runner: ModelRunner
    cell: Cell
    limit: int | None = None
    error_share: float = 1.0


def run_jobs(jobs: Sequence[Job], dry_run: bool) -> list[Outcome]:
    """Evaluate or estimate `jobs`, which are grouped by model. All batches are submitted before any is awaited."""
    for job in () if dry_run else jobs:
        job.runner.submit_batch(job)
    outcomes = []
    for runner, model_jobs in groupby(jobs, lambda job: job.runner):
        outcomes += [runner.run_job(job, dry_run) for job in model_jobs]
        runner.model.release_weights()
    return outcomes


def validate_jobs(jobs: Sequence[Job]) -> None:
    """Raise before any request if AMR graphs are unavailable, or if the lowest estimate exceeds the default budget."""
    for job in jobs:
        job.runner.validate_amr_source(job)
    dollars = sum(job.runner.estimate_dollars(job) for job in jobs if job.runner.model.has_default_budget())
    CostLimit("budget", DEFAULT_LIMIT, is_default=True).check_estimate(dollars)


class ModelRunner:
    """The cells of one model: their tasks, their saved runs, and their evaluation."""

    def __init__(self, spec: ModelSpec, config: SweepConfig, manager: Any, ledger: CostLedger) -> None:
        self.spec, self.manager, self._config = spec, manager, config
        self.model = StudyModel(spec, config, ledger)
        self.name, self.gen_kwargs = spec.label, parse_arguments(spec.gen_kwargs)
        self.directory = ModelDirectory(config.directory / get_directory_name(self.name))
        self._task_specs: dict[Cell, TaskSpec] = {}
        self._settings_hashes: dict[Cell, str] = {}
        self._skipped_response_counts: dict[Cell, int] = {}
        self._logged_errors: set[str] = set()

    def expand_cells(self, cells: Iterable[Cell]) -> list[Cell]:
        """Expand `cells` along the axes that affect them. Without exemplars, `exemplar_choice` is no axis."""
        expanded = []
        for cell in expand_axes(cells, self.spec.metadata | self.gen_kwargs):
            applicable = self.get_task_spec(cell).get_applicable_options(cell.exemplars) | self.gen_kwargs
            expanded.append(replace(cell, options={k: v for k, v in sorted(cell.options.items()) if k in applicable}))
        return list(dict.fromkeys(expanded))

    def validate_cells(self, cells: list[Cell]) -> None:
        """Raise for an invalid template, option or data file, and for an option that affects no cell."""
        all_cells = expand_axes(cells, self.spec.metadata | self.gen_kwargs)
        reject_unused_options((self.get_task_spec(cell), cell.exemplars) for cell in all_cells)
        for cell in {replace(cell, exemplars=0): cell for cell in self.expand_cells(cells)}.values():
            self._create_task(cell).get_generation_kwargs()

    def validate_amr_source(self, job: Job) -> None:
        """Raise, with the number of missing graphs, if `job` needs AMR and there is neither a parser nor an import."""
        spec, selection = self.get_task_spec(job.cell), self._config.select_documents(job.limit)
        if isinstance(spec.inputs, AmrInputs):
            indices = set(selection["samples"] or spec.get_sample_indices(selection["limit"]))
            spec.inputs.get_signature([document for index, document in enumerate(spec.test) if index in indices])

    def get_task_spec(self, cell: Cell) -> TaskSpec:
        """Return the cell's task with all given task options, including those that do not apply to it."""
        options = {name: value for name, value in self.spec.metadata.items() if not isinstance(value, list)}
        options |= {name: value for name, value in cell.options.items() if name not in self.gen_kwargs}
        if (key := Cell(cell.task, 0, options)) not in self._task_specs:
            self._task_specs[key] = TaskSpec(self.manager.task_index.argeval_entries[cell.task].cfg, options)
        return self._task_specs[key]

    def find_saved_run(self, cell: Cell) -> Run | None:
        """Return the cell's run under the current settings, on any documents."""
        with suppress(ArgevalError):  # running the cell reports the error
            return self._find_run(cell, self._create_task(cell))
        return None

    def estimate_dollars(self, job: Job) -> float:
        """Return the low estimate of the job's cost."""
        with suppress(ArgevalError):  # running the job reports the error
            if not self._find_complete_run(job, task := self._create_task(job.cell)):
                return self._estimate_cost(job.cell, self._build_offline_requests(job, task)).dollars or 0
        return 0

    def submit_batch(self, job: Job) -> None:
        """With `batch=true`, submit the job's missing requests without waiting for them."""
        if self.model.settings.batch:
            with suppress(ArgevalError):  # running the job reports the error
                if not self._find_complete_run(job, task := self._create_task(job.cell)):
                    requests = self._build_requests(job, task, backend := self.model.get_backend())
                    self._import_legacy_responses(job.cell, requests)
                    backend.submit(requests)

    def run_job(self, job: Job, dry_run: bool) -> Outcome:
        """Evaluate or estimate `job`. An error becomes its outcome, so that the other cells still run."""
        cell = job.cell
        if cell.exemplars == "max" and self.model.is_baseline and "max_length" not in self.spec.arguments:
            return self.create_outcome(cell, "skipped", reason="A baseline has no context window without max_length=N.")
        try:
            return self._plan_job(job) if dry_run else self._complete_job(job)
        except ContextLengthError as error:
            if not dry_run:
                self.directory.save_oversized_cell(
                    cell, OversizedCell(self.name, cell.task, str(cell.exemplars), str(error))
                )
            return self.create_outcome(cell, "does not fit", reason=str(error))
        except BudgetExceededError as error:
            return self.create_outcome(cell, "over budget", reason=str(error))
        except Exception as error:
            reason = redact_text(str(error) if isinstance(error, ArgevalError) else f"{type(error).__name__}: {error}")
            if not dry_run and reason not in self._logged_errors:
                self._logged_errors.add(reason)
                log.error("%s: %s failed. %s", self.name, cell.name, reason)
            return self.create_outcome(cell, "failed", reason=reason)

    def create_outcome(self, cell: Cell, status: Status, run: Run | None = None, **fields: Any) -> Outcome:
        return Outcome(self.name, cell.task, cell.exemplars, dict(cell.options), status, run, **fields)

    def get_usage_summary(self) -> UsageSummary:
        """Return the model's usage in this sweep, with each response counted once."""
        usage = self.model.get_usage_summary()
        usage.reused_responses += sum(self._skipped_response_counts.values())
        return usage

    def _plan_job(self, job: Job) -> Outcome:
        cell, task = job.cell, self._create_task(job.cell)
        if run := self._find_complete_run(job, task, is_offline=True):
            if run.signature["parser"] == task.spec.parser_id:
                return self.create_outcome(cell, "already done", run)
            return self.create_outcome(cell, "to do", reason="The parser has changed. Rescoring is free.")
        estimate = self._estimate_cost(cell, requests := self._build_offline_requests(job, task))
        disk_bytes = _estimate_disk_bytes(requests, None if self.model.is_baseline else estimate)
        return self.create_outcome(cell, "to do", estimate=replace(estimate, disk_bytes=disk_bytes))

    def _complete_job(self, job: Job) -> Outcome:
        cell, task = job.cell, self._create_task(job.cell)
        if run := self._find_complete_run(job, task):
            self._skipped_response_counts[cell] = run.documents * run.trials
            if run.signature["parser"] == task.spec.parser_id:
                return self.create_outcome(cell, "already done", self.directory.keep_run(cell, run))
            rescored = self.directory.save_run(cell, run, partial(write_rescored_run, run, task.spec))
            return self.create_outcome(cell, "scored again", rescored)

        log.info("%s: %s", self.name, cell.name)
        self._skipped_response_counts.pop(cell, None)
        previous, new_count = self._find_run(cell, task), self.get_usage_summary().new_responses
        run = self.directory.save_run(cell, previous, partial(self._evaluate_task, job, task))
        is_upgrade = previous and previous.signature["version"] != run.signature["version"]
        is_free = self.get_usage_summary().new_responses == new_count
        return self.create_outcome(cell, "scored again" if is_upgrade and is_free else "done", run)

    def _evaluate_task(self, job: Job, task: ArgevalTask, directory: Path) -> None:
        """Evaluate `task` with lm-eval, and save its files in `directory` with the prompts apart from the samples."""
        key = f"{self._hash_settings(job.cell, task)}/{self._hash_documents(job)}"
        backend = self.model.get_backend()
        generate_until = backend.generate_until

        def generate_and_save_prompts(requests: list[Request]) -> list[Response]:
            groups = [list(trials) for _, trials in groupby(requests, lambda request: id(request.prompt))]
            with open_directory(directory), open_prompt_writer(directory / PROMPTS_FILE) as write_prompt:
                hashes = [write_prompt(first.doc["id"], first.prompt.text) for first, *_ in groups]
            self._import_legacy_responses(job.cell, requests)
            responses: list[Response] = generate_until(requests)
            for trials, prompt_hash in zip(groups, hashes, strict=True):
                for request in trials:
                    request.logged_prompt = get_prompt_reference(prompt_hash)
            self.model.previous_usage.new_responses += 0 if isinstance(backend, ChatModel) else len(responses)
            return responses

        tracker = EvaluationTracker(output_path=str(directory / "results.json"))
        documents = self._config.select_documents(job.limit)
        with override_attributes(backend, generate_until=generate_and_save_prompts):
            results = self.spec.evaluate(
                backend,
                task,
                self.manager,
                evaluation_tracker=tracker,
                limit=documents["limit"],
                samples=documents["samples"] and {task.task_name: documents["samples"]},
                gen_kwargs=self._get_gen_kwargs(job.cell),
            )
        task.instances.clear()  # the task is in a reference cycle, which would keep its responses in memory
        task.bind_backend(OfflineBackend())
        results["config"] |= {"sweep_cell": key, "error_share": job.error_share}
        samples = results.pop("samples")
        tracker.save_results_aggregated(results, samples)
        tracker.save_results_samples(task.task_name, samples[task.task_name])

    def _get_gen_kwargs(self, cell: Cell) -> dict[str, Any]:
        return {name: cell.options.get(name, value) for name, value in self.gen_kwargs.items()}

    def _create_task(self, cell: Cell) -> ArgevalTask:
        """Build the cell's lm-eval task. It is not cached, since a task holds its requests and responses."""
        # lm-eval takes an exemplar count as an argument, but `max` only in a task's name.
        entry = self.manager.task_index.argeval_entries[cell.base_name if cell.exemplars == "max" else cell.task]
        window = {name: value for name, value in self.spec.arguments.items() if name == "max_length"}
        options = self.get_task_spec(cell).get_applicable_options(cell.exemplars)
        task = ArgevalTask(entry.cfg | {"metadata": window | options})
        task.set_config("generation_kwargs", self._get_gen_kwargs(cell), update=True)
        task.set_config("num_fewshot", cell.exemplars)
        return task

    def _build_requests(self, job: Job, task: ArgevalTask, backend: Any, placeholders: bool = False) -> list[Request]:
        template = getattr(backend, "apply_chat_template", format_chat) if self.spec.apply_chat_template else None
        options: dict[str, Any] = {"placeholders": placeholders, **self._config.select_documents(job.limit)}
        return task.build_requests(backend, chat_template=template, fewshot_as_multiturn=True, **options)

    def _build_offline_requests(self, job: Job, task: ArgevalTask) -> list[Request]:
        generation_kwargs = task.config.generation_kwargs if job.cell.exemplars == "max" else None
        return self._build_requests(job, task, self.model.get_offline_backend(generation_kwargs), placeholders=True)

    def _hash_settings(self, cell: Cell, task: ArgevalTask) -> str:
        """Hash the model's arguments and the signature of `task`, which must not be bound to the model yet."""
        if cell not in self._settings_hashes:
            signature = task.get_signature() | {"parser": None, "version": None}
            if self.model.is_baseline:  # its fields name its training data
                signature |= self.model.get_backend().get_signature(task)
            arguments = select_model_arguments(self.spec.arguments) | {"is_fresh": self.model.settings.reuse is False}
            settings = signature, self.spec.model, arguments, self.spec.apply_chat_template
            self._settings_hashes[cell] = hash_texts(to_canonical_json(settings))
        return self._settings_hashes[cell]

    def _hash_documents(self, job: Job) -> str:
        return hash_texts(to_canonical_json([self._config.select_documents(job.limit), job.error_share]))

    def _find_run(self, cell: Cell, task: ArgevalTask) -> Run | None:
        # Without any run, the signature is not computed: for an AMR task, that would download the parser.
        if not self.directory.has_runs(cell):
            return None
        if run := self.directory.find_run(self._hash_settings(cell, task)):
            return run
        temperature = str(task.get_generation_kwargs()[0]["temperature"])
        return self.directory.find_legacy_run(cell, task.spec.get_applicable_options(cell.exemplars), temperature)

    def _find_complete_run(self, job: Job, task: ArgevalTask, is_offline: bool = False) -> Run | None:
        """Return the cell's run if it has every trial, and the current signature (but for the parser) and identity."""
        run = self._find_run(job.cell, task)
        if not run or run.without_text or not str(run.sweep_cell).endswith(f"/{self._hash_documents(job)}"):
            return None
        expected = {"version": str(task.config.metadata["version"])}
        if identity := self.model.find_identity(is_optional=is_offline):
            expected["model"] = identity.digest
        if window := self.model.find_listed_window():
            expected["exemplars"] = re.sub(r"max\w+", f"max{window.tokens}", run.signature["exemplars"])
        return run if expected.items() <= run.signature.items() and run.is_complete() else None

    def _estimate_cost(self, cell: Cell, requests: list[Request]) -> CostEstimate:
        if not self.model.is_baseline and self.directory.has_legacy_responses(cell):
            responses = zip(requests, self._find_legacy_responses(cell, requests), strict=True)
            missing = {request.doc_id for request, response in responses if response is None}
            requests = [request for request in requests if request.doc_id in missing]
        return self.model.estimate_cost(requests)

    def _import_legacy_responses(self, cell: Cell, requests: list[Request]) -> None:
        if isinstance(backend := self.model.get_backend(), ChatModel) and self.directory.has_legacy_responses(cell):
            missing = {prompt.request.doc_id for prompt in backend.find_missing(requests)}
            requests = [request for request in requests if request.doc_id in missing]
            import_responses(backend.store, requests, self._find_legacy_responses(cell, requests))

    def _find_legacy_responses(self, cell: Cell, requests: list[Request]) -> list[Response | None]:
        runs, unfinished_file = self.directory.list_legacy_runs(cell), self.directory.get_unfinished_file(cell)
        return find_legacy_responses(self.spec, self.model.url, runs, unfinished_file, requests)


def _estimate_disk_bytes(requests: Sequence[Request], stored: CostEstimate | None) -> int:
    """Estimate the size of a cell's files, and of the new responses that are `stored`."""
    first_trials = [request for request in requests if request.idx == 0]
    passages = (passage for request in first_trials for passage in request.doc["passages"])
    text_bytes = sum(len(line) + 8 for passage in passages for line in passage["lines"])
    answer_bytes = _BYTES_PER_TOKEN * sum(request.answer_tokens for request in first_trials) / len(first_trials)
    prefix_tokens = {request.prompt.prefix_key: request.prompt.tokens for request in first_trials}
    prompt_bytes = sum(len(r.prompt.question) for r in first_trials) + _BYTES_PER_TOKEN * sum(prefix_tokens.values())
    document_bytes = text_bytes + len(first_trials) * answer_bytes
    sample_bytes = document_bytes + len(requests) * (answer_bytes + _SAMPLE_OVERHEAD_BYTES)
    if sample_bytes > MAX_PLAIN_BYTES:  # the file is compressed, and a document's trials are similar
        sample_bytes = _COMPRESSED_FRACTION * document_bytes
    store_bytes = stored.responses * _STORED_FRACTION * answer_bytes + stored.requests * _RECORD_BYTES if stored else 0
    return round(sample_bytes + _COMPRESSED_FRACTION * prompt_bytes + store_bytes)
