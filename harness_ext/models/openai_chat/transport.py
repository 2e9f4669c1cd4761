"""The HTTP client for every request to an endpoint. It sends credentials to the configured origin only.

It uses aiohttp, which needs a third of the CPU time of OpenAI's SDK, and follows the SDK's rules for proxies and
certificates. The SDK itself is imported only for batches.
"""

import asyncio
import atexit
import ipaddress
import json
import os
import ssl
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Self
from urllib.request import getproxies

import aiohttp
import msgspec
from yarl import URL
lazy import httpx2
lazy import openai

from harness_ext.errors import ArgevalError
from harness_ext.models.openai_chat.credentials import PLACEHOLDER_KEY, Credentials
from harness_ext.secrets import redact_message, register_request_secrets

MAX_BODY_BYTES = 64 * 2**20
MAX_JSON_DEPTH = 100
MAX_REDIRECTS = 5
CONNECT_TIMEOUT = 20

_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_DEFAULT_HEADERS = {"content-type": "application/json", "accept": "application/json", "user-agent": "argeval"}


@dataclass
class TransportError(Exception):
    """A request failed in a way that a retry may fix. Permanent failures raise `ArgevalError` instead."""

    message: str
    is_timeout: bool = False
    may_be_billed: bool = False

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class HttpResponse:
    """A complete response. Secrets are redacted from the body unless the status is a success."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    def parse_json(self) -> Any:
        """Return the decoded body. Raises `TransportError` if it is malformed or nested too deeply."""
        with suppress(RecursionError):
            try:
                value = json.loads(self.body.decode("utf-8-sig", errors="replace"))
            except ValueError:
                raise TransportError("a malformed response: the body is not JSON", may_be_billed=True) from None
            container_count = self.body.count(b"[") + self.body.count(b"{")  # an upper bound on the depth
            if container_count <= MAX_JSON_DEPTH or _is_within_depth(value, MAX_JSON_DEPTH):
                return value
        message = f"a malformed response: the JSON body is nested more than {MAX_JSON_DEPTH} levels deep"
        raise TransportError(message, may_be_billed=True)


class Transport:
    """Sends JSON requests to one endpoint. `async with` opens the connection pool that `send` uses.

    Args:
        credentials: The endpoint's URL, query and headers.
        verify: False to skip certificate verification, or the path of a CA bundle.
    """

    def __init__(self, credentials: Credentials, verify: bool | str = True) -> None:
        self.credentials = credentials
        self._origin = URL(credentials.base_url).origin()
        self._headers = _DEFAULT_HEADERS | credentials.headers
        self._proxy = select_proxy(self._origin)
        uses_tls = any(url and url.scheme == "https" for url in (self._origin, self._proxy))
        self._ssl = _create_ssl_context(verify) if uses_tls and verify else bool(verify)

    async def __aenter__(self) -> Self:
        self._session = await _create_session()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def send(self, url: str, body: Mapping[str, Any] | None, timeout: float) -> HttpResponse:
        """POST `body` to `url`, or GET it if `body` is None, and read the response within `timeout` seconds."""
        return await self._send(self._session, url, body, timeout)

    def send_blocking(self, url: str, body: Mapping[str, Any] | None, timeout: float) -> HttpResponse:
        """`send` for synchronous code. It works while an event loop is running, as in a notebook."""
        loop, session = _start_background_session(os.getpid())
        future = asyncio.run_coroutine_threadsafe(self._send(session, url, body, timeout), loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def create_sdk_client(self, max_retries: int) -> openai.OpenAI:
        """Return an SDK client with the same credentials, which it removes from requests to any other origin."""
        credentials = self.credentials

        def set_credentials(request: httpx2.Request) -> None:
            for name in ("authorization", "api-key", *credentials.headers):
                request.headers.pop(name, None)
            if _is_same_origin(URL(str(request.url)), self._origin):
                request.headers.update(credentials.headers)

        return openai.OpenAI(
            api_key=PLACEHOLDER_KEY,
            base_url=credentials.base_url,
            default_query=dict(URL.build(query_string=credentials.query, encoded=True).query),
            max_retries=max_retries,
            http_client=openai.DefaultHttpxClient(verify=self._ssl, event_hooks={"request": [set_credentials]}),
        )

    async def _send(
        self, session: aiohttp.ClientSession, url: str, body: Mapping[str, Any] | None, timeout: float
    ) -> HttpResponse:
        try:
            async with asyncio.timeout(timeout):
                return await self._follow_redirects(session, url, None if body is None else msgspec.json.encode(body))
        except aiohttp.ClientConnectorCertificateError as error:
            reason = getattr(error.certificate_error, "verify_message", "verification failed")
            raise ArgevalError(
                f"The TLS certificate of {error.host} is not trusted ({reason}). "
                "If a private CA issued it, set SSL_CERT_FILE to that CA's certificate."
            ) from None
        except aiohttp.ClientHttpProxyError as error:
            if error.status in (401, 403, 407):
                raise self._make_proxy_error(error.status) from None
            raise TransportError(f"the proxy could not connect to the endpoint ({error.status})") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            route = f" through the proxy {self._proxy.origin()}" if self._proxy else ""
            cause = ": the TLS handshake failed" if isinstance(error, aiohttp.ClientSSLError) else ""
            raise TransportError(f"no connection could be made{route}{cause}") from None
        except TimeoutError:
            message = f"no response within timeout={timeout:.4g} seconds"
            raise TransportError(message, is_timeout=True, may_be_billed=True) from None
        except aiohttp.ClientError, OSError:  # the exception's text may quote the URL or the headers
            raise TransportError("the connection failed", may_be_billed=True) from None

    async def _follow_redirects(self, session: aiohttp.ClientSession, url: str, data: bytes | None) -> HttpResponse:
        query = self.credentials.query
        target = URL(f"{url}?{query}" if query else url, encoded=True)
        for _ in range(MAX_REDIRECTS + 1):
            # Headers are given per request, because aiohttp copies a session's headers into CONNECT.
            async with session.request(
                "GET" if data is None else "POST",
                target,
                data=data,
                headers=self._headers,
                proxy=self._proxy,
                ssl=self._ssl,
                allow_redirects=False,
            ) as response:
                if response.status == 407 and self._proxy:
                    raise self._make_proxy_error(response.status)
                if response.status not in _REDIRECT_STATUSES or "location" not in response.headers:
                    return HttpResponse(response.status, response.headers, await _read_body(response))
                target = self._resolve_redirect(target, response.headers["location"])
        raise ArgevalError(f"{url} redirects more than {MAX_REDIRECTS} times. Correct {self.credentials.url_setting}.")

    def _resolve_redirect(self, source: URL, location: str) -> URL:
        destination = "an invalid URL"
        with suppress(ValueError):
            if _is_same_origin(target := source.join(URL(location)), self._origin):
                return target.with_user(None).update_query(source.query)
            destination = redact_message(str(target.origin()))
        raise ArgevalError(
            f"{self.credentials.base_url} redirects to {destination}, and credentials are sent only to the configured "
            f"origin. If you trust the destination, set {self.credentials.url_setting} to it."
        )

    def _make_proxy_error(self, status: int) -> ArgevalError:
        return ArgevalError(
            f"The proxy {self._proxy and self._proxy.origin()} refused the request ({status}). Give its user name and "
            f"password in {self._origin.scheme.upper()}_PROXY, or add {self._origin.host} to NO_PROXY."
        )


def select_proxy(url: URL) -> URL | None:
    """Return the proxy for `url`, from HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY, as OpenAI's SDK selects it."""
    settings = getproxies()
    scheme = url.scheme if settings.get(url.scheme) else "all"
    exclusions = (entry.strip() for entry in settings.get("no", "").split(","))
    if not (address := settings.get(scheme)) or any(_matches_no_proxy(url, entry) for entry in exclusions if entry):
        return None
    address = address if "://" in address else f"http://{address}"
    register_request_secrets(address, {})
    with suppress(ValueError):
        if (proxy := URL(address)).scheme in ("http", "https") and proxy.host:
            return proxy
    problem = "a SOCKS proxy, which is not supported" if address.lower().startswith("socks") else "not an HTTP URL"
    raise ArgevalError(
        f"{scheme.upper()}_PROXY is {problem}. Set it to an http:// or https:// proxy, or add {url.host} to NO_PROXY."
    )


def _matches_no_proxy(url: URL, entry: str) -> bool:
    """Whether `url` matches a NO_PROXY entry: `*`, an address, a CIDR range, a URL, or a domain with optional port."""
    host = url.host or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    with suppress(ValueError):
        pattern = URL(entry if "://" in entry else f"all://{entry}")
        if pattern.scheme not in ("all", url.scheme) or pattern.explicit_port not in (None, url.port):
            return False
        domain = (pattern.host or "").removeprefix("*")
        if domain.startswith("."):
            return host.endswith(domain)
        includes_subdomains = "://" not in entry and domain != "localhost"
        return entry == "*" or host == domain or (includes_subdomains and host.endswith(f".{domain}"))
    return False


def _create_ssl_context(verify: bool | str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=verify) if isinstance(verify, str) else httpx2.create_ssl_context()
    except OSError as error:
        source = verify if isinstance(verify, str) else f"SSL_CERT_FILE={os.getenv('SSL_CERT_FILE')}"
        reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise ArgevalError(f"Cannot load CA certificates from {source}: {reason}. Correct or unset it.") from None


def _is_same_origin(first: URL, second: URL) -> bool:
    return (first.scheme, first.host, first.port) == (second.scheme, second.host, second.port)


def _is_within_depth(value: object, max_depth: int) -> bool:
    level = [value]
    for _ in range(max_depth + 1):
        containers = (
            node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list)
        )
        if not (level := [child for container in containers for child in container]):
            return True
    return False


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise TransportError(f"the response body exceeds {MAX_BODY_BYTES >> 20} MiB", may_be_billed=True)
    return bytes(body) if response.status < 300 else redact_message(body.decode(errors="replace")).encode()


async def _create_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
    )


@cache
def _start_background_session(process_id: int) -> tuple[asyncio.AbstractEventLoop, aiohttp.ClientSession]:
    """Start the loop and connection pool for blocking requests, once per `process_id`, since a fork has no threads."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="argeval-transport", daemon=True).start()
    session = asyncio.run_coroutine_threadsafe(_create_session(), loop).result()

    @atexit.register
    def close_session() -> None:
        if os.getpid() == process_id:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(session.close(), loop).result(timeout=1)

    return loop, session
