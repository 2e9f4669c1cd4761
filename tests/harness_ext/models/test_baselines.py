import re

import pytest

from support.running import evaluate, samples, scores


@pytest.mark.parametrize(
    ("model", "task", "expected", "tolerance"),
    [
        ("baseline-random", "rrv2_am_bio", 0.333, 0.008),
        ("baseline-random", "rrv2_ape_indices", 0.143, 0.004),
        ("baseline-majority", "rrv2_am_indices", 0.45677, 0.00001),
    ],
)
@pytest.mark.slow
def test_score_on_rrv2(rrv2, model, task, expected, tolerance):
    results = evaluate(model, task, num_fewshot=0, metadata={"trials": 1}, log_samples=False)
    assert scores(results)["f1"] == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("model", ["baseline-random", "baseline-majority"])
@pytest.mark.parametrize("tag", ["sample_am", "sample_ape"])
def test_score_is_the_same_in_every_lossless_format(model, tag):
    results = evaluate(model, tag, num_fewshot=0, metadata={"trials": 1})
    rows = {task: scores(results, task) for task in results["results"]}
    assert len({row["f1"] for task, row in rows.items() if not re.search("concrete|match|am_json", task)}) == 1
    assert not any(row["unreadable"] for row in rows.values())


@pytest.mark.parametrize("parsing", ["tolerant", "strict"])
def test_oracle_scores_one_in_every_text_task(parsing):
    results = evaluate("baseline-oracle", "sample_text", num_fewshot=0, metadata={"trials": 1, "parsing": parsing})
    rows = [scores(results, task) for task in results["results"]]
    assert {value for row in rows for name, value in row.items() if name.endswith("f1")} == {1}


def test_random_trials_differ_and_follow_the_seed():
    runs = (evaluate("baseline-random", "sample_am_bio", f"seed={seed}", limit=1) for seed in (1, 1, 2))
    first, repeated, other = (samples(results)[0]["resps"][0] for results in runs)
    assert len(set(first)) == 5
    assert first == repeated != other
