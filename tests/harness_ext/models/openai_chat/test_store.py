"""No response is lost or requested twice, and none is used for another model, prompt or sampler."""

import errno
import shutil
from dataclasses import replace
from io import FileIO
from pathlib import Path

import pytest

from harness_ext import ArgevalError
from harness_ext.files import hash_texts
from harness_ext.models.openai_chat import OpenAIChat, model
from harness_ext.models.store import IdentityError, ResponseStore
from harness_ext.models.validation import find_missing_prompts
from support.chat import clear_faults, evaluate_chat, exhaust_quota_after, get_responses, get_signature, make_requests
from support.endpoint import Endpoint
from support.running import scores

RELEASED = Path(__file__).parents[3] / "released/replies"


def generate(requests, study=None, **arguments):
    lm = OpenAIChat(**{"check_usage": False} | arguments)
    if study:
        lm.use_store(study)
    return lm.generate_until(requests, disable_tqdm=True)


@pytest.fixture(params=["cache", "study"])
def study(request, tmp_path):
    return tmp_path / "study" if request.param == "study" else None


def test_a_repeated_run_reuses_its_responses_and_says_how_many(endpoint, caplog):
    caplog.set_level("INFO")
    first, second = evaluate_chat(limit=2), evaluate_chat(limit=2)
    assert endpoint.choice_count == 10
    assert get_responses(second) == get_responses(first)
    assert get_signature(second) == get_signature(first)
    assert second["config"]["usage"] == first["config"]["usage"]
    assert "Reusing 10 of 10 responses" in caplog.text


def test_only_added_prompts_and_trials_are_requested(endpoint, study):
    first = generate(make_requests(2, 2), study)
    assert set(generate(make_requests(3, 4), study, timeout=5, reasoning_tokens=7)) > set(first)
    assert generate(make_requests(1, 1), study) == first[:1]
    assert endpoint.choice_count == 12


def test_reuse_false_requests_new_responses_which_later_runs_reuse(endpoint, study):
    old, new = generate(make_requests(2), study), generate(make_requests(2), study, reuse=False)
    assert set(old).isdisjoint(new)
    assert generate(make_requests(2), study) == new


def test_a_study_with_reuse_false_resumes(endpoint, tmp_path):
    for prompt_count in (2, 3):
        generate(make_requests(prompt_count), tmp_path, reuse=False)
    assert endpoint.choice_count == 9


def test_a_study_copies_responses_from_the_cache(endpoint, tmp_path):
    expected = generate(make_requests(2))
    assert generate(make_requests(2), tmp_path / "study") == expected
    shutil.rmtree(tmp_path / "cache")
    assert generate(make_requests(2), tmp_path / "study") == expected


def test_missing_prompts_are_found_without_a_server(tmp_path):
    with Endpoint() as endpoint:
        generate(make_requests(2), tmp_path / "study", base_url=endpoint.url)
    store = ResponseStore.open_offline(tmp_path / "study", "openai-chat", endpoint.url, None, 1234)
    assert [prompt.trial_count for prompt in find_missing_prompts(store, make_requests(3, 4))] == [1, 1, 4]


@pytest.mark.parametrize(
    "change",
    [
        {"model_args": "model=other"},
        {"model_args": "seed=1"},
        {"num_fewshot": 2},
        {"gen_kwargs": "temperature=0"},
        {"gen_kwargs": "top_p=0.5"},
        {"apply_chat_template": True},
    ],
)
def test_other_settings_get_new_responses(endpoint, tmp_path, change):
    evaluate_chat(limit=1, use_cache=str(tmp_path / "lm"))
    evaluate_chat(limit=1, use_cache=str(tmp_path / "lm"), **change)
    assert endpoint.choice_count == 10


def test_the_service_tier_and_the_spelling_of_localhost_do_not_prevent_reuse(endpoint):
    generate(make_requests(1))
    generate(make_requests(1, service_tier="flex"), base_url=endpoint.url.replace("127.0.0.1", "localhost"))
    assert endpoint.choice_count == 3


def test_a_lower_token_limit_never_shortens_a_stored_response(endpoint):
    endpoint.answer = lambda _, index: f"{index} {'word ' * 10}"
    expected = generate(make_requests(1, max_gen_toks=100))
    assert generate(make_requests(1, max_gen_toks=60)) == expected
    assert generate(make_requests(1, max_gen_toks=2)) == ["4 word", "5 word", "6 word"]
    assert generate(make_requests(1, max_gen_toks=100)) == expected


def test_a_higher_token_limit_replaces_truncated_responses(endpoint):
    endpoint.answer = lambda *_: "word " * 10
    assert scores(evaluate_chat(gen_kwargs="max_gen_toks=2"))["truncated"] == 1
    assert scores(evaluate_chat())["truncated"] == 0


def test_changed_weights_stop_the_run_until_reuse_is_set(endpoint, study):
    endpoint.models = [{"id": "fake", "root": "/models/a"}]
    old = generate(make_requests(1), study)
    endpoint.models = [{"id": "fake", "root": "/models/b"}]
    with pytest.raises(IdentityError, match="/models/b.*/models/a.*reuse=true.*reuse=false"):
        generate(make_requests(1), study)
    assert generate(make_requests(1), study, reuse=True) == old
    new = generate(make_requests(1), study, reuse=False)
    assert new != old
    assert generate(make_requests(1), study) == new


def test_a_new_address_needs_listed_weights_or_reuse(endpoint, study):
    expected = generate(make_requests(1), study)
    with Endpoint() as other:
        with pytest.raises(IdentityError, match="reuse=true"):
            generate(make_requests(1), study, base_url=other.url)
        assert generate(make_requests(1), study, base_url=other.url, reuse=True) == expected
    assert other.choice_count == 0


def test_listed_weights_are_recognized_at_a_new_address(endpoint, study):
    endpoint.models = [{"id": "fake", "root": "/models/a"}]
    expected = generate(make_requests(1), study)
    with Endpoint(models=endpoint.models, answer=lambda *_: "other") as other:
        assert generate(make_requests(1), study, base_url=other.url) == expected


def test_the_signature_shows_unconfirmed_responses(endpoint):
    confirmed = get_signature(evaluate_chat(limit=1))
    with Endpoint() as other:
        unconfirmed = get_signature(evaluate_chat(f"base_url={other.url},reuse=true", limit=1))
    assert "reuse" not in confirmed
    assert unconfirmed["reuse"] == "true"
    assert unconfirmed["model"] != confirmed["model"]


def test_a_resumed_run_does_not_mix_snapshots(endpoint):
    exhaust_quota_after(endpoint, 10)
    with pytest.raises(ArgevalError, match="10 of 20 responses are stored"):
        evaluate_chat("num_concurrent=1")
    clear_faults(endpoint)
    endpoint.edit = lambda completion, _: completion.update(model="fake-2027")
    for _ in range(2):
        with pytest.raises(IdentityError, match="fake-2027.*fake-served.*reuse=true.*reuse=false"):
            evaluate_chat()
    assert get_signature(evaluate_chat("reuse=true"))["served"] == "fake-2027+fake-served"
    assert get_signature(evaluate_chat("reuse=false"))["served"] == "fake-2027"
    assert get_signature(evaluate_chat())["served"] == "fake-2027"


def test_a_study_does_not_mix_snapshots_across_tasks(endpoint, tmp_path):
    generate(make_requests(1), tmp_path)
    endpoint.edit = lambda completion, _: completion.update(model="fake-2027")
    with pytest.raises(IdentityError):
        generate(make_requests(1, task="other"), tmp_path)


@pytest.mark.parametrize("request_number", [1, 3])
def test_a_fallback_model_of_a_gateway_is_not_scored(endpoint, request_number):
    def respond_as_fallback(completion, _):
        if len(endpoint.served) == request_number:
            completion["model"] = "small-2027"
            for choice in completion["choices"]:
                choice["message"]["content"] = "fallback"

    endpoint.models, endpoint.edit = [{"id": "large"}, {"id": "small"}], respond_as_fallback
    with pytest.raises(IdentityError, match="from small-2027"):
        generate(make_requests(4), model="large")
    assert "fallback" not in generate(make_requests(4), model="large")
    assert endpoint.choice_count == 12 + 3


def test_long_responses_are_compressed_and_a_damaged_record_is_requested_again(endpoint, tmp_path):
    text = " ".join(hash_texts(str(number)) for number in range(50))
    endpoint.supports_n, endpoint.answer = False, lambda _, index: f"{text} é {index}"
    requests = make_requests(2, 5, max_gen_toks=999)
    expected = generate(requests)
    assert generate(requests) == expected
    [path] = tmp_path.rglob("responses-*.jsonl")
    first, *later = (line for line in path.read_text().splitlines() if '"texts"' in line)
    assert sum(len(line) < len(first) - len(text) / 2 for line in later) == 8
    path.write_text(path.read_text().replace(first, first[:80]))
    assert len(set(generate(requests)) & set(expected)) == 5


def test_a_full_disk_stops_the_run_and_keeps_earlier_responses(endpoint, monkeypatch):
    class FullFile(FileIO):
        def write(self, line):
            super().write(line[:70])
            raise OSError(errno.ENOSPC, "No space left on device")

    def open_file(path, mode="r", *args, stock_open=Path.open, **kwargs):
        is_full = mode == "ab" and path.name.startswith("responses") and endpoint.choice_count > 6
        return FullFile(path, mode) if is_full else stock_open(path, mode, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_file)
        with pytest.raises(ArgevalError, match="No space left on device.*6 of 12"):
            generate(make_requests(4), num_concurrent=1)
    generate(make_requests(4))
    assert endpoint.choice_count == 12 + 3


@pytest.mark.parametrize("server", ["openai", "vllm"])
def test_responses_and_an_open_batch_of_release_0_1_need_reuse_only_with_another_sampler(
    endpoint, study, tmp_path, monkeypatch, server
):
    discover = model.discover_endpoint
    monkeypatch.setattr(model, "discover_endpoint", lambda *args: replace(discover(*args), server=server))
    directory = tmp_path / "cache/replies" / hash_texts(endpoint.url, "fake", "fake", "None", "None", "1234")
    shutil.copytree(RELEASED, directory, ignore=shutil.ignore_patterns("batch-*"))
    endpoint.files["file-0"] = (RELEASED / "batch-input.jsonl").read_bytes()
    endpoint.batches["batch-0"] = {"id": "batch-0", "status": "in_progress", "input_file_id": "file-0"}
    endpoint.answer = lambda *_: "from the batch"
    requests = make_requests(2, 2)
    for request in requests:
        request.arguments = f"What is {request.doc_id} and {request.doc_id}?", request.args[1]
    if server == "vllm" and not study:
        with pytest.raises(IdentityError, match="default sampler.*reuse=true"):
            generate(requests)
    for _ in range(2):
        responses = generate(requests, study, reuse=None if server == "openai" else True)
        assert responses == ["(0) 1", "(0) 2", "from the batch", "from the batch"]
    assert not endpoint.requests
