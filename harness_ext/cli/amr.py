"""`argeval amr`: parse a corpus ahead of a run, and move its graphs between machines."""

import argparse
import re
from pathlib import Path

from harness_ext.amr import export_graphs, get_sentences, import_graphs, prepare
from harness_ext.amr.store import DEFAULT_BEAMS, ENGINES, AmrParser, Graphs
from harness_ext.errors import ArgevalError
lazy from harness_ext.corpora import CORPORA, CUSTOM, load_corpus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = parser.add_argument_group("what to parse")
    text.add_argument(
        "--corpus",
        default="rrv2",
        help="the corpus to parse: rrv2, sample, disapere, or the path of your own file (default: %(default)s)",
    )
    text.add_argument(
        "--exemplar-data",
        metavar="SOURCE",
        help="if --corpus is your own file, the file or corpus that its exemplars come from (default: rrv2)",
    )
    text.add_argument(
        "--exemplars",
        type=_parse_count,
        default=4,
        metavar="N",
        help="how many exemplars (review-reply pairs of the dev split) to parse besides the test split, or 'all' "
        "(default: %(default)s)",
    )
    model = parser.add_argument_group("the parser")
    model.add_argument(
        "--parser",
        help="an amrlib model directory, or the parser name of imported graphs (default: the paper's parser)",
    )
    model.add_argument(
        "--beams",
        type=int,
        default=DEFAULT_BEAMS,
        metavar="N",
        help="the width of the parser's beam search (default: %(default)s)",
    )
    model.add_argument(
        "--engine",
        choices=ENGINES,
        help="how to run the parser; int8 is fastest but changes some graphs (default: the engine that has already "
        "parsed most of the sentences, or else float32 on a CPU and amrlib on a GPU)",
    )
    work = parser.add_argument_group("sharing the work")
    work.add_argument(
        "--jobs",
        type=int,
        default=1,
        metavar="N",
        help="how many processes parse at once, each with its own copy of the model (default: %(default)s)",
    )
    work.add_argument(
        "--shard",
        type=_parse_shard,
        default=(1, 1),
        metavar="K/N",
        help="split the sentences into N parts and parse only the K-th, counting from 1 (default: 1/1)",
    )
    work.add_argument(
        "--export",
        type=Path,
        metavar="FILE",
        help="also write the graphs to FILE, for --import on another machine (default: only cache them)",
    )
    work.add_argument(
        "--import",
        dest="imports",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="add the graphs in files from --export to the cache; nothing is parsed unless --export is given too",
    )


def run(arguments: argparse.Namespace) -> None:
    for path in arguments.imports:
        print(f"Imported {_format_summary(*import_graphs(path))}")
    if arguments.imports and not arguments.export:
        return
    if arguments.corpus not in CORPORA and not Path(arguments.corpus).expanduser().exists():
        raise ArgevalError(f"--corpus {arguments.corpus} is neither a file nor one of {', '.join(CORPORA)}.")
    name, data = (arguments.corpus, None) if arguments.corpus in CORPORA else (CUSTOM, arguments.corpus)
    corpus = load_corpus(name, data, arguments.exemplar_data)
    exemplars = [] if arguments.exemplars == 0 else corpus.dev()[: arguments.exemplars]
    graphs, parser = prepare(
        get_sentences(corpus.test() + exemplars),
        parser=arguments.parser,
        beams=arguments.beams,
        engine=arguments.engine,
        jobs=arguments.jobs,
        shard=arguments.shard,
    )
    print(f"Cached {_format_summary(graphs, parser)}")
    if arguments.export:
        export_graphs(graphs, parser, arguments.export)
        print(f"Wrote {arguments.export}")


def _format_summary(graphs: Graphs, parser: AmrParser) -> str:
    return f"{len(graphs):,} sentences ({list(graphs.values()).count(None):,} failed) from {parser}"


def _parse_count(text: str) -> int | None:
    if text != "all" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a count or 'all', not {text!r}")
    return None if text == "all" else int(text)


def _parse_shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise argparse.ArgumentTypeError(f"expected K/N, such as 1/4, not {text!r}")
    return int(match[1]), int(match[2])
