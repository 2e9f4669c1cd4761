"""Stock lm-eval sees argeval's tasks and models, and is otherwise unchanged."""

import json
import pickle
import tomllib
from pathlib import Path

import pytest
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager

from harness_ext import ArgevalError
from harness_ext.models import MODELS
from harness_ext.patches import is_argeval_task
from support.running import complaint, evaluate, run, samples, saved_results, scores, succeeded

ROOT = Path(__file__).parents[2]
KEY = "sk-test-0123456789abcdef"
REMOVE_HOOK = "import sys; sys.meta_path[:] = [f for f in sys.meta_path if 'harness_ext' not in type(f).__module__]"
RUN_ON_CHANGED_LM_EVAL = """
import sys
from harness_ext import hook
apply_patch = hook._apply_patch

def apply_to_changed_module(module):
    if module.__name__ == "lm_eval.config.evaluate_config":  # as if a release had renamed this private method
        config = module.EvaluatorConfig
        del config._process_arguments
        config._configure = lambda self: self._parse_dict_args()._normalize_seed()
    apply_patch(module)

hook._apply_patch = apply_to_changed_module
from lm_eval import simple_evaluate
from lm_eval.config.evaluate_config import EvaluatorConfig
from lm_eval.tasks import TaskManager
print(*simple_evaluate("dummy", tasks=["sums"], task_manager=TaskManager(None, sys.argv[1], False))["results"])
print(sorted(name for name in sys.modules if name.startswith("harness_ext.task")))
sys.argv[1:] = ["run", "--model", "baseline-oracle", "--tasks", "sample_am_bio"]
from lm_eval.__main__ import cli_evaluate
cli_evaluate()
"""


@pytest.fixture
def stock_task_directory(tmp_path):
    """A directory with `sums`, a generative task that does not use argeval."""
    (directory := tmp_path / "custom_tasks").mkdir()
    (data := tmp_path / "sums.jsonl").write_text('{"q": "1+1=", "a": "2"}\n{"q": "2+2=", "a": "4"}\n')
    config = {
        "task": "sums",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": str(tmp_path / "datasets")},
        "test_split": "test",
        "doc_to_text": "{{q}}",
        "doc_to_target": "a",
        "generation_kwargs": {"until": ["\n"], "do_sample": False},
        "metric_list": [{"metric": "exact_match"}],
    }
    (directory / "sums.yaml").write_text(json.dumps(config))
    return directory


@pytest.fixture
def manager(tmp_path, monkeypatch):
    """A TaskManager whose stock directory has one task, since indexing the real one takes seconds."""
    (stock := tmp_path / "stock").mkdir()
    (stock / "gsm8k_cot.yaml").write_text("task: gsm8k_cot\noutput_type: generate_until")
    (tmp_path / "included").mkdir()
    (tmp_path / "included/sums.yaml").write_text("task: custom_sums")
    monkeypatch.setattr("lm_eval.tasks.manager.__file__", str(stock / "manager.py"))
    return TaskManager(include_path=[tmp_path / "included", ROOT / "docs/example"])


def test_python_start_up_imports_only_the_hook():
    code = "import sys; print(sorted(m for m in sys.modules if m.startswith(('harness_ext', 'lm_eval', 'numpy'))))"
    assert succeeded(run("python", "-c", code)).strip() == "['harness_ext', 'harness_ext.hook']"


@pytest.mark.slow
def test_stock_task_has_the_same_results_without_the_hook(endpoint, stock_task_directory, tmp_path):
    endpoint.answer = lambda *_: "2"
    model_args = f"model=x,base_url={endpoint.url}/completions,tokenizer_backend=none,token=True,api_key=k"
    arguments = [
        "--model",
        "local-completions",
        "--model_args",
        model_args,
        "--tasks",
        stock_task_directory / "sums.yaml",
    ]
    main = "from lm_eval.__main__ import cli_evaluate; cli_evaluate()"
    for name, code in (("with", main), ("without", f"{REMOVE_HOOK}; {main}")):
        succeeded(run("python", "-c", code, *arguments, "--output_path", tmp_path / name))
    first, second = (saved_results(tmp_path / name) for name in ("with", "without"))
    assert all(first[part] == second[part] for part in ("results", "configs", "config", "n-samples"))
    assert endpoint.requests[:2] == endpoint.requests[2:]


@pytest.mark.slow
def test_mixed_run_from_a_config_file_prints_and_stores_no_key(endpoint, stock_task_directory, tmp_path):
    endpoint.answer, endpoint.key = lambda *_: "2\nand more", KEY
    tasks = [str(stock_task_directory / "sums.yaml"), "sample_am_bio"]
    config = {"model": "openai-chat", "model_args": {"api_key": KEY}, "tasks": tasks}
    (path := tmp_path / "run.yaml").write_text(json.dumps(config))
    options = ("--log_samples", "--show_config", "--output_path", tmp_path / "out")
    process = run("lm_eval", "run", "--config", path, *options, LMEVAL_LOG_LEVEL="DEBUG")
    assert KEY not in succeeded(process) + process.stderr
    assert scores(saved_results(tmp_path / "out"), "sums")["exact_match"] == 0.5
    assert [file for file in tmp_path.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()] == [path]


@pytest.mark.slow
def test_changed_lm_eval_stops_only_argeval_runs(stock_task_directory):
    process = run("python", "-c", RUN_ON_CHANGED_LM_EVAL, stock_task_directory)
    assert process.stdout.split() == ["sums", "[]"]
    assert "pip install lm-eval==0.4.13" in complaint(process)


@pytest.mark.parametrize("model_args", [f"api_key={KEY}", {"api_key": KEY}])
def test_simple_evaluate_logs_and_returns_no_key(endpoint, caplog, model_args):
    caplog.set_level("INFO")
    results = evaluate("openai-chat", "sample_am_bio", model_args, limit=1)
    assert KEY not in json.dumps(results, default=str) + caplog.text


@pytest.mark.slow
def test_command_prints_an_error_without_a_traceback():
    assert "OPENAI_API_KEY" in complaint(run("lm_eval", "--model", "openai-chat", "--tasks", "sample_am_bio"))


def test_argeval_run_does_not_index_the_stock_tasks():
    manager = pickle.loads(pickle.dumps(TaskManager()))
    evaluate("baseline-oracle", "sample_am_bio", limit=1, task_manager=manager)
    assert "stock_entries" not in vars(manager.task_index)


def test_every_packaged_name_is_recognized():
    assert [name for name in TaskManager().task_index.argeval_entries if not is_argeval_task(name)] == []


@pytest.mark.parametrize(
    ("tag", "size"), [("am", 9), ("ape", 7), ("amr", 5), ("paper", 14), ("text", 16), ("am_bio_shots", 5)]
)
def test_tag_size(manager, tag, size):
    assert len(manager.task_index[f"rrv2_{tag}"].tags) == size


@pytest.mark.parametrize("tag", ["sample_am", "sample_ape"])
def test_problem_tag_needs_no_other_input(tag):
    assert all(row["f1,none"] == 1 for row in evaluate("baseline-oracle", tag, limit=2)["results"].values())


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("rrv2", ["rrv2"]),
        ("rrv2_am_b*", ["rrv2_am_bio", "rrv2_am_bio_cot"]),
        ("rrv2_ape_json_*6shot", ["rrv2_ape_json_16shot"]),
        ("sample_*matrix", ["sample_ape_matrix"]),
        ("*cot*", ["gsm8k_cot"]),
        ("custom_*", ["custom_sums"]),
        ("custom_tasks", []),
    ],
)
def test_pattern_matches_argeval_tasks_only_by_prefix(manager, pattern, expected):
    assert manager.match_tasks([pattern]) == expected


def test_wildcard_matches_no_group(manager):
    assert "rrv2" not in manager.match_tasks(["rrv2*"])


def test_misspelled_task_gets_a_suggestion(manager):
    with pytest.raises(ArgevalError, match="Did you mean 'rrv2_am_bio'"):
        manager.match_tasks(["rrv2_am_boi"])


@pytest.mark.parametrize(
    ("name", "location"),
    [
        ("gsm8k_cot", "stock/gsm8k_cot.yaml"),
        ("disapere_ape_matrix_maxshot", "tasks/rrv2_ape_matrix.yaml"),
        ("sample_am_lengths", "example/rrv2_am_lengths.yaml"),
    ],
)
def test_listing_shows_location_and_output_type(manager, name, location):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in manager.list_all_tasks().splitlines()]
    [(_, path, output_type)] = [row for row in rows if row[:1] == [name]]
    assert path.endswith(location)
    assert output_type == "generate_until"


def test_group_reports_the_mean_f1(rrv2):
    results = evaluate("baseline-random", "rrv2", limit=10, num_fewshot=0)
    am, ape = (scores(results, task)["f1"] for task in ("rrv2_am_indices", "rrv2_ape_indices"))
    assert results["groups"]["rrv2"]["f1,none"] == pytest.approx((am + ape) / 2)


def test_write_out_prints_a_prompt_under_limit(caplog):
    caplog.set_level("INFO", "lm_eval")
    first = samples(evaluate("baseline-oracle", "sample_ape_json", limit=2, write_out=True))[0]
    assert first["doc_id"] != 0
    assert first["arguments"][0][0] in caplog.text


def test_results_keep_the_provenance_fields():
    expected = {"git_hash", "upper_git_hash", "pretty_env_info", "transformers_version", "lm_eval_version"}
    assert expected | {"argeval_version"} <= evaluate("baseline-oracle", "sample_am_bio", limit=1).keys()


def test_failure_to_save_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    tracker = EvaluationTracker(output_path=str(tmp_path / "file/out"))
    results = evaluate("baseline-oracle", "sample_am_bio", limit=1, evaluation_tracker=tracker)
    with pytest.raises(ArgevalError, match="Cannot save the results"):
        tracker.save_results_aggregated(results, results.pop("samples"))


def test_entry_points_name_every_model():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert project["entry-points"]["lm_eval.models"] == MODELS
