"""The time to build a report of 70 full AM runs, and to open it in Chromium. The targets are 6 s and 0.5 s.

python -m benchmarks.report [DIRECTORY]

DIRECTORY keeps the runs for the next call, since making them takes longer than the measurement.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from harness_ext import sweep
from support.browser import launch_chromium, open_page

TASKS = ["rrv2_am_concrete", "rrv2_am_indices", "rrv2_am_bio", "rrv2_am_indices_cot", "rrv2_am_bio_cot"]
MODEL_COUNT, REPEAT_COUNT = 7, 3


def write_runs(directory: Path) -> None:
    """Copy ten runs of the random baseline, whose responses are long, under the names of language models."""
    sweep(models="baseline-random", tasks=TASKS, exemplars=[4, 8], output=directory / "original")
    for index in range(MODEL_COUNT):
        for path in Path(shutil.copytree(directory / "original", directory / f"runs/{index}")).rglob("results_*.json"):
            path.write_text(path.read_text("utf-8").replace('"baseline-random"', f'"copy-{index}"'), "utf-8")


def time_build(directory: Path) -> float:
    command = [Path(sys.executable).with_name("argeval"), "report", "runs", "--output", "report"]
    start = time.perf_counter()
    subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL, timeout=600)
    return time.perf_counter() - start


def time_page_loads(path: Path) -> list[float]:
    """Return the seconds from navigation until the first document is painted, each in a new browser context."""
    script = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
    seconds = []
    with launch_chromium() as browser:
        for _ in range(REPEAT_COUNT):
            with open_page(path, browser=browser) as page:
                seconds.append(page.evaluate(script) / 1000)
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ARGEVAL_CACHE"] = scratch
        directory = Path(sys.argv[1] if sys.argv[1:] else scratch)
        if not (directory / "runs").exists():
            write_runs(directory)
        print(f"build: {median(time_build(directory) for _ in range(REPEAT_COUNT)):.2f} s")
        print(f"open: {median(time_page_loads(directory / 'report/index.html')):.2f} s")


if __name__ == "__main__":
    main()
