"""Results and samples files of simulated runs, written without lm-eval so that a whole study takes milliseconds."""

import json
import zlib

import numpy as np

from harness_ext.metrics.problems import PROBLEMS

TAGS = "O" * 35 + "B" * 19 + "I" * 46
"""In RRv2's proportions."""
CORPUS_SIZE = 1000


def save_run(directory, model, cell, score, documents=range(30), noise=0.5, refused=(), signature="", **config):
    """Write a run whose counts score about `score` percent, with a deviation of `noise` points on each document.

    `cell` is such as "am_bio 4". The documents in `refused` have no answer. `signature` is appended to the run's, and
    `config` goes into its results' config. The counts are simulated, and do not follow from the empty answers.
    """
    setting, exemplars = cell.split()
    problem, task = PROBLEMS[setting.partition("_")[0]], f"sample_{setting}"
    rng = np.random.default_rng(zlib.crc32(f"{model} {cell}".encode()))
    correct = {i: 0 if i in refused else int(np.clip(round(rng.normal(score, noise)), 0, 100)) for i in documents}
    passages = [
        {"role": role, "lines": ["x"] * len(TAGS), "tags": TAGS, "paragraphs": []} for role in ("review", "reply")
    ]
    samples = []
    for index, count in correct.items():
        record = {"id": str(index), "submission": str(index), "passages": passages, "pairs": []}
        document = problem.make_documents([record])[0]
        trial = {"answer": problem.get_empty_answer(document), "notes": [], "unreadable": index in refused}
        counts = {"submission": str(index), "trials": [[[count, 100, 100]]]}
        line = {"doc": document, "resps": [[""]], "filtered_resps": [[json.dumps(trial)]]}
        samples.append(line | {"metrics": [problem.primary_metric], problem.primary_metric: counts})
    scores = {problem.primary_metric: np.mean(list(correct.values())) / 100, "unreadable": len(refused) / len(samples)}
    metadata = {"problem": problem.name, "setting": setting, "exemplars": exemplars, "corpus": "sample", "options": {}}
    metadata |= {"usage": None, "signature": f"task:{task}|corpus:sample@0|exemplars:{exemplars}|trials:1{signature}"}
    results = {
        "results": {task: scores},
        "configs": {task: {"metadata": metadata}},
        "n-samples": {task: {"original": CORPUS_SIZE, "effective": len(samples)}},
        "config": {"model": model, **config},
        "date": 0,
    }
    (run_directory := directory / model / f"{task}_{exemplars}shot").mkdir(parents=True)
    (run_directory / "results_0.json").write_text(json.dumps(results))
    (run_directory / f"samples_{task}_0.jsonl").write_text("\n".join(map(json.dumps, samples)))
    return run_directory
