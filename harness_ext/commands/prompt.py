"""Showing one document's prompt, without a model."""

from dataclasses import dataclass
from typing import Any

from harness_ext.errors import ArgevalError, make_unknown_name_error, validate_integer
from harness_ext.prompts import ContextWindow, Layout, PromptBuilder
from harness_ext.task_config import load_task_config, resolve_generation_kwargs
from harness_ext.task_spec import TaskSpec, reject_unused_options
from harness_ext.tasks.tokens import estimate_tokens
lazy from harness_ext.models.openai_chat.discovery import load_tokenizer


@dataclass(frozen=True)
class ShownPrompt:
    """What `prompt` returns: a document's id, its prompt and gold answer, and their sizes."""

    document: str
    text: str
    gold_answer: str
    exemplars: int
    prompt_tokens: int
    answer_tokens: int
    token_limit: int
    """The most tokens that a response may have, excluding any reasoning budget."""


def prompt(
    task: str,
    document: str | None = None,
    *,
    num_fewshot: int | None = None,
    max_length: int | None = None,
    tokenizer: str | None = None,
    **options: Any,
) -> ShownPrompt:
    """Return the prompt that a run would send as plain text, with its gold answer and token counts.

    Args:
        task: A task's name, or the path of its YAML file.
        document: The document's id. The default is the first test document.
        num_fewshot: The number of exemplars. The default is the task's own.
        max_length: The context length to fit the prompt to, in tokens. A `_maxshot` task needs it.
        tokenizer: A Hugging Face model or tokenizer.json to count tokens with. The default is an upper estimate.
        **options: Task options, as for `lm_eval --metadata`.
    """
    spec = TaskSpec(load_task_config(task), options)
    config = spec.config
    if num_fewshot is not None and "exemplars" in config:
        raise ArgevalError(f"{task} has the number of exemplars in its name. Remove --num_fewshot.")
    exemplars: Any = config.get("exemplars", config.get("num_fewshot", 0)) if num_fewshot is None else num_fewshot
    if max_length is not None:
        validate_integer("max_length", max_length, minimum=1)
    elif exemplars == "max":
        raise ArgevalError(f"{task} needs a context window to fill. Add --max_length N.")
    reject_unused_options([(spec, exemplars)])
    documents = {candidate["id"]: candidate for candidate in spec.test}
    if (name := document or next(iter(documents))) not in documents:
        raise make_unknown_name_error("document", name, documents)

    count_tokens = load_tokenizer(tokenizer) if tokenizer else estimate_tokens
    _, fixed_limit = resolve_generation_kwargs(config["generation_kwargs"])
    builder = PromptBuilder(spec, Layout(), ContextWindow(max_length, count_tokens), exemplars, fixed_limit)
    [shown] = spec.inputs.get_trial_documents(spec.inputs.prepare([documents[name]])[0], trial_count=1)
    [built] = builder.build_prompts([shown])
    answer = spec.render_gold_response(shown)
    counts = count_tokens(built.text), count_tokens(answer), built.token_limit
    return ShownPrompt(name, built.text, answer, built.exemplars, *counts)
