from functools import cache

import pytest

from harness_ext.task_config import load_task_config
from harness_ext.task_spec import TaskSpec


@pytest.fixture(scope="session")
def get_spec():
    """Return a function from a setting, such as "am_bio", or a YAML's path to the task on the sample corpus."""

    @cache
    def build_spec(setting, parsing="tolerant"):
        return TaskSpec(load_task_config(setting if "/" in setting else f"sample_{setting}"), {"parsing": parsing})

    return build_spec
