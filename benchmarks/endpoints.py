"""Times openai-chat on default settings, against its peers and against the capacity of slow endpoints.

python -m benchmarks.endpoints [speed] [limits] [cache]

Inspect is included if it is installed.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks import peers
from benchmarks.timing import program, timed
from harness_ext.models.openai_chat.discovery import DEFAULT_MODELS
from support.endpoint import Endpoint

REPEAT_COUNT = 3


def get_environment(endpoint: Endpoint, directory: Path) -> dict[str, str]:
    """Return the variables of one run. Each has an empty cache, or it would reuse the previous run's responses."""
    return {"OPENAI_BASE_URL": endpoint.url, "FAKE_API_KEY": "none", "ARGEVAL_CACHE": tempfile.mkdtemp(dir=directory)}


def measure_speed(directory: Path) -> None:
    """Print the best wall time of each tool on an endpoint that responds immediately."""
    peers.write_tasks(directory)
    workloads = (
        ("two documents", ["--limit", "2"], 10, True),
        ("948 × 5", [], 4740, True),
        ("948 × 5, no n", [], 4740, False),
    )
    for workload, options, response_count, supports_n in workloads:
        best = {}
        for repeat in range(REPEAT_COUNT):
            # Inspect takes minutes on the whole corpus, and never sends `n`.
            includes_inspect = Path(program("inspect")).exists() and (options or (repeat == 0 and supports_n))
            for tool in ["argeval", "stock", *["inspect"] * bool(includes_inspect)]:
                with Endpoint(
                    keeps_bodies=False, supports_n=supports_n, models=[{"id": DEFAULT_MODELS[0]}]
                ) as endpoint:
                    command = [*peers.build_command(tool, endpoint.url), *options]
                    timing = timed(command, directory, **get_environment(endpoint, directory))
                assert endpoint.choice_count == response_count, f"{tool} got {endpoint.choice_count} responses"
                result = timing, len(endpoint.served), endpoint.prompt_tokens
                best[tool] = min(best.get(tool, result), result)
        for tool, (timing, request_count, tokens) in best.items():
            ratio = timing.seconds / best["argeval"][0].seconds
            print(f"{workload:<15}{tool:<8}{timing}, {ratio:.1f}×, {request_count} requests, {tokens:,} prompt tokens")


def measure_limits(directory: Path) -> None:
    """Print the time from the first request to the last response, as a multiple of the least possible time."""
    cases = {
        "64 slots of 1 s": (Endpoint(slots=64, seconds=1), 948),
        "64 slots of 1 s that queue": (Endpoint(slots=64, seconds=1, queues=True), 948),
        "4 slots of 1 s": (Endpoint(slots=4, seconds=1), 120),
        "4 slots of 1 s that queue": (Endpoint(slots=4, seconds=1, queues=True), 120),
        "6M tokens per minute, 1 s": (Endpoint(tokens_per_second=100_000, seconds=1), 948),
    }
    for name, (endpoint, document_count) in cases.items():
        with endpoint:
            command = [*peers.build_command("argeval", endpoint.url), "--limit", document_count]
            timed(command, directory, **get_environment(endpoint, directory))
        seconds = max(end for _, end in endpoint.times) - min(start for start, _ in endpoint.times)
        minimum = document_count / endpoint.slots if endpoint.slots else endpoint.prompt_tokens / 100_000 + 1
        print(
            f"{name:<28}{seconds:5.1f} s, {seconds / minimum:.2f}× the minimum, "
            f"{len(endpoint.requests) - document_count} rejected, at most {endpoint.max_in_flight} in flight",
            flush=True,
        )


def measure_cache(directory: Path) -> None:
    """Print the fraction of prompt tokens that a cache like OpenAI's could serve, with one request per response."""
    with Endpoint(keeps_bodies=False, supports_n=False, caches=True, seconds=0.5) as endpoint:
        timed(peers.build_command("argeval", endpoint.url), directory, **get_environment(endpoint, directory))
    fraction = endpoint.cached_tokens / endpoint.prompt_tokens
    print(f"{fraction:.1%} of {endpoint.prompt_tokens:,} prompt tokens cacheable, {endpoint.max_in_flight} in flight")


if __name__ == "__main__":
    benchmarks = {"speed": measure_speed, "limits": measure_limits, "cache": measure_cache}
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as scratch:
            benchmarks[name](Path(scratch))
