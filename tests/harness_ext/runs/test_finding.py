import hashlib
import json
from dataclasses import replace
from pathlib import Path

import pytest

from harness_ext.runs.finding import find_runs, label_runs
from support.saved_runs import save_run

RELEASED = Path(__file__).parents[2] / "released" / "study"
HASH = "0123456789ab"


@pytest.fixture(scope="module")
def run():
    return find_runs(RELEASED).runs[0]


def test_a_study_of_task_version_1_has_all_its_runs():
    found = find_runs(RELEASED)
    assert [(run.model, run.corpus, run.setting, run.exemplars, run.options) for run in found.runs] == [
        ("fake", "sample", "am_indices", "0", {"trials": 2}),
        ("fake", "sample", "am_indices", "max", {"trials": 2}),
        ("baseline-random", "sample", "ape_match", "0", {"trials": 2}),
    ]
    assert found.problems == []
    assert [cell.exemplars for cell in found.oversized] == ["4"]


def test_a_run_of_task_version_1_has_its_usage_responses_and_prompts(run):
    sample = run.samples()[0]
    assert run.usage.dollars == pytest.approx(0.0597)
    assert sample.id == "test-0-review"
    assert dict(zip(sample.replies, sample.answers, strict=True)) == {"(1) 2": "OBIOOOOOO", "(3) 4\n(5)": "OOOBIBOOO"}
    hashes = [json.loads(line)["prompt_hash"] for line in run.samples_file.read_text("utf-8").splitlines()]
    assert [hashlib.sha256(saved.prompt.encode()).hexdigest() for saved in run.prompts()] == hashes


def test_a_document_has_one_identity_in_all_runs(run):
    first, second = run.samples()[:2]
    assert find_runs(RELEASED).runs[1].samples()[0].identity == first.identity != second.identity


@pytest.mark.parametrize(
    ("signature", "options", "names"),
    [
        ({"wording": "2"}, {}, ["fake", "fake (wording 2)"]),
        ({"paragraphs": "True"}, {}, ["fake", "fake (paragraphs)"]),
        ({"temperature": "0.0"}, {}, ["fake (temperature 0.8)", "fake (temperature 0.0)"]),
        ({"templates": HASH}, {"templates": "~/terse"}, ["fake", "fake (templates terse)"]),
        ({"templates": HASH}, {}, ["fake", "fake (templates revision 2)"]),
        ({"templates": HASH, "version": "2"}, {}, ["fake (version 1)", "fake (version 2)"]),
        ({"parser": "am_indices@3"}, {}, ["fake (parser 1)", "fake (parser 3)"]),
        ({"exemplars": f"0@{HASH}"}, {"exemplar_data": "a/b.txt"}, ["fake", "fake (exemplar_data b.txt)"]),
        ({"layout": f"text+system@{HASH}"}, {}, ["fake (layout text)", "fake (layout text+system)"]),
        ({"sampler": "neutral", "model": HASH, "served": "fake-1"}, {}, ["fake", "fake"]),
        ({}, {}, ["fake", "fake"]),
    ],
)
def test_two_configurations_of_a_cell_get_distinct_names(run, signature, options, names):
    runs = label_runs([run, replace(run, signature=run.signature | signature, options=run.options | options)])
    assert [own.model for own in runs] == names
    assert runs[0].label != runs[1].label


def test_two_models_of_one_name_get_distinct_names(run):
    runs = label_runs(replace(run, signature=run.signature | {"model": digest}) for digest in (HASH, HASH[::-1]))
    assert [own.model for own in runs] == ["fake", "fake (model revision 2)"]


@pytest.mark.parametrize("signature", [{}, {"temperature": "0.0"}, {"templates": HASH}])
def test_an_earlier_smaller_run_does_not_rename_a_larger_one(run, signature):
    pilot = replace(run, documents=1, date=0, signature=run.signature | signature)
    assert label_runs([pilot, run])[1].label == run.label


def test_a_variant_has_the_values_that_distinguish_configurations(run):
    runs = label_runs([run, replace(run, signature=run.signature | {"reasoning_effort": "low", "vary": "true"})])
    assert [own.variant for own in runs] == [{}, {"reasoning_effort": "low", "vary": "true"}]


@pytest.mark.parametrize("has_own_task", [True, False])
def test_a_stock_task_is_named_once_as_skipped(tmp_path, has_own_task):
    directory = save_run(tmp_path, "m", "am_bio 4", 50)
    results = json.loads((directory / "results_0.json").read_text())
    results["configs"] = (results["configs"] if has_own_task else {}) | {"gsm8k": {"metadata": {"version": 3}}}
    (directory / "results_0.json").write_text(json.dumps(results))
    (directory / "samples_gsm8k_0.jsonl").write_text("{}")
    if not has_own_task:
        (directory / "samples_sample_am_bio_0.jsonl").unlink()
    found = find_runs(tmp_path)
    assert len(found.runs) == has_own_task
    assert found.problems == [f"Skipped the tasks in {directory / 'results_0.json'} that are not argeval's: gsm8k."]
