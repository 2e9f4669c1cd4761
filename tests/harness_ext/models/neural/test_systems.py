from copy import deepcopy

import pytest
lazy import torch

from harness_ext import ArgevalError, mine
from harness_ext.corpora import TrainingData
from harness_ext.corpora.sample import SAMPLE
from harness_ext.files import get_cache_directory
from harness_ext.runs.signature import parse_signature
from support.running import evaluate, metadata, scores
lazy from harness_ext.models.neural import mlmc, mrc_ape, training

pytestmark = pytest.mark.slow
TWO_PAIRS = TrainingData("few", SAMPLE.dev()[:2])
for_both_systems = pytest.mark.parametrize("kind", ["mlmc", "mrc-ape"])


def train_briefly(kind, encoders):
    system_class = {"mlmc": mlmc.Mlmc, "mrc-ape": mrc_ape.MrcApe}[kind]
    return training.load_system(system_class, TWO_PAIRS, encoders["bert"], epochs=2, seed=0, device=None)


@pytest.mark.parametrize("model", ["baseline-mlmc", "baseline-mrc-ape"])
def test_learns_the_sample_and_answers_in_any_format(model, encoders, monkeypatch, tmp_path):
    arguments = f"encoder={encoders['bert']},epochs=6"
    tasks = ["sample_am_bio", "sample_am_concrete", "sample_ape_json", "sample_ape_match"]
    results = evaluate(model, tasks, arguments)
    bio, concrete, pairs, matches = (scores(results, task) for task in tasks)
    assert bio["span_f1"] == concrete["span_f1"] > 0.6
    assert min(pairs["binary_f1"], matches["binary_f1"]) > 0.3
    assert {row["off_format"] for row in (bio, concrete, pairs, matches)} == {0}
    signature = parse_signature(metadata(results)["signature"])
    assert (signature["train"].partition("@")[0], signature["encoder"]) == ("sample-dev", encoders["bert"])

    monkeypatch.setattr(training, "train_system", lambda *_: pytest.fail("trained again"))
    assert scores(evaluate(model, tasks[0], arguments)) == bio
    (review := tmp_path / "review.txt").write_text("The paper studies pruning.\n\nWhy is there no baseline?")
    assert mine(review, no_reply=True, model=f"{model}:{arguments}", train="sample", exemplars=0).documents[0].analysed


@for_both_systems
def test_reads_no_label(kind, encoders):
    system, document = train_briefly(kind, encoders), SAMPLE.test()[0]
    unlabelled = deepcopy(document) | {"pairs": None}
    for passage in unlabelled["passages"]:
        passage["tags"] = None
    assert system.predict_pairs(unlabelled) == system.predict_pairs(document)
    assert system.predict_tags(unlabelled["passages"][1], unlabelled) == system.predict_tags(
        document["passages"][1], document
    )


@for_both_systems
def test_a_stopped_training_resumes_to_the_same_weights(kind, encoders, monkeypatch, tmp_path, caplog):
    expected = training.get_trainable_weights(train_briefly(kind, encoders).requires_grad_())
    monkeypatch.setenv("ARGEVAL_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_SECONDS", 0)
    stock_save, saved = training._save_checkpoint, []

    def save_then_stop(*arguments):
        stock_save(*arguments)
        saved.append(arguments[2])
        if saved == [1, 2, 3]:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "_save_checkpoint", save_then_stop)
    with pytest.raises(KeyboardInterrupt):
        train_briefly(kind, encoders)
    resumed = training.get_trainable_weights(train_briefly(kind, encoders).requires_grad_())
    assert saved == [1, 2, 3, 4]
    assert all(torch.equal(resumed[name], weight) for name, weight in expected.items())
    assert "The rest of the training will take about" in caplog.text
    assert len(list(get_cache_directory("neural").glob("*.safetensors"))) == 1


def test_a_long_training_says_so_before_it_starts(encoders, monkeypatch, caplog):
    def stop(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "tqdm", stop)
    with pytest.raises(KeyboardInterrupt):
        training.load_system(mrc_ape.MrcApe, TWO_PAIRS, encoders["bert"], epochs=500_000, seed=0, device="cpu")
    assert "hours on this machine's CPU" in caplog.text


def test_damaged_weights_are_named(encoders):
    train_briefly("mrc-ape", encoders)
    [weights] = get_cache_directory("neural").glob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(ArgevalError, match="damaged"):
        train_briefly("mrc-ape", encoders)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("encoder=/no/such/folder", "Cannot load the encoder /no/such/folder"),
        ("epochs=0", "`epochs` must be an integer"),
        ("encodre=x", "Did you mean 'encoder'"),
        ("train=missing.tsv", "Cannot read missing.tsv"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(ArgevalError, match=message):
        evaluate("baseline-mlmc", "sample_am_bio", arguments)


@pytest.mark.parametrize("device", ["tpu", "cuda:2", "cudas"])
def test_a_missing_device_is_refused(device, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)
    with pytest.raises(ArgevalError, match=f"no device '{device}'.*cuda:1"):
        evaluate("baseline-mlmc", "sample_am_bio", device=device)


def test_too_long_a_passage_is_refused_before_training(tmp_path):
    (file := tmp_path / "long.tsv").write_text("A.\tO\tO\tReview\tp\n" * 501 + "B.\tO\tO\tReply\tp\n")
    with pytest.raises(ArgevalError, match="501 sentences"):
        evaluate("baseline-mlmc", "custom_am_bio", "train=sample", num_fewshot=0, metadata={"data": str(file)})
