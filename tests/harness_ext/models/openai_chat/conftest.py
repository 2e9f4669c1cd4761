import pytest


@pytest.fixture(autouse=True)
def retry_immediately(no_backoff):
    """Apply `no_backoff` to every test in this directory."""
