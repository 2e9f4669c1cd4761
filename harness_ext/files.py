"""The cache directory, downloads, and reading and writing users' files."""

import hashlib
import os
import uuid
from pathlib import Path

lazy import pooch
lazy from charset_normalizer import from_bytes
lazy from platformdirs import user_cache_dir

from harness_ext.errors import ArgevalError

MAX_FILE_BYTES = 500_000_000
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""What editors, Excel and Windows save text in."""


def get_cache_directory(*parts: str) -> Path:
    """Make and return a directory in the cache, whose location ARGEVAL_CACHE overrides."""
    directory = Path(os.environ.get("ARGEVAL_CACHE") or user_cache_dir("argeval"), *parts)
    try:
        directory.expanduser().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ArgevalError(
            f"Cannot make the cache directory {directory} ({error.strerror}). Set ARGEVAL_CACHE to a writable one."
        ) from error
    return directory.expanduser()


def hash_texts(*texts: str) -> str:
    """A short fingerprint of some texts."""
    return hashlib.sha256("\0".join(texts).encode(errors="surrogatepass")).hexdigest()[:12]


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """The text of a user's file at `path`, with `\\n` line ends. A file over `max_bytes` is refused."""
    try:
        if path.stat().st_size > max_bytes:
            raise ArgevalError(f"{path} is over the limit of {max_bytes / 1e6:g} MB. Split it.")
        content = path.read_bytes()
    except OSError as error:
        raise ArgevalError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    # Sampling one byte turns off the library's heuristics, which mistake UTF-8 with many symbols for cp1252.
    decoded = from_bytes(
        content, steps=1, chunk_size=1, threshold=99, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if decoded is None or "\0" in str(decoded):
        raise ArgevalError(f"{path} is not a text file. Save it as UTF-8 text, or as CSV from a spreadsheet.")
    return str(decoded).replace("\r\n", "\n").replace("\r", "\n")


def write_file(path: Path, content: str | bytes) -> None:
    """Write a file whole or not at all."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise ArgevalError(f"Cannot write {path}: {error.strerror}. Free space or choose another location.") from error


def download_file(url: str, target: Path, hint: str) -> Path:
    """Download a file unless it exists. It appears only when complete. `hint` tells the user what else to try."""
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, None, fname=target.name, path=target.parent, progressbar=True)
    except OSError as error:
        cause = getattr(getattr(error, "response", None), "reason", None) or type(error).__name__
        raise ArgevalError(f"Cannot download {url} ({cause}). Check the network, or {hint}.") from error
    return target
