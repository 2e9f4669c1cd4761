"""Interpreter-level helpers that import nothing slow: attribute overrides, type checks and garbage collection."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def override_attributes(target: object, **attributes: object) -> Iterator[None]:
    """Set `attributes` on `target`, and restore the previous values on exit."""
    originals = {name: getattr(target, name) for name in attributes}
    try:
        for name, value in attributes.items():
            setattr(target, name, value)
        yield
    finally:
        for name, value in originals.items():
            setattr(target, name, value)


def is_loaded_instance(value: object, module_name: str, class_name: str) -> bool:
    """`isinstance` without a slow import: if the class's module is not loaded, `value` cannot be an instance."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def reduce_garbage_collection() -> None:
    """Collect rarely, and not at exit: importing lm-eval creates half a million long-lived objects."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
