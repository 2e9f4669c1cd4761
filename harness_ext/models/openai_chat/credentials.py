"""The endpoint's URL and credentials, from model arguments and the environment variables of OpenAI's SDK."""

import os
import re
from dataclasses import dataclass, field

from yarl import URL

from harness_ext.errors import ArgevalError
from harness_ext.secrets import register_request_secrets

OPENAI_URL = "https://api.openai.com/v1"
AZURE_API_VERSION = "2025-04-01-preview"
PLACEHOLDER_KEY = "no-key"

_AZURE_DOMAINS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_AZURE_KEY_VARIABLES = ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY")
_HEADER_VARIABLES = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


@dataclass(frozen=True)
class Credentials:
    """Where requests go and what authenticates them. Creating an instance registers its secrets for redaction."""

    base_url: str
    """The URL without its query, which is safe to print and store."""
    query: str = field(default="", repr=False)
    """The percent-encoded query string of every request."""
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    """The headers of every request, by lower-case name."""
    has_key: bool = False
    key_variable: str = "OPENAI_API_KEY"
    url_setting: str = "base_url"
    """The argument or environment variable that gave the URL, for error messages."""
    is_azure: bool = False
    uses_deployments: bool = False
    """Whether this is Azure's versioned API, whose URLs name a deployment, and not its /openai/v1."""

    def __post_init__(self) -> None:
        for name, value in self.headers.items():
            if not (re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.A) and value.isascii() and value.isprintable()):
                raise ArgevalError(
                    "The API key or a custom header has characters that HTTP does not allow. "
                    f"Correct {self.key_variable} or the headers."
                )
        secret_headers = {name: value for name, value in self.headers.items() if value != f"Bearer {PLACEHOLDER_KEY}"}
        register_request_secrets(f"?{self.query}", secret_headers)


def resolve_credentials(
    base_url: str | None = None,
    api_key: str | None = None,
    azure_endpoint: str | None = None,
    api_version: str | None = None,
) -> Credentials:
    """Return the credentials for the model arguments of these names. The environment supplies those that are None."""
    url, url_setting = _select_url(base_url, azure_endpoint)
    is_azure_setting = url_setting.lower().startswith("azure")
    is_azure = is_azure_setting or str(url.host).endswith(_AZURE_DOMAINS)
    uses_deployments = is_azure_setting and not url.path.endswith("/openai/v1")
    if uses_deployments:
        url = url.update_query({"api-version": api_version or os.getenv("OPENAI_API_VERSION") or AZURE_API_VERSION})
    elif api_version:
        url = url.update_query({"api-version": api_version})

    variables = (*(() if is_azure_setting else ("OPENAI_API_KEY",)), *(_AZURE_KEY_VARIABLES if is_azure else ()))
    configured = (name for name in variables if not api_key and os.getenv(name, "").strip())
    key_variable = next(configured, variables[-1])
    key = (api_key or os.getenv(key_variable) or "").strip()
    if not key and (is_azure or _remove_query(url) == OPENAI_URL):
        raise ArgevalError(f"No API key. Set {key_variable}, or set OPENAI_BASE_URL to a local server.")

    if uses_deployments and key_variable != "AZURE_OPENAI_AD_TOKEN":
        headers = {"api-key": key}
    else:
        headers = {"authorization": f"Bearer {key or PLACEHOLDER_KEY}"}
    headers |= {name: value for name, variable in _HEADER_VARIABLES.items() if (value := os.getenv(variable))}
    headers |= _parse_custom_headers(os.getenv("OPENAI_CUSTOM_HEADERS", ""))
    return Credentials(
        _remove_query(url),
        url.raw_query_string,
        headers,
        bool(key),
        key_variable,
        url_setting,
        is_azure,
        uses_deployments,
    )


def resolve_base_url(base_url: str | None = None, azure_endpoint: str | None = None) -> str:
    """Return the `base_url` of `resolve_credentials`, without requiring a key."""
    return _remove_query(_select_url(base_url, azure_endpoint)[0])


def parse_endpoint_url(text: str, setting: str) -> URL:
    """Return `text`, the value of `setting`, as an HTTP URL. Errors do not quote it, since it may hold a secret."""
    try:
        url = URL(str(text).strip())
    except ValueError:
        raise ArgevalError(f"The endpoint's address is not a valid URL. Correct {setting}.") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ArgevalError(f"The endpoint's address needs http:// or https:// and a host. Correct {setting}.")
    return url


def _select_url(base_url: str | None, azure_endpoint: str | None) -> tuple[URL, str]:
    """Return the API's root URL, and the name of the setting that gave it."""
    candidates = {"azure_endpoint": azure_endpoint, "base_url": base_url}
    candidates |= {name: os.getenv(name) for name in ("OPENAI_BASE_URL", "AZURE_OPENAI_ENDPOINT")}
    setting = next((name for name, value in candidates.items() if value), "OPENAI_BASE_URL")
    url = parse_endpoint_url(candidates[setting] or OPENAI_URL, setting)
    if url.user or url.password:
        raise ArgevalError(f"The URL in {setting} holds a password. Give it as the API key or a custom header instead.")
    # lm-eval's stock back ends take the full path, and users copy it from there.
    path = url.raw_path.rstrip("/").removesuffix("/chat/completions")
    if setting.lower().startswith("azure") and not path.endswith(("/openai", "/openai/v1")):
        path += "/openai"
    return url.with_path(path, encoded=True, keep_query=True), setting


def _remove_query(url: URL) -> str:
    return str(url.with_query(None)).rstrip("/")


def _parse_custom_headers(text: str) -> dict[str, str]:
    fields = [line.partition(":") for line in text.splitlines() if line.strip()]
    if not all(colon for _, colon, _ in fields):
        raise ArgevalError("Each line of OPENAI_CUSTOM_HEADERS must have the form `Name: value`.")
    return {name.strip().lower(): value.strip() for name, _, value in fields}
