"""The completion tasks, their metrics and their paired test."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lm_eval.loggers import EvaluationTracker

import harness_ext
from harness_ext.metrics.completion import CONTEXT_WORDS, REFERENCE_WORDS
from harness_ext.metrics.problems import COMPLETION
from harness_ext.task_config import load_task_config
from harness_ext.task_spec import TaskSpec
from support.running import evaluate, scores

TASKS = ["sample_completion_guided", "sample_completion_unguided"]
CONTEXT = [f"context{index}" for index in range(CONTEXT_WORDS)]
REFERENCE = [f"word{index}" for index in range(REFERENCE_WORDS)]
GUIDED, UNGUIDED = (TaskSpec(load_task_config(task), {}) for task in TASKS)


def make_documents(words):
    passage = {"role": "review", "lines": [" ".join(words)], "tags": "O", "paragraphs": []}
    return COMPLETION.make_documents([{"id": "test-0", "submission": "0", "passages": [passage], "pairs": []}])


def score_response(response, reference=REFERENCE):
    [document] = make_documents(CONTEXT + reference)
    metrics = GUIDED.score_document(document, [response]).metrics
    return {name: metrics[name]["trials"][0][0][0] for name in COMPLETION.metrics}


WORDS = st.sampled_from(["the", "The", "model,", "model", "is", "(is)", "42", "weak."])


@given(st.lists(WORDS, min_size=REFERENCE_WORDS, max_size=REFERENCE_WORDS), st.lists(WORDS, max_size=40))
def test_rouge_l_equals_rouge_scores_recall(reference, words):
    scorer = pytest.importorskip("rouge_score.rouge_scorer").RougeScorer(["rougeL"])
    expected = scorer.score(" ".join(reference), " ".join(words[:REFERENCE_WORDS]))["rougeL"].recall
    assert score_response(" ".join(words), reference)["rouge_l"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "template",
    [
        '"{}"',
        "{} and more words",
        "Second piece: {}",
        "Sure! Here is the second piece:\n\n{}",
        "<think>I remember it.</think>{}",
        f"{' '.join(CONTEXT)} {{}}",
        f"... {' '.join(CONTEXT[-5:])} {{}}",
    ],
)
def test_text_around_the_continuation_is_ignored(template):
    assert score_response(template.format(" ".join(REFERENCE).upper()))["rouge_l"] == 1


@pytest.mark.parametrize(("word_count", "expected"), [(17, 0), (18, 1)])
def test_near_exact_match_needs_three_quarters_of_the_words(word_count, expected):
    assert score_response(" ".join(REFERENCE[:word_count]))["near_exact_match"] == expected


def test_short_review_has_no_document():
    assert make_documents(CONTEXT + REFERENCE[:-1]) == []


def test_response_without_words_is_unreadable():
    assert GUIDED.parse_response(" ... ", GUIDED.test[0]).unreadable


def test_parsed_answer_holds_no_text():
    [document] = make_documents(CONTEXT + REFERENCE)
    assert GUIDED.parse_response("word0 other word2", document).answer == "OIOI".ljust(REFERENCE_WORDS + 1, "O")


def test_guided_prompt_adds_only_the_corpus_and_split():
    source, _, rest = GUIDED.templates.render_question(GUIDED.test[0]).partition("\n")
    assert "test split of the Review-Rebuttal dataset, RRv2" in source
    assert rest == UNGUIDED.templates.render_question(UNGUIDED.test[0])


@pytest.mark.parametrize(("model", "expected"), [("baseline-oracle", 1), ("baseline-random", 0)])
def test_baselines_bound_the_scores(model, expected):
    results = evaluate(model, TASKS[0])
    assert [scores(results, TASKS[0])[metric] for metric in COMPLETION.metrics] == [expected] * 2


@pytest.mark.parametrize("task", TASKS)
def test_tasks_are_zero_shot_and_greedy_with_one_trial(task):
    config = load_task_config(task)
    assert (config["num_fewshot"], config["generation_kwargs"]["temperature"], config["repeats"]) == (0, 0, 1)


def test_compare_detects_a_chat_model_that_recalls_only_when_guided(endpoint, tmp_path):
    def answer_request(prompt, _):
        matches = [document for document in GUIDED.test if document["passages"][0]["lines"][0] in prompt]
        return GUIDED.render_gold_response(matches[0]) if "RRv2" in prompt else "Unrelated."

    endpoint.answer = answer_request
    tracker = EvaluationTracker(output_path=str(tmp_path))
    results = evaluate("openai-chat", TASKS, evaluation_tracker=tracker)
    task_samples = results.pop("samples")
    tracker.save_results_aggregated(results=results, samples=task_samples)
    for task in TASKS:
        tracker.save_results_samples(task_name=task, samples=task_samples[task])
    [pair] = harness_ext.compare(tmp_path).pairs
    assert (pair.metric, pair.difference) == ("rouge_l", 1)
    assert "completion_guided" in pair.better
