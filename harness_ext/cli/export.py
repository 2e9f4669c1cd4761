"""`argeval export`: write the task directory to contribute to lm-eval."""

from argparse import ArgumentParser, Namespace

import harness_ext


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="the output directory, such as lm_eval/tasks/rrv2 in a fork")


def run(arguments: Namespace) -> None:
    print(f"Wrote {harness_ext.export(arguments.directory)}")
