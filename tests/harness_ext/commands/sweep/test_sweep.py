import hashlib
import json
import shutil
from pathlib import Path

import pytest

from harness_ext import ArgevalError, rescore, score, sweep
from harness_ext.amr import get_sentences
from harness_ext.cli import main
from harness_ext.commands.model_spec import ModelSpec
from harness_ext.corpora import SAMPLE
from harness_ext.runs.finding import find_runs
from support.endpoint import get_prompt, make_error
from support.running import gold_answers

EXAMPLE = Path(__file__).parents[4] / "docs" / "example"
CONFIG = """
models:
  - openai-chat:api_key=sk-very-secret
  - {model: baseline-random, name: dice}
tasks: [sample_am_bio, sample_ape_indices]
exemplars: [0, 4]
limit: 2
"""
ONE_CELL = {"tasks": "sample_am_bio", "exemplars": 0}


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "study.yaml").write_text(CONFIG)
    return path


def list_statuses(outcomes):
    return [outcome.status for outcome in outcomes]


def test_a_rerun_skips_the_cells_with_the_same_settings(config, endpoint, tmp_path):
    assert list_statuses(sweep(config)) == ["done"] * 8
    assert list_statuses(sweep(config, exemplars="0,8")) == ["already done", "done"] * 4
    assert len(endpoint.requests) == 12
    assert list_statuses(sweep(config, exemplars=0, gen_kwargs="temperature=0.2")) == ["done"] * 4
    found = find_runs("argeval-runs")
    assert sorted(run.model for run in found.runs) == ["dice"] * 6 + ["fake"] * 6
    assert found.problems == []
    assert len(find_runs("argeval-runs/fake/.earlier").runs) == 2
    assert not [path for path in tmp_path.rglob("*.json*") if b"very-secret" in path.read_bytes()]


def test_a_damaged_cell_is_rebuilt_from_the_store(config, endpoint):
    samples_file = sweep(config, exemplars=0)[0].run.samples_file
    samples_file.write_bytes(samples_file.read_bytes()[:-50])
    assert list_statuses(sweep(config, exemplars=0)) == ["done"] + ["already done"] * 3
    assert len(endpoint.requests) == 4


def test_a_model_is_loaded_once(config, endpoint, monkeypatch):
    loaded, load = [], ModelSpec.load
    monkeypatch.setattr(ModelSpec, "load", lambda spec: loaded.append(spec.model) or load(spec))
    sweep(config)
    assert loaded == ["openai-chat", "baseline-random"]


def test_results_files_are_read_a_constant_number_of_times_per_cell(config, monkeypatch):
    read_bytes, paths = Path.read_bytes, []
    monkeypatch.setattr(Path, "read_bytes", lambda path: paths.append(path.name) or read_bytes(path))
    for _ in range(2):
        sweep(config, models="baseline-random", **ONE_CELL, gen_kwargs={"seed": list(range(12))})
    assert sum(name.startswith("results_") for name in paths) <= 4 * 12


def test_a_failed_cell_and_an_oversized_one_stop_no_other(config, endpoint, capsys):
    def reject_zero_shot_am(body, _):
        return make_error(400, "No") if "examples" not in get_prompt(body) and "Passage" in get_prompt(body) else None

    endpoint.models, endpoint.fault = [{"id": "fake", "context_length": 2400}], reject_zero_shot_am
    assert main(["sweep", str(config)]) == 1
    output = capsys.readouterr()
    assert "1 of 8 cells failed" in output.err
    assert output.out.count(" done ") == 6
    assert [(cell.task, cell.exemplars) for cell in find_runs("argeval-runs").oversized] == [
        ("sample_ape_indices", "4")
    ]


def test_a_baseline_needs_max_length_for_a_max_cell(config):
    options = {"models": ["baseline-random", "baseline-oracle:max_length=9000"], "tasks": "sample_am_bio_maxshot"}
    assert list_statuses(sweep(config, **options)) == ["skipped", "done"]
    assert list_statuses(sweep(config, **options)) == ["skipped", "already done"]


def test_a_max_cell_follows_the_listed_context_window(config, endpoint):
    def get_status(context_length):
        endpoint.models = [{"id": "fake", "context_length": context_length}]
        return sweep(config, models="openai-chat", tasks="sample_am_bio", exemplars="max")[0].status

    assert [get_status(tokens) for tokens in (3000, 3000, 4000)] == ["done", "already done", "done"]


def test_a_dry_run_predicts_the_run(config, endpoint, tmp_path):
    options = {"models": "openai-chat:model=gpt-4o", "tasks": "sample_am_bio", "limit": 9}
    endpoint.answer = gold_answers("sample_am_bio")
    estimates = [outcome.estimate for outcome in sweep(config, dry_run=True, **options)]
    assert endpoint.prompt_tokens == 0
    assert not (tmp_path / "argeval-runs").exists()
    [usage] = sweep(config, **options).bills.values()
    assert sum(item.requests for item in estimates) == len(endpoint.requests)
    assert sum(item.input_tokens for item in estimates) == pytest.approx(endpoint.prompt_tokens, rel=0.15)
    assert sum(item.dollars for item in estimates) < usage.dollars < sum(item.dollars_high for item in estimates)
    disk_bytes = sum(path.stat().st_size for path in (tmp_path / "argeval-runs").rglob("*.jsonl*"))
    assert sum(item.disk_bytes for item in estimates) == pytest.approx(disk_bytes, rel=0.4)


def test_the_papers_grid_is_priced_without_a_key_or_an_amr_parser(config, capsys):
    model = "openai-chat:model=gpt-4o,max_length=8192"
    assert main(["sweep", "--tasks", "sample_paper", "--exemplars", "0,max", "--model", model, "--dry-run"]) == 0
    output = capsys.readouterr().out
    assert output.count(" to do ") == 28
    assert "–" not in output.split("Total")[1].splitlines()[0]


def test_missing_amr_graphs_are_counted_before_any_request(config, endpoint, monkeypatch):
    monkeypatch.setattr("harness_ext.amr.find_spec", lambda name: None)
    sentence_count = len(set(filter(None, get_sentences(SAMPLE.test()))))
    with pytest.raises(ArgevalError, match=f"missing for {sentence_count} of"):
        sweep(models="openai-chat", tasks=["sample_am_bio", "sample_am_amr"], exemplars=0)
    assert endpoint.prompt_tokens == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("limit", "limt", "Did you mean 'limit'"),
        ("name:", "nmae:", "Did you mean 'name'"),
        ("sample_am_bio", "sample_am_boi", "Did you mean 'sample_am_bio'"),
        ("baseline-random", "baseline-randm", "Did you mean 'baseline-random'"),
        ("api_key", "modle=x,model=y,api_key", "Did you mean 'model'"),
        ("[0, 4]", "[0, lots]", "exemplars"),
        ("name: dice", "name: fake", "2 models are called fake"),
        ("limit: 2", "metadata: {templates: nowhere}", "no .jinja file"),
        ("limit: 2", "metadata: {trials: []}", "a list of values"),
        ("limit: 2", "gen_kwargs: {top_p: []}", "a list of values"),
        ("limit: 2", "gen_kwargs: {temperature: [0, hot]}", "temperature"),
        ("limit: 2", "gen_kwargs: '{top_p'", "Cannot parse"),
        ("limit: 2", f"gen_kwargs: {{seed: {[*range(99)]}, top_k: {[*range(99)]}}}", "at most 10,000 cells"),
        ("limit: 2", "metadata: {trials: [1, 0]}", "trials"),
        ("limit: 2", "metadata: {schema: true}", "a JSON task"),
        ("limit: 2", "budget: -1", "`budget` must be"),
        ("sk-very-secret", "sk-very-secret: : [", "line 3"),
    ],
    ids=lambda value: value[:30],
)
def test_an_invalid_config_is_rejected_before_any_request(config, endpoint, old, new, message):
    config.write_text(CONFIG.replace(old, new))
    with pytest.raises(ArgevalError, match=message) as raised:
        sweep(config)
    assert endpoint.requests == []
    assert "very-secret" not in str(raised.value)


@pytest.mark.parametrize("model", ["openai-chat,api_key=hush-hush", "openai-chat api_key=hush-hush", "api_key=hush"])
def test_a_mistyped_model_does_not_show_its_key(model, capsys):
    assert main(["sweep", "--model", model, "--tasks", "sample_am_bio"]) == 1
    output = "".join(capsys.readouterr())
    assert "hush" not in output
    assert "BACKEND:ARGUMENTS" in output


def test_an_unknown_flag_does_not_show_its_key(capsys):
    with pytest.raises(SystemExit):
        main(["sweep", "study.yaml", "--model_args", "api_key=hush"])
    assert "--model_args api_key=***" in capsys.readouterr().err


@pytest.mark.parametrize(("flag", "value", "missing"), [("--tasks", "a", "models"), ("--model", "hf", "tasks")])
def test_models_and_tasks_are_required(config, capsys, flag, value, missing):
    assert main(["sweep", flag, value]) == 1
    assert f"needs {missing}" in capsys.readouterr().err


def test_a_group_expands_to_its_tasks(rrv2, config):
    outcomes = sweep(config, models="baseline-random", tasks="rrv2", exemplars=0, dry_run=True)
    assert [outcome.task for outcome in outcomes] == ["rrv2_am_indices", "rrv2_ape_indices"]


def test_a_cell_is_scored_again_without_the_model_after_its_parser_changes(config, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLE, tmp_path / "own")
    options = {"models": "baseline-oracle", "tasks": "sample_am_lengths", "exemplars": 0, "include_path": "own"}
    [before] = sweep(config, **options)
    prompts = list(before.run.prompts())
    parser_file = tmp_path / "own" / "lengths.py"
    empty_parser = "def am_lengths(text, document): return Reading('O' * len(document['passages'][0]['lines']))"
    parser_file.write_text(f"{parser_file.read_text()}\n{empty_parser}\n")
    monkeypatch.setattr(ModelSpec, "evaluate", None)
    assert "Rescoring is free" in sweep(config, **options, dry_run=True)[0].reason
    [after] = sweep(config, **options)
    assert after.status == "scored again"
    assert [outcome.run.scores["span_f1"] for outcome in (before, after)] == [1, 0]
    assert list(after.run.prompts()) == prompts
    assert list_statuses(sweep(config, **options)) == ["already done"]


def test_exemplars_are_saved_once_and_every_prompt_is_recoverable(config, endpoint):
    run = sweep(config, models="openai-chat", tasks="sample_am_bio", exemplars=8, limit=18)[0].run
    prompts = [saved.prompt for saved in run.prompts()]
    assert sorted(prompts) == sorted(map(get_prompt, endpoint.requests))
    hashes = [json.loads(line)["prompt_hash"] for line in run.samples_file.read_bytes().splitlines()]
    assert hashes == [hashlib.sha256(prompt.encode()).hexdigest() for prompt in prompts]
    assert run.prompts_file.stat().st_size < 2 * len(prompts[0])
    assert prompts[0][:100] not in run.samples_file.read_text("utf-8").replace("\\n", "\n")


def test_a_task_option_is_an_axis_unless_a_model_overrides_it(config):
    models = ["baseline-random", {"model": "baseline-oracle", "metadata": {"exemplar_choice": "nearest"}}]
    sweep(config, models=models, tasks="sample_am_bio")
    outcomes = sweep(config, models=models, tasks="sample_am_bio", metadata={"exemplar_choice": ["first", "random"]})
    assert [(o.exemplars, o.options, o.status, o.run.signature.get("exemplar_choice")) for o in outcomes] == [
        (0, {}, "already done", None),
        (4, {"exemplar_choice": "first"}, "already done", None),
        (4, {"exemplar_choice": "random"}, "done", "random"),
        (0, {}, "already done", None),
        (4, {}, "already done", "nearest"),
    ]
    names = {run.model for run in find_runs("argeval-runs").runs}
    assert names == {"baseline-random", "baseline-random (exemplar_choice random)", "baseline-oracle"}


@pytest.mark.parametrize(
    "gen_kwargs",
    [
        {"reasoning_effort": ["low", "high"], "until": ["END", "FIN"]},
        "reasoning_effort=[low,high],until=[END,FIN]",
        "until = [END, FIN], reasoning_effort=['low', 'high'],",
        '{"reasoning_effort": ["low", "high"], "until": ["END", "FIN"]}',
    ],
)
def test_a_list_for_a_scalar_generation_parameter_is_an_axis(config, endpoint, gen_kwargs):
    outcomes = sweep(config, models="openai-chat", **ONE_CELL, gen_kwargs=gen_kwargs)
    assert [outcome.options for outcome in outcomes] == [{"reasoning_effort": "low"}, {"reasoning_effort": "high"}]
    assert [body["reasoning_effort"] for body in endpoint.requests] == ["low", "low", "high", "high"]
    assert {"END", "FIN"} <= set(endpoint.requests[-1]["stop"])
    assert len({run.model for run in find_runs("argeval-runs").runs}) == 2


def test_axis_values_with_the_same_directory_name_keep_separate_runs(config, endpoint):
    options = {"models": "openai-chat", "gen_kwargs": {"user": ["a/b", "a_b", {"a": "b"}]}} | ONE_CELL
    assert list_statuses(sweep(config, **options)) == ["done"] * 3
    assert list_statuses(sweep(config, **options)) == ["already done"] * 3


def test_a_parsing_axis_needs_no_further_responses(config, endpoint):
    outcomes = sweep(config, models="openai-chat", **ONE_CELL, metadata={"parsing": ["tolerant", "strict"]})
    assert list_statuses(outcomes) == ["done"] * 2
    assert len(endpoint.requests) == 2


def test_a_compressed_samples_file_is_read_like_a_plain_one(config, monkeypatch):
    monkeypatch.setattr("harness_ext.runs.writing.MAX_PLAIN_BYTES", 1000)
    options = {"models": "baseline-oracle", "exemplars": 0, "limit": 18}
    file = sweep(config, **options, tasks="sample_am_concrete")[0].run.samples_file
    assert file.name.endswith(".jsonl.zst")
    assert score("sample_am_concrete", file)["span_f1"] == rescore(file).runs[0].scores["span_f1"] == 1
    [two_stage] = sweep(config, **options, tasks="sample_ape_two_stage", metadata={"am_run": file})
    assert two_stage.run.scores["pair_f1"] == 1
    file.write_bytes(file.read_bytes()[:-50])
    assert list_statuses(sweep(config, **options, tasks="sample_am_concrete")) == ["done"]


@pytest.mark.slow
def test_the_trained_baseline_runs_again_without_paragraph_breaks(config):
    options = {"models": "baseline-trained"} | ONE_CELL
    outcomes = [sweep(config, **options, metadata=metadata)[0] for metadata in ({}, {}, {"paragraphs": False})]
    assert list_statuses(outcomes) == ["done", "already done", "done"]
    assert [outcome.run.signature.get("paragraphs") for outcome in outcomes] == ["true", "true", None]
