"""`argeval compare`: test whether runs differ, and print the results as text, JSON, LaTeX or CSV."""

import json
import sys
from argparse import ArgumentParser, Namespace

import harness_ext
from harness_ext.cli.arguments import add_run_paths
lazy from harness_ext.commands.output.tables import escape_control_characters


def add_arguments(parser: ArgumentParser) -> None:
    add_run_paths(parser)
    parser.add_argument(
        "--reference",
        metavar="NAME",
        help="test the other runs only against this model's name, run's label or run's directory "
        "(default: test every pair of runs of one problem)",
    )
    parser.add_argument(
        "--metric",
        metavar="NAME",
        help="the metric to compare, such as span_f1 or pair_f1 (default: each problem's primary metric)",
    )
    parser.add_argument(
        "--interaction",
        nargs=2,
        metavar="SETTING",
        help="test whether the gap between two settings, such as am_indices am_bio, differs between models, between "
        "numbers of exemplars, or with chain of thought",
    )
    parser.add_argument("--welch", action="store_true", help="also print the paper's Welch's t-test, for each trial")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print a JSON list, with scores from 0 to 1")
    formats.add_argument("--latex", action="store_true", help="print a LaTeX table")
    formats.add_argument("--csv", action="store_true", help="print a CSV table")


def run(arguments: Namespace) -> None:
    comparisons = harness_ext.compare(
        arguments.paths, arguments.reference, metric=arguments.metric, interaction=arguments.interaction
    )
    pairs = comparisons.pairs
    for note in comparisons.notes:
        print(escape_control_characters(note), file=sys.stderr)
    if arguments.json:
        print(json.dumps([vars(pair) | {"verdict": pair.verdict, "better": pair.better} for pair in pairs]))
        return
    table = comparisons.table(for_paper=arguments.latex, detailed=arguments.welch or arguments.csv)
    if arguments.latex or arguments.csv:
        print(*(table.latex() if arguments.latex else table.csv()).splitlines(), sep="\n")
        return
    print(table.text())
    if len(pairs) > 1:
        hint = (
            "" if arguments.reference else " Holm's correction grows with the pairs: test fewer with --reference NAME."
        )
        print(f"\n{sum(pair.better is not None for pair in pairs)} of {len(pairs)} differences are significant.{hint}")
