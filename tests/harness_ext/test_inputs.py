"""Tasks that show more than text: AMR graphs, and the arguments that an AM run found."""

import json

import pytest

from harness_ext import ArgevalError, sweep
from harness_ext.amr import AmrParser, get_sentences, store
from harness_ext.corpora.sample import SAMPLE
from harness_ext.metrics.documents import get_spans
from harness_ext.runs.finding import read_am_answers
from harness_ext.task_config import load_task_config
from harness_ext.task_spec import TaskSpec
from support.running import evaluate, metadata, samples, scores


def run_oracle_am(directory, **options):
    [outcome] = sweep(models=["baseline-oracle"], tasks=["sample_am_bio"], exemplars=[0], output=directory, **options)
    return outcome.run.samples_file


@pytest.mark.parametrize("setting", ["am_amr", "am_amr_cot", "am_amr_text", "am_amr_text_cot", "ape_amr"])
def test_amr_task_uses_stored_graphs_and_counts_failures(setting):
    failed = SAMPLE.test()[0]["passages"][0]["lines"][1]
    graphs = dict.fromkeys(get_sentences(SAMPLE.test() + SAMPLE.dev()[:4]), "(t / thing)") | {failed: None}
    store.save_graphs(AmrParser("theirs", "0" * 12, 4, "amrlib"), graphs)
    results = evaluate("baseline-oracle", f"sample_{setting}", metadata={"amr_parser": "theirs", "trials": 1})
    prompt = samples(results)[0]["arguments"][0][0]
    assert scores(results)["f1"] == 1
    assert metadata(results)["amr_failures"] == 1
    assert "|amr:theirs@000000000000,beams=4,engine=amrlib" in metadata(results)["signature"]
    assert prompt.count("(n / no-graph)") == 1
    assert (failed in prompt) == ("text" in setting)


def test_missing_graphs_stop_a_run_with_their_count_and_an_alternative(endpoint, monkeypatch):
    monkeypatch.setattr("harness_ext.amr.EXTRA_MODULES", ["not_installed"])
    message = f"missing for {len(set(get_sentences(SAMPLE.test())))} of the sentences.*rrv2_text"
    with pytest.raises(ArgevalError, match=message):
        evaluate("openai-chat", ["sample_am_bio", "sample_am_amr"])
    assert not endpoint.requests
    spec = TaskSpec(load_task_config("sample_am_amr"), {})
    with pytest.raises(ArgevalError, match=message):
        spec.inputs.get_signature(spec.test)


@pytest.mark.slow
def test_amr_task_parses_only_the_sentences_that_it_shows(tmp_path):
    pytest.importorskip("amrlib")
    from support.tiny_amr_parser import train

    options = {"amr_parser": train(tmp_path / "tiny"), "amr_beams": 1}
    [sample] = samples(evaluate("baseline-oracle", "sample_am_amr", limit=1, num_fewshot=0, metadata=options))
    [parser] = store.list_parsers()
    parsed = store.load_graphs(parser, get_sentences(SAMPLE.test() + SAMPLE.dev()))
    assert parsed.keys() == set(sample["doc"]["passages"][0]["lines"])
    assert "::snt" not in sample["arguments"][0][0]


def test_two_stage_scores_one_from_a_gold_am_run(tmp_path):
    options = {"am_run": run_oracle_am(tmp_path).parent}
    assert scores(evaluate("baseline-oracle", "sample_ape_two_stage", metadata=options))["pair_f1"] == 1


def test_trial_pairs_the_arguments_of_the_same_am_trial(endpoint, tmp_path):
    [outcome] = sweep(models=["baseline-random"], tasks=["sample_am_bio"], exemplars=[0], output=tmp_path)
    path = outcome.run.samples_file
    endpoint.answer = lambda *_: "argument 0 : rebuttal 0"
    [sample] = samples(evaluate("openai-chat", "sample_ape_two_stage", limit=1, metadata={"am_run": path}))
    sides = [read_am_answers(path)[f"{sample['doc']['id']}-{role}"][1] for role in ("review", "reply")]
    expected = [[[get_spans(review)[0], get_spans(reply)[0]]] for review, reply in zip(*sides, strict=True)]
    assert [json.loads(trial)["answer"] for [trial] in sample["filtered_resps"]] == expected
    assert len({prompt for prompt, _ in sample["arguments"]}) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [({"samples": [0, 1, 2]}, "lacks test-1-reply"), ({"metadata": {"trials": 2}}, "2 trials, not 5")],
)
def test_incomplete_am_run_is_rejected(tmp_path, options, message):
    with pytest.raises(ArgevalError, match=message):
        evaluate("baseline-oracle", "sample_ape_two_stage", metadata={"am_run": run_oracle_am(tmp_path, **options)})
