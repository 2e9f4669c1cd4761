"""A sweep's validated configuration, and the cells that it expands to."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml

from harness_ext.commands.model_spec import ModelSpec, parse_arguments
from harness_ext.errors import ArgevalError, make_unknown_name_error
from harness_ext.files import read_text
from harness_ext.models.budget import parse_cost_limit
from harness_ext.runs.writing import get_directory_name
from harness_ext.secrets import redact_text
from harness_ext.task_config import validate_options

ExemplarCount = Annotated[int, msgspec.Meta(ge=0)] | Literal["max"]
ComparisonSide = str | int | dict[str, Any]
"""A mapping with any of `model`, `task`, `exemplars` and options, or a model name, task name or exemplar count."""

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {"tasks": ["rrv2_paper"], "exemplars": [0, 4, 8, 16, "max"]},
    "findings": {"tasks": ["rrv2_paper"], "exemplars": [0, 4, 8, 16]},
}
LIST_PARAMETERS = frozenset(
    {"until", "stop", "stop_sequences", "stop_strings", "stop_token_ids", "eos_token_id", "allowed_token_ids"}
    | {"bad_words", "bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "logit_bias", "guided_choice"}
    | {"samplers", "dry_sequence_breakers", "lora", "tools", "functions", "modalities", "safety_settings"}
    | {"models", "plugins", "transforms"}
)
"""The generation parameters whose value is a list. A list for any other parameter is an axis."""
MAX_CELLS = 10_000


class SweepConfig(msgspec.Struct, forbid_unknown_fields=True):
    """The keys of a study's YAML file. `harness_ext.sweep` documents them."""

    models: Annotated[list[ModelSpec], msgspec.Meta(min_length=1)]
    tasks: list[str] = []
    exemplars: Annotated[list[ExemplarCount], msgspec.Meta(min_length=1)] = msgspec.field(default_factory=lambda: [4])
    output: str = "argeval-runs"
    budget: float | None = None
    """Dollars: infinite for `none`, and None if it is not set."""
    limit: Annotated[int, msgspec.Meta(gt=0)] | None = None
    samples: list[int] | None = None
    apply_chat_template: bool = False
    gen_kwargs: str | dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    include_path: str | None = None
    preset: str = ""
    comparisons: list[tuple[ComparisonSide, ComparisonSide]] = []

    @property
    def directory(self) -> Path:
        return Path(self.output).expanduser()

    def select_documents(self, limit: int | None) -> dict[str, Any]:
        """Return lm-eval's `limit` and `samples`. The argument `limit`, if given, overrides the configured one."""
        samples = sorted(set(self.samples))[:limit] if self.samples else None
        return {"limit": None if samples else limit or self.limit, "samples": samples}


def load_sweep_config(file: str | Path | None, overrides: Mapping[str, Any]) -> SweepConfig:
    """Read and validate a configuration. `overrides` take precedence over `file`, and both over a preset.

    Each model of the result has the study's `metadata`, `gen_kwargs` and `apply_chat_template` merged into its own.
    """
    layers = _read_yaml(Path(file).expanduser()) if file else {}, overrides
    values = {key: value for layer in layers for key, value in layer.items() if value is not None}
    _validate_keys(values, SweepConfig.__struct_fields__)
    if (preset := str(values.pop("preset", "")).lower()) and preset not in PRESETS:
        raise make_unknown_name_error("preset", preset, PRESETS)
    values = PRESETS.get(preset, {}) | values | {"preset": preset}
    if "models" not in values:
        raise ArgevalError("A sweep needs models. Give --model, or a YAML file with the key `models`.")
    models = values["models"] if isinstance(values["models"], list | tuple) else [values["models"]]
    values["models"] = [msgspec.to_builtins(ModelSpec.parse(m)) if isinstance(m, str) else m for m in models]
    for model in values["models"]:
        _validate_keys(model if isinstance(model, dict) else {}, ModelSpec.__struct_fields__)
    values |= {key: _split_values(values[key]) for key in ("tasks", "exemplars", "samples") if key in values}
    values |= {key: str(values[key]) for key in ("output", "include_path") if key in values}
    if "budget" in values:
        values["budget"] = parse_cost_limit("budget", values["budget"])
    try:
        config = msgspec.convert(values, SweepConfig, strict=False)
    except msgspec.ValidationError as error:
        raise ArgevalError(f"{file or 'Invalid sweep'}: {str(error).replace('$.', '')}.") from error
    if config.limit and config.samples:
        raise ArgevalError("Give `limit` or `samples`, not both.")
    for spec in config.models:
        spec.validate_backend()
        spec.apply_chat_template |= config.apply_chat_template
        spec.metadata = config.metadata | spec.metadata
        spec.gen_kwargs = parse_arguments(config.gen_kwargs) | parse_arguments(spec.gen_kwargs)
        _validate_task_options(spec.metadata)
    return config


def _validate_task_options(options: Mapping[str, Any]) -> None:
    for name, option in options.items():
        for value in option if isinstance(option, list) else [option]:
            if not isinstance(value, str | int | float | Path):
                raise ArgevalError(f"The task option `{name}` must be a scalar or a list of values, got {option!r}.")
            validate_options({name: value})


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(read_text(path, max_bytes=10**6))
    except yaml.MarkedYAMLError as error:  # its own message quotes the line, which may hold a key
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ArgevalError(f"{path}, line {line_number}: invalid YAML ({error.problem}).") from None
    except yaml.YAMLError, RecursionError:
        raise ArgevalError(f"{path} is not valid YAML.") from None
    if not isinstance(content, dict):
        raise ArgevalError(f"{path} must have lines such as `models: [baseline-random]` and `tasks: [rrv2_am_bio]`.")
    return {str(key).lower(): value for key, value in content.items()}


def _validate_keys(values: Mapping[str, Any], known: Iterable[str]) -> None:
    for key in values.keys() - set(known):
        raise make_unknown_name_error("key", redact_text(str(key)), known)


def _split_values(value: object) -> list[int | str]:
    """Convert a list, a scalar or a string such as "0,4,max" to a list of integers and strings."""
    text = " ".join(map(str, value)) if isinstance(value, list | tuple | range) else str(value)
    words = text.replace(",", " ").replace(";", " ").split()
    return [int(word) if word.isdecimal() else "max" if word.lower() == "max" else word for word in words]


def to_canonical_json(value: object) -> str:
    """Serialize settings so that equal settings give equal text."""
    return json.dumps(value, sort_keys=True, default=str)


@dataclass(frozen=True)
class Cell:
    """A task, an exemplar count, and one value of each axis."""

    task: str
    exemplars: int | str
    options: dict[str, Any] = field(default_factory=dict)
    """The values of the axes: task options and generation parameters."""

    def __hash__(self) -> int:
        return hash((self.task, self.exemplars, to_canonical_json(self.options)))

    @property
    def base_name(self) -> str:
        return f"{self.task}_{self.exemplars}shot"

    @property
    def name(self) -> str:
        """The name of the cell's directory.

        >>> Cell("rrv2_am_bio", 4, {"wording": 2}).name
        'rrv2_am_bio_4shot_wording-2'
        """
        suffixes = (get_directory_name(f"{name}-{value}") for name, value in sorted(self.options.items()))
        return "_".join([self.base_name, *suffixes])


def expand_tasks(patterns: Iterable[str], exemplar_counts: list[Any], manager: Any) -> list[Cell]:
    """Return a cell for each task and exemplar count. A task with a count in its name gets only that count."""
    entries = manager.task_index.argeval_entries

    def list_tasks(name: str) -> list[str]:
        config = entries[name].cfg or {}
        if isinstance(config.get("task"), str):
            return [name]
        return [task for member in config.get("task") or sorted(entries[name].tags) for task in list_tasks(member)]

    cells = []
    for pattern in patterns:
        names = manager.match_tasks([pattern]) if "*" in pattern else [pattern]
        if not (tasks := {task for name in names if name in entries for task in list_tasks(name)}):
            raise make_unknown_name_error("task", pattern, entries)
        for task in sorted(tasks):
            if (count := entries[task].cfg.get("exemplars")) is None:
                cells += [Cell(task, exemplars) for exemplars in exemplar_counts]
            else:
                cells.append(Cell(task.rpartition("_")[0], count))
    return list(dict.fromkeys(cells))


def expand_axes(cells: Iterable[Cell], settings: Mapping[str, Any]) -> list[Cell]:
    """Return each cell with each combination of the axes in `settings`, except those that the cell fixes itself.

    >>> [cell.options for cell in expand_axes([Cell("t", 0)], {"until": ["a"], "temperature": [0, 1]})]
    [{'temperature': 0}, {'temperature': 1}]
    """
    axes = {name: value for name, value in settings.items() if isinstance(value, list) and name not in LIST_PARAMETERS}
    for name, values in axes.items():
        if not values:
            raise ArgevalError(f"`{name}` must be a scalar or a list of values, got an empty list.")
    expanded = []
    for cell in cells:
        for combination in product(*axes.values()):
            expanded.append(Cell(cell.task, cell.exemplars, dict(zip(axes, combination, strict=True)) | cell.options))
            if len(expanded) > MAX_CELLS:
                raise ArgevalError(f"A sweep may have at most {MAX_CELLS:,} cells per model. Shorten its lists.")
    return expanded
