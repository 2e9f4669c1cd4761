"""`argeval mine`: link a reviewer's points to the text of the reply."""

from argparse import ArgumentParser, Namespace
from itertools import count
from pathlib import Path

import harness_ext
from harness_ext.cli.arguments import add_metadata
from harness_ext.errors import ArgevalError
lazy from harness_ext.commands.mine.results import JSON_FILE, PAGE_FILE, PAGE_TITLE
lazy from harness_ext.task_config import validate_options

DEFAULT_DIRECTORY = "argeval-mined"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "review",
        help="a file of reviews: text, Markdown, LaTeX, a point-by-point letter, a table, JSON, an OpenReview export, "
        "or an earlier mined.json",
    )
    add("reply", nargs="?", help="a text, Markdown or LaTeX file with the reply, if the first file does not have it")
    add(
        "--no-reply",
        "--no_reply",
        action="store_true",
        help="read one text file as reviews without a reply (default: as a letter)",
    )
    add(
        "--model",
        default="baseline-trained",
        metavar="BACKEND[:ARGS]",
        help="the model, such as openai-chat:model=NAME (default: %(default)s, which runs locally)",
    )
    add("--train", metavar="FILE", help="a supervised baseline's labelled file, or rrv2-train (default: RRv2 dev)")
    add("--am", default="am_indices", metavar="NAME", help="the representation for the points (default: %(default)s)")
    add("--ape", default="ape_indices", metavar="NAME", help="the representation for the links (default: %(default)s)")
    add("--exemplars", type=int, default=4, metavar="N", help="exemplars in each prompt (default: %(default)s)")
    add(
        "--apply_chat_template",
        "--apply-chat-template",
        action="store_true",
        help="use the model's chat template, with the exemplars as turns (default: off)",
    )
    add("--runs", nargs="+", metavar="PATH", help="evaluations of --model, quoted as its accuracy (default: none)")
    add("--output", metavar="DIR", help=f"the output directory (default: {DEFAULT_DIRECTORY}, numbered if it exists)")
    add_metadata(parser)


def run(arguments: Namespace) -> None:
    source, output = Path(arguments.review).expanduser(), arguments.output and Path(arguments.output).expanduser()
    # Earlier output is never overwritten, since its labels may have been corrected.
    if output and (output.is_file() or any((output / name).exists() for name in (JSON_FILE, PAGE_FILE))):
        raise ArgevalError(f"{output} has files that would be overwritten. Give another directory as --output.")
    options = {name: value for name, value in vars(arguments).items() if name not in ("run", "output", "metadata")}
    mining = harness_ext.mine(**options, **validate_options(arguments.metadata))
    if mining.is_loaded and not output and source.name == JSON_FILE and _is_replaceable(source.with_name(PAGE_FILE)):
        mining.save_page(source.parent)
        print(f"{mining}\nWrote {source.with_name(PAGE_FILE)}")
        return
    candidates = (Path(DEFAULT_DIRECTORY if number == 1 else f"{DEFAULT_DIRECTORY}-{number}") for number in count(1))
    directory = output or next(candidate for candidate in candidates if not candidate.exists())
    mining.save(directory)
    print(f"{mining}\nWrote {directory / JSON_FILE} and {directory / PAGE_FILE}")
    if failure_count := sum(not pair.analysed for pair in mining.documents):
        counts = f"{failure_count} of {len(mining.documents)} reviews"
        raise ArgevalError(f"{counts} were not analysed. See their notes, or try another --model.")


def _is_replaceable(page: Path) -> bool:
    """Whether `page` does not exist, or was written by this or an earlier release of `argeval mine`."""
    titles = (f"<title>{title}</title>".encode() for title in (PAGE_TITLE, "Points and answers"))
    return not page.exists() or any(title in page.read_bytes() for title in titles)
