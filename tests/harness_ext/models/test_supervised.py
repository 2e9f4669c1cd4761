"""`train=`, which all the supervised baselines share."""

import subprocess
from pathlib import Path

import pytest

from harness_ext import ArgevalError, sweep
from harness_ext.corpora import published, sample
from harness_ext.models.trained import training
from harness_ext.runs.signature import parse_signature
from support.running import evaluate, metadata, scores

DEV, TEST = ((Path(sample.__file__).with_name("sample_data") / f"{split}.txt").read_text() for split in ("dev", "test"))


@pytest.fixture(scope="module")
def miner():
    return training.train_miner(sample.SAMPLE.dev())


@pytest.fixture(autouse=True)
def trainings(miner, monkeypatch):
    """Makes training instant, and lists how many pairs each one had."""
    calls = []
    monkeypatch.setattr(
        "harness_ext.models.trained.train_miner", lambda documents: calls.append(len(documents)) or miner
    )
    return calls


def get_training_source(results):
    return parse_signature(metadata(results)["signature"])["train"].partition("@")[0], results["config"]["trained_on"]


def test_the_evaluated_submissions_are_excluded_and_counted(tmp_path, trainings):
    (file := tmp_path / "all.tsv").write_text(f"{DEV}\n{TEST}")
    results = evaluate("baseline-trained", "sample_am_bio", f"train={file}")
    description = "16 pairs of all.tsv (left out: 9 from the evaluated submissions or passages)"
    assert get_training_source(results) == ("all.tsv", [description])
    assert trainings == [16]


def test_a_users_corpus_names_its_training_data(tmp_path):
    (file := tmp_path / "test.tsv").write_text(TEST)
    results = evaluate("baseline-trained", "custom_am_bio", metadata={"data": str(file), "exemplar_data": "sample"})
    assert get_training_source(results) == ("sample-dev", ["16 pairs of sample-dev"])


def test_the_train_split_is_downloaded_and_checked_by_its_blob_id(file_server, tmp_path, monkeypatch):
    (served := tmp_path / "train.txt").write_text(DEV)
    monkeypatch.setattr(published.rrv2, "URL", file_server)
    with pytest.raises(ArgevalError, match="train.txt sent a file with the wrong checksum"):
        evaluate("baseline-trained", "sample_am_bio", "train=rrv2-train")
    blob_id = subprocess.check_output(["git", "hash-object", served], text=True, timeout=60).strip()
    monkeypatch.setattr(published, "RRV2_TRAIN_BLOB_ID", blob_id)
    results = evaluate("baseline-trained", "sample_am_bio", "train=rrv2-train")
    assert get_training_source(results) == ("rrv2-train", ["16 pairs of rrv2-train"])
    assert scores(results)["micro_f1"] > 0.7


def test_a_sweep_runs_again_when_the_training_file_changes(tmp_path):
    file, statuses = tmp_path / "labels.tsv", []
    for text in (DEV, DEV, DEV.partition("\n\n")[2]):
        file.write_text(text)
        plan = {"models": [f"baseline-trained:train={file}"], "tasks": ["sample_am_bio"], "exemplars": [0]}
        statuses += [outcome.status for outcome in sweep(**plan, output=str(tmp_path / "study"))]
    assert statuses == ["done", "already done", "done"]
