"""Lets stock lm-eval, which has no plug-ins for tasks, see argeval.

argeval.start calls `install` at every Python start-up. It does nothing until lm-eval is imported.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

lazy from harness_ext.errors import ArgevalError

# As soon as one of these lm-eval modules is imported, it is passed to the named function of harness_ext.patches.
PATCHES = {
    "lm_eval.models": "patch_models",
    "lm_eval.tasks.manager": "patch_task_manager",
    "lm_eval.evaluator": "patch_evaluator",
    "lm_eval.config.evaluate_config": "patch_config",
    "lm_eval._cli.harness": "patch_command",
}
_failures: list[str] = []


def require_patches() -> None:
    """Raise if any patch failed to apply, which means that this lm-eval differs from the supported ones."""
    if _failures:
        raise ArgevalError(
            f"This lm-eval differs from those that argeval knows ({_failures[0]}). "
            "Update argeval, or run `pip install lm-eval==0.4.13`."
        )


def _apply_patch(module: ModuleType) -> None:
    try:
        getattr(import_module("harness_ext.patches"), PATCHES[module.__name__])(module)
    except Exception as error:  # runs that do not use argeval must go on, whatever has changed in lm-eval
        _failures.append(f"{module.__name__}: {error}")


class _Finder:
    def find_spec(self, name: str, path: list[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in PATCHES else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                _apply_patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


def install() -> None:
    """Patch each of lm-eval's modules when it is imported."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):  # Python may read a site directory twice
        sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
