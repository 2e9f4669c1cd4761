"""Searches everything that a run prints, stores or shows to a proxy for every configured secret."""

import json
import zlib
from compression import zstd
from urllib.parse import quote

import pytest
import trustme

from harness_ext.errors import ArgevalError
from support.network import clean_network_environment, serve_http, serve_proxy, serve_tls  # noqa: F401
from support.running import evaluate, run

SECRETS = {name: f"{name}/SECRET+{zlib.crc32(name.encode())}" for name in ("key", "header", "query", "proxy")}
QUERY = f"?sig={quote(SECRETS['query'], safe='')}"
ROUTES = {
    "openai-chat": "/v1",
    "local-completions": "/v1/completions",
    "local-chat-completions": "/v1/chat/completions",
    "openai-chat-completions": "/v1/chat/completions",
    "anthropic-chat": "/v1/messages",
    "sglang-generate": "/generate",
}


@pytest.fixture(autouse=True)
def configure_secrets(monkeypatch, no_backoff):
    monkeypatch.setenv("OPENAI_API_KEY", SECRETS["key"])
    monkeypatch.setenv("ANTHROPIC_API_KEY", SECRETS["key"])
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway: {SECRETS['header']}")


def get_model_args(backend, url):
    arguments = {"model": "m", "base_url": f"{url}{ROUTES[backend]}{QUERY}", "max_retries": 1}
    stock_arguments = {"tokenizer_backend": "none", "header": {"X-Gateway": SECRETS["header"]}}
    return arguments | ({} if backend == "openai-chat" else stock_arguments)


def quote_request(request):
    return f"{request.target} {dict(request.headers)}"


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return b"".join(
        bytes(path) + (zstd.decompress if path.suffix == ".zst" else bytes)(path.read_bytes()) for path in files
    )


@pytest.mark.parametrize("backend", ROUTES)
@pytest.mark.parametrize("status", [200, 400, 401, 500])
def test_error_that_quotes_the_request_shows_no_secret(backend, status, tmp_path, caplog, capsys):
    def respond(request):
        return (status, {"error": {"message": quote_request(request)}}) if request.body else (404, {})

    caplog.set_level("DEBUG")
    with serve_http(respond) as server, pytest.raises(ArgevalError) as raised:
        evaluate(backend, "sample_am_bio_0shot", get_model_args(backend, server.url), limit=1)
    assert "SECRET" in server.requests[-1].target
    assert "SECRET" not in f"{raised.value} {caplog.text} {capsys.readouterr()} {read_files(tmp_path)}"


@pytest.mark.parametrize("backend", ROUTES)
def test_no_request_follows_a_redirect_to_another_origin(backend):
    with (
        serve_http(lambda request: {}) as destination,
        serve_http(lambda request: (307, {}, {"Location": destination.url}) if request.body else {}) as server,
        pytest.raises(ArgevalError, match="redirects to"),
    ):
        evaluate(backend, "sample_am_bio_0shot", get_model_args(backend, server.url), limit=1)
    assert destination.requests == []


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["openai-chat", "local-chat-completions"])
def test_commands_behind_a_proxy_leave_no_secret(backend, tmp_path, monkeypatch):
    def respond(request):
        """Refuse one document with an error that quotes the request, and answer the others."""
        if not request.body:
            return {"data": [{"id": "m"}]}
        prompts.append(request.body["messages"])
        if request.body["messages"] == prompts[0]:
            return 400, {"error": {"code": "content_filter", "message": quote_request(request)}}
        choice = {"message": {"content": "(1) 2"}, "finish_reason": "stop"}
        return {"choices": [choice | {"index": index} for index in range(request.body.get("n", 1))]}

    prompts, authority = [], trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with serve_http(respond) as server, serve_tls(server.url, authority) as tls, serve_proxy() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://user:{quote(SECRETS['proxy'], safe='')}@127.0.0.1:{proxy.port}")
        arguments = get_model_args(backend, tls.url)
        study = {"models": [{"model": backend, "model_args": arguments}], "tasks": ["sample_am_indices"]}
        commands = [
            (
                *("lm_eval", "--model", backend, "--model_args", json.dumps(arguments), "--tasks", "sample_am_bio"),
                *("--limit", 4, "--log_samples", "--output_path", "results", "--verbosity", "DEBUG"),
            ),
            ("argeval", "sweep", plan := tmp_path / "plan.yaml"),
            ("argeval", "report", "study", "--without-text", "--output", "published"),
        ]
        plan.write_text(json.dumps(study | {"exemplars": [0], "limit": 4, "output": "study"}))
        processes = [run(*command, folder=tmp_path) for command in commands]
    plan.unlink()
    for process in processes:
        assert process.returncode == 0, process.stderr
        assert "SECRET" not in process.stdout + process.stderr
    assert "SECRET" in server.requests[-1].headers["X-Gateway"]
    assert b"CONNECT 127.0.0.1" in proxy.requests[0]
    assert b"SECRET" not in b"".join(proxy.requests)
    assert list((tmp_path / "published").rglob("results_*.json"))
    assert b"SECRET" not in read_files(tmp_path)
