"""Smatch of the CTranslate2 engines against amrlib's own `parse_sents`, on held-out gold graphs.

    python -m benchmarks.amr_smatch GOLD.txt FOLDER

If FOLDER does not exist, t5-small is first tuned into it on the graphs that are not held out.
"""

import argparse
import json
import os
import random
import time
from functools import cache
from operator import eq
from pathlib import Path
from tempfile import TemporaryDirectory

import amrlib
import numpy as np
import penman
import smatch
import torch
from amrlib.models.parse_xfm.penman_serializer import PenmanSerializer
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, get_linear_schedule_with_warmup

from harness_ext.amr import prepare
from harness_ext.amr.store import normalize_graph

BASE_MODEL = "google-t5/t5-small"
HELD_OUT = 300
MAX_WORDS = 16  # what t5-small can learn in minutes on a CPU
EPOCHS = 4
BATCH_SIZE = 8
MAX_SENTENCE_TOKENS = 512
MAX_GRAPH_TOKENS = 128


def tune(graphs: list[penman.Graph], directory: Path) -> None:
    print(f"Tuning on {len(graphs)} graphs", flush=True)
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(BASE_MODEL)
    model = AutoModelForSeq2SeqLM.from_pretrained(BASE_MODEL, dropout_rate=0.0).train()
    model.shared.requires_grad_(False)
    examples = sorted(
        ((graph.metadata["snt"], PenmanSerializer(penman.encode(graph)).get_graph_string()) for graph in graphs),
        key=lambda example: len(example[1]),
    )
    batches = [examples[start : start + BATCH_SIZE] for start in range(0, len(examples), BATCH_SIZE)]
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, 20, EPOCHS * len(batches))
    for epoch in range(EPOCHS):
        for batch in random.Random(epoch).sample(batches, len(batches)):
            sentences, targets = map(list, zip(*batch, strict=True))
            inputs = tokenizer(
                sentences,
                text_target=targets,
                padding=True,
                truncation=True,
                max_length=MAX_GRAPH_TOKENS,
                return_tensors="pt",
            )
            inputs["labels"][inputs["labels"] == tokenizer.pad_token_id] = -100
            model(**inputs).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        print(f"epoch {epoch + 1} of {EPOCHS}", flush=True)
    limits = {"model_name_or_path": BASE_MODEL, "max_in_len": MAX_SENTENCE_TOKENS, "max_out_len": MAX_GRAPH_TOKENS}
    model.config.task_specific_params = {"parse_amr": limits}
    model.save_pretrained(directory)
    meta = {"inference_module": ".parse_xfm.inference", "inference_class": "Inference", "model_fn": ""}
    (directory / "amrlib_meta.json").write_text(json.dumps(meta))


@cache
def triple_counts(graph: str | None, gold: str | None) -> tuple[int, int, int]:
    """Matched, predicted and gold triples. Smatch's search is random, so equal graphs are scored once."""
    smatch.match_triple_dict.clear()
    matched, predicted, expected = smatch.get_amr_match(graph or gold, gold)
    return (matched, predicted, expected) if graph else (0, 0, expected)


def points(counts: np.ndarray) -> np.ndarray:
    """Smatch from 0 to 100, over the last axis but one."""
    matched, predicted, expected = np.moveaxis(counts.sum(axis=-2), -1, 0)
    return np.asarray(200 * matched / (predicted + expected))


def compare(directory: Path, gold: list[penman.Graph]) -> None:
    sentences = [graph.metadata["snt"] for graph in gold]
    expected = [normalize_graph(penman.encode(graph)) for graph in gold]
    resamples = np.random.default_rng(0).integers(len(gold), size=(2000, len(gold)))

    start = time.process_time()
    own = [normalize_graph(graph) for graph in amrlib.load_stog_model(str(directory)).parse_sents(sentences)]
    seconds = time.process_time() - start
    own_counts = np.array(list(map(triple_counts, own, expected, strict=True)))
    print(f"parse_sents: Smatch {points(own_counts):.2f}, {own.count(None)} failed, {seconds:.0f} CPU s")

    for engine in ("float32", "int8"):
        start = time.process_time()
        prepared, _ = prepare(sentences, parser=str(directory), engine=engine)
        seconds = time.process_time() - start
        graphs = [prepared[sentence] for sentence in sentences]
        counts = np.array(list(map(triple_counts, graphs, expected, strict=True)))
        low, high = np.percentile(points(counts[resamples]) - points(own_counts[resamples]), [2.5, 97.5])
        print(
            f"{engine}: Smatch {points(counts):.2f}, {graphs.count(None)} failed, {seconds:.0f} CPU s, "
            f"{sum(map(eq, graphs, own, strict=True))} of {len(gold)} graphs the same, "
            f"95% interval of the difference {low:+.2f} to {high:+.2f}"
        )


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("gold", type=Path, help="gold graphs in PENMAN notation, each with its ::snt")
    options.add_argument("directory", type=Path, help="an amrlib model directory")
    arguments = options.parse_args()
    distinct = {graph.metadata["snt"]: graph for graph in penman.load(arguments.gold)}
    graphs = [graph for sentence, graph in distinct.items() if len(sentence.split()) <= MAX_WORDS]
    random.Random(0).shuffle(graphs)
    if not arguments.directory.exists():
        tune(graphs[HELD_OUT:], arguments.directory)
    with TemporaryDirectory() as empty_cache:
        os.environ["ARGEVAL_CACHE"] = empty_cache
        compare(arguments.directory, graphs[:HELD_OUT])


if __name__ == "__main__":
    main()
