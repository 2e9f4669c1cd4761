import doctest
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("harness_ext.")
    for directory in ("harness_ext", "metrics", "tasks")
    for path in sorted((ROOT / directory).rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_examples_run(name):
    failed, attempted = doctest.testmod(import_module(f"harness_ext.{name}"))
    assert failed == 0
    assert attempted > 0
