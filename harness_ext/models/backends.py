"""The `Backend` protocol, which is all that a task knows about a model, and the base of argeval's models."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol

from lm_eval.api.model import LM, CachingLM
from lm_eval.utils import simple_parse_args_string

from harness_ext.errors import ArgevalError, make_unknown_argument_error
from harness_ext.prompts import ContextWindow
from harness_ext.runtime import is_loaded_instance
from harness_ext.secrets import redact_message
lazy from harness_ext.metrics.documents import Document
lazy from harness_ext.models.stock import StockModel, get_constructor_arguments
lazy from harness_ext.task import ArgevalTask
lazy from harness_ext.task_spec import TaskSpec

_COMMON_ARGUMENTS = {"batch_size", "max_batch_size", "device", "trust_remote_code"}
"""What lm-eval passes to every model."""

type ChatFormatter = Callable[[list[dict[str, str]]], Any]


class Backend(Protocol):
    """What a task needs to know about the model that it is evaluated on."""

    @property
    def chat_formatter(self) -> ChatFormatter | None:
        """How a back end that accepts only chats turns messages into a prompt. It overrides the run's chat template."""

    def get_context_window(self, generation_kwargs: dict[str, Any] | None = None) -> ContextWindow:
        """Return the context window. With `generation_kwargs`, it includes the reasoning budget under those."""

    def get_signature(self, task: ArgevalTask) -> dict[str, object]:
        """Return the model's fields of `task`'s signature. They are complete only after generation."""

    def select_documents(self, spec: TaskSpec, documents: dict[int, Document]) -> dict[int, Document]:
        """Return those of `documents`, which are keyed by doc_id, that the model can answer."""


class ChatPrompt(str):
    """Chat messages as JSON, since lm-eval requires a prompt to be a string."""


def format_chat(messages: list[dict[str, str]]) -> ChatPrompt:
    """Return `messages` as a prompt."""
    return ChatPrompt(json.dumps(messages, ensure_ascii=False))


def validate_model_arguments(given: Iterable[str], known: Collection[str]) -> None:
    """Raise for a name in `given` that is neither in `known` nor passed to every model."""
    for name in set(given) - set(known) - _COMMON_ARGUMENTS:
        raise make_unknown_argument_error(name, known)


class GenerativeModel(LM):
    """The base of argeval's models, each of which is its own `Backend`."""

    chat_formatter: ChatFormatter | None = None

    def get_context_window(self, generation_kwargs: dict[str, Any] | None = None) -> ContextWindow:
        return ContextWindow()

    def get_signature(self, task: ArgevalTask) -> dict[str, object]:
        return {}

    def select_documents(self, spec: TaskSpec, documents: dict[int, Document]) -> dict[int, Document]:
        return documents

    @property
    def tokenizer_name(self) -> str:
        return ""

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> ChatPrompt:
        return format_chat(chat_history)

    def loglikelihood(self, requests: object) -> NoReturn:
        raise ArgevalError("This model only generates text. Choose tasks whose output_type is generate_until.")

    loglikelihood_rolling = loglikelihood


def get_backend(lm: Any) -> GenerativeModel:
    """Return the `Backend` for `lm`, which is also the model to evaluate in place of `lm`."""
    model = lm.lm if isinstance(lm, CachingLM) else lm
    if isinstance(model, GenerativeModel):
        return model
    if is_loaded_instance(model, "lm_eval.models.gguf", "GGUFLM"):
        raise ArgevalError(
            "`gguf` ignores the task's temperature and token limit. "
            "Use --model openai-chat --model_args base_url=http://HOST:PORT/v1 with the same server."
        )
    return StockModel(lm)


@contextmanager
def accept_backend_arguments(default_seed: int | None = 1234) -> Iterator[None]:
    """Let the stock models that are created in this context take argeval's model arguments, such as `reuse`.

    Args:
        default_seed: The seed of an in-process model whose arguments have none.
    """

    def create_from_arguments(cls: type[LM], arguments: Any, additional_config: dict[str, Any] | None = None) -> LM:
        arguments = simple_parse_args_string(arguments) if isinstance(arguments, str) else arguments
        if issubclass(cls, GenerativeModel):
            return stock_create(cls, arguments, additional_config)
        try:
            model = stock_create(cls, get_constructor_arguments(cls, arguments), additional_config)
        except Exception as error:
            if (message := redact_message(str(error))) != str(error):  # a traceback would print the secret
                raise ArgevalError(f"Cannot load the model: {message}") from None
            raise
        model.argeval_arguments = {"seed": default_seed, **arguments}
        return model

    originals = {name: vars(LM)[name] for name in ("create_from_arg_obj", "create_from_arg_string")}
    stock_create = originals["create_from_arg_obj"].__func__
    try:
        for name in originals:
            setattr(LM, name, classmethod(create_from_arguments))
        yield
    finally:
        for name, method in originals.items():
            setattr(LM, name, method)
