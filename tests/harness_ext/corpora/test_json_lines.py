import json

import pytest

from harness_ext import ArgevalError
from harness_ext.corpora import load_corpus
from support.running import evaluate, samples, scores

ESSAY = {"id": "a", "lines": ["Ban cars.", "They pollute.", "Thanks."], "tags": "BIO"}
ESSAY |= {"labels": ["claim", "premise", "other"]}
EXEMPLAR = {"id": "b", "lines": ["Hello.", "Tax sugar."], "tags": "OB", "labels": ["greeting", "claim"]}
SPLIT_RECORDS = [ESSAY | {"split": "test"}, EXEMPLAR | {"split": "train"}]


@pytest.fixture
def write_file(tmp_path):
    def write_records(content, name="essays.jsonl"):
        (tmp_path / name).write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)))
        return str(tmp_path / name)

    return write_records


def get_ids(documents):
    return [document["id"] for document in documents]


def test_the_split_supplies_exemplars(write_file):
    metadata = {"data": write_file(SPLIT_RECORDS)}
    results = evaluate("baseline-oracle", "custom_am_indices", metadata=metadata, num_fewshot=1)
    [sample] = samples(results)
    assert sample["doc"]["passages"][0]["lines"] == ESSAY["lines"]
    assert "Tax sugar." in sample["arguments"][0][0]
    assert scores(results)["span_f1"] == 1


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (["B", "I", "O"], "BIO"),
        ("b i o", "BIO"),
        ("B-Claim, I-Claim, O", "BIO"),
        (["B-Claim", "I", "I-Claim"], "BII"),
        (["O", "I", "I"], "OBI"),
        (["I-Claim", "I-Premise", "I-Premise"], "BBI"),
    ],
)
def test_tags_are_normalized(write_file, tags, expected):
    [document] = load_corpus("custom", write_file([ESSAY | {"tags": tags}])).test()
    assert document["passages"][0]["tags"] == expected


@pytest.mark.parametrize("corpus", ["custom", "custom_labels"])
@pytest.mark.parametrize(
    ("content", "name"),
    [
        (json.dumps([ESSAY], indent=2), "array.json"),
        (f"\ufeff\r\n{json.dumps(ESSAY)}\r\n\r\n", "essays.txt"),
        ([{key.upper(): value for key, value in ESSAY.items()}], "upper.json"),
        ([ESSAY | {"group": None, "split": None, "title": "Cars"}], "nulls.jsonl"),
        ([ESSAY | {"split": "Test", "lines": ["Ban\ncars. ", "They  pollute.", "Thanks."]}], "spaces.jsonl"),
    ],
)
def test_other_spellings_of_a_file_are_equivalent(write_file, corpus, content, name):
    assert load_corpus(corpus, write_file(content, name)).test() == load_corpus(corpus, write_file([ESSAY])).test()


@pytest.mark.parametrize(
    ("corpus", "records", "message"),
    [
        ("custom", [], 'is empty.*"tags"'),
        ("custom", [{"id": 1, "text": "Ban cars."}], 'line 1: .*`lines`.*"tags"'),
        ("custom", [ESSAY | {"lines": []}], "line 1: .*length >= 1"),
        ("custom", [ESSAY | {"tags": "BI"}], "3 `lines` but 2 `tags`"),
        ("custom", [ESSAY | {"tags": ["B", "Claim", "O"]}], "a tag must be B, I or O"),
        ("custom", [ESSAY | {"tags": None}], "`tags` is missing.*custom_labels_"),
        ("custom", [ESSAY, ESSAY], "line 2: the id 'a' is also in .*line 1"),
        ("custom", [ESSAY | {"split": "test"}, EXEMPLAR], "line 2: `split` is missing"),
        ("custom", [ESSAY | {"split": "eval"}], "`split` must be one of"),
        ("custom", [ESSAY | {"split": "dev"}], "no document to evaluate"),
        ("custom", [ESSAY | {"groups": 1}], "Did you mean 'group'"),
        ("custom_labels", [ESSAY | {"labels": None}], "`labels` is missing.*custom_am_"),
        ("custom_labels", [ESSAY | {"labels": ["claim"]}], "3 `lines` but 1 `labels`"),
        ("custom_labels", [ESSAY | {"labels": ["claim", " ", "other"]}], "must not be empty"),
        ("custom_labels", "Ban cars.\tclaim", 'not valid JSON.*"labels"'),
    ],
)
def test_bad_records_are_named_with_their_cause(write_file, corpus, records, message):
    with pytest.raises(ArgevalError, match=f"essays.jsonl.*{message}"):
        load_corpus(corpus, write_file(records)).test()


def test_a_directory_gets_the_json_lines_form(tmp_path):
    with pytest.raises(ArgevalError, match='brat.*"tags"'):
        load_corpus("custom", str(tmp_path)).test()


def test_exemplars_from_an_evaluated_group_are_removed(write_file):
    corpus = load_corpus("custom", write_file([record | {"group": 7} for record in SPLIT_RECORDS]))
    assert corpus.dev() == []
    assert corpus.get_exemplar_hint().startswith("1 of the 1 records")


def test_equal_ids_in_two_files_are_different_groups(write_file):
    corpus = load_corpus("custom", write_file([ESSAY]), write_file([EXEMPLAR | {"id": "a"}], "exemplars.jsonl"))
    assert get_ids(corpus.dev()) == ["a"]


def test_the_test_split_of_an_exemplar_file_is_not_used(write_file):
    corpus = load_corpus("sample", exemplar_data=write_file(SPLIT_RECORDS))
    assert get_ids(corpus.dev()) == ["b"]


def test_the_label_set_is_inferred_from_all_splits(write_file):
    corpus = load_corpus("custom_labels", write_file(SPLIT_RECORDS))
    assert corpus.test()[0]["label_names"] == ["claim", "greeting", "other", "premise"]
    assert corpus.dev()[0]["labels"] == ["greeting", "claim"]


def test_labels_are_matched_without_case_and_may_be_integers(write_file):
    [document] = load_corpus("custom_labels", write_file([ESSAY | {"labels": ["Claim", "ｃlaim. ", 0]}])).test()
    assert document["labels"] == ["Claim", "Claim", "0"]


def test_a_group_that_pandas_saved_as_a_float_is_the_same_group(write_file):
    documents = load_corpus("custom", write_file([ESSAY | {"group": 7.0}, EXEMPLAR | {"group": "7"}])).test()
    assert [document["submission"] for document in documents] == ["7", "7"]


@pytest.mark.parametrize("content", ["yes: agrees\nno:\n", '{\n\t"yes": "agrees",\n\t"no": ""\n}'])
def test_a_label_set_file_gives_the_definitions_in_order(write_file, content):
    data = write_file([ESSAY | {"labels": ["no", "no", "NO"]}])
    corpus = load_corpus("custom_labels", data, label_set=write_file(content, "labels.yaml"))
    assert list(corpus.label_set.definitions.items()) == [("yes", "agrees"), ("no", "")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("claim: a\npremises: b\nother: c", "line 1: 'premise'. Did you mean 'premises'"),
        ("claim: a\nClaim: b\nother: c", "differ only in case"),
        ("claim: a: b", "not valid YAML"),
        ("- claim\n- premise", "Write a line for each label"),
    ],
)
def test_a_bad_label_set_is_named(write_file, content, message):
    with pytest.raises(ArgevalError, match=message):
        load_corpus("custom_labels", write_file([ESSAY]), label_set=write_file(content, "labels.yaml")).test()


@pytest.mark.parametrize(("name", "source"), [("sample", "sample_labels"), ("sample_labels", "disapere_polarity")])
def test_exemplars_must_have_the_labels_of_the_task(name, source):
    with pytest.raises(ArgevalError, match=f"{source} has the labels"):
        load_corpus(name, exemplar_data=source).dev()


def test_ape_on_documents_without_replies_is_refused(write_file):
    with pytest.raises(ArgevalError, match="replies"):
        evaluate("baseline-oracle", "custom_ape_indices_0shot", metadata={"data": write_file([ESSAY])})


def test_a_labelling_task_without_exemplars_names_the_fix(write_file):
    with pytest.raises(ArgevalError, match='"split": "dev"'):
        evaluate("baseline-oracle", "custom_labels_names_4shot", metadata={"data": write_file([ESSAY])})
