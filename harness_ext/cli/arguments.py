"""Options that several commands take."""

import json
from argparse import ArgumentParser, ArgumentTypeError
from typing import Any


def add_metadata(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--metadata",
        type=_parse_json_object,
        default={},
        metavar="JSON",
        help='task options as a JSON object, as for lm_eval --metadata, such as {"wording": 2} (default: none)',
    )


def _parse_json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ArgumentTypeError("""expected a JSON object, such as '{"trials": 3}'""")
    return value


def add_run_paths(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="the runs to read: a directory from argeval sweep, or the output of lm_eval --log_samples",
    )
