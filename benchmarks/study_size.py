"""Prints a sweep's estimated and real disk use and its peak memory, or its time by the number of cells.

python -m benchmarks.study_size [--preset] [--no-n] [--cells]

The model is the tests' endpoint, which returns the gold answers. With `--no-n` it returns one response per request,
which needs more disk. `--preset` adds the paper's grid at 128k with placeholder AMR graphs, and takes about 15
minutes. `--cells` instead times 20 and 200 small cells of a baseline, when new and when already done.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import program, timed
from harness_ext import sweep
from harness_ext.amr import AmrParser, export_graphs, get_sentences
from harness_ext.commands.output.tables import Table, Value
from harness_ext.corpora import RRV2
from harness_ext.task_config import get_base_configs, load_task_config
from harness_ext.task_spec import TaskSpec
from support.endpoint import Endpoint

CONTEXT_LENGTHS = {"rrv2_am_indices": 128_000, "rrv2_am_concrete_cot": 1_000_000}
CELL_COUNTS = 20, 200


def measure_sweep(task: str, exemplars: list[int | str], context_length: int, directory: Path) -> list[float]:
    """Return the estimated disk use, the real disk use and the peak memory, in megabytes."""
    options = {"amr_parser": "placeholder"} if "amr" in task else {}
    spec = TaskSpec(load_task_config(task), options)
    documents = spec.inputs.prepare(spec.test)
    answers = {spec.templates.render_question(document): spec.render_gold_response(document) for document in documents}
    first_line = "\n" + next(iter(answers)).partition("\n")[0] + "\n"

    def get_answer(prompt: str, index: int) -> str:
        return answers.get(prompt[prompt.rfind(first_line) + 1 :], "none")

    with (
        Endpoint(get_answer, keeps_bodies=False, supports_n="--no-n" not in sys.argv) as endpoint,
        tempfile.TemporaryDirectory(dir=directory) as output,
    ):
        model = f"openai-chat:model=fake,max_length={context_length},base_url={endpoint.url}"
        config = {"models": [model], "tasks": [task], "exemplars": exemplars, "metadata": options, "output": output}
        estimates = [outcome.estimate for outcome in sweep(**config, dry_run=True) if outcome.estimate]
        (directory / "study.json").write_text(json.dumps(config))
        memory = timed([program("argeval"), "sweep", "study.json"], directory).megabytes
        disk_bytes = sum(path.stat().st_size for path in Path(output).rglob("*.*"))
        return [sum(estimate.disk_bytes for estimate in estimates) / 1e6, disk_bytes / 1e6, memory]


def import_placeholder_graphs(directory: Path) -> None:
    sentences = filter(None, get_sentences([*RRV2.dev(), *RRV2.test()]))
    graphs = {sentence: f"(s / say-01 :quant {index})" for index, sentence in enumerate(sentences)}
    export_graphs(graphs, AmrParser("placeholder", "0" * 12, 4, "amrlib"), directory / "graphs.jsonl")
    timed([program("argeval"), "amr", "--import", "graphs.jsonl"], directory)


def build_size_table(directory: Path) -> Table:
    sizes = {
        f"{task}, max at {tokens:,}": measure_sweep(task, ["max"], tokens, directory)
        for task, tokens in CONTEXT_LENGTHS.items()
    }
    if "--preset" in sys.argv:
        import_placeholder_graphs(directory)
        tasks = [name for name, config in get_base_configs().items() if "rrv2_paper" in config.get("tag", [])]
        results = (measure_sweep(task, [0, 4, 8, 16, "max"], 128_000, directory) for task in tasks)
        estimated, disk, memory = zip(*results, strict=True)
        sizes["the paper's preset at 128,000"] = [sum(estimated), sum(disk), max(memory)]
    rows: list[list[Value]] = [[name, *(f"{value:.1f}" for value in values)] for name, values in sizes.items()]
    return Table("", ["sweep", "estimated MB", "disk MB", "memory MB"], rows)


def build_time_table(directory: Path) -> Table:
    rows: list[list[Value]] = []
    for count in CELL_COUNTS:
        metadata = json.dumps({"exemplar_choice": "random", "exemplar_seed": list(range(count))})
        command = [program("argeval"), "sweep", "--model", "baseline-random", "--tasks", "sample_am_indices"]
        command += ["--limit", "2", "--metadata", metadata, "--output", str(count)]
        rows.append([count, *(str(timed(command, directory)) for _ in range(2))])
    return Table("", ["cells", "new", "already done"], rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        os.environ["ARGEVAL_CACHE"] = str(Path(name, "cache"))
        print((build_time_table if "--cells" in sys.argv else build_size_table)(Path(name)).markdown())


if __name__ == "__main__":
    main()
