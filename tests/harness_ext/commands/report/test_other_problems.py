"""Sentence labelling, the human ceiling, custom corpora and contamination, in `report` and `compare`."""

import csv
import json

import pytest

from harness_ext import compare, report, sweep
from harness_ext.runs.finding import find_runs
from support.browser import open_page
from support.saved_runs import save_run

pytestmark = pytest.mark.usefixtures("charts")


def read_rows(directory, pattern):
    [path] = (directory / "report/tables").glob(f"{pattern}.csv")
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def build_report(directory, **options):
    return report(directory / "runs", directory / "report", **options)


def run_labelling(directory, file_name, labels, models=("baseline-majority",), document_count=6):
    ids = [f"d{index}" for index in range(document_count + 1)]
    records = [{"id": name, "lines": [f"{name} {n}" for n in range(3)], "labels": labels} for name in ids]
    records = [record | {"split": "test" if index else "dev"} for index, record in enumerate(records)]
    (path := directory / file_name).write_text("\n".join(map(json.dumps, records)))
    options = {"exemplars": [0], "output": directory / "runs" / path.stem, "metadata": {"data": str(path)}}
    sweep(models=list(models), tasks=["custom_labels_names"], **options)


def save_completions(directory, guided_score, near_exact_count=0):
    run_directory = save_run(directory / "runs", "a", "completion_guided 0", guided_score, noise=0)
    save_run(directory / "runs", "a", "completion_unguided 0", 20, noise=0)
    results = json.loads((run_directory / "results_0.json").read_text())
    scores = results["results"]["sample_completion_guided"]
    scores["near_exact_match"] = near_exact_count / 30
    (run_directory / "results_0.json").write_text(json.dumps(results))
    [path] = run_directory.glob("samples_*")
    samples = [json.loads(line) for line in path.read_text().splitlines()]
    for index, sample in enumerate(samples):
        sample["near_exact_match"] = sample["rouge_l"] | {"trials": [[[int(index < near_exact_count), 1, 1]]]}
    path.write_text("\n".join(map(json.dumps, samples)))


def test_the_confusion_matrix_has_a_row_for_each_gold_label(tmp_path):
    run_labelling(tmp_path, "essays.jsonl", ["claim", "claim", "premise"])
    build_report(tmp_path)
    assert [list(row.values()) for row in read_rows(tmp_path, "confusion1")] == [
        ["claim", "12", "100.00", "0.00", "0.00"],
        ["premise", "6", "100.00", "0.00", "0.00"],
    ]


def test_a_custom_corpus_is_titled_by_its_file_name(tmp_path):
    run_labelling(tmp_path, "essays.jsonl", ["claim", "claim", "premise"])
    assert "Ranking on essays.jsonl<" in build_report(tmp_path).page.read_text()


def test_label_sets_of_the_same_text_are_compared_separately(tmp_path):
    models = ["baseline-majority", "baseline-oracle"]
    run_labelling(tmp_path, "roles.jsonl", ["claim", "claim", "premise"], models)
    run_labelling(tmp_path, "tones.jsonl", ["calm", "calm", "angry"], models)
    pairs = compare(tmp_path / "runs").pairs
    assert [(pair.metric, round(abs(pair.difference), 6)) for pair in pairs] == [("macro_f1", 0.6)] * 2


def test_the_ceiling_is_compared_on_its_own_documents(tmp_path):
    save_run(tmp_path / "runs", "a", "ape_indices 0", 50, noise=0, refused=range(20, 30))
    save_run(tmp_path / "runs", "baseline-human", "ape_indices 0", 80, documents=range(20), noise=0)
    build_report(tmp_path)
    assert [(row["Model"], row["binary_f1"], row["Difference"]) for row in read_rows(tmp_path, "ceiling_ape")] == [
        ("The corpus's annotators", "80.00", ""),
        ("a", "50.00", "-30.00"),
    ]


def test_the_ceiling_changes_no_ranking(tmp_path):
    save_run(tmp_path / "runs", "a", "ape_indices 0", 50)
    before = build_report(tmp_path)
    save_run(tmp_path / "runs", "baseline-human", "ape_indices 0", 80, documents=range(20))
    assert build_report(tmp_path).rankings[0].markdown() == before.rankings[0].markdown()


@pytest.mark.parametrize(
    ("guided_score", "near_exact_count", "expected"),
    [(30, 0, "flagged"), (20, 2, "flagged"), (20, 1, "not flagged"), (10, 0, "not flagged")],
)
def test_the_contamination_result_is_beside_the_score(tmp_path, guided_score, near_exact_count, expected):
    save_run(tmp_path / "runs", "a", "am_bio 0", 50)
    save_completions(tmp_path, guided_score, near_exact_count)
    assert f">contamination: {expected}<" in build_report(tmp_path).page.read_text()


def test_an_unpaired_completion_run_is_not_tested(tmp_path):
    save_run(tmp_path / "runs", "a", "completion_guided 0", 20)
    build_report(tmp_path)
    assert [row["Result"] for row in read_rows(tmp_path, "contamination")] == ["not tested"]


def test_completion_runs_are_not_ranked(tmp_path):
    save_completions(tmp_path, 30)
    assert build_report(tmp_path).rankings == []


def test_the_contamination_table_states_its_limits(tmp_path):
    save_completions(tmp_path, 20)
    [table] = build_report(tmp_path).supplements
    assert "does not prove the data unseen. The text is public without its labels" in table.caption


def test_compare_states_the_contamination_result(tmp_path):
    save_completions(tmp_path, 30)
    comparisons = compare(tmp_path / "runs")
    assert "is higher" in comparisons.table().text()
    assert any(note.startswith("a is flagged for contamination") for note in comparisons.notes)


def test_a_published_copy_has_no_text_of_a_completion(tmp_path):
    sweep(models=["baseline-oracle"], tasks=["sample_completion_guided"], exemplars=[0], output=tmp_path / "runs")
    build_report(tmp_path, without_text=True)
    [sample, *_] = find_runs(tmp_path / "runs").runs[0].samples()
    words = [word.strip() for word in sample.document["passages"][0]["lines"]]
    [copy, *_] = find_runs(tmp_path / "report/runs").runs[0].samples()
    published = [path.read_text() for path in (tmp_path / "report/data").iterdir()]
    text = " ".join([*published, repr([copy.document, copy.replies, copy.trials])])
    assert [word for word in words if len(word) > 6 and word in text] == []


@pytest.mark.slow
def test_the_document_view_shows_gold_and_predicted_labels(tmp_path):
    run_labelling(tmp_path, "essays.jsonl", ["claim", "claim", "premise"])
    with open_page(build_report(tmp_path).page) as page:
        assert page.locator("#detail .label").all_inner_texts() == ["claim", "claim", "premise → claim"]


@pytest.mark.slow
def test_the_document_view_loads_responses_beyond_the_first_chunk(tmp_path):
    run_labelling(tmp_path, "essays.jsonl", ["claim", "premise", "other"], ["baseline-random"], document_count=105)
    sample = find_runs(tmp_path / "runs").runs[0].samples()[-1]
    with open_page(build_report(tmp_path).page, fragment=f"#doc={sample.id}&trial=2") as page:
        assert page.locator("#detail pre").text_content() == sample.replies[1]
