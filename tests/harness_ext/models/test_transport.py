import asyncio
import gzip
import json
import threading
from base64 import b64encode
from urllib.parse import quote

import httpx2
import openai
import pytest
import trustme
from yarl import URL

from harness_ext.errors import ArgevalError
from harness_ext.models.openai_chat.credentials import resolve_base_url, resolve_credentials
from harness_ext.models.openai_chat.discovery import discover_endpoint
from harness_ext.models.openai_chat.transport import Transport, TransportError, select_proxy
from support.network import clean_network_environment, serve_http, serve_proxy, serve_tls  # noqa: F401

KEY, HEADER_SECRET, QUERY_SECRET = "key-0123456789", "header/secret+0123", "query/secret+4567=="
SECRETS = (KEY, HEADER_SECRET, QUERY_SECRET, quote(QUERY_SECRET, safe=""))


@pytest.fixture
def origin():
    with serve_http(lambda request: {"data": [], "choices": []}) as server:
        yield server


@pytest.fixture
def tls_origin(origin, tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with serve_tls(origin.url, authority) as server:
        yield server


@pytest.fixture
def create_transport(monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway: {HEADER_SECRET}")
    return lambda url: Transport(resolve_credentials(f"{url}/v1?sig={quote(QUERY_SECRET, safe='')}", KEY))


def send_chat(transport, timeout=10):
    async def send():
        async with transport:
            return await transport.send(f"{transport.credentials.base_url}/chat/completions", {"model": "m"}, timeout)

    return asyncio.run(send())


def find_secrets(text):
    return [secret for secret in SECRETS if secret in text]


def test_proxy_receives_no_secret(origin, tls_origin, create_transport, monkeypatch):
    with serve_proxy() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        transport = create_transport(tls_origin.url)
        discover_endpoint(transport, "m")
        send_chat(transport)
        transport.create_sdk_client(0).batches.list()
    traffic = b"".join(proxy.requests).decode("latin-1")
    assert traffic.count("CONNECT 127.0.0.1") == 3
    assert find_secrets(traffic) == []
    assert "authorization" not in traffic.lower()
    for request in origin.requests:
        assert request.headers.get_all("Authorization") == [f"Bearer {KEY}"]
        assert request.headers["X-Gateway"] == HEADER_SECRET
        assert URL(request.target).query["sig"] == QUERY_SECRET


def test_proxy_password_authenticates_only_to_the_proxy(origin, tls_origin, create_transport, monkeypatch):
    with serve_proxy(b64encode(b"user:proxy-password").decode()) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://user:proxy-password@127.0.0.1:{proxy.port}")
        assert send_chat(create_transport(tls_origin.url)).status == 200
    assert "Proxy-Authorization" not in origin.requests[0].headers


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_proxy_refusal_is_fatal_and_hides_the_password(scheme, origin, tls_origin, create_transport, monkeypatch):
    with serve_proxy("another password") as proxy:
        monkeypatch.setenv("ALL_PROXY", f"http://user:proxy-password@127.0.0.1:{proxy.port}")
        with pytest.raises(ArgevalError, match=rf"proxy http://127.0.0.1:\d+ refused.*407.*{scheme.upper()}_PROXY"):
            send_chat(create_transport((tls_origin if scheme == "https" else origin).url))


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_redirect_to_another_origin_is_refused(status, origin, create_transport):
    with serve_http(lambda request: (status, {}, {"Location": origin.url + request.target})) as redirector:
        transport = create_transport(redirector.url)
        with pytest.raises(ArgevalError, match=f"redirects to {origin.url}, and"):
            send_chat(transport)
        with pytest.raises(ArgevalError, match=f"redirects to {origin.url}, and"):
            discover_endpoint(transport, "m")
    assert origin.requests == []


def test_sdk_client_sends_no_credentials_to_another_origin(origin, create_transport):
    with serve_http(lambda request: (307, {}, {"Location": origin.url + request.path})) as redirector:
        create_transport(redirector.url).create_sdk_client(0).files.content("file-1")
    [request] = origin.requests
    assert find_secrets(f"{request.target} {request.headers}") == []


def test_redirect_within_the_origin_keeps_body_and_credentials(create_transport):
    with serve_http(lambda request: {} if request.path == "/moved" else (307, {}, {"Location": "/moved"})) as server:
        assert send_chat(create_transport(server.url)).status == 200
    assert server.requests[1].body == {"model": "m"}
    assert server.requests[1].headers["X-Gateway"] == HEADER_SECRET
    assert URL(server.requests[1].target).query["sig"] == QUERY_SECRET


def test_redirect_loop_is_fatal(create_transport):
    with (
        serve_http(lambda request: (307, {}, {"Location": request.path})) as server,
        pytest.raises(ArgevalError, match="redirects more than"),
    ):
        send_chat(create_transport(server.url))


def test_error_that_quotes_the_request_is_redacted(create_transport):
    def quote_request(request):
        message = f"{request.target} {dict(request.headers)} {URL(request.target).query['sig']}"
        return 400, json.dumps({"error": {"message": message}}).replace("/", r"\/").encode()

    with serve_http(quote_request) as server:
        message = send_chat(create_transport(server.url)).parse_json()["error"]["message"]
    assert "/v1/chat/completions?sig=***" in message
    assert find_secrets(message) == []


def test_untrusted_certificate_is_named(tls_origin, create_transport, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(ArgevalError, match=r"certificate of 127.0.0.1 is not trusted.*SSL_CERT_FILE"):
        discover_endpoint(create_transport(tls_origin.url), "m")
    with pytest.raises(openai.APIConnectionError):
        openai.OpenAI(base_url=tls_origin.url, api_key=KEY, max_retries=0).models.list()


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        ("SSL_CERT_FILE", "missing.pem", "SSL_CERT_FILE=missing.pem: No such file"),
        ("SSL_CERT_FILE", __file__, "holds no PEM certificate"),
        ("ALL_PROXY", "socks5://127.0.0.1:1080", "ALL_PROXY is a SOCKS proxy"),
        ("HTTPS_PROXY", "http://127.0.0.1:port", "HTTPS_PROXY is not an HTTP URL"),
        ("OPENAI_CUSTOM_HEADERS", "X-Gateway=secret", "must have the form `Name: value`"),
        ("OPENAI_API_KEY", "two\nlines", "characters that HTTP does not allow"),
    ],
)
def test_invalid_environment_is_named(variable, value, expected, monkeypatch):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ArgevalError, match=expected):
        Transport(resolve_credentials("https://127.0.0.1/v1"))


@pytest.mark.parametrize(
    ("base_url", "expected"),
    [
        ("localhost:8000/v1", "needs http:// or https://"),
        ("http://127.0.0.1:port/v1", "not a valid URL"),
        ("http://user:password@127.0.0.1/v1", "holds a password"),
        (None, "No API key. Set OPENAI_API_KEY"),
    ],
)
def test_invalid_url_is_named(base_url, expected):
    with pytest.raises(ArgevalError, match=expected):
        resolve_credentials(base_url)


@pytest.mark.parametrize("path", ["/v1", "/v1/", "/v1/chat/completions", "/v1/chat/completions/?key=abcdef"])
def test_base_url_has_no_route_or_query(path):
    assert resolve_base_url(f"http://127.0.0.1:8000{path}") == "http://127.0.0.1:8000/v1"


@pytest.mark.parametrize(
    ("body", "expected"),
    [(b"[" * 200_000, "nested more than"), (b"[" * 200 + b"]" * 200, "nested more than"), (b'{"a": ', "not JSON")],
    ids=["unbounded", "deep", "truncated"],
)
def test_malformed_body_is_named(body, expected, create_transport):
    with serve_http(lambda request: (200, body)) as server, pytest.raises(TransportError, match=expected):
        send_chat(create_transport(server.url)).parse_json()


def test_body_size_is_limited_after_decompression(create_transport):
    body = gzip.compress(bytes(65 * 2**20), 1)
    with (
        serve_http(lambda request: (200, body, {"Content-Encoding": "gzip"})) as server,
        pytest.raises(TransportError, match="exceeds 64 MiB"),
    ):
        send_chat(create_transport(server.url))


def test_timeout_bounds_chat_requests_and_listings(create_transport):
    released = threading.Event()
    with serve_http(lambda request: released.wait(30)) as server:
        transport = create_transport(server.url)
        with pytest.raises(TransportError, match=r"timeout=0.05 seconds") as raised:
            send_chat(transport, timeout=0.05)
        with pytest.raises(ArgevalError, match=r"timeout=0.05 seconds"):
            discover_endpoint(transport, "m", timeout=0.05, max_retries=0)
        released.set()
    assert raised.value.is_timeout
    assert raised.value.may_be_billed


# Conformance with OpenAI's SDK


@pytest.mark.parametrize(
    "environment",
    [
        {"HTTP_PROXY": "{proxy}"},
        {"http_proxy": "127.0.0.1:{port}"},
        {"ALL_PROXY": "{proxy}"},
        {"HTTPS_PROXY": "{proxy}"},
        {"HTTP_PROXY": "{proxy}", "NO_PROXY": "127.0.0.0/8"},
        {"HTTP_PROXY": "{proxy}", "NO_PROXY": "localhost"},
    ],
    ids=str,
)
def test_requests_take_the_same_route_as_the_sdk(environment, origin, monkeypatch):
    def uses_proxy(send):
        with serve_proxy() as proxy:
            for name, value in environment.items():
                monkeypatch.setenv(name, value.format(proxy=proxy.url, port=proxy.port))
            send()
        return bool(proxy.requests)

    expected = uses_proxy(lambda: openai.OpenAI(base_url=origin.url, api_key=KEY).models.list())
    assert uses_proxy(lambda: send_chat(Transport(resolve_credentials(origin.url)))) == expected


@pytest.mark.parametrize(
    "no_proxy",
    [
        *("", "*", "a.test, *", "example.test", ".example.test", "*.example.test", "EXAMPLE.test", "ample.test"),
        *("example.test:8000", "http://example.test", "https://example.test", "http://api.example.test:8000"),
        *("localhost", "10.1.2.3", "10.1.2.3:8000", "10.0.0.0/8", "10.1.2.3/16", "11.0.0.0/8", "2.3"),
        *("::1", "[::1]", "[::1]:8000", "fd00::/8", "a/b", "example.test:port"),
    ],
)
def test_no_proxy_matches_as_in_the_sdk(no_proxy, monkeypatch):
    """Compares route selection only: no connection is made."""
    monkeypatch.setenv("ALL_PROXY", "http://127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    client = openai.DefaultHttpxClient(verify=False)
    for host in ("example.test", "api.example.test", "localhost", "a.localhost", "10.1.2.3", "[::1]", "[fd00::2]"):
        for url in (f"https://{host}", f"http://{host}:8000"):
            is_direct = client._transport_for_url(httpx2.URL(url)) is client._transport
            assert (select_proxy(URL(url)) is None) == is_direct, url


def create_azure_client(url):
    return openai.AzureOpenAI(azure_endpoint=url, api_version="2025-04-01-preview")


@pytest.mark.parametrize(
    ("environment", "setting", "path", "create_client"),
    [
        ({"OPENAI_ORG_ID": "org-12345", "OPENAI_PROJECT_ID": "proj-12345"}, "base_url", "/v1", None),
        ({"OPENAI_CUSTOM_HEADERS": "AUTHORIZATION: Basic abc123\n x-gateway : a: b"}, "base_url", "/v1", None),
        ({}, "base_url", "/openai/v1/", None),
        ({"AZURE_OPENAI_API_KEY": KEY}, "azure_endpoint", "/openai/v1/", None),
        ({"AZURE_OPENAI_API_KEY": "azure-key"}, "azure_endpoint", "/", create_azure_client),
        ({"AZURE_OPENAI_AD_TOKEN": "ad-token"}, "azure_endpoint", "", create_azure_client),
        ({"AZURE_OPENAI_AD_TOKEN": "ad-token", "AZURE_OPENAI_API_KEY": KEY}, "azure_endpoint", "", create_azure_client),
    ],
)
def test_url_and_headers_equal_those_of_the_sdk(environment, setting, path, create_client, origin, monkeypatch):
    def describe(request):
        names = ("authorization", "api-key", "openai-organization", "openai-project", "x-gateway")
        return request.target, {name: request.headers.get_all(name) for name in names}

    for name, value in ({"OPENAI_API_KEY": KEY} | environment).items():
        monkeypatch.setenv(name, value)
    transport = Transport(resolve_credentials(**{setting: origin.url + path}))
    client = create_client(origin.url + path) if create_client else openai.OpenAI(base_url=origin.url + path)

    transport.send_blocking(discover_endpoint(transport, "m").chat_url, {}, 10)
    client.chat.completions.create(model="m", messages=[])
    assert describe(origin.requests[-2]) == describe(origin.requests[-1])

    transport.create_sdk_client(0).batches.list()
    client.batches.list()
    assert describe(origin.requests[-2]) == describe(origin.requests[-1])


def test_azure_v1_url_in_base_url_uses_azure_credentials(monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_AD_TOKEN", "ad-token")
    credentials = resolve_credentials("https://resource.openai.azure.com/openai/v1/")
    assert credentials.is_azure
    assert credentials.headers["authorization"] == "Bearer ad-token"
    assert "ad-token" not in repr(credentials)
