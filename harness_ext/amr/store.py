"""Stored graphs: the SQLite cache, which processes may share, and the JSON Lines export format."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal, get_args

import msgspec
import penman

from harness_ext.errors import ArgevalError
from harness_ext.files import get_cache_directory, write_file
from harness_ext.records import convert_value, read_json_lines

type Graphs = dict[str, str | None]
"""Each sentence's graph, on one line; None where the parse failed."""

type Engine = Literal["float32", "int8", "amrlib"]
ENGINES: tuple[Engine, ...] = get_args(Engine.__value__)
DEFAULT_BEAMS = 4

CACHE_VERSION = 1

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS graphs (
        parser TEXT NOT NULL, sentence TEXT NOT NULL, graph TEXT, PRIMARY KEY (parser, sentence)
    )
"""

EXPORT_VERSION = 1

_HINT = "Import each file as `argeval amr --export` wrote it, not joined or edited."


class AmrParser(msgspec.Struct, frozen=True):
    """The model and settings that decide a sentence's graph. It holds no path, so it is the same on every machine.

    Args:
        name: The name of the model's directory when its graphs were first stored.
        fingerprint: A digest of the model's files, which identifies it under any name.
        beams: The beam width.
        engine: What runs the model: CTranslate2 with `float32` or `int8` weights, or `amrlib` itself.
    """

    name: str
    fingerprint: str
    beams: int
    engine: Engine

    @property
    def model(self) -> str:
        return f"{self.name}@{self.fingerprint}"

    def __str__(self) -> str:
        return f"{self.model},beams={self.beams},engine={self.engine}"


def normalize_graph(graph: str | None) -> str | None:
    r"""A graph on one line with no metadata, or None if it is not a graph.

    >>> normalize_graph("# ::snt It works.\n(w / work-09\n    :ARG1 (i / it))")
    '(w / work-09 :ARG1 (i / it))'
    >>> normalize_graph("()") is None
    True
    """
    try:
        variable, branches = penman.parse(graph or "").node
    except penman.DecodeError, RecursionError:
        return None
    if variable is None:
        return None
    return " ".join(penman.format(penman.Tree((variable, branches)), indent=None).split())


def list_parsers() -> list[AmrParser]:
    """Every parser that has graphs here."""
    with _open_transaction() as database:
        rows = database.execute("SELECT DISTINCT parser FROM graphs ORDER BY parser")
        return [msgspec.json.decode(key, type=AmrParser) for (key,) in rows]


def load_graphs(parser: AmrParser, sentences: Iterable[str]) -> Graphs:
    """The graphs of those sentences that have been parsed."""
    with _open_transaction() as database:
        stored = dict(database.execute("SELECT sentence, graph FROM graphs WHERE parser = ?", [_encode_key(parser)]))
    return {sentence: stored[sentence] for sentence in sentences if sentence in stored}


def save_graphs(parser: AmrParser, graphs: Graphs) -> None:
    key = _encode_key(parser)
    with _open_transaction() as database:
        database.executemany("REPLACE INTO graphs VALUES (?, ?, ?)", ((key, *row) for row in graphs.items()))


def _encode_key(parser: AmrParser) -> str:
    return msgspec.json.encode(parser).decode()


@contextmanager
def _open_transaction() -> Iterator[sqlite3.Connection]:
    path = get_cache_directory("amr") / f"graphs-v{CACHE_VERSION}.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=120)) as database, database:
            database.execute(_SCHEMA)
            yield database
    except sqlite3.OperationalError as error:
        raise ArgevalError(
            f"Cannot use the graph cache {path} ({error}). Free space, or move it with ARGEVAL_CACHE."
        ) from error
    except sqlite3.DatabaseError as error:
        raise ArgevalError(
            f"The graph cache {path} is corrupt ({error}). Delete it, then import or parse the graphs again."
        ) from error


class _Format(msgspec.Struct):
    format: Literal["argeval-amr"]
    version: int


class _Header(_Format):
    parser: AmrParser
    sentences: int


class _Entry(msgspec.Struct):
    sentence: str
    graph: str | None


def export_graphs(graphs: Graphs, parser: AmrParser, path: Path) -> None:
    """Write what `prepare` returned to a file that `import_graphs` reads.

    Args:
        graphs: Maps each sentence to its graph, or to None where the parse failed.
        parser: The parser that made the graphs. The file's header names it.
        path: The file is written here, replacing any that exists.
    """
    header = _Header("argeval-amr", EXPORT_VERSION, parser, len(graphs))
    entries = (_Entry(sentence, graphs[sentence]) for sentence in sorted(graphs))
    write_file(path, msgspec.json.Encoder().encode_lines([header, *entries]))


def import_graphs(path: Path) -> tuple[Graphs, AmrParser]:
    """Add an exported file's graphs to the cache, and return them with the parser that made them.

    A file with any fault adds nothing. Its graphs replace cached ones of the same sentences from the same parser.

    Args:
        path: A file that `export_graphs` or `argeval amr --export` wrote.
    """
    lines = list(read_json_lines(path, hint=_HINT))
    if not lines:
        raise ArgevalError(f"{path} is empty. Make it again with `argeval amr --export`.")
    header = _read_header(*lines[0])
    graphs = dict(_read_entry(*line) for line in lines[1:])
    if len(graphs) != header.sentences:
        raise ArgevalError(
            f"{path} holds {len(graphs):,} sentences but its header says {header.sentences:,}. "
            "Copy it again, complete and unedited."
        )
    save_graphs(header.parser, graphs)
    return graphs, header.parser


def _read_header(location: str, line: object) -> _Header:
    if (version := convert_value(line, _Format, location, _HINT).version) != EXPORT_VERSION:
        raise ArgevalError(
            f"{location}: the format's version is {version}, and this argeval reads {EXPORT_VERSION}. "
            "Use the same release of argeval on both machines."
        )
    header: _Header = convert_value(line, _Header, location, _HINT)
    return header


def _read_entry(location: str, line: object) -> tuple[str, str | None]:
    entry = convert_value(line, _Entry, location, _HINT)
    graph = normalize_graph(entry.graph)
    if graph is None and entry.graph is not None:
        raise ArgevalError(f"{location}: the graph is not in PENMAN notation. Correct it, or write null for a failure.")
    return entry.sentence, graph
