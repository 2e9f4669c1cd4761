"""Redaction of credentials in everything that is printed or stored.

Secrets are recognized in two ways. In arguments and typed text, they are recognized by name or syntax. Each value that
is configured as a credential is also registered, so that it can be redacted where a server or a library quotes it.
"""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit

REDACTED = "***"
MIN_SECRET_LENGTH = 4
MIN_SUBSTRING_LENGTH = 8
"""A shorter value, such as the placeholder key "test", is redacted only where it is a whole word."""

_PUBLIC_FIELDS = frozenset(
    {"api-version", "accept", "content-type", "user-agent", "anthropic-version", "x-title", "http-referer"}
)
_JSON_LITERALS = ("true", "false", "null")
# Matches names such as api_key, x-api-key, hf_token and header, but not tokenizer, max_tokens or think_end_token.
_NAME = (
    r"[\w-]*(?:api[\W_]?key|secret|password|authorization|headers?)[\w-]*"
    r"|(?:[\w-]+[_-])?key|(?:(?:use_)?auth|access|api|bearer|hf|ad)?[_-]?token"
)
_SECRET_NAME = re.compile(_NAME, re.I)
_SECRET_SYNTAX = re.compile(
    rf"""
    (?P<name> (?<![\w-]) (?:{_NAME}) ["']? \s* [=:] \s* ) (?: \{{ [^}}]* \}}? | [^,&]+ )  # api_key=…, header={{…}}
    | (?<=Bearer\s) [^\s,"']+
    | (?<![\w/-]) (?:sk-|gsk_|xai-|hf_|AIza) [\w-]{{20,}}                                 # a key without a name
    """,
    re.I | re.X,
)
# A comma followed by `name=` starts the next model argument.
_URL = re.compile(r"""://(?:[^\s,"']|,(?![\w-]+=|\s))+""")
# One punctuation character: literal, or escaped for JSON, a URL or HTML.
_ESCAPED_CHARACTER = r"(?:\\{0,3}[^A-Za-z0-9]|(?:%(?:25)?[0-9A-Fa-f]{2}){1,4}|\\{1,2}u[0-9A-Fa-f]{4}|&#?\w{2,6};)"

_registered: set[str] = set()


class Secret:
    """Marks a str or dict whose repr is redacted, so that logging a container of it prints no credential."""

    redacted = REDACTED

    def __repr__(self) -> str:
        return repr(self.redacted)


class _SecretText(Secret, str):
    pass


class _SecretUrl(Secret, str):
    @property
    def redacted(self) -> str:  # type: ignore[override]
        return redact_url(self)


class _SecretMapping(Secret, dict[str, Any]):
    pass


def register_secrets(*values: str) -> None:
    """Redact `values` from now on, in `redact_message` and in every log record of this process."""
    # The last word is the token of a header value such as "Bearer TOKEN", which a server may quote alone.
    variants = (variant for value in values for variant in (value.strip(), *value.split()[-1:]))
    if new := {text for text in variants if len(text) >= MIN_SECRET_LENGTH and text not in _JSON_LITERALS}:
        _registered.update(new)
        _compile_secret_pattern.cache_clear()
        _install_log_redaction()


def register_request_secrets(url: str, headers: Mapping[str, object]) -> None:
    """Register the password and query values of `url`, and the values of `headers`."""
    with suppress(ValueError):  # an invalid URL is reported where it is used
        parts = urlsplit(url)
        fields = (field.partition("=") for field in parts.query.split("&"))
        query = (value if equals else name for name, equals, value in fields if name not in _PUBLIC_FIELDS)
        register_secrets(*map(unquote, (parts.password or "", *query)))
    register_secrets(*(str(value) for name, value in headers.items() if str(name).lower() not in _PUBLIC_FIELDS))


def redact_message(text: str) -> str:
    """Return a server's or library's message with every registered secret replaced."""
    return _compile_secret_pattern().sub(REDACTED, text) if _registered else text


def redact_url(url: str) -> str:
    """Return `url` with its user information and query values replaced.

    >>> redact_url("https://user:password@host/v1?sig=abc&api-version=1")
    'https://***@host/v1?sig=***&api-version=1'
    """

    def redact_field(field: str) -> str:
        name, equals, value = field.partition("=")
        if not field or name in _PUBLIC_FIELDS:
            return field
        return f"{name}{equals}{REDACTED}" if value.strip("=") else REDACTED

    address, separator, query = re.sub(r"(?<=://)[^/?\s]+(?=@)", REDACTED, url).partition("?")
    return address + separator + "&".join(map(redact_field, query.split("&")))


def redact_text(text: str) -> str:
    """Return text that a user typed, or an exception's message, with everything that may be a credential replaced.

    >>> redact_text("openai-chat,api_key=abc123,model=x")
    'openai-chat,api_key=***,model=x'
    """
    # Syntax is first, since a registered value may overlap the name that marks another secret.
    return redact_message(_redact_syntax(text))


def mark_secrets(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return model arguments with each value that may hold a credential as a `Secret`, and register the credentials."""
    marked = {name: _mark_value(name, value) for name, value in arguments.items()}
    for value in marked.values():
        if isinstance(value, _SecretUrl):
            register_request_secrets(value, {})
        elif isinstance(value, _SecretMapping):
            register_request_secrets("", value)
        elif isinstance(value, _SecretText):
            register_secrets(value)
    return marked


def redact_secrets(value: Any) -> Any:
    """Return a copy of `value` that is safe to store, with each `Secret` redacted."""
    if isinstance(value, Secret):
        return value.redacted
    return {name: redact_secrets(item) for name, item in value.items()} if isinstance(value, dict) else value


def redact_results(results: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of lm-eval's results without credentials, such as the URL query values that 0.2.0 saved."""

    def redact_value(name: str, value: Any) -> Any:
        if name == "model_args" and isinstance(value, str):
            return _redact_syntax(value)
        if name == "model_args" and isinstance(value, dict):
            return {key: redact_secrets(_mark_value(key, item)) for key, item in value.items()}
        if isinstance(value, dict) and not isinstance(value, Secret):
            return {key: redact_value(key, item) for key, item in value.items()}
        value = redact_secrets(value)
        return _redact_urls(value) if isinstance(value, str) else value

    return {name: value if name == "samples" else redact_value(name, value) for name, value in results.items()}


def _mark_value(name: object, value: object) -> object:
    if not value or isinstance(value, bool | Secret):
        return value
    if not _SECRET_NAME.fullmatch(str(name).strip()):
        if isinstance(value, str) and re.match(r"\s*[\w.+-]+(://|[.:/].*\?)", value) and redact_url(value) != value:
            return _SecretUrl(value)
        if _redact_syntax(str(value)) == str(value):
            return value
    return _SecretMapping(value) if isinstance(value, Mapping) else _SecretText(value)


def _redact_urls(text: str) -> str:
    return _URL.sub(lambda match: redact_url(match[0]), text)


def _redact_syntax(text: str) -> str:
    return _SECRET_SYNTAX.sub(lambda match: (match["name"] or "") + REDACTED, _redact_urls(text))


@cache
def _compile_secret_pattern() -> re.Pattern[str]:
    def build_pattern(secret: str) -> str:
        pattern = "".join(char if char.isascii() and char.isalnum() else _ESCAPED_CHARACTER for char in secret)
        return pattern if len(secret) >= MIN_SUBSTRING_LENGTH else rf"(?<![\w-]){pattern}(?![\w-])"

    # Longest first, since one secret may be a prefix of another.
    return re.compile("|".join(map(build_pattern, sorted(_registered, key=len, reverse=True))))


@cache
def _install_log_redaction() -> None:
    """Redact records as they are created. A logger's filter would not see the records of its child loggers."""
    create_record = logging.getLogRecordFactory()

    def create_redacted_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = create_record(*args, **kwargs)
        with suppress(TypeError, ValueError, KeyError):  # the handler reports a malformed format string
            if (redacted := redact_message(message := record.getMessage())) != message:
                record.msg, record.args = redacted, ()
        return record

    logging.setLogRecordFactory(create_redacted_record)
