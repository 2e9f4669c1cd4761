"""Files that 0.2.0 stored open whole, and none of their responses is requested again."""

import hashlib
import shutil
from pathlib import Path

import pytest
from lm_eval import simple_evaluate

from harness_ext import compare, rescore, sweep
from harness_ext.runs.finding import find_runs

GOLDEN = Path(__file__).parent / "golden"
SAVED_SCORES = {
    ("baseline-random", "sample_am_indices"): ("micro_f1", 0.3210),
    ("mock", "sample_am_indices"): ("micro_f1", 0.7500),
    ("mock", "sample_ape_indices"): ("binary_f1", 0.1364),
}
# The mock has a new port in every test, so only `reuse` can confirm that it is the same model.
MODEL_ARGUMENTS = "model=mock,input_price=1,output_price=2,reuse=true"


@pytest.fixture
def study(tmp_path):
    return shutil.copytree(GOLDEN / "study", tmp_path / "study")


@pytest.fixture
def mock(endpoint):
    endpoint.models = [{"id": "mock"}]
    return endpoint


def run_sweep(study, model, exemplars):
    options = {"tasks": ["sample_am_indices"], "exemplars": [exemplars], "limit": 4, "metadata": {"trials": 2}}
    [outcome] = sweep(models=[model], output=study, **options)
    return outcome.run


@pytest.mark.parametrize("directory", ["study", "published"])
def test_runs_open_with_their_scores(directory):
    runs = {(run.model, run.task): run for run in find_runs(GOLDEN / directory).runs}
    assert runs.keys() == SAVED_SCORES.keys()
    for key, (metric, expected) in SAVED_SCORES.items():
        assert runs[key].scores[metric] == pytest.approx(expected, abs=5e-5)


def test_runs_open_with_their_prompts_and_responses():
    for run in find_runs(GOLDEN / "study").runs:
        assert len(list(run.prompts())) == len(run.samples()) > 0
        assert next(run.prompts()).prompt.endswith("|begin response|")
        assert all(all(sample.replies) for sample in run.samples())


@pytest.mark.parametrize("directory", ["study", "published"])
def test_rescoring_confirms_every_main_score(directory):
    outcome = rescore(GOLDEN / directory)
    assert not outcome.failures
    assert len(outcome.runs) == len(SAVED_SCORES)
    assert not any({"micro_f1", "binary_f1"} & set(rescored.changes) for rescored in outcome.runs)


def test_a_published_copy_is_restored_with_its_responses(tmp_path):
    rescore(GOLDEN / "published", output=tmp_path / "restored")

    def read_responses(directory):
        return {run.label: [sample.replies for sample in run.samples()] for run in find_runs(directory).runs}

    assert read_responses(tmp_path / "restored") == read_responses(GOLDEN / "study")


def test_a_new_run_can_be_compared_with_a_stored_one(study):
    sweep(models=["baseline-oracle"], tasks=["sample_am_indices"], exemplars=[0], output=study)
    [comparison] = compare(study, reference="baseline-oracle").pairs
    assert not {"templates", "corpus", "exemplars", "stop"} & set(comparison.differs_in)


def test_a_finished_cell_needs_no_request(study, mock):
    run = run_sweep(study, f"openai-chat:{MODEL_ARGUMENTS}", exemplars=0)
    assert mock.choice_count == 0
    assert run.scores["micro_f1"] == pytest.approx(0.75)


def test_an_interrupted_cell_requests_only_its_missing_responses(study, mock):
    run = run_sweep(study, f"openai-chat:{MODEL_ARGUMENTS}", exemplars=1)
    assert mock.choice_count == 4
    assert len(run.samples()) == 4


def test_an_open_batch_is_collected_and_not_submitted_again(study, mock):
    mock.files["file-0"] = (GOLDEN / "batch-input.jsonl").read_bytes()
    mock.batches["batch-0"] = {"id": "batch-0", "status": "in_progress", "input_file_id": "file-0"}
    run = run_sweep(study, f"openai-chat:{MODEL_ARGUMENTS},batch=true", exemplars=2)
    assert mock.requests == []
    assert list(mock.batches) == ["batch-0"]
    assert len(run.samples()) == 4


def test_an_interrupted_lm_eval_run_requests_only_its_missing_responses(mock, tmp_path):
    identity = "\0".join([mock.url, "mock", "mock", "None", "None", "1234"])
    directory_name = hashlib.sha256(identity.encode()).hexdigest()[:12]
    shutil.copytree(GOLDEN / "replies", tmp_path / "cache/replies" / directory_name)
    options = {"tasks": ["sample_am_indices"], "num_fewshot": 3, "limit": 4, "metadata": {"trials": 2}}
    simple_evaluate("openai-chat", MODEL_ARGUMENTS, **options)
    assert mock.choice_count == 2
