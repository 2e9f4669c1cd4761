"""Sentence labelling and the option `genre`, from the task to saved runs."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import harness_ext
from harness_ext.errors import ArgevalError
from harness_ext.metrics.problems import LABELLING
from harness_ext.metrics.scores import mean_f1
from harness_ext.runs.finding import find_runs
from harness_ext.runs.publishing import publish_runs
from harness_ext.task_config import load_task_config
from harness_ext.task_spec import TaskSpec
from support.running import evaluate, metadata, samples, scores

TASKS = [f"sample_labels_{name}" for name in ("names", "names_cot", "symbols", "indices", "json")]
NAMES = ["claim", "premise", "other", "unused"]
PEER_REVIEW_WORDS = re.compile("review|paper|author|reply|rebut|praise|request|critic")


def write_corpus(path, key, values):
    records = [
        {
            "id": f"essay-{index}",
            "lines": [f"Claim {index} holds.", f"Here is reason {index}.", "The end."],
            key: values,
        }
        for index in range(3)
    ]
    path.write_text("\n".join(map(json.dumps, records)))
    return str(path)


@pytest.fixture
def essays(tmp_path):
    return write_corpus(tmp_path / "essays.jsonl", "tags", ["B", "I", "O"])


@pytest.fixture
def labelled_essays(tmp_path):
    return write_corpus(tmp_path / "labelled.jsonl", "labels", NAMES[:3])


def get_signature(task, **options):
    return TaskSpec(load_task_config(task), options).get_signature()


LINES = st.tuples(st.sampled_from(NAMES[:3]), st.sampled_from([*NAMES, ""]))


@pytest.mark.parametrize("average", ["macro", "micro"])
@given(st.lists(st.lists(LINES, min_size=1, max_size=6), min_size=1, max_size=4))
def test_f1_equals_scikit_learns(average, documents):
    counts = []
    for lines in documents:
        gold, answer = map(list, zip(*lines, strict=True))
        document = {"submission": "0", "labels": gold, "label_names": NAMES}
        counts.append(LABELLING.count(f"{average}_f1", document, [answer]))
    gold, predicted = zip(*(line for lines in documents for line in lines), strict=True)
    expected = f1_score(gold, predicted, labels=sorted({*gold, *predicted} - {""}), average=average)
    assert mean_f1(counts) == pytest.approx(expected)


@pytest.mark.parametrize("options", [{"parsing": "strict", "schema": True}, {"vary": True}])
def test_the_oracle_is_perfect_in_every_representation(options):
    results = evaluate("baseline-oracle", "sample_labels", metadata=options | {"trials": 1})
    assert {task: scores(results, task)["f1"] for task in TASKS} == dict.fromkeys(TASKS, 1)
    assert {scores(results, task)["off_format"] for task in TASKS} == {0}


def test_the_majority_baseline_predicts_the_most_frequent_dev_label():
    dev_labels = [label for doc in TaskSpec(load_task_config(TASKS[0]), {}).dev for label in doc["labels"]]
    results = evaluate("baseline-majority", "sample_labels_symbols_0shot")
    predicted = {label for sample in samples(results) for label in json.loads(sample["filtered_resps"][0][0])["answer"]}
    assert predicted == {max(dev_labels, key=dev_labels.count)}


def test_the_random_baseline_scores_the_same_in_every_representation():
    results = evaluate("baseline-random", "sample_labels", num_fewshot=0)
    [score] = {scores(results, task)["micro_f1"] for task in TASKS}
    assert score == pytest.approx(1 / len(samples(results)[0]["doc"]["label_names"]), abs=0.07)


def test_a_supervised_baseline_rejects_labelling():
    with pytest.raises(ArgevalError, match="AM"):
        evaluate("baseline-trained", TASKS[0])


def test_symbols_hide_the_names_of_defined_labels():
    spec = TaskSpec(load_task_config("sample_labels_symbols"), {})
    [first_definition, *_] = spec.corpus.label_set.definitions.values()
    assert f"\n- C = {first_definition}\n" in spec.render_instructions(spec.test[0], has_exemplars=False)


def test_symbols_show_the_names_of_undefined_labels(labelled_essays):
    assert "\n- C = claim\n" in harness_ext.prompt("custom_labels_symbols_0shot", data=labelled_essays).text


def test_definitions_change_the_templates_hash_and_not_the_corpus_hash(labelled_essays, tmp_path):
    (path := tmp_path / "labels.yaml").write_text("claim: a stance\nother: the rest\npremise: a reason\n")
    plain = get_signature("custom_labels_names", data=labelled_essays)
    defined = get_signature("custom_labels_names", data=labelled_essays, label_set=str(path))
    assert {name for name in defined if defined[name] != plain[name]} == {"templates"}


def test_gold_labels_change_the_corpus_hash(labelled_essays, tmp_path):
    relabelled = write_corpus(tmp_path / "relabelled.jsonl", "labels", NAMES[2::-1])
    first, second = (get_signature("custom_labels_names", data=data) for data in (labelled_essays, relabelled))
    assert first["corpus"] != second["corpus"]


def test_a_published_copy_holds_a_confusion_matrix(tmp_path):
    spec = TaskSpec(load_task_config(TASKS[0]), {})
    lines = [json.dumps({"id": doc["id"], "replies": [spec.render_gold_response(doc)]}) for doc in spec.test]
    (responses := tmp_path / "responses.jsonl").write_text("\n".join(lines))
    harness_ext.score(TASKS[0], responses, name="oracle", output=tmp_path / "runs")
    [run] = publish_runs(find_runs(tmp_path / "runs"), tmp_path / "published").runs
    sample = run.samples()[0]
    assert sample.document["label_names"] == list(spec.corpus.label_set.definitions)
    assert sample.document["labels"] == spec.test[0]["labels"]
    assert sample.answers == [spec.test[0]["labels"]]


@pytest.mark.parametrize("wording", range(1, 6))
@pytest.mark.parametrize("setting", ["am_indices_cot", "am_concrete", "am_bio", "am_json", "labels_names_cot"])
def test_genre_leaves_nothing_about_peer_review(essays, labelled_essays, setting, wording):
    data = essays if setting.startswith("am") else labelled_essays
    text = harness_ext.prompt(f"custom_{setting}_0shot", data=data, genre="a student essay", wording=wording).text
    assert "a student essay" in text
    assert not PEER_REVIEW_WORDS.search(text)


def test_genre_is_in_the_signature_of_only_the_tasks_that_it_applies_to(essays):
    options = {"data": essays, "genre": "a student essay", "trials": 1}
    results = evaluate("baseline-oracle", ["custom_am_bio_0shot"], metadata=options)
    assert "|genre:a student essay|" in metadata(results)["signature"]
    assert get_signature("sample_am_bio", **options) == get_signature("sample_am_bio")


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("sample_am_bio", {"genre": "an essay"}, "`genre` has no effect"),
        ("sample_ape_indices", {"genre": "an essay"}, "`genre` has no effect"),
        ("sample_labels_names", {"genre": " "}, "`genre` must be a noun phrase"),
        ("sample_labels_names", {"label_set": "labels.yaml"}, "`label_set` has no effect"),
    ],
)
def test_an_option_that_cannot_apply_is_rejected(task, options, message):
    with pytest.raises(ArgevalError, match=message):
        harness_ext.prompt(task, **options)


def test_genre_is_rejected_for_data_with_replies():
    records = TaskSpec(load_task_config("sample_ape_indices"), {}).test
    with pytest.raises(ArgevalError, match="data without replies"):
        harness_ext.prompt("custom_am_bio_0shot", data=records, genre="an essay")


def test_pair_extraction_rejects_data_without_replies(essays):
    with pytest.raises(ArgevalError, match="needs reviews with replies"):
        harness_ext.prompt("custom_ape_indices_0shot", data=essays)
