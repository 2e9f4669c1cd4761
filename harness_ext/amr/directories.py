"""amrlib model directories: the paper's, which is downloaded once, and users' own."""

import gzip
import hashlib
import tarfile
import zlib
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from filelock import FileLock

from harness_ext.errors import ArgevalError
from harness_ext.files import download_file, get_cache_directory, hash_texts, read_text

PAPER_PARSER = "model_parse_xfm_bart_large-v0_1_0"
PAPER_URL = (
    f"https://github.com/bjascob/amrlib-models/releases/download/parse_xfm_bart_large-v0_1_0/{PAPER_PARSER}.tar.gz"
)
META_FILE = "amrlib_meta.json"

_HINT = "unpack the model yourself and give its directory as amr_parser (--parser for `argeval amr`)"


class Meta(msgspec.Struct):
    """The part of a directory's `amrlib_meta.json` that is needed here."""

    inference_module: str
    kwargs: dict[str, object] = {}


def read_meta(directory: Path) -> Meta:
    path = directory / META_FILE
    hint = "Give the directory of an unpacked amrlib parser as amr_parser (--parser for `argeval amr`)."
    if not path.is_file():
        raise ArgevalError(f"{directory} has no {META_FILE}. {hint}")
    try:
        meta = msgspec.json.decode(read_text(path), type=Meta)
    except msgspec.DecodeError as error:
        raise ArgevalError(f"{path}: {error}. {hint}") from error
    if meta.inference_module not in (".parse_xfm.inference", ".parse_t5.inference"):
        raise ArgevalError(
            f"{directory} holds a {meta.inference_module} model, not a parse_xfm or parse_t5 parser. {hint}"
        )
    return meta


def hash_directory(directory: Path) -> str:
    """A digest of a model's files, which stays the same when the directory is moved or renamed."""
    read_meta(directory)
    files = sorted(path for path in directory.iterdir() if path.is_file() and not path.name.startswith("."))
    return hash_texts(*(f"{path.name} {_hash_file(path, path.stat().st_mtime_ns)}" for path in files))


@cache
def _hash_file(path: Path, modified: int) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise ArgevalError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error


def get_paper_directory() -> Path:
    """Where the paper's parser lies once it is downloaded."""
    return get_cache_directory("amr", "models") / PAPER_PARSER


def download_paper_parser() -> Path:
    directory = get_paper_directory()
    with FileLock(f"{directory}.lock"):
        if not directory.is_dir():
            # amrlib publishes no checksum; the fingerprint in the results tells which files were used.
            archive = download_file(PAPER_URL, Path(f"{directory}.tar.gz"), _HINT)
            _unpack_archive(archive, directory)
            archive.unlink()
    return directory


def _unpack_archive(archive: Path, directory: Path) -> None:
    """Unpack the archive so that `directory` appears only when complete, and nothing is written outside it."""
    try:
        with TemporaryDirectory(dir=directory.parent) as temporary, gzip.open(archive) as stream:
            with tarfile.open(fileobj=stream, mode="r|") as tar:
                tar.extractall(temporary, filter="data")
            stream.read()  # gzip checks its CRC only at the end, which tarfile stops short of
            if (meta := next(Path(temporary).rglob(META_FILE), None)) is None:
                raise tarfile.ReadError(f"it has no {META_FILE}")
            meta.parent.rename(directory)
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        archive.unlink()
        raise ArgevalError(f"{PAPER_URL} sent a bad archive ({error}). Try again, or {_HINT}.") from error
    except OSError as error:
        raise ArgevalError(f"Cannot unpack {archive}: {error.strerror}. Free space and try again.") from error
