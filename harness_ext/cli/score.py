"""`argeval score`: score a file of responses, or verify finished runs by scoring them again."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

import harness_ext
from harness_ext.cli.arguments import add_metadata
from harness_ext.errors import ArgevalError
lazy from harness_ext.commands.output.tables import Score, Table, Value, escape_control_characters
lazy from harness_ext.commands.rescore import Rescored


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="directories of runs to score again or, with --task, one file of responses: JSON Lines or a JSON array of "
        '{"id": "test-0-review", "replies": ["…"]}, CSV with the columns id and reply, or OpenAI Batch output',
    )
    parser.add_argument(
        "--task", help="the name or YAML file of the task that the responses answer (default: read each PATH as runs)"
    )
    parser.add_argument("--partial", action="store_true", help="with --task, accept a file that omits documents")
    parser.add_argument("--name", help="with --task and --output, save the responses as a run of this model")
    parser.add_argument(
        "--output", metavar="DIR", help="save the scored runs in this directory (default: save nothing)"
    )
    parser.add_argument(
        "--breakdown",
        action="store_true",
        help="also print precision and recall, scores by role and length, error types, and a majority vote over trials",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    parser.add_argument(
        "--include_path",
        "--include-path",
        metavar="DIR",
        help="a directory with the YAML files of your own tasks, if the runs used any",
    )
    add_metadata(parser)


def run(arguments: Namespace) -> None:
    for name in arguments.metadata.keys() & {"task", "file", *vars(arguments)}:
        raise ArgevalError(f"`{name}` is not a task option. Remove it from --metadata.")
    (_score_responses if arguments.task else _score_runs)(arguments)


def _score_responses(arguments: Namespace) -> None:
    if len(arguments.paths) > 1 or arguments.include_path:
        raise ArgevalError("--task takes one file of responses, and a task of your own as the path of its YAML file.")
    options = {name: getattr(arguments, name) for name in ("partial", "breakdown", "name", "output")}
    scores = harness_ext.score(arguments.task, arguments.paths[0], **options, **arguments.metadata)
    print(json.dumps(scores) if arguments.json else _format_scores(scores))


def _score_runs(arguments: Namespace) -> None:
    if arguments.name or arguments.partial:
        raise ArgevalError("--name and --partial are for a file of responses. Add --task TASK.")
    options = {name: getattr(arguments, name) for name in ("breakdown", "output", "include_path")}
    outcome = harness_ext.rescore(arguments.paths, **options, **arguments.metadata)
    if arguments.json:
        runs = [vars(own) | {"run": own.run.label, "results_file": str(own.run.results_file)} for own in outcome.runs]
        print(json.dumps({"runs": runs, "notes": outcome.notes, "failures": outcome.failures}))
    else:
        table = Table.from_records("scores", list(map(_make_record, outcome.runs))).text() if outcome.runs else ""
        parts = [table, *map(_format_details, outcome.runs), *map(escape_control_characters, outcome.notes)]
        print("\n\n".join(filter(None, parts)))
    if outcome.failures:
        failures = map(escape_control_characters, outcome.failures)
        raise ArgevalError("\n  ".join(["Not every run could be verified.", *failures]))


def _format_scores(scores: Mapping[str, float | None], indent: str = "") -> str:
    width = max(17, 2 + max(map(len, scores)))
    return "\n".join(f"{indent}{name:<{width}}{_format_number(value)}" for name, value in scores.items())


def _format_number(value: float | None) -> str:
    return "N/A" if value is None else f"{value:.5f}"


def _make_record(rescored: Rescored) -> dict[str, Value]:
    run, metric = rescored.run, next(iter(rescored.scores))
    status = "as saved" if run.metrics else "not saved"
    if rescored.changes or rescored.changed_documents:
        status = "differ" if rescored.same_parser else "differ, under another parser version"
    return {
        "Run": run.label,
        "Documents": f"{run.documents:,} of {run.corpus_size:,}",
        "Metric": metric,
        "Saved %": Score(run.scores[metric]) if metric in run.scores else None,
        "Now %": Score(rescored.scores[metric] or 0),
        "Scores": status,
    }


def _format_details(rescored: Rescored) -> str:
    changes = rescored.changes.items()
    lines = [f"  {name} was {_format_number(saved)} and is {_format_number(new)}" for name, (saved, new) in changes]
    if changed := rescored.changed_documents:
        names = escape_control_characters(", ".join(changed[:5] + ["…"] * (len(changed) > 5)))
        lines.append(f"  The counts differ in {len(changed)} of {rescored.run.documents} documents: {names}")
    if figures := ({} if rescored.run.metrics else rescored.scores) | rescored.breakdown:
        lines.append(_format_scores(figures, indent="  "))
    return "\n".join([escape_control_characters(rescored.run.label), *lines]) if lines else ""
