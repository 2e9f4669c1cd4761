"""Adapts the number of requests in flight as TCP does: it grows until the endpoint rejects or queues requests."""

import asyncio
import heapq
import math
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count

INITIAL_LIMIT, MAX_LIMIT = 64, 256
INITIAL_TIMEOUT, MAX_TIMEOUT = 900, 7200
OUTAGE_ERROR_COUNT = 8
"""More consecutive errors than this mean that the server is down."""
EXCLUSIVE = -math.inf
"""The priority of a request that is sent while `exclusive_lock` is held."""


def get_backoff(failure_count: int) -> float:
    """Return the seconds to wait after `failure_count` consecutive failures."""
    return float(min(0.5 * 2 ** min(failure_count - 1, 8), 15) * random.SystemRandom().uniform(0.75, 1.25))


class ConcurrencyLimiter:
    """Grants slots in order of priority, one at a time until a request has succeeded.

    Args:
        max_limit: The most requests in flight.
        initial_limit: The limit after the first success.
        fixed_timeout: The user's timeout, if any.
    """

    def __init__(self, max_limit: int, initial_limit: int, fixed_timeout: float | None) -> None:
        self.max_limit, self._initial_limit, self._fixed_timeout = max_limit, initial_limit, fixed_timeout
        self.exclusive_lock = asyncio.Lock()
        """While it is held, only requests with the priority EXCLUSIVE get a slot."""
        self.is_closed = False
        self.stall_count = 0
        """How many times in a row all requests in flight have failed."""
        self._waiters: list[tuple[float, int, asyncio.Future[None]]] = []
        self._sequence = count()
        self._used_slots = self._error_count = 0
        self._limit = self._last_good_limit = 1.0
        self._growth = math.inf
        """The slots added per round trip. It grows exponentially until a rejection or a timeout resets it to 1."""
        self._best_latency: float | None = None
        self._max_seconds = 0.0
        self._pause: asyncio.TimerHandle | None = None

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiters)

    @property
    def timeout(self) -> float:
        """Seconds per request. An abandoned request may still be billed, so a slow endpoint gets longer."""
        return self._fixed_timeout or min(max(INITIAL_TIMEOUT, 2 * self._max_seconds), MAX_TIMEOUT)

    @asynccontextmanager
    async def acquire_slot(self, priority: float) -> AsyncIterator[None]:
        """Hold a slot. The lowest `priority` is served first. Once a holder is cancelled, the limiter is unusable."""
        heapq.heappush(self._waiters, (priority, next(self._sequence), granted := asyncio.Future[None]()))
        self.schedule_grants()
        await granted
        try:
            yield
        finally:
            self._used_slots -= 1
            self.schedule_grants()

    def schedule_grants(self) -> None:
        """Grant the free slots after the current task's step, in which it may queue its next request."""
        asyncio.get_running_loop().call_soon(self._grant_slots)

    def _grant_slots(self) -> None:
        while self._waiters and self._used_slots < int(self._limit) and not self._pause:
            if self.is_closed or (self.exclusive_lock.locked() and self._waiters[0][0] != EXCLUSIVE):
                return
            if not (granted := heapq.heappop(self._waiters)[2]).cancelled():
                self._used_slots += 1
                granted.set_result(None)

    def _end_pause(self) -> None:
        self._pause = None
        self._grant_slots()

    def record_success(self, seconds: float, output_tokens: int, in_flight: int) -> None:
        """Adjust the limit. If `seconds` is long for `output_tokens`, the server is queueing requests."""
        self.stall_count = self._error_count = 0
        self._max_seconds = max(self._max_seconds, seconds)
        latency, timeout = seconds / (output_tokens + 50), self._fixed_timeout or INITIAL_TIMEOUT
        if self._best_latency is None:
            # Even a server that handles one request at a time finishes this many before they time out.
            self._limit = min(self._initial_limit, timeout / (4 * seconds))
        elif latency > 3 * self._best_latency:
            self._limit -= seconds > timeout / 4
        elif in_flight >= int(self._limit) / 2 or self._limit < 3:
            self._growth = self._growth * (1 + 1 / self._limit) if seconds <= timeout / 8 else 1
            self._limit += min(self._growth / self._limit, 2)
        self._best_latency = min(latency, self._best_latency or latency)
        self._limit = min(max(self._limit, 1), self.max_limit)
        self._last_good_limit = max(self._last_good_limit, min(self._limit, in_flight + 1))

    def record_rejection(self, in_flight: int) -> None:
        """Lower the limit to the number of requests that the server had accepted."""
        self._limit, self._growth = max(min(self._limit, in_flight), 1), 1

    def record_error(self, in_flight: int) -> None:
        self._error_count += 1
        if self._error_count > OUTAGE_ERROR_COUNT:
            self.record_rejection(in_flight)

    def record_timeout(self, seconds: float) -> None:
        self._max_seconds = max(self._max_seconds, seconds)
        self._limit, self._growth = max(self._limit / 2, 1), 1

    def record_stall(self, retry_after: float | None, is_rate_limit: bool) -> None:
        """Pause all requests. None is left in flight, so the cause is the server and not one request."""
        self.stall_count += 1
        # Rate limits are per minute, so they last longer than other errors.
        delay = get_backoff(self.stall_count) * (1.5 if is_rate_limit else 1) if retry_after is None else retry_after
        if self._pause:
            self._pause.cancel()
        self._pause = asyncio.get_running_loop().call_later(delay, self._end_pause)
        if is_rate_limit or self._error_count > OUTAGE_ERROR_COUNT:
            self._limit = self._last_good_limit = max(self._last_good_limit / 2, 1)
            self._growth = math.inf
