import pytest

from harness_ext.amr import AmrParser, export_graphs
from support.tiny_amr_parser import GRAPHS, train


@pytest.fixture(scope="session", params=[pytest.param(None, id="tiny", marks=pytest.mark.slow)])
def tiny(tmp_path_factory):
    """A real amrlib model directory. Copy it before changing it."""
    pytest.importorskip("amrlib")
    pytest.importorskip("ctranslate2")
    return train(tmp_path_factory.mktemp("amr") / "tiny")


@pytest.fixture
def parsed(tiny, monkeypatch):
    """The sentences that reach the model in this process."""
    from harness_ext.amr.engines import Model

    seen = []
    parse = Model.parse_sentences

    def spy(model, sentences):
        seen.extend(sentences)
        return parse(model, sentences)

    monkeypatch.setattr(Model, "parse_sentences", spy)
    return seen


@pytest.fixture
def exported(tmp_path):
    """A file of graphs from a parser that is not on this machine."""
    path = tmp_path / "graphs.jsonl"
    export_graphs(GRAPHS | {"¿ ? ’": None}, AmrParser("theirs", "0123456789ab", 4, "int8"), path)
    return path


@pytest.fixture(autouse=True)
def no_real_download(monkeypatch):
    """An address without a scheme cannot be fetched."""
    monkeypatch.setattr("harness_ext.amr.directories.PAPER_URL", "unset")
