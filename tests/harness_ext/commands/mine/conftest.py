import pytest

from harness_ext.corpora.sample import SAMPLE
from harness_ext.models.trained.training import train_miner


@pytest.fixture(scope="package")
def sample_miner():
    return train_miner(SAMPLE.dev())


@pytest.fixture(autouse=True)
def use_sample_miner(sample_miner, monkeypatch):
    """`mine` uses a model trained once on the bundled sample, so that no test downloads RRv2."""
    monkeypatch.setattr("harness_ext.commands.mine.RRV2", SAMPLE)
    monkeypatch.setattr("harness_ext.commands.mine.load_miner", lambda data: sample_miner)


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Writes files to the working directory, and returns their paths."""
    monkeypatch.chdir(tmp_path)

    def write_contents(contents):
        for name, content in contents.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [tmp_path / name for name in contents]

    return write_contents
