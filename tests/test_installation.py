"""Installing and uninstalling from a wheel, a git URL and a clone."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support.running import run, succeeded

ROOT = Path(__file__).parents[1]
COMMAND = ("-m", "lm_eval", "--model", "baseline-oracle", "--tasks", "sample_am_bio", "--limit", 2)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["wheel", "git", "editable"])
def test_the_command_works_beside_the_users_own_modules_until_it_is_uninstalled(stock_environment, tmp_path, method):
    python, packages = stock_environment
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "argeval-*")
    )
    if method == "wheel":
        succeeded(run("uv", "build", "--wheel", "--offline", "--no-build-isolation", "--python", python, source))
    if method == "git":
        for step in ("init", "add .", "-c user.name=a -c user.email=a@example.org commit -m a"):
            subprocess.run(["git", *step.split()], cwd=source, check=True, capture_output=True, timeout=60)
    target = {"wheel": source.glob("dist/*.whl"), "git": [f"git+{source.as_uri()}"], "editable": ["-e", source]}[method]
    before = set(packages.iterdir())
    succeeded(
        run("python", "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", *target, python=python)
    )
    assert {path.name for path in set(packages.iterdir()) - before if path.is_dir() and "." not in path.name} <= {
        "harness_ext",
        "__pycache__",
    }

    (own := tmp_path / "own/tasks").mkdir(parents=True)
    for name in ("metrics.py", "tasks/__init__.py", "templates.py"):
        (own.parent / name).write_text("raise SystemExit('the user’s own module')")
    assert "micro_f1" in succeeded(run("python", *COMMAND, python=python, folder=own.parent))
    assert "sweep" in succeeded(run("argeval", "--help", python=python))
    if method == "wheel":
        assert "rrv2_ape_two_stage" in succeeded(
            run("python", "-m", "lm_eval", "ls", "tasks", python=python, folder=own.parent)
        )
        assert "Wrote" in succeeded(run("argeval", "export", tmp_path / "exported", python=python))

    succeeded(run("python", "-m", "pip", "uninstall", "-y", "argeval", python=python))
    assert {path.name for path in set(packages.iterdir()) ^ before} <= {"__pycache__"}
    after = run("python", "-m", "lm_eval", "ls", "tasks", python=python, folder=own.parent)
    assert "rrv2" not in succeeded(after)
    assert "argeval" not in after.stderr
