"""Users' tasks and templates, and how the signature identifies them."""

import shutil
from pathlib import Path

import pytest

from harness_ext import ArgevalError, prompt, score
from harness_ext.prompt_templates import TEMPLATES_DIRECTORY
from harness_ext.task_config import TASKS_DIRECTORY, load_task_config
from harness_ext.task_spec import TaskSpec
from support.running import evaluate, metadata, samples, scores

DOCS = Path(__file__).parents[2] / "docs"
SINGLE_WORDING = "{% macro describe(role) %}Dig.{% endmacro %}{% macro when_empty() %}Or none.{% endmacro %}"


@pytest.fixture
def example(tmp_path):
    """The path of the task in docs/example, copied outside the package and set to the sample corpus."""
    directory = shutil.copytree(DOCS / "example", tmp_path / "example", ignore=shutil.ignore_patterns("__pycache__"))
    path = directory / "rrv2_am_lengths.yaml"
    path.write_text(path.read_text() + "corpus: sample\n")
    return path


def write_task(directory, lines):
    head = "task: rrv2_mine\nclass: !function harness_ext.UserTask\nextends: rrv2_am_indices\ncorpus: sample\n"
    (path := directory / "mine.yaml").write_text(head + lines)
    return str(path)


def write_template(directory, name, text):
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    (directory / name).write_text(text)
    return {"templates": directory}


def get_signature(task, **options):
    return TaskSpec(load_task_config(str(task)), options).get_signature(4)


def edit_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_included_task_gets_corpus_and_exemplar_variants():
    from lm_eval.tasks import TaskManager

    manager = TaskManager(include_path=DOCS / "example")
    row = scores(evaluate("baseline-oracle", "sample_am_lengths_8shot", task_manager=manager))
    assert row["span_f1"] == 1
    assert row["exemplars"] == 8
    assert "disapere_am_lengths" not in manager.task_index


def test_task_declares_its_corpora(tmp_path):
    from lm_eval.tasks import TaskManager

    write_task(tmp_path, "corpora: [rrv2, custom]")
    index = TaskManager(include_path=tmp_path).task_index
    assert [name for name in index.argeval_entries if name.endswith("_mine")] == ["rrv2_mine", "custom_mine"]


def test_task_runs_and_scores_by_path(example, tmp_path):
    assert scores(evaluate("baseline-oracle", str(example)))["span_f1"] == 1
    (path := tmp_path / "responses.jsonl").write_text('{"id": "test-0-review", "replies": ["```\\n3 x 2\\n```"]}')
    assert score(str(example), path, partial=True)["unreadable"] == 0


def test_copy_of_a_packaged_task_runs_without_the_keys_of_version_3(tmp_path):
    shutil.copy(TASKS_DIRECTORY / "_protocol", tmp_path)
    lines = (TASKS_DIRECTORY / "rrv2_ape_indices.yaml").read_text().splitlines()
    kept = [line for line in lines if not line.startswith("corpora") and "metric: f1" not in line]
    (path := tmp_path / "copy.yaml").write_text("\n".join([*kept, "corpus: sample"]))
    assert scores(evaluate("baseline-oracle", str(path), limit=2))["binary_f1"] == 1


def test_whitespace_after_a_template_tag_keeps_the_prompt(example):
    expected = prompt(str(example))
    edit_file(example.with_name("am_lengths.jinja"), "%}\n", "%}  \n")
    assert prompt(str(example)) == expected


def test_comments_and_renaming_keep_the_signature(example):
    expected = get_signature(example)
    template = example.with_name("am_lengths.jinja")
    edit_file(template, "{% macro write(document, tags) %}", "{# A comment. #}\n{% macro write(doc, tags) %}")
    template.rename(example.with_name("renamed.jinja"))
    edit_file(example, "am_lengths.jinja", "renamed.jinja")
    edit_file(example.with_name("lengths.py"), "import re\n", "import re  # a comment\n")
    assert get_signature(example) == expected


@pytest.mark.parametrize(
    ("file_name", "old", "new", "field"),
    [("am_lengths.jinja", "}} x {{", "}} X {{", "templates"), ("lengths.py", "{1,6}", "{1,5}", "parser")],
)
def test_behaviour_change_alters_the_signature(example, file_name, old, new, field):
    before = get_signature(example)
    edit_file(example.with_name(file_name), old, new)
    assert [name for name, value in get_signature(example).items() if value != before[name]] == [field]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("views/plain.jinja", 'line or "-"', 'line or "?"'),
        ("views/plain.jinja", 'line or "-"', 'line[:500] or "-"'),
        ("views/plain.jinja", "An empty row", "A gap"),
        ("instructions/am.jinja", "Please pick out", "Pick out"),
        ("instructions/am.jinja", "the authors' reply", "the reply"),
        ("frame/markers.jinja", "some examples", "examples"),
    ],
)
def test_rarely_rendered_text_alters_the_signature(tmp_path, name, old, new):
    options = write_template(tmp_path, name, (TEMPLATES_DIRECTORY / name).read_text().replace(old, new))
    assert get_signature("sample_am_bio", **options)["templates"] != get_signature("sample_am_bio")["templates"]


def test_results_list_the_replaced_templates(tmp_path):
    options = write_template(tmp_path, "instructions/am.jinja", SINGLE_WORDING)
    results = evaluate("baseline-oracle", "sample_am_bio", limit=1, metadata=options)
    assert samples(results)[0]["arguments"][0][0].startswith("Dig.")
    assert metadata(results)["replaced_templates"] == ["instructions/am.jinja"]


def test_vary_with_a_single_wording_covers_only_exemplars(tmp_path):
    options = write_template(tmp_path, "instructions/am.jinja", SINGLE_WORDING) | {"vary": True}
    results = evaluate("baseline-oracle", "sample_am_bio", metadata=options)
    assert "|vary:exemplars|" in metadata(results)["signature"]
    assert {sample["f1"]["variant"] % 5 for sample in samples(results)} == {0}
    with pytest.raises(ArgevalError, match="`vary` has no effect"):
        evaluate("baseline-oracle", "sample_am_bio_0shot", metadata=options)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("instructions/am.jinja", "{% macro", "am.jinja, line 1"),
        ("instructions/am.jinja", "Dig.", "describe"),
        ("instructions/an.jinja", SINGLE_WORDING, "Did you mean 'instructions/am.jinja'"),
        ("instructions/am.txt", SINGLE_WORDING, "no .jinja file"),
        ("instructions/ape.jinja", SINGLE_WORDING, "`templates` has no effect"),
    ],
)
def test_invalid_template_is_rejected(tmp_path, name, text, message):
    with pytest.raises(ArgevalError, match=message):
        evaluate("baseline-oracle", "sample_am_bio", metadata=write_template(tmp_path, name, text))


def test_lm_eval_keys_are_honoured(tmp_path):
    lines = """
description: Find the {{ role }}'s points.
doc_to_text: "{{ passages[0].lines | join(' / ') }} =>"
target_delimiter: " "
fewshot_delimiter: "\\n---\\n"
test_split: dev
fewshot_split: test
num_fewshot: 1
repeats: 2
metric_list: [{metric: micro_f1, aggregation: !function harness_ext.metrics.scores.mean_f1, higher_is_better: true}]
"""
    results = evaluate("baseline-oracle", write_task(tmp_path, lines))
    first = samples(results)[0]
    instructions, exemplar, question = first["arguments"][0][0].split("\n---\n")
    assert instructions == "Find the review's points."
    assert " => (" in exemplar
    assert question == " / ".join(first["doc"]["passages"][0]["lines"]) + " =>"
    assert first["doc"]["id"] == "dev-0-review"
    assert len(first["resps"][0]) == 2
    assert [name for name in scores(results) if "f1" in name] == ["micro_f1", "micro_f1_stderr"]


def test_parser_key_selects_the_parser(tmp_path):
    task = write_task(tmp_path, "parser: !function harness_ext.metrics.parsers.am_bio")
    results = evaluate("baseline-oracle", task, samples={"rrv2_mine": [0, 1]})
    assert scores(results)["unreadable"] == 1
    assert "|parser:am_bio@" in metadata(results)["signature"]


@pytest.mark.parametrize(("until", "extra"), [("", []), (", until: STOP", ["STOP"])])
def test_generation_kwargs_keep_the_stop_sequence(tmp_path, until, extra):
    task = write_task(tmp_path, f"generation_kwargs: {{temperature: 0.2{until}}}")
    generation = samples(evaluate("baseline-oracle", task, limit=1))[0]["arguments"][0][1]
    assert generation["until"] == ["|end response|", *extra]
    assert generation["temperature"] == 0.2


@pytest.mark.parametrize("key", ["max_gen_toks", "max_tokens", "max_new_tokens", "max_completion_tokens"])
def test_prompt_command_honours_the_token_limit(tmp_path, key):
    assert prompt(write_task(tmp_path, f"generation_kwargs: {{{key}: 77}}")).token_limit == 77


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("anwser: x.jinja", "Did you mean 'answer'"),
        ("gen_prefix: Sure", "gen_prefix"),
        ("custom_dataset: !function json.loads", "custom_ variant"),
        ("process_results: !function json.loads", "process_results"),
        ("output_type: multiple_choice", "generate_until"),
        ("test_split: dev", "leak answers"),
        ("doc_to_target: 0", "`doc_to_target` must be a string"),
        ("doc_to_text: '{{ question }}'", "'question' is undefined"),
        ("doc_to_text: '{{ views.nubmered.show(passages[0]) }}'", "Did you mean 'views/numbered.jinja'"),
        ("filter_list: [{name: first, filter: [{function: take_first}]}]", "filter_list"),
        ("metric_list: [{metric: exact_match, aggregation: mean}]", "must be micro_f1"),
        ("metrics: [span_f1]", "must be micro_f1"),
        ("metrics: 3", "`metrics` must be a list"),
        ("corpora: sample", "`corpora` must be a list"),
        ("corpora: []", "`corpora` must be a list"),
        ("generation_kwargs: hot", "`generation_kwargs` must be a mapping"),
        ("fewshot_delimiter: 3", "`fewshot_delimiter` must be a string"),
        ("answer:", "`answer` must be a string"),
        ("problem: ape", "other problem"),
        ("reasoning: reasoning/am.jinja", "_cot"),
    ],
)
def test_unsupported_key_is_rejected(tmp_path, lines, message):
    with pytest.raises(ArgevalError, match=message):
        evaluate("baseline-oracle", write_task(tmp_path, lines))


def test_task_that_extends_itself_is_rejected(tmp_path):
    (path := tmp_path / "loop.yaml").write_text(f"task: loop\nextends: {tmp_path / 'loop.yaml'}")
    with pytest.raises(ArgevalError, match="extends itself"):
        prompt(str(path))
