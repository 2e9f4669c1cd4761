"""The Batch API: limits, resubmission and reattachment."""

import pytest

from harness_ext import ArgevalError
from harness_ext.models.openai_chat import OpenAIChat, batch
from support.chat import make_requests
from support.endpoint import make_error
from support.running import evaluate, gold_answers, run, scores, start, succeeded, wait_until

TASK = "sample_am_bio"


@pytest.fixture(autouse=True)
def no_polling_delay(monkeypatch):
    monkeypatch.setattr(batch, "MAX_POLL_SECONDS", 0.01)


def interrupt_after_submission(monkeypatch, tasks):
    with monkeypatch.context() as patch:
        patch.setattr("openai.resources.batches.Batches.retrieve", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            evaluate("openai-chat", tasks, "batch=true")


def get_batch_sizes(endpoint):
    return [endpoint.get_batch_size(created) for created in endpoint.batches.values()]


def test_batches_cost_half_and_split_at_the_limits(endpoint, monkeypatch):
    monkeypatch.setattr(batch, "MAX_REQUESTS", 10)
    endpoint.answer = gold_answers(TASK)
    endpoint.edit = lambda completion, _: completion["usage"].update(prompt_tokens=10_000)
    results = evaluate("openai-chat", TASK, "batch=true,input_price=100,output_price=0")
    assert scores(results)["micro_f1"] == 1
    assert len(endpoint.requests) == 1
    assert get_batch_sizes(endpoint) == [10, 7]
    assert results["config"]["usage"]["dollars"] == pytest.approx(1 + 17 / 2)


def test_batches_split_by_size(endpoint, monkeypatch):
    monkeypatch.setattr(batch, "MAX_BYTES", 50_000)
    evaluate("openai-chat", TASK, "batch=true")
    assert len(endpoint.batches) > 1
    assert all(len(endpoint.files[created["input_file_id"]]) <= 50_000 for created in endpoint.batches.values())


def test_only_what_failed_or_expired_is_submitted_again(endpoint):
    faults = {
        3: {"response": None, "error": {"code": "batch_expired"}},
        5: {"response": {"status_code": 500, "body": {}}},
    }
    endpoint.batch_fault = lambda _, index: faults.get(index)
    evaluate("openai-chat", TASK, "batch=true")
    assert get_batch_sizes(endpoint) == [17, 2]
    assert endpoint.choice_count == 90


def test_requests_that_always_fail_give_no_score(endpoint):
    endpoint.batch_fault = lambda _, index: None if index else {"response": {"status_code": 500, "body": {}}}
    with pytest.raises(ArgevalError, match="No score.*85 of 90"):
        evaluate("openai-chat", TASK, "batch=true")


def test_a_batch_whose_creation_response_was_lost_is_not_created_twice(endpoint):
    endpoint.fault = lambda body, _: make_error(502, "Bad gateway") if "input_file_id" in body else None
    evaluate("openai-chat", TASK, "batch=true")
    assert len(endpoint.batches) == 1
    assert endpoint.choice_count == 90


def test_max_cost_holds_for_batches(endpoint):
    with pytest.raises(ArgevalError, match="max_cost"):
        evaluate("openai-chat", TASK, "batch=true,input_price=1000,output_price=0,max_cost=6")
    assert 0 < endpoint.prompt_tokens <= 6000


@pytest.mark.parametrize("rejects_immediately", [False, True])
def test_a_queue_limit_makes_batches_smaller_or_is_named(endpoint, rejects_immediately):
    endpoint.queue_limit, endpoint.rejects_immediately = 9, rejects_immediately
    evaluate("openai-chat", TASK, "batch=true")
    assert endpoint.choice_count == 90
    endpoint.queue_limit = 0
    with pytest.raises(ArgevalError, match="No score.*Too many enqueued tokens"):
        evaluate("openai-chat", TASK, "batch=true,reuse=false", limit=3)


def test_on_azure_no_request_is_online_and_a_reasoning_model_needs_one_batch(endpoint):
    endpoint.answer, endpoint.reasoning = gold_answers(TASK), "Hm. " * 999
    results = evaluate("openai-chat", TASK, f"batch=true,model=mine,api_key=k,azure_endpoint={endpoint.root}")
    assert scores(results)["micro_f1"] == 1
    assert get_batch_sizes(endpoint) == [18]
    assert endpoint.requests == []


def test_n_is_tried_online_even_after_the_reasoning_test_of_maxshot(endpoint):
    endpoint.supports_n = False
    evaluate("openai-chat", f"{TASK}_maxshot", "batch=true,max_length=3000", limit=3)
    assert get_batch_sizes(endpoint) == [10]


def test_a_refused_document_needs_no_second_batch(endpoint):
    refusal = {"response": {"status_code": 400, "body": {"error": {"message": "Not this one"}}}}
    endpoint.batch_fault = lambda _, index: refusal if index == 3 else None
    assert [*evaluate("openai-chat", TASK, "batch=true")["config"]["refused"].values()] == ["400: Not this one"]
    assert get_batch_sizes(endpoint) == [17]


def test_an_open_batch_survives_a_change_to_the_task_list(endpoint, monkeypatch):
    interrupt_after_submission(monkeypatch, [TASK, "sample_am_json"])
    for task in (TASK, "sample_am_json"):
        evaluate("openai-chat", task, "batch=true")
    assert len(endpoint.batches) == 1
    assert endpoint.choice_count == 180


@pytest.mark.slow
def test_a_restart_reattaches(endpoint):
    command = ("lm_eval", "--model", "openai-chat", "--tasks", TASK, "--model_args", "batch=true")
    endpoint.holds_batches = True
    process = start(*command)
    wait_until(lambda: endpoint.batches)
    process.kill()
    process.communicate(timeout=60)
    endpoint.holds_batches = False
    assert "micro_f1" in succeeded(run(*command))
    assert len(endpoint.batches) == 1
    assert endpoint.choice_count == 90


def test_a_reattached_batch_records_what_it_was_sent_with(endpoint, monkeypatch):
    endpoint.fault = lambda body, _: make_error(400, "Unsupported: temperature") if "temperature" in body else None
    interrupt_after_submission(monkeypatch, TASK)
    assert evaluate("openai-chat", TASK, "batch=true")["config"]["parameters"]["temperature"] is None
    assert len(endpoint.batches) == 1
    assert endpoint.choice_count == 90


def test_batch_files_expire(endpoint):
    evaluate("openai-chat", TASK, "batch=true", limit=2)
    assert endpoint.file_expiries == ["2592000"]
    assert endpoint.batches["batch-0"]["output_expires_after"] == {"anchor": "created_at", "seconds": 2592000}


def test_all_results_are_stored_when_refusals_stop_the_run(endpoint):
    refusal = {"response": {"status_code": 400, "body": {"error": {"code": "content_filter"}}}}
    endpoint.batch_fault = lambda _, index: refusal if index < 4 else None
    with pytest.raises(ArgevalError, match="refused"):
        evaluate("openai-chat", TASK, "batch=true")
    evaluate("openai-chat", TASK)
    assert endpoint.choice_count == 90


@pytest.mark.parametrize("queue_limit", [None, 5])
def test_batches_are_submitted_together_and_collected_later(endpoint, queue_limit):
    endpoint.queue_limit, endpoint.rejects_immediately = queue_limit, True
    cells, lm = [make_requests(5, task=task) for task in "AB"], OpenAIChat(batch=True)
    for requests in cells * 2:
        lm.submit(requests)
    assert [created["status"] for created in endpoint.batches.values()] == ["in_progress"] * (1 if queue_limit else 2)
    for requests in reversed(cells):
        assert all(OpenAIChat(batch=True).generate_until(requests))
    assert endpoint.choice_count == 30
