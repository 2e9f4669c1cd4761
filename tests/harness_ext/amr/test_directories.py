import io
import tarfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest

from harness_ext.amr import directories, prepare
from harness_ext.errors import ArgevalError
from support.tiny_amr_parser import GRAPHS

META = {"model/amrlib_meta.json": b'{"inference_module": ".parse_xfm.inference"}'}


@pytest.fixture
def release(monkeypatch):
    """A loopback server in place of the paper's parser's release page."""
    state = SimpleNamespace(status=200, body=b"", requests=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            self.send_response(state.status)
            self.send_header("Content-Length", str(len(state.body)))
            self.end_headers()
            self.wfile.write(state.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(directories, "PAPER_URL", f"http://127.0.0.1:{server.server_port}/model.tar.gz")
        yield state
        server.shutdown()


def archive(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return content.getvalue()


def list_model_files():
    return [path.name for path in directories.get_paper_directory().parent.iterdir() if path.suffix != ".lock"]


def test_the_default_parser_is_downloaded_once(tiny, release):
    release.body = archive({f"model/{path.name}": path.read_bytes() for path in tiny.iterdir()})
    prepare(list(GRAPHS)[:2])
    graphs, parser = prepare(GRAPHS)
    assert graphs == GRAPHS
    assert parser.model == f"{directories.PAPER_PARSER}@{directories.hash_directory(tiny)}"
    assert release.requests == 1
    assert list_model_files() == [directories.PAPER_PARSER]


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        pytest.param(404, b"", "Not Found", id="missing"),
        pytest.param(200, b"<html>Sign in</html>", "bad archive", id="web page"),
        pytest.param(200, archive(META)[:-30], "bad archive", id="cut short"),
        pytest.param(200, archive(META)[:-8] + bytes(8), "CRC", id="wrong checksum"),
        pytest.param(200, archive({"model/notes.txt": b""}), "no amrlib_meta.json", id="no model"),
        pytest.param(200, archive(META | {"../escaped": b""}), "outside the destination", id="escaping"),
    ],
)
def test_a_bad_download_leaves_nothing_and_can_be_retried(release, status, body, message):
    release.status, release.body = status, body
    with pytest.raises(ArgevalError, match=f"{message}.*amr_parser"):
        directories.download_paper_parser()
    assert list_model_files() == []
    release.status, release.body = 200, archive(META)
    assert directories.read_meta(directories.download_paper_parser()).inference_module == ".parse_xfm.inference"


@pytest.mark.parametrize(
    ("meta", "message"),
    [
        (None, "has no amrlib_meta.json"),
        ("{}", "inference_module"),
        ('{"inference_module": ".generate_xfm.inference"}', "not a parse_xfm or parse_t5 parser"),
    ],
)
def test_a_directory_that_is_no_parser(tmp_path, meta, message):
    if meta:
        (tmp_path / "amrlib_meta.json").write_text(meta)
    with pytest.raises(ArgevalError, match=message):
        prepare(GRAPHS, parser=str(tmp_path))
