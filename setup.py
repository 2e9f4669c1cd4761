"""The package layout. Everything else is in pyproject.toml."""

from setuptools import Distribution, find_packages, setup

# One import name: a top-level `metrics` or `tasks` would collide with users' own modules.
NESTED_DIRECTORIES = ("metrics", "tasks", "templates")


class WithEditableData(Distribution):
    # setuptools calls `has_data` before it adds data files, here the start-up file, to an editable wheel.
    has_data = Distribution.has_data_files


nested_packages = find_packages(include=[f"{directory}*" for directory in NESTED_DIRECTORIES])
setup(
    distclass=WithEditableData,
    packages=find_packages(include=["harness_ext*"]) + [f"harness_ext.{name}" for name in nested_packages],
    package_dir={"harness_ext": "harness_ext"} | {f"harness_ext.{name}": name for name in NESTED_DIRECTORIES},
)
