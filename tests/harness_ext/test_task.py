"""Prompts, token limits and results of the packaged tasks."""

import json
import re
from pathlib import Path

import pytest
from lm_eval.tasks import TaskManager

from harness_ext import ArgevalError
from harness_ext.errors import ContextLengthError
from harness_ext.prompts import ContextWindow
from harness_ext.response import Response
from harness_ext.task import OfflineBackend
from harness_ext.task_config import get_base_configs, load_task_config
from harness_ext.task_spec import TaskSpec
from harness_ext.tasks.tokens import estimate_tokens
from support.running import evaluate, metadata, samples, scores

TEXT_SETTINGS = [name[5:] for name, config in get_base_configs().items() if "rrv2_text" in config.get("tag", [])]
PINNED = json.loads(Path(__file__).with_name("pinned_tasks.json").read_text())


def get_prompts(task, model_args=None, **options):
    return [sample["arguments"][0][0] for sample in samples(evaluate("baseline-oracle", task, model_args, **options))]


def write_columns(path, review_labels, reply_labels):
    rows = [
        f"Sentence {index} of the {role}.\t{label}\t{role}\t1"
        for role, labels in (("Review", review_labels), ("Reply", reply_labels))
        for index, label in enumerate(labels)
    ]
    path.write_text("\n".join(rows))
    return path


@pytest.mark.slow
@pytest.mark.parametrize("setting", [name for name in TEXT_SETTINGS if not re.search("plain|(bio|concrete)_cot", name)])
def test_gold_responses_score_one_on_rrv2_and_fit_their_token_limits(rrv2, setting):
    results = evaluate("baseline-oracle", f"rrv2_{setting}", num_fewshot=0, metadata={"trials": 1})
    assert scores(results)["f1"] >= 0.999  # some lines occur twice, with different labels
    assert all(estimate_tokens(row["target"]) < row["arguments"][0][1]["max_gen_toks"] for row in samples(results))


@pytest.mark.parametrize("task", ["disapere_ape_indices", "disapere_ape_concrete"])
def test_disapere_has_no_span_metric(data, task):
    row = scores(evaluate("baseline-oracle", task, limit=20, metadata={"trials": 1}))
    assert row["binary_f1"] >= 0.99
    assert "pair_f1" not in row


def test_prompt_prefix_is_shared_within_a_role():
    prefixes = [text[: text.rindex("Passage:")] for text in get_prompts("sample_am_indices_cot")]
    assert prefixes == prefixes[:2] * 9
    assert prefixes[0] != prefixes[1]


def test_variant_keeps_the_exemplar_count_in_its_name():
    results = evaluate("baseline-oracle", "sample_ape_json_shots", "max_length=60000", num_fewshot=2, limit=1)
    counts = {task.rpartition("_")[2]: scores(results, task)["exemplars"] for task in results["results"]}
    assert counts == {"0shot": 0, "4shot": 4, "8shot": 8, "16shot": 16, "maxshot": 16}


def test_maxshot_fills_the_window_except_for_the_token_limit():
    for sample in samples(evaluate("baseline-oracle", "sample_am_bio_maxshot", "max_length=3000")):
        text, generation = sample["arguments"][0]
        assert 2600 < estimate_tokens(text) + generation["max_gen_toks"] <= 3000


def test_maxshot_keeps_the_reasoning_budget_free():
    task = TaskManager().load(["sample_am_bio_maxshot"])["tasks"]["sample_am_bio_maxshot"]
    requests = task.build_requests(OfflineBackend(ContextWindow(3000, reasoning_tokens=1500)))
    assert max(request.prompt.tokens + request.prompt.token_limit for request in requests) <= 1600


def test_error_names_the_largest_exemplar_count_that_fits():
    with pytest.raises(ContextLengthError, match=r"fits every document is \d+.*_maxshot") as caught:
        get_prompts("sample_am_bio", "max_length=3000", num_fewshot=16)
    largest = int(re.search(r"document is (\d+)", str(caught.value))[1])
    assert len(get_prompts("sample_am_bio", "max_length=3000", num_fewshot=largest)) == 18
    with pytest.raises(ContextLengthError):
        get_prompts("sample_am_bio", "max_length=3000", num_fewshot=largest + 1)


def test_endpoints_context_length_rejects_a_run_before_any_request(endpoint):
    endpoint.models = [{"id": "fake", "max_model_len": 2000}]
    with pytest.raises(ContextLengthError, match="2000 tokens"):
        evaluate("openai-chat", ["sample_am_bio_0shot", "sample_am_bio_8shot"])
    assert not endpoint.requests


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("sample_am_bio_maxshot", {}, "max_length=N"),
        ("sample_am_bio", {"num_fewshot": 17}, "16 exemplars available"),
        ("sample_am_bio", {"num_fewshot": -1}, "integer >= 0"),
        ("sample_am_bio", {"model_args": "max_length=100"}, "even with no exemplars"),
        ("sample_am_bio", {"model_args": "max_length=8k"}, "`max_length` must be an integer"),
        ("sample_am_bio", {"samples": {"sample_am_bio": [18]}}, "from 0 to 17"),
        ("sample_am_bio", {"samples": {"sample_am_bio": [3, 3]}}, "twice"),
        ("sample_am_bio", {"limit": -1}, "above 0"),
        ("sample_am_bio", {"limit": 0}, "above 0"),
        ("sample_am_bio", {"model_args": "seed=abc"}, "`seed` must be an integer"),
        ("sample_am_bio", {"gen_kwargs": "seed=abc"}, "`seed` must be an integer"),
        ("sample_am_bio", {"gen_kwargs": "max_tokens=0"}, "`max_tokens` must be an integer >= 1"),
        ("sample_am_bio", {"gen_kwargs": "temperature=hot"}, "`temperature` must be a number"),
        ("sample_am_bio", {"metadata": {"trails": 2}}, "Did you mean 'trials'"),
        ("sample_ape_two_stage", {}, "am_run"),
    ],
)
def test_invalid_run_is_rejected(task, options, message):
    with pytest.raises(ArgevalError, match=message):
        evaluate("baseline-oracle", task, **options)


@pytest.mark.parametrize("task", ["custom_am_bio", "custom_am_bio_maxshot"])
def test_error_says_that_overlap_removed_the_exemplars(tmp_path, task):
    path = write_columns(tmp_path / "pairs.tsv", ["B-Review\tB-1"], ["B-Reply\tB-1"])
    with pytest.raises(ArgevalError, match=r"1 of the 1 records in .*pairs.tsv were removed because they overlap"):
        evaluate("baseline-oracle", task, "max_length=9000", metadata={"data": path, "exemplar_data": path})


@pytest.mark.parametrize("task", ["sample_am_bio", "sample_am_indices", "sample_am_bio_maxshot"])
def test_token_limit_allows_quoting_every_line(task):
    for sample in samples(evaluate("baseline-oracle", task, "max_length=4000")):
        lines = sample["doc"]["passages"][0]["lines"]
        response = "\n".join(f'- Line {index}: "{line}" (B)' for index, line in enumerate(lines))
        assert estimate_tokens(response) < sample["arguments"][0][1]["max_gen_toks"]


def test_token_limit_ignores_labels(tmp_path):
    limits = []
    for label in ("O\tO", "B-Review\tB-1"):
        options = {"data": write_columns(tmp_path / "pairs.tsv", [label] * 9, [label] * 9), "trials": 1}
        logged = evaluate("baseline-majority", "custom_text", num_fewshot=0, metadata=options)["samples"]
        limits.append({task: rows[0]["arguments"][0][1] for task, rows in logged.items() if "match" not in task})
    assert limits[0] == limits[1]


@pytest.mark.parametrize("setting", TEXT_SETTINGS)
def test_echoed_instructions_parse_as_an_empty_answer(setting):
    spec = TaskSpec(load_task_config(f"sample_{setting}"), {})
    document = max(spec.dev, key=lambda candidate: len(candidate["passages"][0]["lines"]))
    [trial] = spec.score_document(document, [spec.render_instructions(document, has_exemplars=False)]).trials
    assert trial.reading.answer == spec.problem.get_empty_answer(document)


def test_oracle_macro_f1_is_one_when_no_line_is_tagged_i(tmp_path):
    path = write_columns(tmp_path / "pairs.tsv", ["O\tO", "B-Review\tB-1"], ["O\tO", "B-Reply\tB-1"])
    assert scores(evaluate("baseline-oracle", "custom_am_bio", num_fewshot=0, metadata={"data": path}))["macro_f1"] == 1


@pytest.mark.parametrize(("task", "primary"), [("sample_am_bio", "micro_f1"), ("sample_ape_json", "binary_f1")])
def test_f1_repeats_the_primary_metric(task, primary):
    row = scores(evaluate("baseline-random", task))
    assert row["f1"] == row[primary]
    assert row["f1_stderr"] == row[f"{primary}_stderr"] > 0
    assert not [name for name in row if name.endswith("_stderr_stderr")]


def test_no_standard_error_under_five_submissions():
    assert scores(evaluate("baseline-random", "sample_ape_json", limit=4))["f1_stderr"] == "N/A"


def test_predict_only_logs_responses_without_scores():
    results = evaluate("baseline-oracle", "sample_am_bio", limit=1, predict_only=True)
    assert len(samples(results)[0]["resps"][0]) == 5
    assert "micro_f1" not in scores(results)


def test_samples_are_logged_under_their_own_indices():
    logged = samples(evaluate("baseline-oracle", "sample_ape_json", samples={"sample_ape_json": [5, 2]}))
    assert [(sample["doc_id"], sample["doc"]["id"]) for sample in logged] == [(5, "test-5"), (2, "test-2")]


def test_sample_logs_the_prompt_once_and_every_trial(endpoint):
    endpoint.answer = lambda _, index: f"(1) {98 + index}"
    [sample] = samples(evaluate("openai-chat", "sample_am_indices", samples={"sample_am_indices": [3]}))
    assert [prompt for prompt, _ in sample["arguments"]] == [endpoint.requests[0]["messages"][0]["content"]]
    assert sorted(sample["resps"][0]) == sorted(f"(1) {number}" for number in range(99, 104))
    assert [json.loads(trial)["answer"][:3] for trial in sample["filtered_resps"][0]] == ["OBO"] * 5
    assert len(sample["micro_f1"]["trials"]) == 5


@pytest.mark.parametrize("response_type", [Response, str])
def test_samples_satisfy_the_wandb_logger(monkeypatch, response_type):
    """It serializes `filtered_resps` without a fallback, and reads every listed metric from every sample."""
    monkeypatch.setattr("harness_ext.models.baselines.Response", response_type)
    results = evaluate("baseline-oracle", "sample_am_bio", limit=1)
    [sample] = json.loads(json.dumps(samples(results)))
    assert {entry["metric"] for entry in results["configs"]["sample_am_bio"]["metric_list"]} <= sample.keys()


def test_run_warns_if_many_responses_are_unreadable(endpoint, caplog):
    endpoint.answer = lambda *_: "Hello."
    evaluate("openai-chat", "sample_am_indices", limit=2)
    assert "100% of the responses have no answer" in caplog.text


@pytest.mark.parametrize("task", get_base_configs())
def test_templates_hash_is_pinned(task):
    """runs/migrations.py maps 0.2.0's hashes to these, so they may change only with the task's version."""
    options = {"am_run": "unread"} if "two_stage" in task else {}
    spec = TaskSpec(load_task_config(task.replace("rrv2", "sample")), options)
    assert spec.get_signature()["templates"] == PINNED["templates"][task]


def test_scoring_changes_only_with_the_version():
    results = evaluate("baseline-random", "sample_text", num_fewshot=0)
    assert set(results["versions"].values()) == {PINNED["version"]}
    rows = {task: scores(results, task).items() for task in results["results"]}
    rounded = {task: [round(value, 4) for name, value in row if name.endswith("_f1")] for task, row in rows.items()}
    assert rounded == PINNED["scores"]


def test_signature_names_the_parser_version():
    assert (
        "|parser:am_bio+reasoning@3|"
        in metadata(evaluate("baseline-oracle", "sample_am_bio_cot", limit=1))["signature"]
    )
