"""The task options, and --limit as a stratified sample."""

import json
from collections import Counter

import jsonschema
import pytest

from harness_ext import ArgevalError, prompt
from harness_ext.cli import main
from harness_ext.corpora.sample import SAMPLE
from harness_ext.metrics.scores import VARIANT_COUNT
from harness_ext.runs.signature import parse_signature
from harness_ext.task_config import get_base_configs, load_task_config
from harness_ext.task_spec import TaskSpec, get_stratified_order
from support.running import evaluate, metadata, samples, scores


def load_spec(task, **options):
    return TaskSpec(load_task_config(task), options)


def get_ids(documents):
    return [document["id"] for document in documents]


def get_signature(results):
    return parse_signature(metadata(results)["signature"])


def get_sampled_ids(task, limit):
    return {sample["doc"]["id"] for sample in samples(evaluate("baseline-oracle", task, limit=limit))}


def test_larger_limit_contains_a_smaller_one():
    assert get_sampled_ids("sample_ape_json", 2) < get_sampled_ids("sample_ape_json", 4)


def test_am_sample_covers_the_pairs_of_the_ape_sample():
    expected = {f"{pair}-{role}" for pair in get_sampled_ids("sample_ape_json", 4) for role in ("review", "reply")}
    assert get_sampled_ids("sample_am_json", 8) == expected


def test_sample_is_spread_over_submissions(rrv2):
    spec = load_spec("rrv2_am_indices")
    assert len({spec.test[index]["submission"] for index in spec.get_sample_indices(100)}) == 50


def test_sample_is_proportional_to_submission_size():
    pairs = [{"id": f"{name}-{i}", "submission": str(name)} for name in range(600) for i in range(9 if name % 2 else 1)]
    from_small = sum(int(pair["submission"]) % 2 == 0 for pair in get_stratified_order(pairs)[:600])
    assert from_small == pytest.approx(60, abs=15)


def test_random_exemplars_follow_the_seed_and_come_from_different_submissions(rrv2):
    specs = [load_spec("rrv2_am_bio", exemplar_choice="random", exemplar_seed=seed) for seed in (0, 0, 1)]
    first, repeated, other = (spec.get_exemplars(spec.test[1])[:16] for spec in specs)
    assert get_ids(first) == get_ids(repeated) != get_ids(other)
    assert len({exemplar["submission"] for exemplar in first}) == 16


def test_nearest_exemplar_shares_the_documents_words():
    twin = SAMPLE.dev()[7]
    passages = [passage | {"lines": [f"{line} Indeed." for line in passage["lines"]]} for passage in twin["passages"]]
    data = [twin | {"id": "mine", "submission": "mine", "passages": passages}]
    shown = prompt("custom_ape_json", num_fewshot=1, data=data, exemplar_data="sample", exemplar_choice="nearest")
    assert shown.text.count(twin["passages"][0]["lines"][0]) == 2


def test_exemplar_data_replaces_the_dev_split(rrv2):
    results = evaluate("baseline-oracle", "rrv2_am_bio", limit=1, metadata={"exemplar_data": "sample"})
    expected = get_signature(evaluate("baseline-oracle", "sample_am_bio", limit=1))["exemplars"]
    assert SAMPLE.dev()[0]["passages"][0]["lines"][0] in samples(results)[0]["arguments"][0][0]
    assert get_signature(results)["exemplars"] == expected


@pytest.mark.parametrize("task", ["sample_am_indices", "sample_ape_indices"])
def test_wordings_differ_only_in_the_instructions(task):
    parts = [prompt(task, wording=wording).text.partition("A passage has") for wording in range(1, 6)]
    assert len({instructions for instructions, _, _ in parts}) == 5
    assert len({rest for _, _, rest in parts}) == 1


@pytest.mark.parametrize(
    "task",
    [
        name
        for name, base in get_base_configs().items()
        if "rrv2_text" in base.get("tag", []) and "inputs" not in base["metadata"]
    ],
)
def test_paragraphs_add_only_empty_lines(task):
    specs = [load_spec(task.replace("rrv2", "sample"), paragraphs=flag) for flag in (False, True)]
    document = specs[0].test[0]
    before, after = (spec.templates.render_question(document).split("\n") for spec in specs)
    assert list(filter(None, before)) == list(filter(None, after))
    assert len(after) - len(before) == sum(len(set(side["paragraphs"]) - {0}) for side in document["passages"]) > 0


@pytest.mark.parametrize(("options", "expected"), [({}, True), ({"paragraphs": False}, False)])
def test_trained_baseline_sees_paragraphs_by_default(monkeypatch, options, expected):
    has_paragraphs = []

    class Miner:
        def tag(self, passages):
            has_paragraphs.append(any(passage["paragraphs"] for passage in passages))
            return [passage["tags"] for passage in passages]

    monkeypatch.setattr("harness_ext.models.supervised.load_miner", lambda data: Miner())
    results = evaluate("baseline-trained", "sample_am_bio", metadata=options)
    assert has_paragraphs == [expected]
    assert ("paragraphs" in get_signature(results)) == expected


def test_vary_gives_a_submission_the_same_variant_in_every_task(rrv2):
    am, ape = (load_spec(task, vary=True) for task in ("rrv2_am_bio", "rrv2_ape_json"))
    variants = {(document["submission"], document["variant"]) for document in am.test + ape.test}
    assert set(Counter(variant for _, variant in variants).values()) == {125 / VARIANT_COUNT}
    documents = {document["variant"]: document for document in ape.test}.values()
    assert len({ape.render_instructions(document, True) for document in documents}) == 5
    assert len({tuple(get_ids(ape.get_exemplars(document)[:4])) for document in documents}) == VARIANT_COUNT


def test_vary_is_recorded_in_the_signature_and_the_counts():
    results = evaluate("baseline-oracle", "sample_ape_indices", metadata={"vary": True, "exemplar_seed": 3})
    assert {"vary": "true", "exemplar_seed": "3"}.items() <= get_signature(results).items()
    assert all(sample["binary_f1"]["variant"] == sample["doc"]["variant"] for sample in samples(results))


@pytest.mark.parametrize(("task", "key"), [("sample_am_json", "arguments"), ("sample_ape_json", "pairs")])
def test_schema_is_sent_and_fits_the_gold_responses(endpoint, task, key):
    endpoint.answer = lambda *_: json.dumps({key: []})
    results = evaluate("openai-chat", task, metadata={"schema": True, "trials": 1})
    for sample in samples(results):
        jsonschema.validate(
            json.loads(sample["target"]), endpoint.requests[0]["response_format"]["json_schema"]["schema"]
        )
    assert get_signature(results)["schema"] == "true"
    assert scores(results)["unreadable"] == 0


@pytest.mark.parametrize(("parsing", "unreadable", "field"), [("tolerant", 0, None), ("strict", 1, "strict")])
def test_parsing_selects_the_level(endpoint, parsing, unreadable, field):
    endpoint.answer = lambda *_: "- lines 1 to 2"
    results = evaluate("openai-chat", "sample_am_indices", limit=1, metadata={"parsing": parsing})
    assert scores(results)["unreadable"] == unreadable
    assert get_signature(results).get("parsing") == field


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("sample_am_bio", {"schema": True}, "needs a JSON task"),
        ("sample_am_bio", {"data": "mine.tsv"}, "needs a custom_ task"),
        ("sample_am_bio", {"amr_beams": 2}, "needs an AMR task"),
        ("sample_am_bio", {"am_run": "somewhere"}, "needs a two_stage task"),
        ("sample_am_bio", {"exemplar_seed": 2}, "exemplar_choice: random"),
        ("sample_am_bio_0shot", {"exemplar_choice": "nearest"}, "needs exemplars"),
        ("sample_ape_match", {"paragraphs": True}, "line by line"),
        ("sample_am_bio", {"vary": True, "wording": 2}, "Remove `wording` or `vary`"),
        ("sample_am_bio", {"wording": 6}, "one of 1, 2, 3, 4, 5"),
        ("sample_am_bio", {"paragraphs": "sometimes"}, "one of false, true"),
        ("sample_am_bio", {"parsing": "loose"}, "one of tolerant, strict"),
        ("sample_am_bio", {"exemplar_selection": "random"}, "Did you mean 'exemplar_"),
        ("sample_am_bio", {"shuffle": True}, "Unknown metadata key"),
    ],
)
def test_inapplicable_option_is_rejected_before_any_request(endpoint, task, options, message):
    with pytest.raises(ArgevalError, match=message):
        evaluate("openai-chat", task, metadata=options)
    assert not endpoint.requests


def test_option_is_recorded_only_where_it_applies():
    results = evaluate("baseline-oracle", ["sample_am_bio", "sample_am_json"], limit=1, metadata={"schema": "TRUE"})
    assert [config["metadata"]["options"] for config in results["configs"].values()] == [{}, {"schema": True}]


def test_prompt_command_prints_what_a_run_sends(capsys):
    [sample] = samples(evaluate("baseline-oracle", "sample_am_bio", num_fewshot=2, samples={"sample_am_bio": [3]}))
    [(text, generation)] = sample["arguments"]
    main(["prompt", "sample_am_bio", "test-1-reply", "--num_fewshot", "2"])
    printed = capsys.readouterr().out
    assert printed.startswith(f"{text}\n\n--- Gold answer for test-1-reply ---\n{sample['target']}\n")
    assert printed.endswith(f"limit on a response: {generation['max_gen_toks']}\n")


def test_prompt_command_suggests_a_document_id():
    with pytest.raises(ArgevalError, match="Did you mean 'test-1-reply'"):
        prompt("sample_am_bio", "test-1-replies")
