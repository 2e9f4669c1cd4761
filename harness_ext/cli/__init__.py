"""The `argeval` command. Each subcommand is a module with `add_arguments(parser)` and `run(arguments)`."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

from harness_ext.errors import ArgevalError
from harness_ext.runtime import reduce_garbage_collection
from harness_ext.secrets import redact_text

COMMANDS = {
    "demo": "run the baselines on the bundled sample and write a report",
    "prompt": "print a prompt, its gold answer and their token counts",
    "score": "score saved responses or finished runs, without a model",
    "sweep": "run models × tasks × exemplar counts",
    "compare": "test whether runs differ",
    "report": "write tables, figures and a document view for some runs",
    "amr": "prepare, export and import AMR graphs",
    "mine": "link a reviewer's points to the text of the reply",
    "export": "write the task directory to contribute to lm-eval",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):  # a review may have characters that the console's encoding lacks
        sys.stdout.reconfigure(errors="replace")
    parser = argparse.ArgumentParser(
        prog="argeval", description="Measure how well language models find and pair arguments in peer reviews."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in argv[:1]:
            module = import_module(f"harness_ext.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments, others = parser.parse_known_args(argv or ["--help"])
    if others:  # argparse's own message would print them unmasked, and one may be an API key
        parser.error(f"unrecognized arguments: {' '.join(map(redact_text, others))}")
    reduce_garbage_collection()
    try:
        arguments.run(arguments)
    except ArgevalError as error:
        print(f"argeval: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("argeval: interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # a pager or `head` closed the pipe early
        sys.stdout = None
    return 0
