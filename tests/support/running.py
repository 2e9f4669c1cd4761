"""Running lm-eval and argeval as users do."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from harness_ext.task_config import load_task_config
from harness_ext.task_spec import TaskSpec


def evaluate(model, tasks, model_args=None, **options):
    from lm_eval import simple_evaluate

    return simple_evaluate(
        model=model, model_args=model_args, tasks=[tasks] if isinstance(tasks, str) else tasks, **options
    )


def scores(results, task=None):
    row = results["results"][task] if task else next(iter(results["results"].values()))
    return {name.removesuffix(",none"): value for name, value in row.items()}


def samples(results):
    return next(iter(results["samples"].values()))


def metadata(results):
    return next(iter(results["configs"].values()))["metadata"]


def start(program, *arguments, folder=None, python=sys.executable, **environment):
    command = [str(Path(python).with_name(program)), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=folder, env=os.environ | environment, **pipes)


def run(program, *arguments, **options):
    process = start(program, *arguments, **options)
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def succeeded(process):
    assert process.returncode == 0, process.stderr[-3000:]
    return process.stdout


def complaint(process):
    """The message of a command that must fail without a traceback or a score."""
    assert process.returncode != 0
    assert "Traceback" not in process.stderr, process.stderr[-3000:]
    assert "_f1" not in process.stdout
    return process.stderr.rpartition("argeval: ")[2]


def saved_results(folder):
    return json.loads(max(Path(folder).rglob("results_*.json"), key=lambda path: path.name).read_text("utf-8"))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def gold_answers(*tasks):
    """An endpoint's `answer` that knows each document by the question that ends the prompt."""
    known = {}
    for task in tasks:
        spec = TaskSpec(load_task_config(task), {})
        for document in spec.inputs.prepare(spec.test):
            known[spec.templates.render_question(document)] = spec.render_gold_response(document)
    opening = "\nPassage:\n" if spec.problem.name == "am" else "\nReview passage:\n"
    return lambda prompt, draw: known[prompt[prompt.rindex(opening) + 1 :]]
