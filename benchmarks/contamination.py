"""The contamination test's positive control: fine-tune a small model on some reviews, and test it before and after.

The reviews are from RRv2's dev split, one per submission. Everything runs on one thread.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random
from statistics import fmean

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from harness_ext import compare
from harness_ext.metrics.documents import Document
from harness_ext.task_config import load_task_config
from harness_ext.task_spec import TaskSpec

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SETTINGS = ("completion_guided", "completion_unguided")
LEARNING_RATE = 2e-4
TARGET_LOSS = 0.3
MAX_EPOCHS = 8


def write_dev_tasks(directory: Path) -> list[Path]:
    """Write both tasks with the dev split as their test split, and return their paths."""
    paths = [directory / f"rrv2_{setting}_dev.yaml" for setting in SETTINGS]
    for setting, path in zip(SETTINGS, paths, strict=True):
        path.write_text(
            f"task: {path.stem}\nclass: !function harness_ext.UserTask\nextends: rrv2_{setting}\n"
            "test_split: dev\nfewshot_split: test\n"
        )
    return paths


def make_examples(spec: TaskSpec, documents: list[Document], targets: list[Document]) -> list[tuple[str, str]]:
    """Return the prompt of each of `documents` with the reference of the corresponding one of `targets`."""
    instructions = spec.render_instructions(documents[0], has_exemplars=False)
    return [
        (f"{instructions}\n\n{spec.templates.render_question(document)}", spec.render_gold_response(target))
        for document, target in zip(documents, targets, strict=True)
    ]


def fine_tune_model(source: str, texts: list[tuple[str, str]], output_directory: Path) -> None:
    """Train on `texts`, pairs of a prompt and a response, until an epoch's mean loss is below `TARGET_LOSS`."""
    tokenizer = AutoTokenizer.from_pretrained(source)
    model = AutoModelForCausalLM.from_pretrained(source, dtype="float32")
    model.get_input_embeddings().requires_grad_(False)
    examples = []
    for question, response in texts:
        messages = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        examples.append((tokenizer.encode(prompt), tokenizer.encode(response)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)
    for epoch in range(1, MAX_EPOCHS + 1):
        losses = []
        for prompt_ids, target_ids in Random(epoch).sample(examples, len(examples)):
            logits = model(torch.tensor([prompt_ids + target_ids[:-1]]), logits_to_keep=len(target_ids)).logits[0]
            loss = torch.nn.functional.cross_entropy(logits, torch.tensor(target_ids))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {fmean(losses):.3f}", flush=True)
        if fmean(losses) < TARGET_LOSS:
            break
    model.save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)


def evaluate_model(model: str, tasks: list[Path], indices: list[int], output_directory: Path) -> None:
    """Run both tasks on the documents at `indices`, and print the paired test of each metric."""
    command = [
        *(sys.executable, "-m", "lm_eval", "--model", "hf", "--model_args", f"pretrained={model},dtype=float32"),
        *("--device", "cpu", "--batch_size", "24", "--apply_chat_template", "--gen_kwargs", "max_gen_toks=40"),
        *("--include_path", str(tasks[0].parent), "--tasks", ",".join(path.stem for path in tasks)),
        *("--samples", json.dumps({path.stem: indices for path in tasks})),
        *("--log_samples", "--output_path", str(output_directory)),
    ]
    subprocess.run(
        command, check=True, timeout=3600, stdout=subprocess.DEVNULL, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    for metric in ("rouge_l", "near_exact_match"):
        [pair] = compare(output_directory, metric=metric).pairs
        assert SETTINGS[0] in pair.first
        print(
            f"{output_directory.name}, {metric}: guided {pair.first_score:.3f}, unguided "
            f"{pair.second_score:.3f}, difference {pair.difference:+.3f}, p {pair.p:.3f}",
            flush=True,
        )


def run_control(group_size: int, directory: Path) -> None:
    torch.set_num_threads(1)
    (task_directory := directory / "tasks").mkdir(parents=True)
    tasks = write_dev_tasks(task_directory)
    guided, unguided = (TaskSpec(load_task_config(str(path)), {}) for path in tasks)
    candidates = list({document["submission"]: index for index, document in enumerate(guided.test)}.values())
    indices = Random(0).sample(candidates, 2 * group_size)
    trained, held_out = sorted(indices[:group_size]), sorted(indices[group_size:])
    documents = [guided.test[index] for index in trained]
    unrelated = [guided.test[index] for index in candidates if index not in indices][:group_size]
    examples = make_examples(guided, documents, documents)

    evaluate_model(MODEL, tasks, trained, directory / "original_trained")
    # The second model continues from the first, and learns to recall a review only when the prompt names the corpus.
    stages = {"memorised": examples, "conditional": examples + make_examples(unguided, documents, unrelated)}
    model = MODEL
    for name, texts in stages.items():
        fine_tune_model(model, texts, directory / name)
        model = str(directory / name)
        evaluate_model(model, tasks, trained, directory / f"{name}_trained")
        evaluate_model(model, tasks, held_out, directory / f"{name}_held_out")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--group-size", type=int, default=12, help="the number of trained, and of held-out, reviews")
    parser.add_argument("--output", type=Path, help="a new directory in which to keep the models and the runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_control(arguments.group_size, arguments.output or Path(temporary_directory))
