"""Requests responses directly, with one coroutine per prompt."""

import asyncio
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from harness_ext.errors import ArgevalError, ContextLengthError
from harness_ext.models.budget import BudgetExceededError
from harness_ext.models.groups import PrefixKey, PromptGroup
from harness_ext.models.openai_chat import limiter
from harness_ext.models.openai_chat.capabilities import ChatRequest, Purpose
from harness_ext.models.openai_chat.responses import RequestError, parse_response
from harness_ext.models.openai_chat.session import Session
from harness_ext.models.openai_chat.transport import TransportError
from harness_ext.models.openai_chat.truncation import TruncationDetector
from harness_ext.models.store import Invalidation, ResponseRecord
from harness_ext.models.validation import MAX_REFUSED_DOCUMENTS

MAX_TOKENS_IN_FLIGHT = 8_000_000
"""The default bound on prompt tokens in flight. A prompt is in memory several times while it is sent."""
MIN_CACHED_TOKENS = 1024
"""OpenAI caches no shorter prefix."""
MAX_RETRY_AFTER = 900

log = logging.getLogger("lm_eval.argeval")


def request_online(session: Session, groups: Sequence[PromptGroup], *, only_auxiliary: bool = False) -> None:
    """Request the missing trials of `groups`, with the probes and checks that they need, or only the latter.

    The event loop runs in its own thread, which works in a notebook too. The first Ctrl-C waits for the requests in
    flight, since they are billed, and the second aborts them.
    """
    scheduler = RequestScheduler(session, groups, only_auxiliary)
    if not scheduler.get_pending_groups():
        return
    loop = asyncio.new_event_loop()
    task, finished = loop.create_task(scheduler.run()), threading.Event()
    task.add_done_callback(_retrieve_exception)

    def run_loop() -> None:
        loop.run_until_complete(asyncio.wait([task]))
        finished.set()

    threading.Thread(target=run_loop, name="argeval-requests", daemon=True).start()
    try:
        finished.wait()
    except KeyboardInterrupt:
        loop.call_soon_threadsafe(task.cancel)
        try:
            log.warning("Waiting for %d request(s) in flight. Press Ctrl-C again to abort.", len(scheduler.in_flight))
            finished.wait()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(scheduler.abort_requests)
            finished.wait(timeout=1)
        raise
    finally:
        if finished.is_set():
            loop.close()
    task.result()


def _retrieve_exception(task: asyncio.Task[Any]) -> None:
    """Keep asyncio from logging the traceback of a task that fails while the run is stopping."""
    if not task.cancelled():
        task.exception()


class RequestScheduler:
    """Completes `groups` concurrently, in an order that lets the endpoint's prompt cache serve the most tokens."""

    def __init__(self, session: Session, groups: Sequence[PromptGroup], only_auxiliary: bool) -> None:
        self._session, self._collector, self._groups = session, session.collector, groups
        self._only_auxiliary = only_auxiliary
        config, info = session.config, session.info
        memory_limit = max(MAX_TOKENS_IN_FLIGHT // max([1, *(group.prompt_tokens for group in groups)]), 1)
        max_limit = config.num_concurrent or min(info.slots or limiter.MAX_LIMIT, memory_limit)
        self._limiter = limiter.ConcurrencyLimiter(max_limit, info.slots or limiter.INITIAL_LIMIT, config.timeout)
        self._detector = TruncationDetector(self._collector.store.get_prompt_checks())
        # A server that rejects long prompts may still truncate those that max_length allows beyond its own limit.
        exceeds_context = (config.max_length or 0) > (info.context_length or math.inf)
        self._checks_prompts = config.check_usage and (exceeds_context or not info.rejects_long_prompts)
        self.in_flight: set[asyncio.Task[ResponseRecord]] = set()
        self._priorities: dict[PromptGroup, int] = {}
        self._prefix_events: dict[PrefixKey, asyncio.Event] = {}
        self._failure_counts: Counter[PromptGroup] = Counter()
        self._rejected_probes: set[PromptGroup] = set()
        self._truncated_groups: set[PromptGroup] = set()
        self._has_truncated_prompt = False
        self._check_lock, self._budget_lock = asyncio.Lock(), asyncio.Lock()

    def get_pending_groups(self) -> list[PromptGroup]:
        """Return the groups that need a request. Each task's longest prompt is first, in case it is too long."""
        pending = [
            group
            for group in self._groups
            if self._get_pending_trials(group) or self._get_probe_trials(group) or self._get_unverified_counts(group)
        ]
        longest = {group.task: group for group in sorted(pending, key=self._detector.estimate_size)}
        return sorted(pending, key=lambda group: (group.task, group is not longest[group.task]))

    async def run(self) -> None:
        """Complete the groups. After an error or a cancellation, the requests in flight still finish."""
        async with self._session.transport:
            try:
                # A larger reasoning budget makes finished groups with truncated responses pending again.
                while groups := self.get_pending_groups():
                    self._priorities = {group: index for index, group in enumerate(groups)}
                    async with asyncio.TaskGroup() as tasks:
                        for group in groups:
                            tasks.create_task(self._run_group(group))
            except BaseExceptionGroup as errors:
                error = errors.exceptions[0]
                while isinstance(error, BaseExceptionGroup):
                    error = error.exceptions[0]
                raise error from None
            finally:
                while self.in_flight:
                    with suppress(asyncio.CancelledError):  # only `abort_requests` ends them
                        await asyncio.wait(self.in_flight)
                if self._has_truncated_prompt:
                    self._invalidate_unverified_responses()

    def abort_requests(self) -> None:
        while self.in_flight:
            self.in_flight.pop().cancel()

    async def _run_group(self, group: PromptGroup) -> None:
        try:
            if group.prompt and group.prompt.exemplars and group.prompt_tokens > MIN_CACHED_TOKENS:
                await self._wait_for_prefix(group)
            await self._complete_group(group)
        except BaseException:
            self._limiter.is_closed = True
            raise
        self._release_prefix(group)

    async def _wait_for_prefix(self, group: PromptGroup) -> None:
        """Wait until the first request with this prefix has put it in the cache. That request is sent ahead."""
        if event := self._prefix_events.get(group.prefix_key):
            await event.wait()
        else:
            self._prefix_events[group.prefix_key] = asyncio.Event()
            index = self._priorities[group]
            self._priorities[group] = max(index - self._limiter.max_limit + 1, min(index, 1))

    def _release_prefix(self, group: PromptGroup) -> None:
        if event := self._prefix_events.get(group.prefix_key):
            event.set()

    async def _complete_group(self, group: PromptGroup) -> None:
        while group not in self._session.failures:
            chunks = self._session.split_trials(group, self._get_pending_trials(group))
            if self._get_probe_trials(group):
                await self._probe_reasoning(group)
            elif not (chunks and self._check_lock.locked()) and self._get_unverified_counts(group):
                await self._check_prompt(group)
            elif chunks:
                # A prompt's requests follow one another, to hit the cache, unless slots would stay unused.
                if len(chunks) == 1 or self._limiter.has_waiters or not group.choices:
                    await self._request_trials(group, chunks[0])
                else:
                    async with asyncio.TaskGroup() as tasks:
                        for chunk in chunks:
                            tasks.create_task(self._request_trials(group, chunk))
            else:
                break
        for stored in group.choices.values() if group not in self._session.failures else ():
            if stored.choice.truncated and not self._only_auxiliary:
                self._truncated_groups.add(group)
                self._collector.reasoning.check_truncation(
                    group, stored, expects_complete_response=len(self._truncated_groups) > MAX_REFUSED_DOCUMENTS
                )

    async def _request_trials(self, group: PromptGroup, trials: list[int]) -> None:
        """Request `trials`. A document is refused if it is rejected twice, and a control request then succeeds."""
        for is_second_attempt in (False, True):
            try:
                await self._send_with_retries(group, trials, "responses")
                return
            except RequestError as error:
                if error.kind != "content_filter" and not is_second_attempt:
                    await asyncio.sleep(limiter.get_backoff(1))
                    continue
                if error.kind != "content_filter":
                    await self._send_with_retries(group, [0], "control")
                self._session.record_refusal(group, error)
                return

    async def _probe_reasoning(self, group: PromptGroup) -> None:
        """Probe one truncated trial. Other requests wait, since the result may show that they would be truncated."""
        async with self._limiter.exclusive_lock:
            try:
                await self._send_with_retries(group, self._get_probe_trials(group)[:1], "probe")
            except RequestError:
                self._rejected_probes.add(group)
        self._limiter.schedule_grants()

    async def _check_prompt(self, group: PromptGroup) -> None:
        """Check that the server read the whole prompt, and otherwise discard all unverified responses."""
        async with self._check_lock:
            if not (counts := self._get_unverified_counts(group)):
                return
            record = None
            with suppress(RequestError):
                record = await self._send_with_retries(group, [0], "check")
            shortened_tokens = record.usage.input_tokens if record else None
            if check := self._detector.evaluate_check(group, min(counts), shortened_tokens):
                self._collector.store.add_record(check)
                return
            self._invalidate_unverified_responses()
            # Responses of earlier runs are only requested again, since the context length may have been raised.
            if any(new.key == group.key and new.choices for new in self._collector.new_records):
                self._has_truncated_prompt = True
                raise ContextLengthError(
                    f"The server read only {min(counts)} tokens of the prompt for {group.name}: it truncates prompts. "
                    "Raise its context length (Ollama: OLLAMA_CONTEXT_LENGTH), or give that as max_length=N and use "
                    "fewer exemplars. If its reported usage is wrong, add check_usage=false."
                )

    def _invalidate_unverified_responses(self) -> None:
        for group in self._collector.groups:
            counts = self._get_unverified_counts(group)
            for tokens in counts:
                self._collector.store.add_record(Invalidation(group.key, tokens))
            choices = group.choices.items()
            group.choices = {trial: old for trial, old in choices if old.record.usage.input_tokens not in counts}

    async def _send_with_retries(
        self, group: PromptGroup, trials: list[int], purpose: Purpose
    ) -> ResponseRecord | None:
        """Send one request until it succeeds, and return its record, or None if it failed or is no longer needed.

        Raises RequestError if the endpoint rejects the request for a reason that may concern only this document.
        """
        while True:
            async with self._limiter.acquire_slot(self._get_priority(group, purpose)):
                async with self._budget_lock:
                    if not (reserved := await self._reserve_request(group, trials, purpose)):
                        return None
                request, start_time, concurrency = reserved[0], time.monotonic(), len(self.in_flight)
                self.in_flight.add(task := asyncio.create_task(self._send_request(*reserved)))
                task.add_done_callback(_retrieve_exception)
                try:
                    await asyncio.wait([task])  # unlike `await task`, this does not cancel the request
                    return self._handle_success(request, task.result(), time.monotonic() - start_time)
                except RequestError as error:
                    self._reduce_concurrency(group, error, time.monotonic() - start_time, concurrency)
                    delay = self._handle_error(request, error)
            del request, reserved, task  # only requests that hold a slot keep their body in memory
            if delay:
                self._release_prefix(group)  # the prompts that wait for this one may succeed
                await asyncio.sleep(delay)

    def _get_priority(self, group: PromptGroup, purpose: Purpose) -> float:
        if purpose != "responses":
            return limiter.EXCLUSIVE if purpose == "probe" else -1
        # While the server is stalled, a prompt that has not failed yet is the better test.
        return self._priorities[group] + len(self._groups) * self._failure_counts[group] * bool(
            self._limiter.stall_count
        )

    async def _reserve_request(
        self, group: PromptGroup, trials: list[int], purpose: Purpose
    ) -> tuple[ChatRequest, str] | None:
        """Return the request for those of `trials` that still need it, and the id of its cost reservation."""
        while not self._limiter.is_closed:
            if purpose in ("responses", "probe"):
                needed = self._get_pending_trials(group) if purpose == "responses" else self._get_probe_trials(group)
                if not (trials := [trial for trial in trials if trial in needed]):
                    return None
            request = self._session.build_request(group, trials, purpose)
            try:
                return request, self._session.budget.reserve_cost(self._session.get_max_cost(request))
            except BudgetExceededError:
                if not self.in_flight:  # otherwise most of their reservations will be released
                    raise
            await asyncio.wait(self.in_flight, return_when=asyncio.FIRST_COMPLETED)
        return await asyncio.Future()  # the run is stopping, and will cancel this

    async def _send_request(self, request: ChatRequest, reservation_id: str) -> ResponseRecord:
        """Send `request` once, and store its result."""
        session = self._session
        try:
            response = await session.transport.send(session.info.chat_url, request.body, self._limiter.timeout)
            completion = parse_response(response, request.token_limit, len(request.trials))
        except (TransportError, RequestError, ArgevalError) as cause:
            error = RequestError.from_transport_error(cause) if isinstance(cause, TransportError) else cause
            if not (isinstance(error, RequestError) and error.may_be_billed):
                session.budget.release_cost(reservation_id)
            raise error from None
        finally:
            self.in_flight.discard(asyncio.current_task())
        trials = request.trials if request.purpose in ("responses", "probe") else []
        record = session.create_record(request.group.key, trials, request.body, completion, reservation_id)
        session.record_response(request, completion, record)
        if trials and all(choice.fault for choice in record.choices.values()):
            fault = next((choice.fault for choice in record.choices.values()), None)
            raise RequestError("transient", fault or "a response without choices")
        return record

    def _handle_success(self, request: ChatRequest, record: ResponseRecord, seconds: float) -> ResponseRecord:
        if request.purpose == "responses":
            self._limiter.record_success(
                seconds, record.usage.output_tokens // len(request.trials), len(self.in_flight)
            )
        self._failure_counts.pop(request.group, None)
        self._release_prefix(request.group)
        return record

    def _handle_error(self, request: ChatRequest, error: RequestError) -> float:
        """Return the seconds to wait before `request` is sent again, or raise if that cannot help."""
        session, group, max_retries = self._session, request.group, self._session.config.max_retries
        session.check_account(error)
        if not error.is_retryable:
            if session.capabilities.apply_fallback(request, error):
                return 0
            if request.purpose in ("responses", "control"):
                session.check_error(request, error)
            raise error
        if (error.retry_after or 0) > MAX_RETRY_AFTER:
            minutes = (error.retry_after or 0) / 60
            raise ArgevalError(f"The endpoint asks to wait {minutes:.0f} minutes ({error.message}). Try again then.")
        if error.kind == "timeout" and request.purpose == "probe":
            raise ArgevalError(
                f"The response for {group.name} was truncated, and a larger token budget gave {error.message}. Raise "
                "timeout or, to score truncated responses as they are, set reasoning_tokens=N in --model_args."
            )
        if self._failure_counts[group] > max_retries and request.purpose == "responses":
            session.failures[group] = error.message
        elif self._limiter.stall_count > max_retries:
            # No wait has helped, so the reasoning budget may put this one request over a rate limit.
            is_large = request.token_limit > max(group.token_limit, session.capabilities.accepted_token_limit)
            is_rate_limit, size_error = error.kind == "rate_limit", RequestError("request_size", "")
            if not (is_rate_limit and is_large and session.capabilities.apply_fallback(request, size_error)):
                hint = "Raise the account's rate limit, or wait" if is_rate_limit else "Check the server"
                raise ArgevalError(f"{session.info.address} keeps failing ({error.message}). {hint}.")
        elif self._failure_counts[group] > max_retries:
            raise ArgevalError(f"A {request.purpose} request for {group.name} keeps failing ({error.message}).")
        if group in session.failures:
            return 0
        backoff = limiter.get_backoff(max(self._failure_counts[group], 1))
        return backoff if error.retry_after is None else error.retry_after

    def _reduce_concurrency(self, group: PromptGroup, error: RequestError, seconds: float, concurrency: int) -> None:
        """Slow down after `error`. `concurrency` is the number of other requests in flight when this one was sent."""
        if not error.is_retryable:
            return
        if error.kind == "rate_limit":  # which is not this group's failure
            self._limiter.record_rejection(concurrency)
        else:
            self._failure_counts[group] += 1
            if error.kind == "timeout":
                self._limiter.record_timeout(seconds)
            else:
                self._limiter.record_error(len(self.in_flight))
        if not self.in_flight:
            self._limiter.record_stall(error.retry_after, error.kind == "rate_limit")

    def _get_pending_trials(self, group: PromptGroup) -> list[int]:
        return [] if self._only_auxiliary else self._session.get_pending_trials(group)

    def _get_probe_trials(self, group: PromptGroup) -> list[int]:
        truncated = {trial: stored for trial, stored in group.choices.items() if stored.choice.truncated}
        if not truncated or group in self._rejected_probes or group in self._session.failures:
            return []
        limit, missing = self._session.get_token_limit(group, "probe"), self._collector.get_missing_trials(group)
        needs_probe = self._collector.reasoning.needs_probe
        return [
            trial for trial, stored in truncated.items() if trial not in missing and needs_probe(group, stored, limit)
        ]

    def _get_unverified_counts(self, group: PromptGroup) -> set[int]:
        is_checked = self._checks_prompts and group not in self._session.failures
        return self._detector.get_unverified_counts(group) if is_checked else set()
