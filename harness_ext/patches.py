"""Every change that argeval makes to lm-eval. A run that uses none of argeval's tasks or models is unaffected.

`hook` calls each `patch_…` function with the lm-eval module that it changes. Each looks up all that it needs before it
assigns anything, so a patch that fails changes nothing. Every lm-eval run imports this module, so imports are lazy.
"""

import inspect
import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from dataclasses import replace
from fnmatch import fnmatch
from functools import cache, cached_property, partial, wraps
from pathlib import Path
from typing import Any
lazy import platform
lazy import subprocess
lazy from importlib.metadata import PackageNotFoundError, version

lazy from lm_eval import evaluator_utils
lazy from lm_eval.api.registry import model_registry
lazy from lm_eval.loggers.utils import get_commit_from_path
lazy from lm_eval.tasks._index import Kind, TaskIndex
lazy from lm_eval.utils import simple_parse_args_string

from harness_ext import hook
from harness_ext.errors import ArgevalError, make_unknown_name_error
from harness_ext.models import MODELS
from harness_ext.runtime import is_loaded_instance, override_attributes, reduce_garbage_collection
lazy from harness_ext.metrics.scores import compute_standard_error, mean_f1
lazy from harness_ext.models.backends import accept_backend_arguments, get_backend
lazy from harness_ext.secrets import mark_secrets, redact_secrets
lazy from harness_ext.task import ArgevalTask
lazy from harness_ext.task_config import TASKS_DIRECTORY, get_packaged_configs, get_variant_configs, validate_options
lazy from harness_ext.task_spec import reject_unused_options

log = logging.getLogger("lm_eval.argeval")

_TASK_NAME = re.compile(
    r"rrv2$|(?:rrv2|disapere|f1000rd)[_*]|(?:sample|custom)_(?:am|ape|amr|completion|labels|paper|text)(?:_|\*|$)"
)
"""Matches the start of argeval's task names and patterns, but not `custom_tasks` or `*cot*`."""


def is_argeval_model(model: object) -> bool:
    if isinstance(model, str):
        return model in MODELS
    return is_loaded_instance(model, "harness_ext.models.backends", "GenerativeModel")


def is_argeval_task(task: object) -> bool:
    """Whether `task`, which is names, a YAML path, a configuration or an object, refers to a task of argeval."""
    if isinstance(task, Mapping):
        return "harness_ext" in str(task.get("class"))
    if not isinstance(task, str):
        return is_loaded_instance(task, "harness_ext.task", "ArgevalTask")
    names = task.split(",")
    paths = [Path(name) for name in names if name.endswith(".yaml")]
    return any(map(_TASK_NAME.match, names)) or any(p.is_file() and b"harness_ext" in p.read_bytes() for p in paths)


def is_argeval_run(model: object, tasks: str | Iterable[object] | None) -> bool:
    return is_argeval_model(model) or any(map(is_argeval_task, [tasks] if isinstance(tasks, str) else tasks or []))


def patch_models(_: object) -> None:
    """Register the models. Later releases of lm-eval find them through their entry points."""
    for name, target in MODELS.items():
        if name not in model_registry:
            model_registry.register(name, target=target)


class LazyTaskIndex(MutableMapping[str, Any]):
    """lm-eval's task index with argeval's tasks. The 14,000 stock files are read only if a name may need them."""

    def __init__(self, stock_directories: list[Path], included_directories: list[Path]) -> None:
        self._stock_directories, self._included_directories = stock_directories, included_directories

    @cached_property
    def stock_entries(self) -> dict[str, Any]:
        """The index as it is without argeval."""
        return dict(TaskIndex.build(self._stock_directories + self._included_directories))

    @cached_property
    def argeval_entries(self) -> dict[str, Any]:
        """The variants of the packaged tasks and of the user's. A user's task hides a packaged one of its name."""
        entries = dict(TaskIndex.build([TASKS_DIRECTORY / "groups"])) if self._stock_directories else {}
        packaged = get_packaged_configs() if self._stock_directories else {}
        configs = {name: config for name, config in packaged.items() if name not in self._included_entries}
        for entry in self._user_entries:
            configs |= {config["task"]: config for config in get_variant_configs(entry.cfg, str(entry.yaml_path))}
        entries = {name: entry for name, entry in entries.items() if name not in self._included_entries}
        for config in configs.values():
            TaskIndex.process_cfg(config | {"class": ArgevalTask}, None, entries)
        return entries

    @cached_property
    def _included_entries(self) -> dict[str, Any]:
        return dict(TaskIndex.build(self._included_directories))

    @cached_property
    def _user_entries(self) -> list[Any]:
        return [entry for entry in self._included_entries.values() if is_argeval_task(entry.cfg or {})]

    def _has_argeval_prefix(self, name: str) -> bool:
        prefixes = tuple(prefix for entry in self._user_entries for prefix in (entry.name, *entry.tags))
        return bool(_TASK_NAME.match(name)) or name.startswith(prefixes)

    def _select_entries(self, name: str) -> dict[str, Any]:
        if name.endswith(".yaml"):  # lm-eval first looks a path up as a name
            return {}
        if not self._has_argeval_prefix(name):
            return self.stock_entries
        # A task that is run by its path is in no index, and finding that out must not read the stock files.
        fallback: dict[str, Any] = vars(self).get("stock_entries", self._included_entries)
        return self.argeval_entries if name in self.argeval_entries else fallback

    def match_names(self, pattern: str) -> list[str]:
        """Return the names that match. argeval's tasks cost money, so a pattern matches them only by their prefix."""
        if self._has_argeval_prefix(pattern) and (names := self._match_argeval_names(pattern)):
            return names + [name for name in self._included_entries if fnmatch(name, pattern)]
        names = [name for name in self.stock_entries if fnmatch(name, pattern)]
        if not names and pattern.startswith(("sample_*", "custom_*")):  # a user's tasks may have these prefixes too
            return self._match_argeval_names(pattern)
        if not names and _TASK_NAME.match(pattern) and not Path(pattern).is_dir():
            raise make_unknown_name_error("task", pattern, self.argeval_entries)
        return names

    def _match_argeval_names(self, pattern: str) -> list[str]:
        """A wildcard matches no group, which would duplicate its tasks, and `_4shot` only if it contains "shot"."""
        if pattern in self.argeval_entries:
            return [pattern]
        names = (name for name, entry in self.argeval_entries.items() if entry.kind != Kind.GROUP)
        return [n for n in names if fnmatch(n, pattern) and ("shot" in pattern or not n.endswith(("shot", "shots")))]

    def __getitem__(self, name: str) -> Any:
        return self._select_entries(name)[name]

    def __setitem__(self, name: str, entry: Any) -> None:
        self._select_entries(name)[name] = entry

    def __delitem__(self, name: str) -> None:
        del self._select_entries(name)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.stock_entries | self.argeval_entries)

    def __len__(self) -> int:
        return len(self.stock_entries | self.argeval_entries)


def patch_task_manager(module: Any) -> None:
    """Give every TaskManager a `LazyTaskIndex`."""
    manager, stock_load_yaml = module.TaskManager, module.load_yaml
    stock_init, stock_list = manager.__init__, manager.list_all_tasks
    probe = manager(None, None, False, None)
    if probe.task_index is not probe._index or not callable(TaskIndex.process_cfg):
        raise TypeError("TaskManager has no `_index`")
    listings = {
        "all_tasks": list(Kind),
        "all_subtasks": [Kind.TASK, Kind.PY_TASK],
        "all_groups": [Kind.GROUP],
        "all_tags": [Kind.TAG],
    }

    @wraps(stock_init)
    def __init__(
        self: Any, verbosity: Any = None, include_path: Any = None, include_defaults: bool = True, *args: Any, **kw: Any
    ) -> None:
        stock_init(self, verbosity, None, False, *args, **kw)
        self.include_path = include_path
        included = include_path if isinstance(include_path, list | tuple) else [include_path] * bool(include_path)
        self._index = LazyTaskIndex([Path(module.__file__).parent] * include_defaults, list(map(Path, included)))

    @wraps(manager.match_tasks)
    def match_tasks(self: Any, task_list: list[str]) -> list[str]:
        patterns = [task_list] if isinstance(task_list, str) else task_list
        return sorted({name for pattern in patterns for name in self.task_index.match_names(pattern)})

    @wraps(stock_list)
    def list_all_tasks(self: Any, *args: Any, **kwargs: Any) -> Any:
        """List each variant with the file that it extends, since it has none of its own."""
        variants = {
            name: replace(entry, yaml_path=TASKS_DIRECTORY / f"{source}.yaml" if "/" not in source else Path(source))
            for name, entry in self._index.argeval_entries.items()
            if (source := (entry.cfg or {}).get("extends"))
        }
        paths = {entry.yaml_path for entry in variants.values()}

        def load_yaml(path: Path, **options: Any) -> Any:
            return {"output_type": "generate_until"} if path in paths else stock_load_yaml(path, **options)

        with (
            override_attributes(self, _index={**self._index, **variants}),
            override_attributes(module, load_yaml=load_yaml),
        ):
            return stock_list(self, *args, **kwargs)

    def list_names(self: Any, kinds: list[Any]) -> list[str]:
        return sorted(name for name, entry in self.task_index.items() if entry.kind in kinds)

    manager.__init__, manager.match_tasks, manager.list_all_tasks = __init__, match_tasks, list_all_tasks
    for name, kinds in listings.items():
        setattr(manager, name, property(partial(list_names, kinds=kinds)))


def patch_evaluator(module: Any) -> None:
    """Bind the tasks to the model before an evaluation, and remove secrets from the results after it."""
    stock_evaluate, stock_simple_evaluate = module.evaluate, module.simple_evaluate
    stock_print, stock_get_estimator = module.print_writeout, evaluator_utils.stderr_for_metric
    signature, simple_signature = inspect.signature(stock_evaluate), inspect.signature(stock_simple_evaluate)
    expected = {"lm", "task_dict", "model", "model_args", "tasks"}
    if missing := expected - {*signature.parameters, *simple_signature.parameters}:
        raise TypeError(f"no parameter {min(missing)}")
    # Importing torch only to seed and describe it would take most of a short run.
    torch_free = {"set_torch_seed": lambda _: None, "add_env_info": _add_env_info, "get_git_commit_hash": _get_git_hash}
    torch_free = {name: function for name, function in torch_free.items() if hasattr(module, name)}

    def get_estimator(metric: Any, bootstrap_iters: int) -> Any:
        """lm-eval estimates no standard error for a custom aggregation."""
        return _estimate_standard_error if metric is mean_f1 else stock_get_estimator(metric, bootstrap_iters)

    def print_writeout(task: Any) -> None:
        """lm-eval prints only `doc_id` 0, which a stratified sample rarely has."""
        if not is_argeval_task(task):
            return stock_print(task)  # type: ignore[no-any-return]
        first = task.instances[0]
        message = "Task: %s; document %s; prompt:\n%s\n(end of prompt)\ntarget:\n%s\n(end of target)\ngen_kwargs: %s"
        log.info(message, task.task_name, first.doc["id"], first.args[0], task.doc_to_target(first.doc), first.args[1])
        return None

    @wraps(stock_evaluate)
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs).arguments
        tasks = list(_find_argeval_tasks(call["task_dict"]))
        if not tasks and not is_argeval_model(getattr(call["lm"], "lm", call["lm"])):
            return stock_evaluate(*args, **kwargs)
        reject_unused_options((task.spec, task.config.num_fewshot) for task in tasks)
        call["lm"] = get_backend(call["lm"])
        for task in tasks:
            task.bind_backend(call["lm"])
        with (
            override_attributes(module, print_writeout=print_writeout),
            override_attributes(evaluator_utils, stderr_for_metric=get_estimator),
        ):
            return stock_evaluate(**call)

    @wraps(stock_simple_evaluate)
    def simple_evaluate(*args: Any, **kwargs: Any) -> Any:
        call = simple_signature.bind(*args, **kwargs).arguments
        if not is_argeval_run(call["model"], call.get("tasks")):
            return stock_simple_evaluate(*args, **kwargs)
        hook.require_patches()
        given = call.get("model_args") or {}
        arguments = mark_secrets(simple_parse_args_string(given) if isinstance(given, str) else given)
        if not isinstance(arguments.get("seed"), int | None):  # stock back ends would fail with a traceback
            raise ArgevalError(f"`seed` must be an integer, got {arguments['seed']!r}.")
        if all(map(is_argeval_task, call.get("tasks") or [])):  # otherwise a key may be meant for another task
            validate_options(
                {key: value for key, value in (call.get("metadata") or {}).items() if key not in arguments}
            )
        if arguments != redact_secrets(arguments):
            call["model_args"] = arguments
        if (tracker := call.get("evaluation_tracker")) and tracker.output_path:
            _verify_saved_files(tracker)
        overrides = torch_free if is_argeval_model(call["model"]) else {}
        with accept_backend_arguments(call.get("torch_random_seed", 1234)), override_attributes(module, **overrides):
            results = stock_simple_evaluate(**call)
        if results:
            results |= {part: redact_secrets(results[part]) for part in ("config", "configs")}
            results["argeval_version"] = _get_version("argeval")
        return results

    module.evaluate, module.simple_evaluate = evaluate, simple_evaluate


def _find_argeval_tasks(task_dict: object) -> Iterator[ArgevalTask]:
    """Yield argeval's tasks at any depth of the nested dicts that lm-eval accepts."""
    if isinstance(task_dict, Mapping):
        for value in task_dict.values():
            yield from _find_argeval_tasks(value)
    elif is_loaded_instance(task_dict, "harness_ext.task", "ArgevalTask"):
        yield task_dict  # type: ignore[misc]


def _estimate_standard_error(documents: list[Any]) -> float | str:
    return "N/A" if (error := compute_standard_error(documents)) is None else error


def _get_git_hash() -> object:
    """Return lm-eval's `git_hash`, without the error that git prints outside a repository."""
    try:
        return subprocess.check_output(["git", "describe", "--always"], stderr=subprocess.DEVNULL, text=True).strip()
    except OSError, subprocess.CalledProcessError:
        return get_commit_from_path(Path.cwd())


def _add_env_info(results: dict[str, Any]) -> None:
    """Add lm-eval's provenance fields, with versions from package metadata instead of imports."""
    system = f"Python version: {sys.version}\nPython platform: {platform.platform()}"
    results |= {
        "pretty_env_info": f"PyTorch version: {_get_version('torch')}\n{system}",
        "transformers_version": _get_version("transformers"),
        "lm_eval_version": _get_version("lm_eval"),
        "upper_git_hash": get_commit_from_path(Path.cwd().parent),
    }


@cache
def _get_version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "N/A"


def _verify_saved_files(tracker: Any) -> None:
    """Make an EvaluationTracker raise if a file that it saved is missing or incomplete. lm-eval only logs that."""
    output, stock = Path(tracker.output_path), type(tracker)
    message = (
        f"Cannot save the results in {output}. Free disk space or change --output_path, and run the command again."
    )

    def get_path(prefix: str, suffix: str) -> Path:
        is_file = output.suffix == ".json"
        directory = output.parent if is_file else output / str(tracker.general_config_tracker.model_name_sanitized)
        return directory / f"{prefix or (output.stem if is_file else 'results')}_{tracker.date_id}{suffix}"

    def save_results_aggregated(results: Any, samples: Any = None) -> None:
        stock.save_results_aggregated(tracker, results, samples)
        try:
            json.loads(get_path("", ".json").read_bytes())
        except OSError, ValueError, AttributeError:
            raise ArgevalError(message) from None

    def save_results_samples(task_name: str, samples: Any) -> None:
        stock.save_results_samples(tracker, task_name, samples)
        try:
            with get_path(f"samples_{task_name}", ".jsonl").open("rb") as file:
                line_count = sum(line.endswith(b"\n") for line in file)
        except OSError:
            line_count = 0
        if line_count < len(samples):
            raise ArgevalError(message)

    tracker.save_results_aggregated, tracker.save_results_samples = save_results_aggregated, save_results_samples


def patch_config(module: Any) -> None:
    """Mark the secrets in --model_args, in the one step that has the flags and any --config file before they print."""
    stock_process = module.EvaluatorConfig._process_arguments

    @wraps(stock_process)
    def process_arguments(self: Any) -> Any:
        if is_argeval_run(self.model, self.tasks):
            hook.require_patches()
            reduce_garbage_collection()
            if self.model_args:  # in place, since the parsed command line shares this dict and may be logged
                self.model_args.update(mark_secrets(self.model_args))
        return stock_process(self)

    module.EvaluatorConfig._process_arguments = process_arguments


def patch_command(module: Any) -> None:
    """Make the `lm_eval` command print an ArgevalError without a traceback."""
    stock_execute = module.HarnessCLI.execute

    @wraps(stock_execute)
    def execute(self: Any, arguments: Any) -> None:
        try:
            stock_execute(self, arguments)
        except ArgevalError as error:
            sys.exit(f"argeval: {error}")
        except KeyboardInterrupt:
            if "harness_ext.task" in sys.modules:  # only argeval's tasks and models import it
                sys.exit(130)
            raise

    module.HarnessCLI.execute = execute
