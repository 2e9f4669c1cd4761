"""The same work for stock lm-eval and for Inspect: RRv2's passages, four exemplars, five trials."""

import json
import sys
from pathlib import Path

from benchmarks.timing import program
from harness_ext.task_config import load_task_config
from harness_ext.task_spec import TaskSpec

CONNECTIONS = 64

_WITHOUT_HOOK = """import sys
sys.meta_path[:] = [each for each in sys.meta_path if "harness_ext" not in type(each).__module__]
from lm_eval.__main__ import cli_evaluate
cli_evaluate()"""

_INSPECT = """from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.model import GenerateConfig
from inspect_ai.scorer import exact

@task
def peer():
    config = GenerateConfig(temperature=0.8, max_tokens=512, stop_seqs=["|end response|"])
    return Task(dataset=json_dataset("test.jsonl"), scorer=exact(), epochs=5, config=config)
"""


def write_tasks(directory: Path) -> None:
    """Write the peers' tasks. They get rendered prompts and score by exact match, so they parse nothing."""
    spec = TaskSpec(load_task_config("rrv2_am_indices"), {})
    render_question, render_answer = spec.templates.render_question, spec.render_gold_response
    with (directory / "test.jsonl").open("w") as file:
        for document in spec.test:
            role = document["passages"][0]["role"]
            exemplars = [exemplar for exemplar in spec.dev[:8] if exemplar["passages"][0]["role"] == role]
            shots = (f"{render_question(exemplar)}\n{render_answer(exemplar)}" for exemplar in exemplars)
            prompt = "\n\n".join([spec.render_instructions(document, True), *shots, render_question(document)])
            print(json.dumps({"input": prompt, "target": render_answer(document)}), file=file)
    config = {
        "task": "peer",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(directory / "test.jsonl")}},
        "test_split": "test",
        "doc_to_text": "input",
        "doc_to_target": "target",
        "repeats": 5,
        "generation_kwargs": {"until": ["|end response|"], "temperature": 0.8, "max_gen_toks": 512},
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    }
    (directory / "peer.yaml").write_text(json.dumps(config))
    (directory / "peer.py").write_text(_INSPECT)


def build_command(tool: str, url: str) -> list[str]:
    """Return the command with which `tool` (argeval, stock or inspect) evaluates the endpoint at `url`."""
    if tool == "argeval":
        return [program("lm_eval"), "--model", "openai-chat", "--tasks", "rrv2_am_indices"]
    if tool == "inspect":
        options = ["--model-base-url", url, "--max-connections", str(CONNECTIONS), "--display", "none"]
        return [program("inspect"), "eval", "peer.py", "--model", "openai-api/fake/fake", *options]
    arguments = f"model=fake,base_url={url}/chat/completions,num_concurrent={CONNECTIONS},timeout=3600"
    options = ["--model_args", arguments, "--apply_chat_template", "--include_path", ".", "--tasks", "peer"]
    return [sys.executable, "-c", _WITHOUT_HOOK, "--model", "local-chat-completions", *options]
