"""Loopback servers for transport tests: a scripted HTTP server, a proxy and a TLS terminator."""

import json
import select
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import pytest

TIMEOUT = 30
NETWORK_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR")


@pytest.fixture(autouse=True)
def clean_network_environment(monkeypatch):
    for name in (*NETWORK_VARIABLES, "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


@dataclass
class RecordedRequest:
    method: str
    target: str
    headers: object
    body: object

    @property
    def path(self):
        return urlsplit(self.target).path


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        """Clients disconnect abruptly in these tests."""


@contextmanager
def _serve(handler, scheme="http"):
    with _Server(("127.0.0.1", 0), handler) as server:
        server.port, server.requests = server.server_address[1], []
        server.url = f"{scheme}://127.0.0.1:{server.port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True)
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join(TIMEOUT)


def serve_http(respond):
    """Serve `respond(request)`, which returns a JSON body, or a tuple of status, body and optionally headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = RecordedRequest(self.command, self.path, self.headers, json.loads(content or "null"))
            self.server.requests.append(request)
            result = respond(request)
            status, body, *headers = result if isinstance(result, tuple) else (200, result)
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            defaults = {"Content-Length": len(body), "Content-Type": "application/json"}
            for name, value in (defaults | dict(*headers)).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, *_):
            """Do not print request lines, which hold the secrets that tests search the output for."""

    return _serve(Handler)


def serve_proxy(required_authorization=None):
    """Serve a proxy for CONNECT and plain HTTP, to loopback only. `requests` holds every byte from its clients."""

    class Handler(BaseRequestHandler):
        def handle(self):
            head = b""
            while b"\r\n\r\n" not in head and (chunk := self.request.recv(65536)):
                head += chunk
            self.server.requests.append(head)
            if required_authorization and required_authorization.encode() not in head:
                self.request.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
                return
            method, target, _ = head.decode(errors="replace").split(" ", 2)
            port = urlsplit(f"//{target}" if method == "CONNECT" else target).port
            with socket.create_connection(("127.0.0.1", port), TIMEOUT) as upstream:
                if method == "CONNECT":
                    self.request.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                else:
                    upstream.sendall(head)
                _relay(self.request, upstream, self.server.requests)

    return _serve(Handler)


def serve_tls(upstream_url, certificate_authority):
    """Terminate TLS in front of the loopback server at `upstream_url`, with a certificate from a `trustme.CA`."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate_authority.issue_cert("127.0.0.1", "localhost").configure_cert(context)

    class Handler(BaseRequestHandler):
        def handle(self):
            self.request.settimeout(TIMEOUT)
            with (
                context.wrap_socket(self.request, server_side=True) as client,
                socket.create_connection(("127.0.0.1", urlsplit(upstream_url).port), TIMEOUT) as upstream,
            ):
                _relay(client, upstream, [])

    return _serve(Handler, "https")


def _relay(client, upstream, client_chunks):
    peers = {client: upstream, upstream: client}
    for peer in peers:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        while readable := select.select([*peers], [], [], TIMEOUT)[0]:
            for source in readable:
                if not (chunk := source.recv(65536)):
                    return
                if source is client:
                    client_chunks.append(chunk)
                peers[source].sendall(chunk)
