"""`argeval prompt`: print one document's prompt, its gold answer and their token counts."""

from argparse import ArgumentParser, Namespace

import harness_ext
from harness_ext.cli.arguments import add_metadata
lazy from harness_ext.commands.output.tables import escape_control_characters
lazy from harness_ext.task_config import validate_options


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("task", metavar="TASK", help="a task's name, such as sample_am_indices, or the path of its YAML file")
    add(
        "document",
        nargs="?",
        metavar="ID",
        help="the document's id, such as test-3-review for an AM task or test-3 for an APE task (default: the first "
        "test document)",
    )
    add(
        "--num_fewshot",
        "--exemplars",
        type=int,
        metavar="N",
        help="the number of exemplars (default: the task's own number)",
    )
    add(
        "--max_length",
        "--max-length",
        type=int,
        metavar="N",
        help="fit the prompt to a context window of N tokens; tasks whose names end in _maxshot need this (default: "
        "no limit)",
    )
    add(
        "--tokenizer",
        metavar="NAME",
        help="count tokens with this Hugging Face model or tokenizer.json (default: estimate them, on the high side)",
    )
    add_metadata(parser)


def run(arguments: Namespace) -> None:
    named = {name: getattr(arguments, name) for name in ("num_fewshot", "max_length", "tokenizer")}
    shown = harness_ext.prompt(arguments.task, arguments.document, **named, **validate_options(arguments.metadata))
    counted = f"by {arguments.tokenizer}" if arguments.tokenizer else "estimated on the high side"
    text = (
        f"{shown.text}\n\n--- Gold answer for {shown.document} ---\n{shown.gold_answer}\n\n--- Tokens, {counted} ---\n"
        f"prompt: {shown.prompt_tokens:,}, with {shown.exemplars} exemplars\n"
        f"gold answer: {shown.answer_tokens:,}\nlimit on a response: {shown.token_limit:,}"
    )
    print("\n".join(map(escape_control_characters, text.split("\n"))))
