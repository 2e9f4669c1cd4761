"""Measure baseline-trained on RRv2: its scores by cross-validation on dev or on test, and its speed."""

import argparse
import os
import re
import resource
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager

from sklearn.model_selection import GroupKFold

from harness_ext.corpora import RRV2, load_training_data
from harness_ext.metrics.documents import Answer, Document, Passage, split_into_passages
from harness_ext.metrics.problems import AM, APE
from harness_ext.metrics.scores import DocumentCounts, compute_standard_error, mean_f1
from harness_ext.models.trained import Miner, load_miner
from harness_ext.models.trained.training import train_miner

FOLDS = 5


def cross_validate() -> None:
    """Train everything anew for each fold of submissions, and pool the held-out answers."""
    dev = RRV2.dev()
    answered = []
    for kept, held_out in GroupKFold(FOLDS).split(dev, groups=[pair["submission"] for pair in dev]):
        answered += predict_answers(train_miner([dev[index] for index in kept]), [dev[index] for index in held_out])
    print_scores(answered)


def score_test() -> None:
    print_scores(predict_answers(load_miner(load_training_data(RRV2, evaluated=RRV2.test())), RRV2.test()))


def predict_answers(miner: Miner, pairs: list[Document]) -> list[tuple[Document, Answer]]:
    """The AM and APE documents, each with its answer."""
    singles = split_into_passages(pairs)
    answers: list[Answer] = [*miner.tag([single["passages"][0] for single in singles]), *miner.pair(pairs)]
    return list(zip(singles + pairs, answers, strict=True))


def print_scores(answered: list[tuple[Document, Answer]]) -> None:
    counts: dict[str, list[DocumentCounts]] = {}
    for document, answer in answered:
        problem = AM if isinstance(answer, str) else APE
        for metric in problem.metrics:
            counts.setdefault(metric, []).append(problem.count(metric, document, [answer]))
    for metric, documents in counts.items():
        print(f"{metric:10} {mean_f1(documents):.4f} ± {compute_standard_error(documents):.4f}")


def measure_speed() -> None:
    dev = RRV2.dev()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ARGEVAL_CACHE"] = cache
        with measure_time("training"):
            miner = load_miner(RRV2)
    passages = [join_passages([pair["passages"][side] for pair in dev], 2000) for side in (0, 1)]
    long_pair = Document(id="long", submission="long", passages=passages, pairs=[])
    with measure_time("2,000 lines a passage"):
        miner.pair([long_pair])
    tracemalloc.start()
    miner.pair([long_pair])
    print(f"2,000 lines a passage: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB allocated at peak")


def measure_large_training() -> None:
    """On eight times dev, which is about the train split's size."""
    pairs = [respell_pair(pair, copy) for copy in range(8) for pair in RRV2.dev()]
    with measure_time(f"training on {len(pairs):,} pairs"):
        train_miner(pairs)
    print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB at peak")


def respell_pair(pair: Document, copy: int) -> Document:
    """A pair as another submission with other long words, so that the vocabulary grows as a real corpus's does."""
    passages: list[Passage] = [
        {**passage, "lines": [re.sub(r"\b(?=\w{7})", "abcdefgh"[copy], line) for line in passage["lines"]]}
        for passage in pair["passages"]
    ]
    return {**pair, "submission": f"{pair['submission']}-{copy}", "passages": passages}


def join_passages(passages: list[Passage], length: int) -> Passage:
    lines = [line for passage in passages for line in passage["lines"]][:length]
    return Passage(role=passages[0]["role"], lines=lines, tags="", paragraphs=list(range(0, length, 3)))


@contextmanager
def measure_time(label: str) -> Iterator[None]:
    cpu, wall = sum(os.times()[:4]), time.perf_counter()
    yield
    print(f"{label}: {sum(os.times()[:4]) - cpu:.2f} s CPU, {time.perf_counter() - wall:.2f} s wall")


if __name__ == "__main__":
    measures = {"dev": cross_validate, "test": score_test, "speed": measure_speed, "large": measure_large_training}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    measures[parser.parse_args().measure]()
