"""CPU time of the CTranslate2 engines against amrlib's own `parse_sents`, on a BART-large-sized model.

    python -m benchmarks.amr_speed GOLD.txt

The stand-in, bart-large-cnn, has the shape of the paper's parser but writes English. So each RRv2 sentence is
given the length of the gold graph of a sentence as long as itself, and on every side its beams end there.
"""

import argparse
import json
import os
import random
import time
from functools import partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import amrlib
import ctranslate2
import penman
import torch
from amrlib.models.parse_xfm.penman_serializer import PenmanSerializer
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

from harness_ext.amr import AmrParser, get_sentences
from harness_ext.amr.engines import BATCH_SIZE, Model
from harness_ext.amr.store import DEFAULT_BEAMS, Engine
from harness_ext.corpora import RRV2

STAND_IN = "facebook/bart-large-cnn"
QUANTILES = (0.25, 0.75)
ENGINES: tuple[Engine, ...] = ("float32", "int8")

Batch = dict[str, int]
"""Sentences, longest first as amrlib orders them, each with the number of tokens to write for it."""


def batches(gold: Path, tokenizer: Any) -> list[Batch]:
    """Test sentences of like length, as both sides batch them in a whole run."""
    sizes = [
        (graph.metadata["snt"], PenmanSerializer(penman.encode(graph)).get_graph_string())
        for graph in penman.load(gold)
    ]
    counts = [(len(tokenizer.tokenize(text)), len(tokenizer.tokenize(graph))) for text, graph in sizes]

    def graph_length(sentence: str) -> int:
        tokens = len(tokenizer.tokenize(sentence))
        nearest = sorted(counts, key=lambda count: abs(count[0] - tokens))[:20]
        return random.Random(sentence).choice(nearest)[1]

    ordered = sorted(set(get_sentences(RRV2.test())), key=lambda sentence: (len(sentence), sentence))
    parts = (ordered[int(quantile * len(ordered)) :][:BATCH_SIZE] for quantile in QUANTILES)
    return [{sentence: graph_length(sentence) for sentence in reversed(part)} for part in parts]


def stand_in(directory: Path) -> Path:
    """A directory laid out as amrlib's releases are, without the settings that make summaries."""
    directory.mkdir()
    (directory / "model.safetensors").symlink_to(hf_hub_download(STAND_IN, "model.safetensors"))
    limits = {"model_name_or_path": STAND_IN, "max_in_len": 1024, "max_out_len": 1024}
    config = json.loads(Path(hf_hub_download(STAND_IN, "config.json")).read_text()) | {
        "task_specific_params": {"parse_amr": limits},
        "min_length": 0,
        "length_penalty": 1.0,
        "no_repeat_ngram_size": 0,
        "forced_bos_token_id": None,
        "force_bos_token_to_be_generated": False,
    }
    (directory / "config.json").write_text(json.dumps(config))
    meta = {"inference_module": ".parse_xfm.inference", "inference_class": "Inference", "model_fn": ""}
    (directory / "amrlib_meta.json").write_text(json.dumps(meta))
    return directory


def amrlib_seconds(directory: Path, batch: Batch) -> float:
    inference = amrlib.load_stog_model(str(directory), device="cpu")
    lengths = torch.tensor(list(batch.values())).repeat_interleave(DEFAULT_BEAMS)

    def end_on_time(written: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        scores[:, inference.tokenizer.eos_token_id] = torch.where(written.shape[1] < lengths, -1e4, 1e4)
        return scores

    inference.model.generate = partial(inference.model.generate, logits_processor=[end_on_time])
    start = time.process_time()
    inference.parse_sents(list(batch))
    return time.process_time() - start


def engine_seconds(directory: Path, batch: Batch, engine: Engine, tokenizer: Any) -> float:
    translate = ctranslate2.Translator.translate_batch

    def end_on_time(translator: Any, sources: Any, _: Any, **options: Any) -> Any:
        """CTranslate2 decodes a prefix step by step, on every beam. Here any token after it is an end."""
        prefixes = [["Ġand"] * (length - 1) for length in batch.values()]
        ends = list(range(tokenizer.mask_token_id))
        results = translate(translator, sources, prefixes, end_token=ends, return_end_token=True, **options)
        assert [len(result.hypotheses[0]) for result in results] == list(batch.values())
        return results

    model = Model(directory, AmrParser("stand-in", "stand-in", DEFAULT_BEAMS, engine))
    with patch.object(ctranslate2.Translator, "translate_batch", end_on_time):
        start = time.process_time()
        model.parse_sentences(list(batch))
        return time.process_time() - start


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("gold", type=Path, help="gold graphs in PENMAN notation, each with its ::snt")
    gold = options.parse_args().gold
    torch.set_num_threads(1)
    tokenizer = AutoTokenizer.from_pretrained(STAND_IN)
    rounds = []
    with TemporaryDirectory() as scratch:
        os.environ["ARGEVAL_CACHE"] = scratch
        directory = stand_in(Path(scratch, "stand-in"))
        for batch in batches(gold, tokenizer):
            seconds = {"parse_sents": amrlib_seconds(directory, batch)}
            seconds |= {engine: engine_seconds(directory, batch, engine, tokenizer) for engine in ENGINES}
            times = ", ".join(f"{name} {value:.1f} s" for name, value in seconds.items())
            print(f"Graphs of {sorted(batch.values())} tokens: {times}", flush=True)
            rounds.append(seconds)
    means = {name: mean(seconds[name] for seconds in rounds) / BATCH_SIZE for name in rounds[0]}
    for name, value in means.items():
        print(f"{name}: {value:.2f} CPU s a sentence, {means['parse_sents'] / value:.2f} times as fast")


if __name__ == "__main__":
    main()
