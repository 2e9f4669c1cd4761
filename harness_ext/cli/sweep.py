"""`argeval sweep`: run a study, or estimate its cost, and print a row for each cell."""

import logging
import math
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import groupby

lazy from lm_eval.utils import setup_logging

import harness_ext
from harness_ext.cli.arguments import add_metadata
from harness_ext.commands.output.tables import Score, Table, Value, escape_control_characters
from harness_ext.errors import ArgevalError
lazy from harness_ext.commands.sweep import Outcomes
lazy from harness_ext.commands.sweep.runner import Outcome

_CELL_COLUMNS = ["Model", "Task", "Exemplars", "Status"]
_ESTIMATE_COLUMNS = {
    "requests": "Requests",
    "input_tokens": "Input tokens",
    "output_tokens": "Output tokens",
    "dollars": "Dollars (low)",
    "dollars_high": "Dollars (high)",
    "disk_bytes": "Disk MB",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "file",
        nargs="?",
        help="a YAML file that describes the study, with keys named after the options below; an option on the command "
        "line overrides its key",
    )
    add(
        "--model",
        "--models",
        dest="models",
        action="extend",
        nargs="+",
        metavar="BACKEND[:ARGS]",
        help="the models to run, such as baseline-random or openai-chat:model=gpt-6-luna,max_cost=20 (required, here "
        "or in the file)",
    )
    add(
        "--tasks",
        nargs="+",
        metavar="TASK",
        help="task names, tags, groups or patterns, such as rrv2_am_indices or 'rrv2_am_*' (default: the preset's)",
    )
    add(
        "--exemplars",
        nargs="+",
        metavar="N",
        help="the exemplar counts to evaluate; max means as many as fit the context window "
        "(default: the preset's, or 4)",
    )
    add(
        "--preset",
        help="a ready-made study: 'paper' runs the 14 settings of de Wynter and Yuan (2023) with 0, 4, 8, 16 and max "
        "exemplars, and 'findings' runs only what their four findings need (default: none)",
    )
    add(
        "--compare",
        dest="comparisons",
        action="append",
        nargs=2,
        metavar=("A", "B"),
        help="compare two models, tasks or exemplar counts, evaluating more documents only until the result is "
        "conclusive; may be repeated (default: evaluate every document)",
    )
    add(
        "--output",
        metavar="DIR",
        help="the study directory; responses stored there are reused (default: argeval-runs)",
    )
    add(
        "--budget",
        metavar="DOLLARS",
        help="the most that all sweeps in the study directory may spend together, or 'none' for no limit (default: 50, "
        "for each priced model without max_cost)",
    )
    add("--limit", type=int, metavar="N", help="evaluate only N documents of each task (default: all)")
    add(
        "--samples",
        nargs="+",
        metavar="N",
        help="evaluate only the documents at these indices, counting from 0 (default: all)",
    )
    add(
        "--apply_chat_template",
        "--apply-chat-template",
        action="store_true",
        default=None,
        help="use each model's chat template, with the exemplars as turns of a chat (default: off)",
    )
    add(
        "--gen_kwargs",
        "--gen-kwargs",
        metavar="ARGS",
        help="generation parameters, as for lm_eval --gen_kwargs; a list is an axis, as in "
        "'reasoning_effort=[low,high]' (default: the task's)",
    )
    add(
        "--include_path",
        "--include-path",
        metavar="DIR",
        help="a directory with the YAML files of your own tasks (default: none)",
    )
    add_metadata(parser)
    add("--dry-run", action="store_true", help="estimate the requests, tokens, dollars and disk space, and run nothing")


def run(arguments: Namespace) -> None:
    setup_logging(logging.WARNING)  # otherwise lm-eval logs five lines for each cell
    logging.getLogger("lm_eval.argeval").setLevel(logging.INFO)
    options = {name: value for name, value in vars(arguments).items() if name != "run" and value != {}}
    outcomes = harness_ext.sweep(**options)
    print((_build_estimate_table if arguments.dry_run else _build_score_table)(outcomes).text())
    first_by_reason: dict[str, Outcome] = {}
    for outcome in outcomes:
        if outcome.reason and first_by_reason.setdefault(outcome.reason, outcome) is outcome:
            print(escape_control_characters(f"{', '.join(_describe_cell(outcome)[:3])}: {outcome.reason}"))
    if outcomes.conclusions:
        print("", outcomes.conclusions, sep="\n")
    notes = _describe_assumptions(outcomes) if arguments.dry_run else _describe_spending(outcomes)
    print("", *map(escape_control_characters, notes), sep="\n")
    if failures := sum(outcome.status in ("failed", "over budget") for outcome in outcomes):
        raise ArgevalError(f"{failures} of {len(outcomes)} cells failed. The same command runs only those again.")


def _describe_cell(outcome: Outcome) -> list[str]:
    options = ", ".join(f"{name} {value}" for name, value in outcome.options.items())
    task = f"{outcome.task} ({options})" if options else outcome.task
    return [outcome.model, task, str(outcome.exemplars), outcome.status]


def _build_score_table(outcomes: Outcomes) -> Table:
    rows: list[list[Value]] = []
    for outcome in outcomes:
        values: list[Value] = [None] * 5
        if run := outcome.run:
            scores = (run.scores.get(name) for name in (run.metric, "unreadable", "off_format"))
            values = [run.documents, run.metric, *(None if score is None else Score(score) for score in scores)]
        rows.append([*_describe_cell(outcome), *values])
    return Table("sweep", [*_CELL_COLUMNS, "Documents", "Metric", "Score %", "Unreadable %", "Off format %"], rows)


def _describe_spending(outcomes: Outcomes) -> Iterator[str]:
    for model, usage in outcomes.bills.items():
        price = "an unknown price" if usage.dollars is None else f"${usage.dollars:,.4f}"
        yield f"{model}: {usage.new_responses:,} new responses for {price}, and {usage.reused_responses:,} reused."
    if outcomes.total_dollars:
        yield f"All sweeps in this directory have spent ${outcomes.total_dollars:,.4f}."


def _build_estimate_table(outcomes: Outcomes) -> Table:
    rows: list[list[Value]] = []
    for model, group in groupby(outcomes, lambda outcome: outcome.model):
        model_outcomes = list(group)
        for outcome in model_outcomes:
            values = _sum_estimates([outcome]) if outcome.estimate else [None] * len(_ESTIMATE_COLUMNS)
            rows.append([*_describe_cell(outcome), *values])
        rows.append([model, "Subtotal", "", "", *_sum_estimates(model_outcomes)])
    rows.append(["Total", "", "", "", *_sum_estimates(outcomes)])
    return Table("estimates", [*_CELL_COLUMNS, *_ESTIMATE_COLUMNS.values()], rows)


def _sum_estimates(outcomes: list[Outcome]) -> list[Value]:
    estimates = [outcome.estimate for outcome in outcomes if outcome.estimate]
    columns = ([getattr(estimate, name) for estimate in estimates] for name in _ESTIMATE_COLUMNS)
    *totals, disk_bytes = (None if None in column else sum(column) for column in columns)
    return [*totals, math.ceil((disk_bytes or 0) / 1e6)]


def _describe_assumptions(outcomes: Outcomes) -> Iterator[str]:
    yield "These estimates exclude the responses that are already stored."
    estimates = {item.model: item.estimate for item in outcomes if item.estimate and item.estimate.dollars_high}
    for model, estimate in estimates.items():
        if (tokens := estimate.assumed_reasoning_tokens) is None:
            yield f"{model} is priced by the reasoning and caching of its stored responses."
        else:
            yield (
                f"{model} is priced from no reasoning and full caching, to {tokens:,} reasoning tokens per response, "
                "no caching and a request per trial. To narrow that, run --limit 10 first: its responses are reused."
            )
