"""Graphs that version 0.1 stored: stand-ins for the sample's first pair, of which one parse failed."""

import shutil
from pathlib import Path

import pytest

from harness_ext.amr import import_graphs
from harness_ext.files import get_cache_directory
from support.running import evaluate, metadata, samples

RELEASED = Path(__file__).parents[2] / "released" / "amr"


@pytest.mark.parametrize("stored", ["graphs-v1.sqlite", "graphs.jsonl"])
def test_a_cache_or_an_export_gives_a_task_all_its_graphs(stored):
    if stored.endswith(".jsonl"):
        import_graphs(RELEASED / stored)
    else:
        shutil.copy(RELEASED / stored, get_cache_directory("amr"))
    options = {"num_fewshot": 0, "samples": {"sample_ape_amr": [0]}, "metadata": {"amr_parser": "stand-in"}}
    results = evaluate("baseline-oracle", "sample_ape_amr", **options)
    assert (metadata(results)["amr_sentences"], metadata(results)["amr_failures"]) == (17, 1)
    assert ":quant 16" in samples(results)[0]["arguments"][0][0]
