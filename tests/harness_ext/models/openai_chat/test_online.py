"""Transport failures are retried within bounds, and are never scored."""

import asyncio
import random
import signal
import time

import pytest
from aiohttp import web

from harness_ext import ArgevalError
from harness_ext.errors import ContextLengthError
from harness_ext.models.openai_chat import OpenAIChat
from support.chat import clear_faults, evaluate_chat, make_requests
from support.endpoint import Endpoint, get_prompt, make_error
from support.running import scores, start, wait_until


def reset_connection(request):
    request.transport.abort()
    return web.Response()


async def reset_during_body(request):
    response = web.StreamResponse(headers={"Content-Length": "999"})
    await response.prepare(request)
    await response.write(b'{"choices": ')
    request.transport.abort()
    return response


async def send_endless_body(request):
    response = web.StreamResponse()
    await response.prepare(request)
    while True:
        await response.write(b" ")
        await asyncio.sleep(0.05)


FAULTS = {
    "429": lambda _: make_error(429, "Slow down", {"Retry-After": "0.01"}),
    "500": lambda _: make_error(500, "Oops"),
    "503 page": lambda _: web.Response(status=503, text="<html>Unavailable</html>"),
    "reset": reset_connection,
    "reset during the body": reset_during_body,
    "timeout": lambda _: asyncio.sleep(5),
    "endless body": send_endless_body,
    "incomplete JSON": lambda _: web.Response(text='{"choices": [{"mess', content_type="application/json"),
    "no choices": lambda _: web.json_response({"choices": []}),
    "error under 200": lambda _: make_error(200, "Upstream failed"),
    "unfinished choice": lambda _: web.json_response({"choices": [{"message": {}, "finish_reason": "error"}]}),
}


def generate(requests, **arguments):
    return OpenAIChat(check_usage=False, **arguments).generate_until(requests, disable_tqdm=True)


@pytest.mark.parametrize("fault", FAULTS)
def test_transient_faults_change_no_response(endpoint, fault):
    rng = random.Random(1)
    endpoint.answer = lambda prompt, _: prompt.partition(":")[0]
    endpoint.fault = lambda _, request: FAULTS[fault](request) if rng.random() < 0.25 else None
    assert generate(make_requests(12, 1), timeout=0.5) == [f"questions {index}" for index in range(12)]
    assert len(endpoint.requests) > 12


@pytest.mark.parametrize("fault", ["429", "500", "reset", "error under 200"])
def test_persistent_faults_stop_the_run_after_max_retries(endpoint, fault):
    endpoint.fault = lambda _, request: FAULTS[fault](request)
    with pytest.raises(ArgevalError, match="keeps failing"):
        generate(make_requests(20))
    assert len(endpoint.requests) == 9


def test_retry_after_is_obeyed(endpoint):
    times = []

    def reject_first_request(*_):
        times.append(time.monotonic())
        return make_error(429, "Wait", {"retry-after-ms": "300"}) if len(times) == 1 else None

    endpoint.fault = reject_first_request
    generate(make_requests(2))
    assert times[1] - times[0] >= 0.29


def test_a_long_retry_after_stops_the_run(endpoint):
    endpoint.fault = lambda *_: make_error(429, "Wait", {"Retry-After": "3600"})
    with pytest.raises(ArgevalError, match="wait 60 minutes"):
        generate(make_requests(2))


@pytest.mark.parametrize("index", [0, 3])
def test_a_failing_prompt_does_not_stop_the_others(endpoint, index):
    endpoint.fault = lambda body, _: make_error(500, "Not this") if f" {index}:" in get_prompt(body) else None
    with pytest.raises(ArgevalError, match=f"questions {index} failed .*Not this.* 15 of 18 responses are stored"):
        generate(make_requests(6))
    clear_faults(endpoint)
    generate(make_requests(6))
    assert endpoint.choice_count == 18


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [(401, "invalid_api_key", "OPENAI_API_KEY"), (404, "model_not_found", "model=NAME"), (402, "", "quota")],
)
def test_an_error_that_only_the_user_can_fix_is_not_retried(endpoint, status, code, expected):
    endpoint.fault = lambda *_: make_error(status, "No", code=code)
    with pytest.raises(ArgevalError, match=expected):
        generate(make_requests(5))
    assert len(endpoint.requests) == 1


def test_a_fatal_error_lets_the_requests_in_flight_finish(endpoint):
    endpoint.seconds = 0.1
    endpoint.fault = lambda *_: make_error(402, "No credit") if len(endpoint.requests) == 6 else None
    with pytest.raises(ArgevalError, match="15 of 18 responses are stored"):
        generate(make_requests(6))


def test_a_prompt_beyond_the_context_length_stops_the_run(endpoint):
    endpoint.fault = lambda *_: make_error(400, "This model's maximum context length is 512 tokens.")
    with pytest.raises(ContextLengthError, match="max_length=N"):
        evaluate_chat()


def test_the_timeout_grows_unless_the_user_has_set_it(endpoint, monkeypatch):
    monkeypatch.setattr("harness_ext.models.openai_chat.limiter.INITIAL_TIMEOUT", 0.1)
    endpoint.seconds = 0.3
    with pytest.raises(ArgevalError, match=r"timeout=0\.1 seconds"):
        generate(make_requests(1), timeout=0.1, max_retries=2)
    assert all(generate(make_requests(2)))


def test_a_server_that_queues_gets_no_more_requests_than_fit_the_timeout():
    with Endpoint(slots=1, queues=True, seconds=0.08) as endpoint:
        generate(make_requests(36), base_url=endpoint.url, timeout=2)
    assert len(endpoint.requests) == len(endpoint.served) == 36


@pytest.mark.parametrize(("arguments", "expected"), [({}, 11), ({"num_concurrent": 3}, 3)])
def test_concurrency_grows_up_to_num_concurrent(endpoint, arguments, expected):
    endpoint.seconds = 0.25
    generate(make_requests(12), **arguments)
    assert endpoint.max_in_flight == expected


def test_an_outage_gets_few_requests(endpoint):
    endpoint.fault = lambda *_: make_error(500, "Down") if len(endpoint.requests) > 10 else None
    with pytest.raises(ArgevalError, match="keeps failing.* the same command resumes"):
        generate(make_requests(500))
    # About 80 are in flight when the outage starts, and each of the retry rounds halves that number.
    assert len(endpoint.requests) < 240


def test_a_run_works_inside_an_event_loop(endpoint):
    async def run_notebook_cell():
        return evaluate_chat(limit=1)

    assert scores(asyncio.run(run_notebook_cell()))["sample_len"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("interrupt_count", [1, 2])
def test_the_first_ctrl_c_waits_for_requests_in_flight_and_the_second_aborts(endpoint, interrupt_count):
    released = []

    async def respond_when_released(body):
        while not released:
            await asyncio.sleep(0.02)
        return web.json_response(endpoint.complete(body))

    endpoint.fault = lambda body, _: respond_when_released(body) if len(endpoint.requests) > 1 else None
    arguments = "num_concurrent=4,check_usage=false"
    process = start("lm_eval", "--model", "openai-chat", "--tasks", "sample_am_indices", "--model_args", arguments)
    wait_until(lambda: len(endpoint.requests) == 5)
    process.send_signal(signal.SIGINT)
    assert any("Waiting for 4 request(s)" in line for line in process.stderr)
    if interrupt_count == 2:
        process.send_signal(signal.SIGINT)
    else:
        released.append(True)
    _, errors = process.communicate(timeout=60)
    assert process.returncode != 0
    assert "Traceback" not in errors
    assert len(endpoint.requests) == 5
    clear_faults(endpoint)
    evaluate_chat(arguments, limit=None)
    assert len(endpoint.requests) == (18 if interrupt_count == 1 else 18 + 4)
