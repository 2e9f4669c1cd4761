"""Measure `argeval mine` on RRv2, given as plain text.

dev      the links on RRv2 dev, each fold of submissions by a model trained on the others
test     the links on RRv2 test
speed    the wall-clock and CPU time of the command, for 1 pair and for 1,000
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from sklearn.model_selection import GroupKFold

from harness_ext.corpora import RRV2
from harness_ext.models.trained import load_miner
from support.links import count_links, join_lines

FOLD_COUNT = 5


def print_scores(counts: Counter[tuple[str, str]]) -> None:
    for group in sorted({group for group, _ in counts}):
        correct, total = counts[group, "correct"], counts[group, "total"]
        print(f"{group:36}{correct / total:7.1%} of {total:,}")


def measure_dev() -> None:
    documents, counts = RRV2.dev(), Counter[tuple[str, str]]()
    for train, held_out in GroupKFold(FOLD_COUNT).split(
        documents, groups=[document["submission"] for document in documents]
    ):
        miner = load_miner(replace(RRV2, dev=[documents[index] for index in train].copy))
        counts.update(count_links([documents[index] for index in held_out], miner))
    print_scores(counts)


def measure_test() -> None:
    print_scores(count_links(RRV2.test(), load_miner(RRV2)))


def measure_speed() -> None:
    load_miner(RRV2)
    rows = [{passage["role"]: join_lines(passage) for passage in document["passages"]} for document in RRV2.test() * 3]
    with tempfile.TemporaryDirectory() as directory:
        for count in (1, 1000):
            Path(directory, "pairs.json").write_text(json.dumps(rows[:count]))
            start, cpu_start = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            command = [str(Path(sys.executable).with_name("argeval")), "mine", "pairs.json"]
            subprocess.run(command, cwd=directory, stdout=subprocess.DEVNULL, check=True, timeout=600)
            cpu_time = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_start
            print(f"{count:5,} pairs: {time.perf_counter() - start:.2f} s, {cpu_time:.2f} CPU s")


if __name__ == "__main__":
    measures = {"dev": measure_dev, "test": measure_test, "speed": measure_speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    measures[parser.parse_args().measure]()
