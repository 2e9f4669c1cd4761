"""Requests responses through OpenAI's Batch API, at half the price."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import openai
from msgspec.structs import replace
from openai.types import Batch

from harness_ext.errors import ArgevalError
from harness_ext.models.budget import BudgetExceededError
from harness_ext.models.groups import PromptGroup
from harness_ext.models.openai_chat.capabilities import Body, ChatRequest, get_body_limit
from harness_ext.models.openai_chat.online import request_online
from harness_ext.models.openai_chat.responses import RequestError, classify_error, parse_response
from harness_ext.models.openai_chat.session import Session
from harness_ext.models.openai_chat.transport import HttpResponse
from harness_ext.models.store import BatchRecord
from harness_ext.response import Usage
from harness_ext.secrets import redact_message
from harness_ext.tasks.tokens import estimate_tokens

MAX_REQUESTS, MAX_BYTES = 50_000, 200_000_000
MAX_IDLE_ROUNDS = 3
MAX_POLL_SECONDS = 60
FILE_EXPIRY: Any = {"anchor": "created_at", "seconds": 30 * 24 * 3600}
"""The longest expiry that the API allows. An Azure resource holds only 500 files without one."""

log = logging.getLogger("lm_eval.argeval")


class _BatchLine(NamedTuple):
    custom_id: str
    content: bytes
    max_cost: float


def _parse_custom_id(custom_id: str) -> tuple[str, list[int]]:
    key, _, trials = custom_id.partition("-")
    return key, [int(trial) for trial in trials.split(".")]


class BatchRunner:
    """Submits and collects the batches of a session, including those of earlier runs."""

    def __init__(self, session: Session) -> None:
        self._session, self._collector, self._store = session, session.collector, session.collector.store
        self._groups = {key: group for group in self._collector.groups for key in self._collector.get_keys(group)}
        self._client = session.transport.create_sdk_client(session.config.max_retries)
        self._is_azure = session.transport.credentials.is_azure
        self._path: Any = "/chat/completions" if self._is_azure else "/v1/chat/completions"
        self._max_round_size: int | None = None
        self._rejected_batch_size = 0
        """The size of a batch that the account's queue did not accept in this round."""
        self._unaffordable_cost = 0.0
        """The maximum cost of the first request in this round that exceeded the budget."""
        self._rejection_count = 0
        self._last_error = "the batch expired"

    def complete_groups(self) -> None:
        """Submit and collect the missing trials in rounds, until none is left or the rounds make no progress."""
        idle_rounds = 0
        self.collect_batches()
        while self._count_pending_trials() and idle_rounds < MAX_IDLE_ROUNDS:
            state = self._count_pending_trials(), self._rejection_count
            has_submitted = self.submit_batches()
            self.collect_batches()
            if (self._rejected_batch_size or self._unaffordable_cost) and self._store.get_open_batches():
                self.collect_batches(includes_other_tasks=True)  # they fill the queue, or hold the budget
            elif self._unaffordable_cost and not has_submitted:
                budget = self._session.budget
                budget.release_cost(budget.reserve_cost(self._unaffordable_cost))  # raises, unless it fits by now
            elif self._rejected_batch_size > 1:
                self._max_round_size = self._rejected_batch_size // 2
            else:
                idle_rounds = idle_rounds + 1 if (self._count_pending_trials(), self._rejection_count) == state else 0
        for group in filter(self._session.get_pending_trials, self._collector.groups):
            self._session.failures[group] = self._last_error

    def submit_batches(self) -> bool:
        """Submit the trials that are neither stored nor in an open batch, and return whether there were any."""
        session, self._rejected_batch_size, self._unaffordable_cost = self._session, 0, 0
        custom_ids = (_parse_custom_id(name) for batch in self._get_open_batches() for name in batch.custom_ids or ())
        submitted = {(self._groups.get(key), trial) for key, trials in custom_ids for trial in trials}
        # Azure's batch deployments accept no online request. Elsewhere one document goes first, since a batch with the
        # wrong parameters or token limit would lose a day, or be billed in vain.
        self._collector.reasoning.has_reasoning |= self._is_azure
        for group in () if self._is_azure else self._collector.groups:
            trials = session.get_pending_trials(group)
            is_new = trials and all((group, trial) not in submitted for trial in trials)
            if is_new and not session.capabilities.has_accepted(session.build_request(group, trials)):
                request_online(session, [group])
        has_submitted = False
        for lines in self._build_files(submitted):
            self._submit_file(lines)
            has_submitted = True
            if self._rejected_batch_size:
                break
        return has_submitted

    def collect_batches(self, includes_other_tasks: bool = False) -> None:
        """Wait for the open batches that have a request of this session, and store their results."""
        for batch in self._get_open_batches():
            if includes_other_tasks or any(
                _parse_custom_id(name)[0] in self._groups for name in batch.custom_ids or ()
            ):
                with self._explain_errors(batch):
                    self._collect_batch(batch)
        if not self._is_azure:
            request_online(self._session, self._collector.groups, only_auxiliary=True)

    def _count_pending_trials(self) -> int:
        return sum(len(self._session.get_pending_trials(group)) for group in self._collector.groups)

    def _get_open_batches(self) -> list[BatchRecord]:
        for batch in self._store.get_open_batches():
            if batch.custom_ids is None:
                with self._explain_errors(batch):
                    custom_ids = [line["custom_id"] for line in self._read_file(batch.input_file)]
                    self._store.add_record(replace(batch, custom_ids=custom_ids))
        return self._store.get_open_batches()

    def _build_lines(self, submitted: set[tuple[PromptGroup | None, int]]) -> Iterator[_BatchLine]:
        session = self._session
        # A parameter that only lowers the cost is not worth the risk of a rejected batch.
        untried = {"stop", "prompt_cache_options"} - session.capabilities.accepted_parameters
        for group in self._collector.groups:
            trials = [trial for trial in session.get_pending_trials(group) if (group, trial) not in submitted]
            for chunk in session.split_trials(group, trials):
                request = session.build_request(group, chunk, omitted=untried)
                custom_id = f"{group.key}-{'.'.join(map(str, chunk))}"
                line = json.dumps({"custom_id": custom_id, "method": "POST", "url": self._path, "body": request.body})
                yield _BatchLine(custom_id, line.encode() + b"\n", session.get_max_cost(request, is_batch=True))

    def _build_files(self, submitted: set[tuple[PromptGroup | None, int]]) -> Iterator[list[_BatchLine]]:
        """Yield the lines of each input file, within the API's limits, the account's queue and the budget."""
        lines: list[_BatchLine] = []
        byte_count, remaining_dollars = 0, self._session.budget.get_remaining()
        for index, line in enumerate(self._build_lines(submitted)):
            if index == self._max_round_size:
                break
            if (remaining_dollars := remaining_dollars - line.max_cost) < 0 and line.max_cost:
                self._unaffordable_cost = line.max_cost
                break
            if lines and (len(lines) == MAX_REQUESTS or byte_count + len(line.content) > MAX_BYTES):
                yield lines
                lines, byte_count = [], 0
            lines.append(line)
            byte_count += len(line.content)
        if lines:
            yield lines

    def _submit_file(self, lines: list[_BatchLine]) -> None:
        with self._explain_errors():
            content = b"".join(line.content for line in lines)
            file = self._client.files.create(
                file=("argeval.jsonl", content), purpose="batch", expires_after=FILE_EXPIRY
            )
        # If the response to `create` is lost, this record finds the batch. A retry could create it twice.
        self._store.add_record(record := BatchRecord(file.id, [line.custom_id for line in lines]))
        try:
            self._session.budget.reserve_cost(sum(line.max_cost for line in lines), file.id)
            batch = self._client.with_options(max_retries=0).batches.create(
                input_file_id=file.id, endpoint=self._path, completion_window="24h", output_expires_after=FILE_EXPIRY
            )
        except BudgetExceededError:  # another process has used the budget
            self._close_batch(record)
            raise
        except openai.APIConnectionError, openai.InternalServerError:
            self._last_error = "the batch could not be created"
        except openai.APIStatusError as cause:
            self._close_batch(record)
            self._session.check_account(error := classify_error(cause.status_code, cause.response.text, {}))
            self._rejected_batch_size, self._last_error = len(lines), error.message
        else:
            self._store.add_record(replace(record, batch_id=batch.id))
            log.info("Submitted %s, with %d requests. The same command reattaches to it.", batch.id, len(lines))

    def _close_batch(self, record: BatchRecord) -> None:
        self._session.budget.release_cost(record.input_file)
        self._store.add_record(replace(record, custom_ids=[], is_collected=True))

    def _collect_batch(self, record: BatchRecord) -> None:
        listed = () if record.batch_id else self._client.batches.list(limit=100)
        batch_id = record.batch_id or next((b.id for b in listed if b.input_file_id == record.input_file), None)
        batch = self._wait_for_batch(batch_id) if batch_id else None
        errors = self._store_results(record, batch) if batch else []
        self._close_batch(record)
        if errors:
            raise errors[0]
        if batch and batch.status == "cancelled":
            raise ArgevalError(f"The batch {batch_id} was cancelled. Run again to submit its unanswered requests.")
        if batch and batch.status == "failed":
            details = (batch.errors and batch.errors.data) or []
            self._last_error = redact_message(str(details[0].message)) if details else "the batch failed"
            self._rejected_batch_size = len(record.custom_ids or ())

    def _wait_for_batch(self, batch_id: str) -> Batch:
        delay, final_statuses = 0.2, ("completed", "failed", "expired", "cancelled")
        while (batch := self._client.batches.retrieve(batch_id)).status not in final_statuses:
            time.sleep(delay := min(delay * 1.5, MAX_POLL_SECONDS))
        return batch

    def _store_results(self, record: BatchRecord, batch: Batch) -> list[ArgevalError]:
        """Store all of a batch's results, since they are billed, and return the errors that must stop the run."""
        files = [file for file in (batch.output_file_id, batch.error_file_id) if file]
        # The bodies are read back, since an earlier process may have sent other parameters.
        inputs = self._read_file(record.input_file) if files else ()
        bodies = {line["custom_id"]: _summarize_body(line["body"]) for line in inputs}
        errors = []
        for result in (result for file in files for result in self._read_file(file) if result.get("response")):
            response = result["response"]
            http_response = HttpResponse(response["status_code"], {}, json.dumps(response["body"]).encode())
            try:
                self._store_result(record, result["custom_id"], *bodies[result["custom_id"]], http_response)
            except ArgevalError as error:
                if isinstance(error.__cause__, OSError):  # the batch must stay open until its results are stored
                    raise
                errors.append(error)
        return errors

    def _store_result(
        self, batch: BatchRecord, custom_id: str, body: Body, prompt_tokens: int, response: HttpResponse
    ) -> None:
        session, (key, trials) = self._session, _parse_custom_id(custom_id)
        request = ChatRequest(self._groups[key], trials, body) if key in self._groups else None
        request_id = f"{batch.input_file}/{custom_id}"
        max_usage = Usage(prompt_tokens, output_tokens=len(trials) * get_body_limit(body))
        try:
            completion = parse_response(response, get_body_limit(body), len(trials))
        except RequestError as error:
            self._last_error = error.message
            if error.may_be_billed:
                session.budget.record_usage(request_id, max_usage, is_batch=True)
            session.check_account(error)
            if request and not error.is_retryable:
                self._rejection_count += 1
                if not session.capabilities.apply_fallback(request, error):
                    session.check_error(request, error)
                    session.record_refusal(request.group, error)
            return
        if not completion.usage:
            session.budget.record_usage(request_id, max_usage, is_batch=True)
        self._last_error = next((choice.fault for choice in completion.choices if choice.fault), self._last_error)
        if all(old.request_id != request_id for old in self._store.read_records([key])):  # a killed run stored it
            record = session.create_record(key, trials, body, completion, request_id, is_batch=True)
            if request:
                session.record_response(request, completion, record)
            else:
                self._collector.add_record(None, record)

    def _read_file(self, file_id: str) -> Iterator[dict[str, Any]]:
        return map(json.loads, filter(bytes.strip, self._client.files.content(file_id).content.splitlines()))

    @contextmanager
    def _explain_errors(self, batch: BatchRecord | None = None) -> Iterator[None]:
        try:
            yield
        except openai.APIError as error:
            message = redact_message(error.message)[:300]
            if not (batch and isinstance(error, openai.NotFoundError)):
                raise ArgevalError(f"The Batch API at {self._session.info.address} failed ({message}).") from None
            log.warning("The batch %s no longer exists (%s), so its requests are sent again.", batch.batch_id, message)
            self._store.add_record(replace(batch, is_collected=True))


def _summarize_body(body: Body) -> tuple[Body, int]:
    """Return `body` without its messages, which may take gigabytes, and a high estimate of their tokens."""
    return body | {"messages": []}, estimate_tokens(json.dumps(body["messages"], ensure_ascii=False))
