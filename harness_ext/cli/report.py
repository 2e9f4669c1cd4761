"""`argeval report`: write a page of tables, figures and documents for a set of runs."""

import sys
import textwrap
from argparse import ArgumentParser, Namespace

import harness_ext
from harness_ext.cli.arguments import add_run_paths
from harness_ext.commands.output.tables import escape_control_characters
lazy from harness_ext.commands.report import Report


def add_arguments(parser: ArgumentParser) -> None:
    add_run_paths(parser)
    parser.add_argument(
        "--output",
        default="argeval-report",
        metavar="DIR",
        help="the output directory; an earlier report there is replaced (default: %(default)s)",
    )
    parser.add_argument(
        "--without-text",
        action="store_true",
        help="omit the corpus's text and the responses that quote it, so that the report can be published; anyone "
        "with the corpus can still verify its scores (default: include them)",
    )


def run(arguments: Namespace) -> None:
    print_report(harness_ext.report(arguments.paths, arguments.output, arguments.without_text))


def print_report(report: Report) -> None:
    """Print a report's skipped files, rankings, supplements and excluded runs, and the path of its page."""
    for problem in report.problems:
        print(escape_control_characters(f"Skipped: {problem}"), file=sys.stderr)
    titles = [f"{table.title}: {headline}" for table, headline in zip(report.rankings, report.headlines, strict=True)]
    titles += [table.title for table in report.supplements]
    for title, table in zip(titles, report.rankings + report.supplements, strict=True):
        heading, caption = map(escape_control_characters, (title, table.caption))
        print(heading, table.text(), textwrap.fill(caption, 110, break_on_hyphens=False), sep="\n\n", end="\n\n")
    for message in report.excluded:
        print(escape_control_characters(f"Excluded: {message}"))
    print(f"Open {report.page}")
