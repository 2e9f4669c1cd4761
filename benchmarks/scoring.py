"""CPU seconds to parse and score 4,740 responses: five for each passage of RRv2 test, or ten for each pair.

The responses are written as requested, and then in a code fence with a closing sentence.

python -m benchmarks.scoring
"""

import json
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harness_ext import score
from harness_ext.metrics.documents import Answer
from harness_ext.metrics.parsers.strict import CONCLUSION, END_MARKER
from harness_ext.task_config import get_base_configs, load_task_config
from harness_ext.task_spec import TaskSpec

RESPONSE_COUNT = 4740


def add_noise(answer: Answer, rng: random.Random) -> Answer:
    if isinstance(answer, str):
        return "".join(tag if rng.random() < 0.8 else rng.choice("BIO") for tag in answer)
    return [pair for pair in answer if rng.random() < 0.8]


def add_fence(answer: str) -> str:
    return f"```\n{answer}\n```\n\nI left out line 0."


def write_responses(
    task: str, path: Path, total: int | None = None, present: Callable[[str], str] = str, **options: str
) -> None:
    """Write five responses for each test document, or `total` in all. `present` rewrites each final answer."""
    spec, rng = TaskSpec(load_task_config(task), options), random.Random(0)
    with path.open("w") as file:
        for document in spec.inputs.prepare(spec.test):
            responses = []
            for _ in range(total // len(spec.test) if total else 5):
                response = spec.templates.render_response(
                    document, add_noise(spec.problem.get_gold_answer(document), rng)
                )
                steps, conclusion, answer = response.removesuffix(f"\n{END_MARKER}").rpartition(f"{CONCLUSION}\n")
                responses.append(f"{steps}{conclusion}{present(answer)}\n{END_MARKER}")
            print(json.dumps({"id": document["id"], "replies": responses}), file=file)


def time_scoring(task: str, path: Path) -> float:
    started = time.process_time()
    score(task, path)
    return time.process_time() - started


def main() -> None:
    print(f"{'':<26}{'as requested':>13}{'fence and sentence':>20}")
    with tempfile.TemporaryDirectory() as directory:
        paths = {present: Path(directory, f"{present.__name__}.jsonl") for present in (str, add_fence)}
        for task, config in get_base_configs().items():
            if "rrv2_text" in config.get("tag", []) and "plain" not in task:
                for present, path in paths.items():
                    write_responses(task, path, RESPONSE_COUNT, present)
                runs = [[time_scoring(task, path) for path in paths.values()] for _ in range(3)]
                requested, fenced = map(min, zip(*runs, strict=True))
                print(f"{task:<26}{requested:11.2f} s{fenced:11.2f} s {fenced / requested:5.2f}x", flush=True)


if __name__ == "__main__":
    main()
