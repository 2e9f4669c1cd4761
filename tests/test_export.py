"""The exported task directory follows upstream's rules, and agrees with argeval under `parsing: strict`."""

import ast
import json
import random
import re
import sys
from dataclasses import fields

import pytest
from lm_eval import simple_evaluate
from lm_eval.config.task import TaskConfig
from lm_eval.tasks._yaml_loader import load_yaml

from harness_ext import ArgevalError, export, score
from harness_ext.task_config import load_task_config
from harness_ext.task_spec import TaskSpec
from support.running import run, succeeded

DOCUMENT_COUNT = 12
LAYOUTS = {
    "text": {},
    "zero-shot with a system instruction": {"num_fewshot": 0, "system_instruction": "Be exact."},
    "multi-turn chat": {"apply_chat_template": True, "fewshot_as_multiturn": True, "system_instruction": "Be exact."},
    "single-turn chat": {"apply_chat_template": True, "fewshot_as_multiturn": False, "num_fewshot": 1},
}
STOCK_PROGRAM = """
import json, sys
from importlib.util import find_spec
from lm_eval import simple_evaluate
from lm_eval.api.model import LM
from lm_eval.tasks import TaskManager

assert not find_spec("harness_ext")
job = json.load(open("job.json"))

class Replay(LM):
    loglikelihood = loglikelihood_rolling = None
    tokenizer_name = ""
    def apply_chat_template(self, messages, add_generation_prompt=True):
        return json.dumps(messages, ensure_ascii=False)
    def generate_until(self, requests):
        return [job["responses"][request.task_name][request.doc["id"]][request.idx] for request in requests]

manager, outputs = TaskManager(metadata={"data_dir": job["data_dir"]}), {}
for layout, options in job["layouts"].items():
    results = simple_evaluate(Replay(), task_manager=manager, torch_random_seed=None, **options)
    arguments = {task: [sample["arguments"][0] for sample in samples] for task, samples in results["samples"].items()}
    outputs[layout] = {"results": results["results"], "arguments": arguments}
json.dump(outputs, open("outputs.json", "w"))
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return export(tmp_path_factory.mktemp("export") / "rrv2")


def mutate_response(response, other_response, rng):
    rows = response.removesuffix("\n|end response|").split("\n")
    index = rng.randrange(len(rows))
    text = "\n".join(rows)
    return rng.choice(
        [
            response,
            other_response,
            "none",
            "\n".join(rows[:index] + rows[index + 1 :]),
            text[: rng.randrange(len(text))],
            re.sub(r"\d+", lambda number: str(int(number[0]) + rng.randint(0, 2)), text),
            f"<think>{other_response}</think>\nHere is my answer.\n```\n{text}\n```\nI hope that helps.",
            f"{text}\nWait, that is wrong.",
            "\n".join(f"- {row}" for row in rows),
            "".join(rng.choices(text, k=40)),
        ]
    )


def generate_responses(task, rng):
    spec = TaskSpec(load_task_config(task), {})
    gold = {document["id"]: spec.render_gold_response(document) for document in spec.test[:DOCUMENT_COUNT]}
    others = list(gold.values())
    return {name: [mutate_response(text, rng.choice(others), rng) for _ in range(5)] for name, text in gold.items()}


@pytest.mark.slow
def test_stock_lm_eval_sends_the_same_prompts_and_gives_the_same_scores(stock_environment, data, tmp_path):
    python, packages = stock_environment
    tasks = sorted(path.stem for path in export(packages / "lm_eval/tasks/rrv2").glob("*.yaml"))
    rng = random.Random(0)
    responses = {task: generate_responses(task, rng) for task in tasks}
    layouts = {}
    for layout, options in LAYOUTS.items():
        selected = tasks if layout == "text" else ["rrv2_am_bio_cot", "rrv2_ape_concrete"]
        layouts[layout] = options | {
            "tasks": selected,
            "samples": {task: [*range(DOCUMENT_COUNT)] for task in selected},
        }
    job = {"responses": responses, "layouts": layouts, "data_dir": str(data / "rrv2")}
    (tmp_path / "job.json").write_text(json.dumps(job))
    succeeded(run("python", "-c", STOCK_PROGRAM, python=python, folder=tmp_path, HF_HOME=str(tmp_path / "hf")))
    outputs = json.loads((tmp_path / "outputs.json").read_text())

    for layout, options in layouts.items():
        for task, samples in simple_evaluate("baseline-oracle", **options)["samples"].items():
            for sample, (prompt, generation_kwargs) in zip(samples, outputs[layout]["arguments"][task], strict=True):
                expected_prompt, expected_kwargs = sample["arguments"][0]
                assert prompt == expected_prompt
                assert generation_kwargs.items() >= expected_kwargs.items()
    for task in tasks:
        records = [{"id": name, "replies": trials} for name, trials in responses[task].items()]
        (path := tmp_path / "responses.jsonl").write_text("\n".join(map(json.dumps, records)))
        expected = score(task, path, partial=True, parsing="strict")
        row = outputs["text"]["results"][task]
        actual = {
            key.removesuffix(",strict-match"): value for key, value in row.items() if re.match(r"\w+(f1|able),", key)
        }
        assert actual == pytest.approx({name: expected[name] for name in actual})
        assert 0 < actual["unreadable"] < 1
        assert 0 < actual["micro_f1" if "_am_" in task else "binary_f1"] < 1


def test_the_python_is_one_short_module_for_python_3_10(exported):
    [module] = exported.rglob("*.py")
    source = module.read_text("utf-8")
    ast.parse(source, feature_version=(3, 10))
    assert source.count("\n") <= 700
    imported = set(re.findall(r"^(?:from|import) (\w+)", source, re.M))
    assert imported - sys.stdlib_module_names == {"datasets", "jinja2", "lm_eval", "numpy"}


@pytest.mark.parametrize("command", [["format", "--check"], ["check", "--select", "B,E7,F,FURB,I,SIM,UP"]])
def test_the_python_passes_ruff_under_upstreams_settings(exported, command):
    isort = 'lint.isort = {known-first-party = ["lm_eval"], lines-after-imports = 2}'
    process = run("ruff", *command, "--isolated", "--no-cache", "--target-version=py310", "--config", isort, exported)
    assert process.returncode == 0, process.stdout


def test_the_tasks_use_only_lm_evals_keys(exported):
    paths = list(exported.glob("*.yaml"))
    assert len(paths) == 15
    for path in paths:
        config = load_yaml(path, resolve_func=False)
        assert config["task"] == path.stem
        assert config.keys() <= {field.name for field in fields(TaskConfig)} | {"class"}
        assert config["metadata"]["version"] == 1
        assert [step["name"] for step in config["filter_list"]] == ["strict-match"]


def test_the_readme_has_upstreams_sections_and_every_task(exported):
    readme = (exported / "README.md").read_text("utf-8")
    expected = ["Paper", "Citation", "Groups", "Tags", "Checklist", "Changelog"]
    expected += [f"`{path.stem}`" for path in exported.glob("*.yaml")]
    assert [text for text in expected if text not in readme] == []


def test_nothing_mentions_argeval(exported):
    for path in exported.iterdir():
        assert not re.findall(r"(?i)argeval|harness_ext|_maxshot|\bvary\b", path.read_text("utf-8")), path.name


def test_only_an_earlier_export_is_overwritten(exported, tmp_path):
    assert export(exported) == exported
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(ArgevalError, match="holds other files"):
        export(tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine"
