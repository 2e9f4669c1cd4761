"""What an endpoint reports before any paid request: its models, their weights and context length, and a tokenizer."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

lazy import tiktoken
lazy from tokenizers import Tokenizer
lazy from yarl import URL

from harness_ext.errors import ArgevalError
from harness_ext.tasks.tokens import estimate_tokens
lazy from harness_ext.models.openai_chat.credentials import OPENAI_URL
lazy from harness_ext.models.openai_chat.transport import Transport, TransportError

DEFAULT_MODELS = ("gpt-6-luna", "gpt-5.6-luna", "gpt-5.4-mini")
"""Current, low-cost models, in order of preference."""
SHUTDOWN_NOTICE_DAYS = 60
DEFAULT_TIMEOUT = 60
MODEL_LOAD_TIMEOUT = 600
RETRY_DELAYS = (0.25, 0.5, 1.0)

_CONTEXT_LENGTH_FIELDS = ("n_ctx", "max_model_len", "context_length", "context_window")
_FINGERPRINT_FIELDS = ("root", "model_file", "size", "n_params", "digest")

log = logging.getLogger("lm_eval.argeval")

type JsonObject = dict[str, Any]


@dataclass(frozen=True)
class EndpointInfo:
    """The result of discovery, for one model."""

    model: str
    model_source: str
    """Where the model's name came from."""
    chat_url: str
    address: str
    """The base URL, normalized so that equivalent spellings are equal."""
    weights: tuple[str, ...] = ("None", "None", "None")
    """The listing's `id`, `root` and `size`, by which 0.2.0 identified a model."""
    fingerprint: str | None = None
    """What identifies the weights at any address, or None if the endpoint reports only a name."""
    context_length: int | None = None
    rejects_long_prompts: bool = False
    """Whether a prompt that exceeds the context length gets an error. Other servers may truncate it silently."""
    slots: int | None = None
    """The number of requests that llama.cpp serves at once. More would queue and evict each other's cached prompts."""
    server: str = "unknown"
    """One of openai, azure, deepseek, llama.cpp, vllm, sglang, ollama and unknown."""
    listed_models: tuple[str, ...] = ()


def discover_endpoint(
    transport: Transport, model: str | None, timeout: float | None = None, max_retries: int = 8
) -> EndpointInfo:
    """Query the endpoint about `model`, or about its default model if `model` is None."""
    credentials, root_url = transport.credentials, _get_root_url(transport)
    if credentials.is_azure and not model:
        raise ArgevalError("Azure needs the deployment's name. Add --model_args model=NAME.")
    fetch = partial(_fetch_object, transport, timeout=timeout, max_retries=max_retries)
    listing = [] if credentials.uses_deployments else _get_objects(fetch(f"{credentials.base_url}/models"), "data")
    listing = [entry for entry in listing if "id" in entry]
    model, model_source = (model, "model_args") if model else _select_default_model(listing)

    # A single entry applies under any name, since llama.cpp accepts any.
    entry = next((entry for entry in listing if entry["id"] == model or len(listing) == 1), {})
    entry = entry | (entry["meta"] if isinstance(entry.get("meta"), dict) else {})
    weights = tuple(str(entry.get(name)) for name in ("id", "root", "size"))
    _warn_of_shutdown(entry)

    server, slots = _identify_server(transport, entry, listing), None
    if server == "llama.cpp":
        properties = fetch(f"{root_url}/props")
        slots = _get_positive_integer(properties, "total_slots")
        entry |= {"model_file": PurePosixPath(str(properties.get("model_path") or "")).name}
    elif server == "ollama":
        # Only a loaded model has a context length. A request without a prompt loads it with the server's settings.
        fetch(f"{root_url}/api/generate", {"model": model, "stream": False}, timeout=timeout or MODEL_LOAD_TIMEOUT)
        loaded = _get_objects(fetch(f"{root_url}/api/ps"), "models")
        match = next((item for item in loaded if item.get("name") in (model, f"{model}:latest")), {})
        entry = {name: match.get(name) for name in ("digest", "context_length")}
    elif server not in ("vllm", "sglang") and entry.get("root") == entry.get("id"):
        entry.pop("root", None)  # it only repeats the name

    context_length = _get_positive_integer(entry, *_CONTEXT_LENGTH_FIELDS)
    deployment = f"/deployments/{quote(model, safe='')}" if credentials.uses_deployments else ""
    return EndpointInfo(
        model,
        model_source,
        chat_url=f"{credentials.base_url}{deployment}/chat/completions",
        address=normalize_address(credentials.base_url),
        weights=weights,
        fingerprint=",".join(f"{name}={entry[name]}" for name in _FINGERPRINT_FIELDS if entry.get(name)) or None,
        context_length=context_length,
        rejects_long_prompts=server in ("openai", "azure") or (bool(context_length) and server != "ollama"),
        slots=slots,
        server=server,
        listed_models=tuple(str(entry["id"]) for entry in listing),
    )


def normalize_address(base_url: str) -> str:
    """Return `base_url` with a lower-case host, no default port and one spelling of the loopback address.

    >>> normalize_address("http://LocalHost:80/v1/")
    'http://127.0.0.1/v1'
    """
    url = URL(base_url)
    return str(url.with_host("127.0.0.1") if url.host in ("localhost", "::1", "0.0.0.0") else url).rstrip("/")


def create_token_counter(
    transport: Transport, info: EndpointInfo, tokenizer: str | None, timeout: float | None = None
) -> Callable[[str], int]:
    """Return the most exact counter available: `tokenizer`, the server's, tiktoken's, or a conservative estimate."""

    def count_remotely(text: str) -> int:
        body = {"model": info.model, "content" if info.server == "llama.cpp" else "prompt": text}
        tokens = _fetch_object(transport, f"{_get_root_url(transport)}/tokenize", body, timeout=timeout).get("tokens")
        if not isinstance(tokens, list):
            raise ArgevalError(f"{info.address} returned no tokens from /tokenize. Check the server, and run again.")
        return len(tokens)

    if tokenizer:
        return load_tokenizer(tokenizer)
    if info.server in ("llama.cpp", "vllm", "sglang"):
        probe = {"model": info.model, "content" if info.server == "llama.cpp" else "prompt": "a"}
        if _fetch_object(transport, f"{_get_root_url(transport)}/tokenize", probe, timeout=timeout).get("tokens"):
            return count_remotely
    try:
        encoding = tiktoken.encoding_for_model(info.model)
    except Exception as error:  # an unknown model, or whatever a failed download raises
        log.warning("No tokenizer for %s (%s): token counts are upper estimates.", info.model, type(error).__name__)
        return estimate_tokens
    return lambda text: len(encoding.encode_ordinary(text))


def load_tokenizer(name: str) -> Callable[[str], int]:
    """Return a token counter for `name`: a Hugging Face model, a tokenizer.json, or a directory that holds one."""
    path = Path(name).expanduser()
    path = path / "tokenizer.json" if path.is_dir() else path
    try:
        tokenizer: Any = Tokenizer.from_file(str(path)) if path.is_file() else Tokenizer.from_pretrained(name)
    except Exception as error:  # the library raises plain exceptions for unknown names and corrupt files
        raise ArgevalError(
            f"Cannot load tokenizer={name} ({type(error).__name__}). "
            "Give a Hugging Face model's name or the path of a tokenizer.json, or omit it."
        ) from error
    # The file may configure truncation or padding to a fixed length.
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
        tokenizer.truncation = tokenizer.padding = None
        tokenizer = tokenizer.compile()
    else:
        tokenizer.no_truncation()
        tokenizer.no_padding()
    return lambda text: len(tokenizer.encode(text))


def _fetch_object(
    transport: Transport,
    url: str,
    body: JsonObject | None = None,
    *,
    timeout: float | None,
    max_retries: int = len(RETRY_DELAYS),
) -> JsonObject:
    """Return the JSON object at `url`, or an empty one if the server has no such route or denies access to it.

    Any other failure is retried and then fatal: treating it as an empty listing would change the model's identity.
    """
    for delay in (0, *RETRY_DELAYS[:max_retries]):
        time.sleep(delay)
        try:
            response = transport.send_blocking(url, body, timeout or DEFAULT_TIMEOUT)
            if response.status in (408, 425, 429) or (response.status >= 500 and response.status != 501):
                problem = f"{url} is not ready (status {response.status}). Run this again when it is."
                continue
            is_json = response.status == 200 and response.body.lstrip().startswith((b"{", b"["))
            return value if is_json and isinstance(value := response.parse_json(), dict) else {}
        except TransportError as error:
            setting = transport.credentials.url_setting
            problem = f"Cannot reach {url} ({error}). Start the server, or correct {setting} or the network."
    raise ArgevalError(problem)


def _get_root_url(transport: Transport) -> str:
    return transport.credentials.base_url.removesuffix("/v1")


def _get_objects(fields: JsonObject, name: str) -> list[JsonObject]:
    return [item for item in fields[name] if isinstance(item, dict)] if isinstance(fields.get(name), list) else []


def _get_positive_integer(fields: JsonObject, *names: str) -> int | None:
    return next((value for value in map(fields.get, names) if isinstance(value, int) and value > 0), None)


def _identify_server(transport: Transport, entry: JsonObject, listing: list[JsonObject]) -> str:
    owner = entry.get("owned_by")
    matches = {
        "openai": transport.credentials.base_url == OPENAI_URL,
        "azure": transport.credentials.is_azure,
        "deepseek": _get_root_url(transport) == "https://api.deepseek.com" or owner == "deepseek",
        "llama.cpp": "n_ctx" in entry or owner == "llamacpp",
        "sglang": owner == "sglang",
        "vllm": "max_model_len" in entry or owner == "vllm",
        "ollama": bool(listing) and all(map(_is_ollama_entry, listing)),
    }
    return next((server for server, is_match in matches.items() if is_match), "unknown")


def _is_ollama_entry(entry: JsonObject) -> bool:
    """Ollama lists each model as [NAMESPACE/]NAME:TAG, owned by its namespace or else by "library"."""
    *namespaces, name = str(entry["id"]).split("/")
    return ":" in name and entry.get("owned_by") in ("library", *namespaces)


def _select_default_model(listing: list[JsonObject]) -> tuple[str, str]:
    """Return a model's name and its source. The listing may be empty, since a restricted key cannot read it."""
    if len(listing) == 1:
        return str(listing[0]["id"]), "the endpoint's only model"
    available = [str(entry["id"]) for entry in listing if _count_days_to_shutdown(entry) > 0]
    if name := next((name for name in DEFAULT_MODELS if name in available or not listing), None):
        return name, "argeval's default"
    raise ArgevalError(
        f"The endpoint has several models, and none of {', '.join(DEFAULT_MODELS)}. "
        f"Name one with --model_args model=NAME, such as {', '.join(available[:5])}."
    )


def _warn_of_shutdown(entry: JsonObject) -> None:
    if (days := _count_days_to_shutdown(entry)) <= SHUTDOWN_NOTICE_DAYS:
        log.warning(
            "%s %s on %s, after which nobody can repeat or finish this run. Consider another model.",
            entry["id"],
            "shuts down" if days > 0 else "was retired",
            entry["shutdown_date"],
        )


def _count_days_to_shutdown(entry: JsonObject) -> float:
    with suppress(ValueError):
        return (date.fromisoformat(str(entry.get("shutdown_date"))[:10]) - date.today()).days
    return float("inf")
