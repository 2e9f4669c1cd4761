"""Errors that users can fix, and the checks of single values that raise them."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import PurePath


class ArgevalError(Exception):
    """An error whose message names a cause and its fix. The commands print it without a traceback."""


class ContextLengthError(ArgevalError):
    """A prompt and its response exceed the model's context length."""


def make_unknown_name_error(kind: str, name: str, known: Iterable[str], hint: str = "") -> ArgevalError:
    """Return an error for a mistyped `name` that suggests the closest of `known`."""
    closest = get_close_matches(str(name).lower(), list(known), n=1, cutoff=0)
    return ArgevalError(f"Unknown {kind} {name!r}. Did you mean {''.join(closest)!r}? {hint}".strip())


def make_unknown_argument_error(name: str, known: Iterable[str]) -> ArgevalError:
    """Return an error for a mistyped name in --model_args."""
    # A long name may be an API key that was typed without `api_key=`, so only its prefix is shown.
    return make_unknown_name_error("model argument", name if len(name) < 24 else f"{name[:3]}…", known)


def validate_integer(name: str, value: object, minimum: int) -> int:
    """Return `value`, the setting `name`, if it is an integer >= `minimum`."""
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise ArgevalError(f"`{name}` must be an integer >= {minimum}, got {value!r}.")
    return value


def validate_path(name: str, value: object) -> str:
    """Return `value`, the setting `name`, as a string if it is a single name or path."""
    if not isinstance(value, str | PurePath) or not value:
        raise ArgevalError(f"`{name}` must be a single name or path, got {value!r}.")
    return str(value)
