import json

import pytest

from harness_ext import ArgevalError, compare, rescore, score, sweep
from harness_ext.cli import main
from harness_ext.corpora.sample import SAMPLE
from harness_ext.metrics.documents import split_into_passages
from harness_ext.runs.finding import find_runs

ANSWER = "(2) 3\n(4) 5"
"""The gold answer for test-5-review under sample_am_indices."""


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def make_records():
    """Return a gold and an unreadable response for each document of sample_am_bio."""
    documents = split_into_passages(SAMPLE.test())
    return [{"id": document["id"], "replies": [document["passages"][0]["tags"], "Sorry."]} for document in documents]


def make_batch_line(*choices, custom_id="test-5-review", status_code=200, error=None):
    body = {"choices": [{"index": index, "finish_reason": "stop"} | choice for index, choice in enumerate(choices)]}
    response = None if error else {"status_code": status_code, "body": body}
    return json.dumps({"id": "batch_req_1", "custom_id": custom_id, "response": response, "error": error}) + "\n"


def score_text(directory, text, **options):
    (path := directory / "responses.txt").write_text(text, "utf-8")
    return score("sample_am_indices", path, **{"partial": True} | options)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("am_bio", {"micro_f1": 87.974, "macro_f1": 86.227, "span_f1": 68.941}),
        ("ape_indices", {"binary_f1": 43.812, "pair_f1": 25.617}),
    ],
)
def test_an_outside_system_gets_its_known_scores(data, setting, expected):
    if not (path := data / "outside-system" / f"{setting}.jsonl").exists():
        pytest.skip("needs the outside system's responses")
    scores = score(f"rrv2_{setting}", path)
    assert {name: round(100 * scores[name], 3) for name in expected} == expected


@pytest.mark.parametrize(
    ("task", "response", "expected"),
    [
        ("rrv2_am_indices", "none", 35.615),
        ("rrv2_am_bio", "I\n" * 200, 45.677),
        ("rrv2_ape_indices", "argument 0 (0-999) : 0-999", 15.373),
    ],
    ids=["none", "inside", "all links"],
)
def test_constant_answers_get_their_known_scores(rrv2, tmp_path, task, response, expected):
    documents = rrv2.test() if "ape" in task else split_into_passages(rrv2.test())
    path = write_lines(tmp_path / "responses.jsonl", [{"id": own["id"], "replies": [response]} for own in documents])
    assert round(100 * score(task, path)["f1"], 3) == expected


def test_trials_and_flags_are_read_from_a_file_as_windows_saves_it(tmp_path):
    path = write_lines(
        tmp_path / "responses.jsonl", [own | {"truncated": [False, True]} for own in make_records()[::-1]]
    )
    clean = score("sample_am_bio", path)
    assert [clean[name] for name in ("span_f1", "unreadable", "truncated")] == [0.5] * 3
    path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert score("sample_am_bio", path) == clean


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([{"id": "test-5-review", "replies": [ANSWER]}], indent=2),
        json.dumps({"id": "test-5-review", "response": ANSWER}),
        make_batch_line({"message": {"content": ANSWER}}),
        f'id,reply\ntest-5-review,"{ANSWER}"\n',
        f'My responses\n\nModel;ID;Response\n;;\nheron; test-5-review ;"{ANSWER}"\n\n',
        f'id\treply\t\ntest-5-review\t"{ANSWER}"\n',
    ],
)
def test_every_file_format_gives_the_same_score(tmp_path, text):
    assert score_text(tmp_path, text)["micro_f1"] == 1


@pytest.mark.parametrize(
    "text",
    [
        f'id,reply_1,reply_2\ntest-5-review,"{ANSWER}",\n',
        f'id,trial,reply,truncated\ntest-5-review,2,,TRUE\ntest-5-review,1,"{ANSWER}",FALSE\n',
        make_batch_line({"message": {"content": ANSWER}}, {"message": {"content": None}, "finish_reason": "length"}),
    ],
)
def test_trials_are_columns_rows_or_choices(tmp_path, text):
    scores = score_text(tmp_path, text)
    assert scores["span_f1"] == scores["unreadable"] == scores.get("truncated", 0.5) == 0.5


@pytest.mark.parametrize("failure", [{"status_code": 500}, {"error": {"code": "batch_expired"}}])
def test_a_failed_batch_request_is_named_and_never_scored(tmp_path, caplog, failure):
    text = make_batch_line({"message": {"content": ANSWER}}) + make_batch_line(custom_id="test-0-reply", **failure)
    with pytest.raises(ArgevalError, match="1 failed requests: test-0-reply"):
        score_text(tmp_path, text, partial=False)
    assert score_text(tmp_path, text)["micro_f1"] == 1
    assert "test-0-reply" in caplog.text


def test_every_error_in_the_ids_is_named_at_once(tmp_path, capsys):
    _, second, third, *rest = make_records()
    records = [second, second, third | {"replies": ["O"]}, *rest, second | {"id": "test-99-reply"}]
    assert main(["score", "--task", "sample_am_bio", str(write_lines(tmp_path / "responses.jsonl", records))]) == 1
    named = dict(line.strip().split(": ") for line in capsys.readouterr().err.splitlines()[1:])
    assert {key.split()[1]: ids for key, ids in named.items()} == {
        "unknown": "test-99-reply",
        "repeated": "test-0-reply",
        "missing": "test-0-review",
        "uneven": "test-1-review",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no responses"),
        ('\n{"id": "a"', "line 2"),
        ('{"id": "a", "replies": 7}', "line 1"),
        ('{"id": "a", "replies": []}', "each trial"),
        ('{"id": "a", "text": "none"}', "exactly one of"),
        ('[{"id": "a", "reply": ""}, 7]', "item 2"),
        ('{"custom_id": "a", "method": "POST", "body": {}}', "output file of a batch"),
        ("name,text\na,b", "columns id and reply"),
        ("id,reply\ntest-5-review,(2) 3, (4) 5", "line 2 has 3 cells"),
        ("id,reply\ntest-5-review,(2) 3\n(4) 5", "line 3 has 1 cells"),
        ("id,reply\ntest-5-review,none\ntest-5-review,none", "repeated ids"),
    ],
)
def test_a_bad_file_gets_its_cause(tmp_path, text, message):
    with pytest.raises(ArgevalError, match=message):
        score_text(tmp_path, text)


def test_the_option_trials_is_checked(tmp_path):
    with pytest.raises(ArgevalError, match="expected 3"):
        score_text(tmp_path, "id,reply\ntest-5-review,none", trials=3)


def test_an_unknown_task_gets_the_nearest_name(tmp_path):
    with pytest.raises(ArgevalError, match="Did you mean 'rrv2_am_bio'"):
        score("rrv2_am_boi", tmp_path)


def test_a_response_that_ends_in_half_an_emoji_is_parsed(tmp_path):
    assert score_text(tmp_path, json.dumps({"id": "test-0-review", "replies": ["(3) \ud83d"]}))["unreadable"] == 0


def test_saved_responses_keep_their_exemplar_count_and_are_compared_like_a_baseline(tmp_path):
    study, path = tmp_path / "study", write_lines(tmp_path / "responses.jsonl", make_records())
    for task in ("sample_am_bio_4shot", "sample_am_bio_8shot", "sample_am_bio_8shot"):
        score(task, path, name="Ann/CRF", output=study)
    assert [run.label for run in find_runs(study).runs] == [f"Ann/CRF sample_am_bio {n}-shot" for n in (4, 8)]
    sweep(models="baseline-random", tasks="sample_am_indices", exemplars=1, output=study)
    [pair] = compare(study, reference="Ann/CRF").pairs
    assert pair.verdict == "second is better"
    assert rescore(study).failures == []
    with pytest.raises(ArgevalError, match="Choose another --name"):
        score("sample_am_bio", path, name="baseline-random", output=study)


def test_a_name_needs_an_output(tmp_path):
    with pytest.raises(ArgevalError, match="both --name NAME and --output"):
        score("sample_am_bio", tmp_path, name="crf")
