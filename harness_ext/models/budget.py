"""Prices, cost estimates, and the cost limits that processes enforce together through a ledger on disk."""

import errno
import ipaddress
import math
import os
import platform
import re
import shutil
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from io import FileIO
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec
from lm_eval.api.instance import Instance
lazy import genai_prices

from harness_ext.errors import ArgevalError
from harness_ext.files import get_cache_directory, hash_texts
from harness_ext.response import Usage
from harness_ext.task import Request
from harness_ext.tasks.tokens import TYPICAL_SHARE, estimate_tokens

DEFAULT_LIMIT = 50.0
"""The cost limit in dollars where a price is known and the user has set neither `max_cost` nor `budget`."""
BATCH_DISCOUNT = 0.5
PRICE_STEP_TOKENS = 1000
"""Long prompts may cost more per token. Such thresholds are assumed to be multiples of this."""
ASSUMED_REASONING_TOKENS = 4096
"""The reasoning tokens per response in a high estimate, until the model's usage is known."""
UNBOUNDED_REASONING_TOKENS = 16_384
"""The least that is added to a reservation once an endpoint has billed reasoning beyond the token limit."""
ESTIMATE_MARGIN = 0.2
"""The fraction by which an estimate is widened at each end, since tokenizers and response lengths vary."""
MAX_MEASURED_ANSWERS = 200
"""An estimate tokenizes about this many gold answers, evenly spaced, because rendering all of them is slow."""

_CLOSED_WEIGHTS = re.compile(r"(.*/)?(gpt-\d|chatgpt|o\d|claude|gemini|grok-[3-9])", re.IGNORECASE)


class BudgetExceededError(ArgevalError):
    """The next request, or a run's lowest estimate, exceeds `max_cost` or `budget`."""


def parse_cost_limit(name: str, value: object) -> float:
    """Return the setting `name` in dollars. `none` is infinite.

    >>> parse_cost_limit("budget", "$2.50"), parse_cost_limit("budget", "None")
    (2.5, inf)
    """
    text = str(value).strip().lower()
    with suppress(ValueError):
        if (dollars := math.inf if text == "none" else float(text.removeprefix("$"))) >= 0:
            return dollars
    raise ArgevalError(f"`{name}` must be a number of dollars >= 0, or `none`, got {value!r}.")


def is_local_url(url: str) -> bool:
    """Return whether `url` is on this machine or a private network.

    >>> [is_local_url(url) for url in ("https://api.openai.com/v1", "http://10.0.0.7:8000", "http://node12:8000")]
    [False, True, True]
    """
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return not ipaddress.ip_address(host).is_global
    return "." not in host or host.endswith((".local", ".internal", ".localhost"))


class TokenRates(NamedTuple):
    """Dollars per token."""

    input: float
    cached_input: float
    cache_write: float
    output: float


@dataclass
class Pricing:
    """The prices of `model` at `url`: the user's, in dollars per million tokens, or else genai-prices' list prices."""

    model: str
    url: str
    input_price: float | None = None
    output_price: float | None = None
    is_batch: bool = False
    """Whether estimates assume the Batch API."""
    service_tier: str | None = None
    """The tier that estimates assume: the requested one, and then the one in the latest response."""
    served_model: str | None = None
    """The model name in the latest response. It has the price where `model` is an alias."""

    @property
    def is_known(self) -> bool:
        return self._get_rates(0, None) is not None

    def calculate_cost(
        self, usage: Usage, *, cache_write_tokens: int = 0, service_tier: str | None = None, is_batch: bool = False
    ) -> float | None:
        """Return one request's cost in dollars, or None without a price. `cache_write_tokens` are input tokens."""
        if (rates := self._get_rates(usage.input_tokens, service_tier)) is None:
            return None
        uncached_tokens = max(usage.input_tokens - usage.cached_tokens - cache_write_tokens, 0)
        dollars = (
            uncached_tokens * rates.input
            + usage.cached_tokens * rates.cached_input
            + cache_write_tokens * rates.cache_write
            + usage.output_tokens * rates.output
        )
        return dollars * (BATCH_DISCOUNT if is_batch else 1)

    def _get_rates(self, input_tokens: int, service_tier: str | None) -> TokenRates | None:
        if self.input_price is not None and self.output_price is not None:
            input_rate = self.input_price / 1e6
            return TokenRates(input_rate, input_rate, input_rate, self.output_price / 1e6)
        tokens = max(math.ceil(input_tokens / PRICE_STEP_TOKENS), 1) * PRICE_STEP_TOKENS
        return _get_list_rates(self.served_model or self.model, self.model, self.url, tokens, service_tier)


@cache
def _get_list_rates(served: str, requested: str, url: str, tokens: int, service_tier: str | None) -> TokenRates | None:
    """Return the rates of the provider at `url`, or else of the model's vendor, for a prompt of `tokens`."""
    # Only a gateway can serve a closed-weights model at a local address. Any other local model has no list price.
    if is_local_url(url) and not _CLOSED_WEIGHTS.match(served):
        return None
    for model, provider_url in ((served, url), (served, None), (requested, url), (requested, None)):
        with suppress(LookupError):
            model_info = genai_prices.calc_price(genai_prices.Usage(), model, provider_api_url=provider_url).model
            break
    else:
        return None
    prices = model_info.get_prices(datetime.now(UTC), {"service_tier": service_tier} if service_tier else None)

    def get_rate(**counts: int) -> float:
        return float(prices.calc_price(genai_prices.Usage(input_tokens=tokens, **counts))["total_price"]) / tokens

    return TokenRates(
        input=get_rate(),
        cached_input=get_rate(cache_read_tokens=tokens),
        cache_write=get_rate(cache_write_tokens=tokens),
        output=get_rate(output_tokens=tokens) - get_rate(),
    )


class PendingPrompt(NamedTuple):
    """A prompt with missing trials. `request` is any one of its instances."""

    request: Instance
    trial_count: int
    token_limit: int


@dataclass
class UsageHistory:
    """What a model's responses so far show about its reasoning, its prompt cache and its support for `n`."""

    response_count: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    supports_n: bool | None = None

    def add_record(self, usage: Usage, trials: Collection[int], has_reasoning: bool) -> None:
        """Count one request. If it `has_reasoning` that `usage` does not itemize, all output counts as reasoning."""
        if not trials or not usage.input_tokens:
            return
        self.response_count += len(trials)
        self.input_tokens += usage.input_tokens
        self.cached_tokens += usage.cached_tokens
        self.reasoning_tokens += usage.reasoning_tokens or usage.output_tokens * has_reasoning
        if max(trials) > 0:
            self.supports_n = self.supports_n or len(trials) > 1


@dataclass(frozen=True)
class CostEstimate:
    """The cost of missing responses that are as long as the gold answers. Dollars are None without a price."""

    responses: int
    requests: int
    input_tokens: int
    output_tokens: int
    dollars: float | None
    """The low estimate: full prompt caching, all trials in one request and no reasoning, unless usage refutes that."""
    dollars_high: float | None
    """The high estimate: no caching, a request per trial and `assumed_reasoning_tokens`, unless usage refutes that."""
    assumed_reasoning_tokens: int | None
    """The reasoning tokens per response in the high estimate. None if the model's usage is known."""
    disk_bytes: int = 0
    """The size of the files that a sweep would write."""

    def __str__(self) -> str:
        subject = f"Estimated cost of {self.responses:,} response{'s' * (self.responses != 1)}"
        if self.dollars is None or self.dollars_high is None:
            return f"{subject}: {self.input_tokens:,} input and {self.output_tokens:,} output tokens, price unknown."
        text = f"{subject}: ${self.dollars:,.4f} to ${self.dollars_high:,.4f}."
        if self.assumed_reasoning_tokens:
            text += f" The high end assumes {self.assumed_reasoning_tokens:,} reasoning tokens per response."
        return text


class _PromptSize(NamedTuple):
    trial_count: int
    input_tokens: int
    shared_tokens: int
    """The input tokens in a prefix that an earlier prompt has too."""
    answer_tokens: int


def _measure_prompts(prompts: Sequence[PendingPrompt]) -> Iterator[_PromptSize]:
    step, answer_tokens, prefixes = 1 + len(prompts) // MAX_MEASURED_ANSWERS, 0, set()
    for index, (request, trial_count, token_limit) in enumerate(prompts):
        if not isinstance(request, Request):  # another package's task has no gold answer, so its limit stands in
            yield _PromptSize(trial_count, round(estimate_tokens(request.args[0]) * TYPICAL_SHARE), 0, token_limit)
            continue
        prompt, prefix = request.prompt, (request.task_name, request.prompt.prefix_key)
        if index % step == 0 or prefix not in prefixes:
            answer_tokens = request.answer_tokens
        scale = TYPICAL_SHARE if prompt.count_tokens is estimate_tokens else 1
        shared_tokens = max(prompt.tokens - prompt.question_tokens, 0) if prefix in prefixes else 0
        prefixes.add(prefix)
        yield _PromptSize(
            trial_count, round(prompt.tokens * scale), round(shared_tokens * scale), min(answer_tokens, token_limit)
        )


def estimate_cost(
    prompts: Sequence[PendingPrompt],
    pricing: Pricing,
    history: UsageHistory,
    *,
    reasoning_limit: int | None = None,
    supports_n: bool = True,
) -> CostEstimate:
    """Estimate the cost of `prompts`, without a key or a server.

    Args:
        prompts: The prompts with missing trials.
        pricing: The model's prices.
        history: The model's usage so far, which replaces the assumptions of both ends.
        reasoning_limit: The user's limit on reasoning tokens per response, if any.
        supports_n: False for a back end that always sends one request per trial.
    """
    sizes = list(_measure_prompts(prompts))

    def list_requests(uses_n: bool, max_cached_fraction: float, reasoning_tokens: float) -> Iterator[Usage]:
        for size in sizes:
            request_count, choice_count = (1, size.trial_count) if uses_n else (size.trial_count, 1)
            output_tokens = round(choice_count * (size.answer_tokens + reasoning_tokens))
            max_cached_tokens = round(size.input_tokens * max_cached_fraction)
            yield Usage(size.input_tokens, min(size.shared_tokens, max_cached_tokens), output_tokens)
            yield from [Usage(size.input_tokens, max_cached_tokens, output_tokens)] * (request_count - 1)

    def sum_costs(usages: Iterable[Usage], factor: float) -> float | None:
        if not pricing.is_known:
            return None
        tier, is_batch = pricing.service_tier, pricing.is_batch
        return factor * sum(pricing.calculate_cost(u, service_tier=tier, is_batch=is_batch) or 0 for u in usages)

    may_use_n, uses_n = supports_n and history.supports_n is not False, supports_n and bool(history.supports_n)
    assumed_tokens = None
    if history.response_count:
        reasoning_tokens = history.reasoning_tokens / history.response_count
        low = list(list_requests(may_use_n, 1 if history.cached_tokens else 0, reasoning_tokens))
        high = list_requests(uses_n, history.cached_tokens / history.input_tokens, reasoning_tokens)
    else:
        assumed_tokens = min(limit for limit in (ASSUMED_REASONING_TOKENS, reasoning_limit) if limit is not None)
        low, high = list(list_requests(may_use_n, 1, 0)), list_requests(uses_n, 0, assumed_tokens)
    total = Usage.total(low)
    return CostEstimate(
        responses=sum(size.trial_count for size in sizes),
        requests=len(low),
        input_tokens=total.input_tokens,
        output_tokens=total.output_tokens,
        dollars=sum_costs(low, 1 - ESTIMATE_MARGIN),
        dollars_high=sum_costs(high, 1 + ESTIMATE_MARGIN),
        assumed_reasoning_tokens=assumed_tokens,
    )


class LedgerEntry(msgspec.Struct, tag="cost-1", omit_defaults=True, gc=False):
    """A reservation, or the final cost that replaces the reservation with the same `id`. This is a stored format."""

    id: str
    account: str
    """The model that the cost belongs to."""
    dollars: float
    is_final: bool = False
    unpriced_input_tokens: int = 0
    unpriced_output_tokens: int = 0

    @classmethod
    def from_usage(cls, entry_id: str, account: str, usage: Usage) -> LedgerEntry:
        """Return the final entry for `usage`. Without a price it keeps the tokens, which a later price applies to."""
        if usage.dollars is None:
            return cls(entry_id, account, 0, True, usage.input_tokens, usage.output_tokens)
        return cls(entry_id, account, usage.dollars, is_final=True)


@dataclass
class Spending:
    """The sum of some ledger entries, in dollars."""

    billed: float = 0
    reserved: float = 0
    """The maximum cost of requests without reported usage: in flight, timed out, killed, or in an open batch."""
    unpriced_input_tokens: int = 0
    unpriced_output_tokens: int = 0

    @property
    def total(self) -> float:
        return self.billed + self.reserved

    def add_entry(self, entry: LedgerEntry) -> None:
        if entry.is_final:
            self.billed += entry.dollars
        else:
            self.reserved = round(self.reserved + entry.dollars, 12)  # a released reservation leaves no residue
        self.unpriced_input_tokens += entry.unpriced_input_tokens
        self.unpriced_output_tokens += entry.unpriced_output_tokens


class CostLedger:
    """The costs in `directory`, which any number of processes read and append to.

    Each host appends to its own file, because appends are not atomic on network file systems, and so that copying one
    host's directory over another's loses nothing. The totals do not depend on the order or repetition of entries.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._path = directory / f"costs-{hash_texts(platform.node())}.jsonl"
        self._offsets: dict[str, int] = {}
        self._entries: dict[str, LedgerEntry] = {}
        self._spending: dict[str | None, Spending] = defaultdict(Spending)

    def apply_entries(self, entries: Iterable[LedgerEntry]) -> None:
        """Count `entries`, which are recorded elsewhere, without writing them."""
        for entry in entries:
            self._apply_entry(entry)

    def get_spending(self, account: str | None = None) -> Spending:
        """Return the spending of `account`, or of all accounts, as of the last `read_updates`."""
        return self._spending[account]

    def read_updates(self) -> None:
        """Read the entries that were appended since the last call."""
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.directory) as files:
            for file in files:
                size, offset = file.stat().st_size, self._offsets.get(file.name, 0)
                if size != offset and file.name.endswith(".jsonl"):
                    self._read_file(file, offset if offset < size else 0)

    def append_entry(self, entry: LedgerEntry) -> None:
        """Write `entry`. The leading newline separates it from a line that a kill or a full disk left incomplete."""
        line = b"\n" + msgspec.json.encode(entry)
        try:
            if not self.directory.is_dir():
                self.directory.mkdir(parents=True, exist_ok=True)
            with FileIO(self._path, "a") as file:
                if file.write(line) < len(line):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                if file.tell() == self._offsets.get(self._path.name, 0) + len(line):  # no other process wrote
                    self._offsets[self._path.name] = file.tell()
        except OSError as error:
            raise ArgevalError(
                f"Cannot record costs in {self.directory}: {error.strerror}. Free space there, or make it writable."
            ) from error
        self._apply_entry(entry)

    def _read_file(self, entry: os.DirEntry[str], offset: int) -> None:
        with Path(entry).open("rb") as file:
            file.seek(offset)
            for line in file:
                offset += len(line)
                with suppress(msgspec.DecodeError):  # an incomplete last line is read again by the next call
                    self._apply_entry(msgspec.json.decode(line, type=LedgerEntry))
                    self._offsets[entry.name] = offset

    def _apply_entry(self, entry: LedgerEntry) -> None:
        previous = self._entries.get(entry.id)
        if previous and (previous.is_final or not entry.is_final):
            return
        self._entries[entry.id] = entry
        for account in (None, entry.account):
            self._spending[account].add_entry(entry)
            if previous:
                self._spending[account].add_entry(msgspec.structs.replace(previous, dollars=-previous.dollars))


class CostLimit(NamedTuple):
    """A limit in dollars. `max_cost` counts one model's spending, and `budget` that of every model in the ledger."""

    name: str
    dollars: float
    is_default: bool = False

    def check_estimate(self, dollars: float) -> None:
        """Raise BudgetExceededError if this is the default limit and the lowest estimate, `dollars`, exceeds it."""
        if self.is_default and dollars > self.dollars:
            raise BudgetExceededError(
                f"The lowest cost estimate, ${dollars:,.2f}, exceeds {self}. {self.hint} Nothing was requested."
            )

    @property
    def hint(self) -> str:
        option = "--budget " if self.name == "budget" else "--model_args …,max_cost="
        return f"Raise the limit with {option}DOLLARS, or remove it with {option}none."

    def __str__(self) -> str:
        return f"{'the default ' * self.is_default}{self.name}={self.dollars:g}"


class Budget:
    """Keeps one model within `limits`: a request's maximum cost is reserved in the ledger before the request is sent.

    Args:
        pricing: The model's prices.
        max_cost: The model's limit in dollars, or None if the user has not set it.
        study_budget: The limit of all models in `ledger`, or None if the user has not set it.
        ledger: A study's ledger. Without it, each run has its own in the cache: see `track_run`.
        account: The model's name in `ledger`.
    """

    def __init__(
        self,
        pricing: Pricing,
        max_cost: float | None,
        *,
        study_budget: float | None = None,
        ledger: CostLedger | None = None,
        account: str = "",
    ) -> None:
        self.pricing, self._account, self._is_study = pricing, account, ledger is not None
        self._ledger = ledger or CostLedger(get_cache_directory() / "costs" / uuid.uuid4().hex)
        settings = {"max_cost": max_cost, "budget": study_budget}
        limits = [CostLimit(name, dollars) for name, dollars in settings.items() if dollars is not None]
        default = CostLimit("budget" if self._is_study else "max_cost", DEFAULT_LIMIT, is_default=True)
        self.limits = [limit for limit in limits or [default] if limit.dollars < math.inf]
        self._service_tiers: set[str | None] = set()
        self._prompt_factor, self._excess_reasoning_tokens = 1.0, 0

    @contextmanager
    def track_run(self, request_keys: Iterable[str]) -> Iterator[None]:
        """Count what stopped runs with the same `request_keys` spent. Their ledger is deleted if the block succeeds.

        In a study, whose ledger is permanent, this does nothing.
        """
        if self._is_study:
            yield
            return
        run_key = hash_texts(self.pricing.model, *sorted(request_keys))
        if (directory := self._ledger.directory.with_name(run_key)) != self._ledger.directory:
            earlier_calls = LedgerEntry("earlier", self._account, self.get_spending().total, is_final=True)
            self._ledger = CostLedger(directory)
            self._ledger.apply_entries([earlier_calls])
        yield
        shutil.rmtree(directory, ignore_errors=True)

    def get_spending(self, *, all_models: bool = False) -> Spending:
        """Return the spending of this model or of `all_models`, including that of other processes."""
        self._ledger.read_updates()
        return replace(self._get_cached_spending(all_models))

    def get_remaining(self) -> float:
        """Return the dollars that can still be reserved."""
        self._ledger.read_updates()
        return min(map(self._get_headroom, self.limits), default=math.inf)

    def check_estimate(self, estimate: CostEstimate) -> None:
        """Raise BudgetExceededError if the default limit applies, and the low end of `estimate` exceeds it."""
        for limit in self.limits:
            limit.check_estimate(estimate.dollars or 0)

    def get_max_cost(
        self,
        prompt_tokens: int,
        token_limit: int,
        choice_count: int,
        *,
        service_tier: str | None = None,
        is_batch: bool = False,
    ) -> float:
        """Return the most that a request can cost, at the requested `service_tier` or any that a response reported."""
        if not self.pricing.is_known:
            for limit in self.limits:
                if not limit.is_default:
                    raise ArgevalError(
                        f"`{limit.name}` needs a price, and none is known for {self.pricing.model}. Add input_price= "
                        "and output_price= to its arguments, in dollars per million tokens: 0 if it is free."
                    )
            return 0
        input_tokens = math.ceil(self._prompt_factor * prompt_tokens)
        usage = Usage(input_tokens, output_tokens=choice_count * (token_limit + self._excess_reasoning_tokens))
        return max(
            self.pricing.calculate_cost(usage, cache_write_tokens=tokens, service_tier=tier, is_batch=is_batch) or 0
            for tier in {service_tier, *self._service_tiers}
            for tokens in (0, input_tokens)
        )

    def reserve_cost(self, dollars: float, reservation_id: str | None = None) -> str:
        """Reserve `dollars` and return the reservation's id, which must be new. Raises BudgetExceededError.

        The limits are checked again after the write. Of two processes that reserve at once, at least one then reads
        the other's entry, so no lock is needed.
        """
        reservation_id = reservation_id or uuid.uuid4().hex[:16]
        if not dollars:
            return reservation_id
        if self._find_exceeded_limit(dollars):  # another process may have released a reservation since
            self._ledger.read_updates()
        if not (limit := self._find_exceeded_limit(dollars)):
            self._ledger.append_entry(LedgerEntry(reservation_id, self._account, dollars))
            self._ledger.read_updates()
            if not (limit := self._find_exceeded_limit(0)):
                return reservation_id
            self.release_cost(reservation_id)
        spending = self._get_cached_spending(limit.name == "budget")
        reserved = f" (${spending.reserved:.4f} reserved for requests without usage)" if spending.reserved else ""
        raise BudgetExceededError(
            f"Stopped at ${spending.total:.4f}{reserved}: the next request may cost up to ${dollars:.4f}, which would "
            f"exceed {limit}. {limit.hint}"
        )

    def release_cost(self, reservation_id: str) -> None:
        """Cancel the reservation of a request that was certainly not billed."""
        self._ledger.append_entry(LedgerEntry(reservation_id, self._account, 0, is_final=True))

    def record_usage(
        self,
        reservation_id: str,
        usage: Usage,
        *,
        model: str | None = None,
        cache_write_tokens: int = 0,
        service_tier: str | None = None,
        is_batch: bool = False,
    ) -> Usage:
        """Replace a reservation with the cost of `usage`, and return `usage` with that cost.

        `model` and `service_tier` are the response's. A second call with the same `reservation_id` adds no cost.
        """
        pricing = self.pricing
        pricing.served_model, pricing.service_tier = model or pricing.served_model, service_tier or pricing.service_tier
        self._service_tiers.add(pricing.service_tier)
        dollars = pricing.calculate_cost(
            usage, cache_write_tokens=cache_write_tokens, service_tier=pricing.service_tier, is_batch=is_batch
        )
        usage = replace(usage, dollars=dollars)
        self._ledger.append_entry(LedgerEntry.from_usage(reservation_id, self._account, usage))
        return usage

    def update_bounds(self, usage: Usage, prompt_tokens: int, token_limit: int, choice_count: int) -> None:
        """Raise later reservations if `usage` exceeds its request: a server may extend the prompt or the reasoning."""
        self._prompt_factor = max(self._prompt_factor, usage.input_tokens / max(prompt_tokens, 1))
        if usage.reasoning_tokens and (excess := usage.output_tokens // choice_count - token_limit) > 0:
            self._excess_reasoning_tokens = max(self._excess_reasoning_tokens, UNBOUNDED_REASONING_TOKENS, 2 * excess)

    def _get_cached_spending(self, all_models: bool) -> Spending:
        own = self._ledger.get_spending(self._account)
        spending = self._ledger.get_spending() if all_models else own
        if own.unpriced_input_tokens:  # usage from before the user gave a price counts at that price
            unpriced = Usage(own.unpriced_input_tokens, output_tokens=own.unpriced_output_tokens)
            return replace(spending, billed=spending.billed + (self.pricing.calculate_cost(unpriced) or 0))
        return spending

    def _get_headroom(self, limit: CostLimit) -> float:
        return limit.dollars - self._get_cached_spending(limit.name == "budget").total

    def _find_exceeded_limit(self, dollars: float) -> CostLimit | None:
        return next((limit for limit in self.limits if dollars > self._get_headroom(limit) + 1e-12), None)
