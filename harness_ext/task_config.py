"""Task configurations: the YAML files, their inheritance and variants, and the task options. Imports no lm-eval.

A task's keys replace its parent's. A packaged file names its parent with lm-eval's `include`. A user's file or a
variant has no path to the package, so it says `extends: TASK`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml
lazy from lm_eval.tasks._yaml_loader import load_yaml

from harness_ext import tasks
from harness_ext.errors import ArgevalError, make_unknown_name_error, validate_integer, validate_path
from harness_ext.metrics.problems import PROBLEMS
from harness_ext.metrics.scores import WORDING_COUNT
from harness_ext.metrics.trials import DIAGNOSTICS
from harness_ext.tasks.rrv2 import pairs, passages
from harness_ext.tasks.scoring import Read, process_results

type TaskConfig = dict[str, Any]

TASKS_DIRECTORY = Path(tasks.__file__).parent
EXEMPLAR_SUFFIXES: dict[str, int | str] = {"0shot": 0, "4shot": 4, "8shot": 8, "16shot": 16, "maxshot": "max"}
DEFAULT_CORPORA = ("rrv2", "sample", "disapere", "custom")
STOP_SEQUENCE = "|end response|"
TOKEN_LIMIT_KEYS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")

PROMPT_KEYS = ("description", "doc_to_text", "doc_to_target")
LM_EVAL_KEYS = (
    *("task", "task_alias", "metadata", "output_type", "custom_dataset", "test_split", "fewshot_split", "num_fewshot"),
    *(*PROMPT_KEYS, "target_delimiter", "fewshot_delimiter"),
    *("generation_kwargs", "repeats", "filter_list", "process_results", "metric_list"),
)
TEMPLATE_KEYS = {"instructions": "instructions", "view": "views", "answer": "answers", "reasoning": "reasoning"}
"""Each key names a template that replaces every template of that directory in the inherited prompt."""
_METADATA_KEYS = ("longest_answer", "reserved_answer", "inputs", "response_format")
_OTHER_KEYS = ("class", "tag", "corpora", "corpus", "exemplars", "directory", "parser", "metrics", "problem")
_KEY_TYPES: dict[Any, tuple[str, tuple[str, ...]]] = {
    str: ("a string", (*PROMPT_KEYS, *TEMPLATE_KEYS, "task", "corpus", "target_delimiter", "fewshot_delimiter")),
    list: ("a list", ("corpora", "metrics", "metric_list")),
    dict | None: ("a mapping", ("generation_kwargs", "metadata")),
}
_DATASET_PROBLEMS = {passages: "am", pairs: "ape"}


def _validate_choice(choices: tuple[object, ...], name: str, value: object) -> object:
    """Return the choice that `value` spells, whatever its case or type: "TRUE" gives True, and "2" gives 2."""
    by_spelling = {str(choice).lower(): choice for choice in choices}
    if str(value).lower() not in by_spelling:
        raise ArgevalError(f"`{name}` must be one of {', '.join(by_spelling)}, got {value!r}.")
    return by_spelling[str(value).lower()]


def _validate_data(name: str, value: object) -> object:
    is_records = isinstance(value, list) and all(isinstance(record, dict) for record in value)
    return value if is_records else validate_path(name, value)


def _validate_phrase(name: str, value: object) -> str:
    """Return `value` without outer whitespace or a final period, since it is inserted into a sentence."""
    if not isinstance(value, str) or not (phrase := " ".join(value.split()).removesuffix(".")):
        raise ArgevalError(f'`{name}` must be a noun phrase such as "a student essay", got {value!r}.')
    return phrase


def _define_option(default: object, validate: Callable[[str, object], object], requires: str = "") -> Any:
    """Return a field of `TaskOptions`. `requires` describes the tasks that the option applies to."""
    return field(default=default, metadata={"validate": validate, "requires": requires})


def _define_choice(choices: tuple[object, ...], requires: str = "") -> Any:
    """Return a field of `TaskOptions` whose default is the first of `choices`."""
    return _define_option(choices[0], partial(_validate_choice, choices), requires)


@dataclass(frozen=True)
class TaskOptions:
    """The options of --metadata, which docs/tasks.md describes. A signature names those that have a default."""

    trials: int | None = _define_option(None, partial(validate_integer, minimum=1))
    exemplar_choice: str = _define_choice(("first", "random", "nearest"), "exemplars")
    exemplar_seed: int = _define_option(
        0, partial(validate_integer, minimum=0), "exemplars, and `exemplar_choice: random` or `vary`"
    )
    exemplar_data: str | None = _define_option(None, validate_path)
    wording: int = _define_choice(tuple(range(1, WORDING_COUNT + 1)), "instructions that have wordings")
    genre: str = _define_option("", _validate_phrase, "a labelling task, or a custom_ AM task on data without replies")
    paragraphs: bool = _define_choice((False, True), "a task that shows passages line by line")
    vary: bool = _define_choice((False, True), "exemplars, or instructions that have wordings")
    schema: bool = _define_choice((False, True), "a JSON task")
    parsing: str = _define_choice(("tolerant", "strict"))
    templates: str | None = _define_option(None, validate_path, "a task that uses one of the directory's templates")
    data: str | list[Any] | None = _define_option(None, _validate_data, "a custom_ task")  # noqa: RUF009
    label_set: str | None = _define_option(None, validate_path, "a custom_labels_ task")
    am_run: str | None = _define_option(None, validate_path, "a two_stage task")
    amr_parser: str | None = _define_option(None, validate_path, "an AMR task")
    amr_engine: str | None = _define_option(None, validate_path, "an AMR task")
    amr_beams: int | None = _define_option(None, partial(validate_integer, minimum=1), "an AMR task")


OPTION_FIELDS = {option.name: option for option in fields(TaskOptions)}


def validate_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` with normalized values. Raises ArgevalError for an unknown name or an invalid value."""
    for name in options.keys() - OPTION_FIELDS.keys():
        raise make_unknown_name_error("metadata key", name, OPTION_FIELDS)
    validated = {name: OPTION_FIELDS[name].metadata["validate"](name, value) for name, value in options.items()}
    if validated.get("vary") and "wording" in validated:
        raise ArgevalError("`vary` distributes all wordings over the documents. Remove `wording` or `vary`.")
    return validated


def select_options(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the task options, and probable misspellings of them, from `metadata` that also holds --model_args."""
    return {key: value for key, value in metadata.items() if get_close_matches(key.lower(), OPTION_FIELDS, cutoff=0.85)}


def resolve_generation_kwargs(given: Mapping[str, Any]) -> tuple[dict[str, Any], int | None]:
    """Validate `given`, and return the generation_kwargs of every request and the token limit, if one is fixed."""
    shared = dict(given)
    limits = [validate_integer(key, shared.pop(key), minimum=1) for key in TOKEN_LIMIT_KEYS if key in shared]
    validate_integer("seed", shared.get("seed", 0), minimum=0)
    temperature, until = shared.get("temperature", 0), shared.get("until", [])
    if not isinstance(temperature, int | float) or temperature < 0:
        raise ArgevalError(f"`temperature` must be a number >= 0, got {temperature!r}.")
    stop_sequences = until if isinstance(until, list) else [until]
    if not all(isinstance(sequence, str) for sequence in stop_sequences):
        raise ArgevalError(f"`until` must be a string or a list of strings, got {until!r}.")
    temperature = float(temperature if shared.get("do_sample", True) else 0)
    until = list(dict.fromkeys([STOP_SEQUENCE, *stop_sequences]))
    return shared | {"temperature": temperature, "until": until, "do_sample": temperature > 0}, next(iter(limits), None)


class _FunctionName(str):
    """The dotted name after `!function`. It is imported only for a task that is used."""


class _Loader(yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader):  # type: ignore[misc]
    pass


_Loader.add_constructor("!function", lambda loader, node: _FunctionName(loader.construct_scalar(node)))


@cache
def _read_packaged_config(file_name: str) -> TaskConfig:
    config: TaskConfig = yaml.load((TASKS_DIRECTORY / file_name).read_bytes(), _Loader)
    return _merge_configs(_read_packaged_config(config.pop("include")) if "include" in config else {}, config)


@cache
def get_base_configs() -> dict[str, TaskConfig]:
    """Return the tasks that have a YAML file in the package, by name. Their functions are not imported."""
    return {path.stem: _read_packaged_config(path.name) for path in sorted(TASKS_DIRECTORY.glob("*.yaml"))}


@cache
def get_packaged_configs() -> dict[str, TaskConfig]:
    """Return every variant of every packaged task, by name, as an unresolved configuration."""
    bases = get_base_configs().items()
    return {variant["task"]: variant for name, base in bases for variant in get_variant_configs(base, name)}


def get_variant_configs(config: Mapping[str, Any], source: str) -> Iterator[TaskConfig]:
    """Yield a task on each of its `corpora`, without and with each of `EXEMPLAR_SUFFIXES`.

    Each variant extends `source`, the task's name or path. Its corpus replaces the first of `corpora` as the prefix of
    the name and tags, so a task without that prefix has no variants on other corpora.
    """
    name, tags = config["task"], config.get("tag", [])
    names = [name, *([tags] if isinstance(tags, str) else tags)]
    parent = get_base_configs().get(config.get("extends", ""), {})
    default, *others = config.get("corpora") or parent.get("corpora", DEFAULT_CORPORA)
    for corpus in [default, *others] if name.startswith(f"{default}_") else [default]:
        task, *corpus_tags = (f"{label}_".replace(f"{default}_", f"{corpus}_", 1).removesuffix("_") for label in names)
        variant = {"task": task, "tag": corpus_tags, "extends": source}
        variant |= {"corpus": corpus} if corpus != default else {}
        yield variant
        for suffix, exemplars in EXEMPLAR_SUFFIXES.items():
            yield variant | {"task": f"{task}_{suffix}", "tag": [f"{task}_shots"], "exemplars": exemplars}


def load_task_config(name: str) -> TaskConfig:
    """Return the validated configuration of a packaged task, or of the YAML file at the path `name`."""
    if not name.endswith(".yaml") and name not in get_packaged_configs():
        raise make_unknown_name_error("task", name, get_packaged_configs())
    return resolve_task_config(_read_user_config(name) if name.endswith(".yaml") else get_packaged_configs()[name])


def resolve_task_config(config: TaskConfig) -> TaskConfig:
    """Merge `config` over the task that it `extends`, validate it, and expand its shorthand keys. Idempotent."""
    config = _inherit_config(config)
    name, known = config.get("task"), (*LM_EVAL_KEYS, *TEMPLATE_KEYS, *_METADATA_KEYS, *_OTHER_KEYS)
    for key in config.keys() - set(known):
        hint = f"The supported keys of lm-eval are {', '.join(LM_EVAL_KEYS)}."
        raise make_unknown_name_error(f"key in the task {name}:", key, known, hint)
    if missing := [key for key in (*PROMPT_KEYS, "filter_list", "metric_list") if key not in config]:
        raise ArgevalError(f"The task {name} lacks {', '.join(missing)}. Add `extends: TASK`.")
    defaults = {
        "problem": _DATASET_PROBLEMS.get(config.get("custom_dataset", str)),
        "corpus": config.get("corpora", DEFAULT_CORPORA)[0],
        "target_delimiter": " ",
        "fewshot_delimiter": "\n\n",
    }
    config = defaults | config
    for error in (*_find_data_errors(config), *_find_prompt_errors(config)) or _find_scoring_errors(config):
        raise ArgevalError(f"In the task {name}, {error}")

    [pipeline] = config["filter_list"]
    step = pipeline["filter"][0] | ({"parser": config["parser"]} if "parser" in config else {})
    scores = PROBLEMS[config["problem"]].metrics.keys()
    dropped = scores - set(config.get("metrics", scores))
    return config | {
        "filter_list": [pipeline | {"filter": [step]}],
        "metric_list": [entry for entry in config["metric_list"] if entry["metric"] not in dropped],
    }


def _inherit_config(config: TaskConfig, descendants: tuple[str, ...] = ()) -> TaskConfig:
    config, bases = dict(config), get_base_configs()
    for kind, (description, keys) in _KEY_TYPES.items():
        for key in keys:
            if key in config and (not isinstance(config[key], kind) or config[key] == []):
                raise ArgevalError(
                    f"In the task {config.get('task')}, `{key}` must be {description}, got {config[key]!r}."
                )
    if "extends" not in config:
        return _merge_configs({}, config)
    name = str(config.pop("extends"))
    if name in descendants:
        raise ArgevalError(f"The task in {name} extends itself. Extend a packaged task.")
    if name not in bases and not name.endswith(".yaml"):
        raise make_unknown_name_error("task to extend", name, bases)
    parent = _import_functions(bases[name] | {"class": None}) if name in bases else _read_user_config(name)
    return _merge_configs(_inherit_config(parent, (*descendants, name)), config)


def _merge_configs(parent: TaskConfig, child: TaskConfig) -> TaskConfig:
    """Merge two mappings key by key, so that a temperature keeps the stop sequence, and an option the version."""
    merged = {key: parent.get(key, {}) | (child.get(key) or {}) for key in ("generation_kwargs", "metadata")}
    merged["metadata"] |= {key: child[key] for key in _METADATA_KEYS if key in child}
    return parent | {key: value for key, value in child.items() if key not in _METADATA_KEYS} | merged


def _read_user_config(path: str) -> TaskConfig:
    try:
        config: TaskConfig = load_yaml(path)
    except (OSError, ValueError, ImportError, AttributeError, yaml.YAMLError) as error:
        raise ArgevalError(f"Cannot load the task in {path}: {error}") from error
    return config | {"directory": str(Path(path).parent)}


def _import_functions(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _import_functions(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_import_functions(item) for item in value]
    return resolve_name(value) if isinstance(value, _FunctionName) else value


def _find_data_errors(config: TaskConfig) -> Iterator[str]:
    if "custom_dataset" in config:
        if not (problem := _DATASET_PROBLEMS.get(config["custom_dataset"])):
            yield """`custom_dataset` cannot be replaced. Run the custom_ variant with --metadata '{"data": "FILE"}'."""
        elif config["problem"] != problem:
            yield f"`problem` must be {problem}, as in the task that it extends. Extend a task of the other problem."
    elif config["problem"] not in PROBLEMS:
        yield f"`problem` must be one of {', '.join(PROBLEMS)}, got {config['problem']!r}."
    if {str(config.get("test_split")), str(config.get("fewshot_split"))} != {"dev", "test"}:
        yield "one of `test_split` and `fewshot_split` must be dev and the other test, or exemplars would leak answers."
    if config.get("test_split") == "dev" and "exemplar_data" in config["metadata"]:
        yield "`exemplar_data` replaces the dev split, so `test_split` cannot be dev. Remove one of them."


def _find_prompt_errors(config: TaskConfig) -> Iterator[str]:
    if config.get("output_type", "generate_until") != "generate_until":
        yield "`output_type` must be generate_until."
    for key, directory in TEMPLATE_KEYS.items():
        if key in config and not any(f"{directory}." in config[part] for part in PROMPT_KEYS):
            hint = "Extend a task whose name ends in _cot." if key == "reasoning" else "Remove it."
            yield f"`{key}` has nothing to replace, since the prompt calls no template of {directory}/. {hint}"


def _find_scoring_errors(config: TaskConfig) -> Iterator[str]:
    if config.get("process_results") is not process_results:
        yield "`process_results` cannot be replaced, since `argeval score` and the statistics use its counts."
    match config["filter_list"]:
        case [{"name": "none", "filter": [{"function": function, "parser": parser, **arguments}]}] if (
            function is Read and callable(config.get("parser", parser)) and arguments.keys() <= {"after_reasoning"}
        ):
            pass
        case _:
            yield "`filter_list` must be as in rrv2_am_indices.yaml, with any `parser`: one filter, Read, named none."
    primary, *scores = PROBLEMS[config["problem"]].metrics
    optional = [*scores, "f1", f"{primary}_std", *DIAGNOSTICS]
    entries = config["metric_list"]
    listed = [entry.get("metric") if isinstance(entry, dict) and "aggregation" in entry else None for entry in entries]
    for names in (listed, config.get("metrics", listed)):
        if primary not in names or not all(name in (primary, *optional) for name in names):
            yield f"the metrics must be {primary} and any of {', '.join(optional)}, each with its aggregation."
