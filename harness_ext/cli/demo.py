"""`argeval demo`: run the baselines on the bundled sample, and write a report."""

from argparse import ArgumentParser, Namespace

import harness_ext
from harness_ext.cli.report import print_report


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        default="argeval-demo",
        metavar="DIR",
        help="the directory for the runs and their report (default: %(default)s)",
    )


def run(arguments: Namespace) -> None:
    print("Running four baselines on the bundled sample, which is invented and model-labelled.\n", flush=True)
    print_report(harness_ext.demo(arguments.output))
