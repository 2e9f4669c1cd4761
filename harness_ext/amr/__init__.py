"""Sentence-level AMR graphs: parsed once with amrlib, cached, and shared as files.

Only `engines` imports torch, and it is loaded only when a sentence has to be parsed.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from harness_ext.amr import store
from harness_ext.amr.directories import PAPER_PARSER, download_paper_parser, get_paper_directory, hash_directory
from harness_ext.amr.store import DEFAULT_BEAMS, ENGINES, AmrParser, Engine, Graphs, export_graphs, import_graphs
from harness_ext.errors import ArgevalError, validate_integer
from harness_ext.metrics.documents import Document, Passage
lazy from harness_ext.amr.engines import parse_missing, select_default_engine

__all__ = ["AmrParser", "Graphs", "export_graphs", "get_sentences", "import_graphs", "prepare", "with_graphs"]

EXTRA_MODULES = ("amrlib", "ctranslate2", "torch", "transformers", "unidecode")


def with_graphs(
    documents: list[Document], *, parser: str | None = None, beams: int = DEFAULT_BEAMS, engine: str | None = None
) -> tuple[list[Document], AmrParser]:
    """Copies of the documents with a graph for each line, and the parser that made the graphs.

    Args:
        documents: Each of their passages gets a `graphs` list in the copy, with None for a blank line or failed parse.
        parser: An amrlib model directory or the name of imported graphs. None means the paper's parser.
        beams: The beam width.
        engine: This is `float32`, `int8` or `amrlib`. None chooses one as `prepare` does.
    """
    graphs, used = prepare(get_sentences(documents), parser=parser, beams=beams, engine=engine)

    def add_graphs(passage: Passage) -> Passage:
        return {**passage, "graphs": [graphs.get(line) for line in passage["lines"]]}

    return [{**document, "passages": list(map(add_graphs, document["passages"]))} for document in documents], used


def get_sentences(documents: Iterable[Document]) -> list[str]:
    """Every line of the documents, in order and with any repeats."""
    return [line for document in documents for passage in document["passages"] for line in passage["lines"]]


def prepare(
    sentences: Iterable[str],
    *,
    parser: str | None = None,
    beams: int = DEFAULT_BEAMS,
    engine: str | None = None,
    jobs: int = 1,
    shard: tuple[int, int] = (1, 1),
) -> tuple[Graphs, AmrParser]:
    """Each sentence's graph, and the parser that made the graphs. Only sentences that are not cached are parsed.

    Args:
        sentences: The sentences to get graphs for. Blank ones are left out.
        parser: An amrlib model directory or the name of imported graphs. None means the paper's parser.
        beams: The beam width.
        engine: This is `float32`, `int8` or `amrlib`. None takes the engine that has already parsed most of the
            sentences, or else the default for the model and the hardware.
        jobs: How many processes parse at once.
        shard: With `(k, n)`, only the k-th of n equal parts of the sentences is taken, counted from 1.
    """
    _validate_settings(beams, jobs, shard)
    chosen_engine = None if engine is None else _validate_engine(engine)
    selected = sorted({sentence for sentence in sentences if sentence.strip()})[shard[0] - 1 :: shard[1]]
    source = find_source(parser)
    graphs, cached_parser = _load_largest_set(source, selected, beams, chosen_engine)
    if cached_parser and len(graphs) == len(selected):
        return graphs, cached_parser

    directory = _get_model_directory(source, [sentence for sentence in selected if sentence not in graphs])

    if cached_parser and len(graphs) > len(selected) / 2:
        chosen_engine = cached_parser.engine
    used = AmrParser(
        get_directory_source(directory).name, hash_directory(directory), beams, chosen_engine or select_default_engine()
    )
    parse_missing(selected, directory, used, jobs, shard)
    return store.load_graphs(used, selected), used


def _validate_settings(beams: int, jobs: int, shard: tuple[int, int]) -> None:
    validate_integer("amr_beams (--beams)", beams, minimum=1)
    validate_integer("jobs (--jobs)", jobs, minimum=1)
    if not 1 <= shard[0] <= shard[1]:
        raise ArgevalError(f"There is no shard {shard[0]}/{shard[1]}. Give K/N with K from 1 to N.")


def _validate_engine(name: str) -> Engine:
    if name not in ENGINES:
        raise ArgevalError(f"amr_engine (--engine) is {name!r}. Choose one of {', '.join(ENGINES)}.")
    return name


def _load_largest_set(
    source: Source, sentences: list[str], beams: int, engine: Engine | None
) -> tuple[Graphs, AmrParser | None]:
    """The most graphs that the cache has from one parser with these settings. Engines are never mixed."""
    candidates = [
        (store.load_graphs(parser, sentences), parser)
        for parser in source.stored
        if parser.beams == beams and engine in (None, parser.engine)
    ]
    return max(candidates, key=lambda candidate: len(candidate[0]), default=({}, None))


def _get_model_directory(source: Source, missing: list[str]) -> Path:
    """The model that will parse what is missing. Nothing is downloaded that could not be run."""
    if source.directory is None and source.name != PAPER_PARSER:
        fix = "set amr_parser (--parser for `argeval amr`) to that model's directory"
    elif not all(map(find_spec, EXTRA_MODULES)):
        fix = "install the parser with `pip install '.[amr]'` in argeval's directory"
    else:
        try:
            return source.directory or download_paper_parser()
        except ArgevalError as error:
            fix = f"download the parser. {str(error).removesuffix('.')}"
    example = f", such as {missing[0][:60]!r}" if missing else ""
    stored = "; ".join(f"amr_beams {parser.beams} with amr_engine {parser.engine}" for parser in source.stored)
    raise ArgevalError(
        f"AMR graphs from {source.name} are missing for {len(missing):,} of the sentences{example}. "
        f"Import them with `argeval amr --import FILE`, or {fix}."
        + (f" The graphs that are here were made under {stored}." if stored else "")
    )


@dataclass(frozen=True)
class Source:
    """What the `parser` setting refers to: a model directory, cached graphs, or both."""

    name: str
    directory: Path | None
    """None where the model is not on this machine."""
    stored: list[AmrParser]
    """The settings under which this model has graphs in the cache."""


def find_source(parser: str | None) -> Source:
    """Resolve `parser`: None for the default, a model directory, or the `name[@fingerprint]` of cached graphs."""
    if parser is not None and (not isinstance(parser, str) or not parser):
        raise ArgevalError(f"amr_parser (--parser) is {parser!r}. Give a model directory or a parser's name.")
    if parser is not None and (directory := Path(parser).expanduser()).is_dir():
        return get_directory_source(directory.resolve())
    name = parser or PAPER_PARSER
    if name == PAPER_PARSER and get_paper_directory().is_dir():
        return get_directory_source(get_paper_directory())
    known = store.list_parsers()
    stored = [candidate for candidate in known if name in (candidate.name, candidate.model)]
    if len({candidate.fingerprint for candidate in stored}) > 1:
        raise ArgevalError(
            f"Several AMR parsers are named {name!r}. "
            f"Set amr_parser (--parser for `argeval amr`) to one of {_list_models(stored)}."
        )
    if not stored and name != PAPER_PARSER:
        raise ArgevalError(
            f"The AMR parser {name!r} is neither a directory nor the name of stored graphs. Set amr_parser "
            "(--parser for `argeval amr`) to an amrlib model directory, or run `argeval amr --import FILE`."
            + (f" There are graphs from {_list_models(known)}." if known else "")
        )
    return Source(stored[0].name if stored else name, None, stored)


def get_directory_source(directory: Path) -> Source:
    """Return a model directory's source, under the name that its graphs were cached with."""
    content = hash_directory(directory)
    stored = [candidate for candidate in store.list_parsers() if candidate.fingerprint == content]
    return Source(stored[0].name if stored else directory.name, directory, stored)


def _list_models(parsers: list[AmrParser]) -> str:
    return ", ".join(sorted({parser.model for parser in parsers}))
