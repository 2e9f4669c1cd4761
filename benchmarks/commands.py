"""Every command on the bundled sample, on RRv2 test, and on ten times that. Prints a Markdown table.

python -m benchmarks.commands

Each command is a thin layer over the public function of its name, so this times those too.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.scoring import write_responses
from benchmarks.timing import program, timed
from harness_ext import sweep
from harness_ext.amr import AmrParser, export_graphs, get_sentences
from harness_ext.cli import COMMANDS
from harness_ext.commands.output.tables import Table
from harness_ext.corpora import RRV2, load_corpus
from harness_ext.corpora.published import fetch_rrv2_file
from harness_ext.metrics.documents import Document
from harness_ext.models.trained import load_miner
from support.endpoint import Endpoint

ARGEVAL, LM_EVAL = program("argeval"), program("lm_eval")


class Size(NamedTuple):
    corpus: str
    metadata: dict[str, str]


def write_large_corpus(directory: Path) -> Size:
    """Each copy has its own submissions and its own sentences, so that nothing is saved by repeats."""
    rows = fetch_rrv2_file("test").read_text("utf-8").strip().split("\n")
    copies = ("\n".join(row and f"{row.replace(chr(9), f' v{n}' + chr(9), 1)}-{n}" for row in rows) for n in range(10))
    (path := directory / "ten.txt").write_text("\n\n".join(copies), "utf-8")
    return Size("custom", {"data": str(path)})


def get_texts(document: Document) -> dict[str, str]:
    return {passage["role"]: "\n".join(passage["lines"]) for passage in document["passages"]}


def list_corpus_commands(size: Size, directory: Path, url: str) -> Iterator[tuple[str, list[object]]]:
    task, metadata = f"{size.corpus}_am_indices", ["--metadata", json.dumps(size.metadata)]
    documents = load_corpus(size.corpus, size.metadata.get("data")).test()
    chat = [LM_EVAL, "--model", "openai-chat", *metadata, "--tasks"]
    yield "lm_eval, openai-chat", [*chat, task, "--model_args", f"base_url={url}"]
    oracle = [LM_EVAL, "--model", "baseline-oracle", *metadata, "--model_args", "max_length=128000", "--tasks"]
    yield "lm_eval, baseline, _maxshot at 128k", [*oracle, f"{task}_maxshot"]

    write_responses(task, directory / "replies.jsonl", **size.metadata)
    yield "prompt", [ARGEVAL, "prompt", task, *metadata]
    yield "score", [ARGEVAL, "score", "--task", task, "replies.jsonl", *metadata]
    cells = [ARGEVAL, "sweep", "--model", "baseline-random", "baseline-oracle", "--tasks", task, *metadata]
    yield "sweep --dry-run, 2 cells", [*cells, "--dry-run"]
    yield "sweep, 2 cells", cells
    yield "sweep, 2 finished cells", cells
    yield "score, 2 runs", [ARGEVAL, "score", "argeval-runs"]
    yield "compare, 2 runs", [ARGEVAL, "compare", "argeval-runs"]
    yield "report, 2 runs", [ARGEVAL, "report", "argeval-runs"]
    yield "report --without-text, 2 runs", [ARGEVAL, "report", "argeval-runs", "--without-text", "--output", "public"]
    yield "score, those 2 runs", [ARGEVAL, "score", "public"]
    findings = [ARGEVAL, "sweep", "--preset", "findings", "--model", f"openai-chat:base_url={url}", *metadata]
    findings += ["--tasks", task, f"{size.corpus}_am_bio", "--exemplars", "4", "--output", "findings"]
    yield "sweep --preset findings, 2 cells", findings
    trained = [LM_EVAL, "--model", "baseline-trained", *metadata, "--tasks", f"{size.corpus}_ape_indices"]
    yield "lm_eval, baseline-trained, APE", [*trained, "--model_args", "train=sample"]

    with (directory / "reviews.jsonl").open("w") as file:
        for document in documents:
            print(json.dumps(get_texts(document)), file=file)
    yield "mine", [ARGEVAL, "mine", "reviews.jsonl"]
    graphs = dict.fromkeys(
        filter(None, get_sentences(documents)), "(w / want-01 :ARG0 (b / boy) :ARG1 (g / go-02 :ARG0 b))"
    )
    export_graphs(graphs, AmrParser("stand-in", "0" * 12, 4, "amrlib"), directory / "graphs.jsonl")
    yield "amr --import", [ARGEVAL, "amr", "--import", "graphs.jsonl"]


def copy_runs(directory: Path, count: int) -> Path:
    """Ten full runs of the random baseline, whose replies are long, copied under other models' names."""
    if not (first := directory / "ten-runs").exists():
        tasks = ["rrv2_am_concrete", "rrv2_am_indices", "rrv2_am_bio", "rrv2_am_indices_cot", "rrv2_am_bio_cot"]
        sweep(models="baseline-random", tasks=tasks, exemplars=[4, 8], output=first)
    for copy in range(count // 10):
        shutil.copytree(first, target := directory / f"{count}-runs/{copy}")
        for path in target.rglob("results_*.json"):
            path.write_text(
                path.read_text("utf-8").replace('"baseline-random"', f'"copy-{copy}"'),
                "utf-8",
            )
    return directory / f"{count}-runs"


def time_other_commands(directory: Path) -> Iterator[tuple[str, object]]:
    yield "--help, the slowest", max(timed([ARGEVAL, name, "--help"], directory) for name in COMMANDS)
    yield "demo", timed([ARGEVAL, "demo"], directory)
    yield "export", timed([ARGEVAL, "export", "exported"], directory)
    pairs = list(map(get_texts, RRV2.test() * 3))
    for count in (1, 1000):
        (directory / "pairs.json").write_text(json.dumps(pairs[:count]))
        yield f"mine, {count:,} of RRv2's pairs", timed([ARGEVAL, "mine", "pairs.json"], directory)
    yield "compare, all pairs of 40 full AM runs", timed([ARGEVAL, "compare", copy_runs(directory, 40)], directory)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, Endpoint(keeps_bodies=False) as endpoint:
        root = Path(scratch)
        os.environ["ARGEVAL_CACHE"] = str(root / "cache")
        load_miner(RRV2)
        sizes = {"sample": Size("sample", {}), "RRv2": Size("rrv2", {}), "10 × RRv2": write_large_corpus(root)}
        rows: dict[str, list[str]] = {}
        for size in sizes.values():
            (directory := root / size.corpus).mkdir()
            for name, command in list_corpus_commands(size, directory, endpoint.url):
                rows.setdefault(name, []).append(str(timed(command, directory)))
        print(Table("", ["command", *sizes], [[name, *row] for name, row in rows.items()]).markdown(), flush=True)
        print(
            Table(
                "", ["command", "takes"], [[name, str(timing)] for name, timing in time_other_commands(root)]
            ).markdown()
        )


if __name__ == "__main__":
    main()
