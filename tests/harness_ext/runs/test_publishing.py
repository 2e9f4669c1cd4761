import json
import re
import shutil
from pathlib import Path

import pytest

from harness_ext import ArgevalError, rescore, sweep
from harness_ext.corpora.sample import SAMPLE
from harness_ext.metrics.documents import split_into_passages
from harness_ext.runs.finding import find_runs
from harness_ext.runs.publishing import publish_runs, restore_run

DOCUMENTS = {document["id"]: document for document in split_into_passages(SAMPLE.test())}
GOLDEN = Path(__file__).parents[2] / "golden"
SECRET = "tangerine-4711-secret"


def read_files(directory):
    return " ".join(path.read_text("utf-8") for path in directory.rglob("*.json*") if path.suffix != ".zst")


@pytest.fixture
def study(tmp_path, endpoint):
    endpoint.answer = lambda prompt, index: prompt[-400:] + "\nLanternCache is in no line like this one."
    sweep(models="openai-chat", tasks="sample_am_concrete", exemplars=2, limit=6, output=tmp_path / "study")
    return find_runs(tmp_path / "study")


def test_a_published_study_has_no_three_words_of_the_corpus(study, tmp_path):
    publish_runs(study, tmp_path / "public")
    texts = [" ".join(passage["lines"]) for pair in [*SAMPLE.dev(), *SAMPLE.test()] for passage in pair["passages"]]
    phrases = {phrase for text in texts for phrase in re.findall(r"(?=(\b\w{4,} \w+ \w{4,}))", text)}
    written = read_files(tmp_path / "public")
    assert [phrase for phrase in [*phrases, "LanternCache"] if phrase in written] == []


def test_a_published_run_keeps_its_scores_answers_and_counts(study, tmp_path):
    [run], [copy] = study.runs, publish_runs(study, tmp_path / "public").runs
    assert copy.without_text
    for name in ("scores", "usage", "label", "signature"):
        assert getattr(copy, name) == getattr(run, name)
    for name in ("identity", "answers", "metrics"):
        assert [getattr(sample, name) for sample in copy.samples()] == [getattr(own, name) for own in run.samples()]


def test_only_the_corpus_restores_the_responses(study, tmp_path):
    [run], [copy] = study.runs, publish_runs(study, tmp_path / "public").runs
    restored = restore_run(copy, DOCUMENTS, tmp_path / "restored")
    for name in ("document", "replies", "trials"):
        assert [getattr(sample, name) for sample in restored.samples()] == [getattr(own, name) for own in run.samples()]
    with pytest.raises(ArgevalError, match="Cannot decrypt"):
        restore_run(copy, dict.fromkeys(DOCUMENTS, DOCUMENTS["test-0-review"]), tmp_path / "wrong")


def test_secrets_that_an_earlier_release_saved_reach_no_published_copy(tmp_path):
    [run] = find_runs(shutil.copytree(GOLDEN / "study/mock/sample_am_indices_0shot", tmp_path / "old")).runs
    results = json.loads(run.results_file.read_text())
    results["config"]["model_args"] = {"model": "mock", "base_url": f"https://127.0.0.1/v1?sig={SECRET}"}
    run.results_file.write_text(json.dumps(results))
    refusal = rf"\"refusal\":\"bad {SECRET}\",\"notes\""
    run.samples_file.write_text(run.samples_file.read_text("utf-8").replace(r"\"notes\"", refusal), "utf-8")
    assert SECRET in run.samples()[0].trials[0]["refusal"]

    publish_runs(find_runs(tmp_path / "old"), tmp_path / "public")
    rescore(tmp_path / "public", output=tmp_path / "restored")
    assert find_runs(tmp_path / "restored").runs
    assert SECRET not in read_files(tmp_path / "public") + read_files(tmp_path / "restored")


def test_a_copy_with_encrypted_refusal_messages_is_published_again_only_after_restoring(tmp_path, monkeypatch):
    [run] = find_runs(shutil.copytree(GOLDEN / "study/mock/sample_am_indices_0shot", tmp_path / "old")).runs
    refusal = rf"\"refusal\":\"bad {SECRET}\",\"notes\""
    run.samples_file.write_text(run.samples_file.read_text("utf-8").replace(r"\"notes\"", refusal), "utf-8")
    with monkeypatch.context() as patch:  # publish as 0.2.0 did
        patch.setattr("harness_ext.runs.publishing._remove_refusal_messages", lambda texts: texts)
        patch.setattr("harness_ext.runs.publishing._REMOVED_REFUSAL", "refused")
        old_copy = publish_runs(find_runs(tmp_path / "old"), tmp_path / "public")

    with pytest.raises(ArgevalError, match="may quote a credential"):
        publish_runs(old_copy, tmp_path / "refused")
    rescore(tmp_path / "public", output=tmp_path / "restored")
    assert SECRET not in read_files(tmp_path / "restored")
    new_copy = publish_runs(find_runs(tmp_path / "restored"), tmp_path / "again")
    assert len(publish_runs(new_copy, tmp_path / "once more").runs) == 1
