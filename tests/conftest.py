import os
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import settings
lazy import lm_eval

from harness_ext import secrets

# Some machines set a value that overflows the Hub client's socket timeout.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "60"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # workers that spin would fight over the cores

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    """No test sees the developer's cache, key or endpoint, nor the secrets that another test registered."""
    secrets._registered.clear()
    secrets._compile_secret_pattern.cache_clear()
    monkeypatch.setenv("ARGEVAL_CACHE", str(tmp_path / "cache"))
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "AZURE_OPENAI_")):
            monkeypatch.delenv(name)


@pytest.fixture
def no_tiktoken(tmp_path, monkeypatch):
    """Commands count tokens on the safe side, and do not fetch an OpenAI model's vocabulary."""
    (directory := tmp_path / "offline").mkdir()
    (directory / "tiktoken.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(directory))


@pytest.fixture(scope="session")
def data():
    """The directory of published corpora. Tests that need it skip without it."""
    directory = os.environ.get("ARGEVAL_DATA")
    if not directory or not Path(directory, "rrv2", "test.txt").is_file():
        pytest.skip("set ARGEVAL_DATA to a directory with the corpora")
    return Path(directory)


@pytest.fixture(scope="session")
def rrv2(data):
    from harness_ext.corpora import RRV2

    return RRV2


@pytest.fixture
def endpoint(monkeypatch):
    from support.endpoint import Endpoint

    with Endpoint() as served:
        monkeypatch.setenv("OPENAI_BASE_URL", served.url)
        yield served


@pytest.fixture
def file_server(tmp_path, monkeypatch):
    """The address of a server for the files in `tmp_path`, in place of ARGEVAL_DATA."""
    monkeypatch.delenv("ARGEVAL_DATA", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as served:
        threading.Thread(target=served.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{served.server_port}"
        served.shutdown()


@pytest.fixture
def no_backoff(monkeypatch):
    """Retries follow at once."""
    monkeypatch.setattr("harness_ext.models.openai_chat.limiter.get_backoff", lambda failure_count: 0.001)


@pytest.fixture
def stock_environment(tmp_path):
    """The interpreter and site-packages of an environment with this one's libraries, but not argeval or torch."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True, timeout=60)
    [packages] = (tmp_path / "env/lib").glob("*/site-packages")
    (linked := tmp_path / "site-packages").mkdir()  # dill knows libraries by this name
    for path in Path(lm_eval.__file__).parents[1].iterdir():
        if not any(word in path.name for word in ("argeval", "harness_ext", "torch", "transformers")):
            (linked / path.name).symlink_to(path)
    (packages / "linked.pth").write_text(str(linked))

    # Indexing the stock tasks takes most of a run, so only their Python is copied.
    def ignore_tasks(directory, names):
        return [name for name in names if Path(directory).name == "tasks" and not name.endswith(".py")]

    shutil.copytree(linked / "lm_eval", packages / "lm_eval", ignore=ignore_tasks)
    return tmp_path / "env/bin/python", packages
