"""The settings in --model_args."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from harness_ext.errors import ArgevalError
from harness_ext.models.backends import validate_model_arguments
from harness_ext.models.budget import parse_cost_limit
from harness_ext.task_config import TOKEN_LIMIT_KEYS

_TASK_SETTINGS = ("temperature", "top_p", "top_k", "do_sample", "reasoning_effort", "stop", "until")
_TEXT_SETTINGS = ("model", "base_url", "api_key", "azure_endpoint", "api_version", "tokenizer")

PositiveInt = Annotated[int, msgspec.Meta(gt=0)]
NonNegativeInt = Annotated[int, msgspec.Meta(ge=0)]
Dollars = Annotated[float, msgspec.Meta(ge=0)]


class ChatConfig(msgspec.Struct, frozen=True):
    """A model's settings, which docs/openai-chat.md explains."""

    model: str | None = None
    base_url: str | None = None
    api_key: str | None = None
    azure_endpoint: str | None = None
    api_version: str | None = None

    max_length: PositiveInt | None = None
    tokenizer: str | None = None
    max_gen_toks: PositiveInt = 256
    """The token limit of tasks that set none."""
    reasoning_tokens: NonNegativeInt | None = None
    """The reasoning budget. None adapts it to the model."""
    seed: int | None = 1234
    check_usage: bool = True

    num_concurrent: PositiveInt | None = None
    max_n: PositiveInt = 128
    """The most trials in one request."""
    timeout: Annotated[float, msgspec.Meta(gt=0)] | None = None
    """Seconds per request. None adapts it to the endpoint."""
    max_retries: NonNegativeInt = 8

    reuse: bool | None = None
    batch: bool = False
    max_cost: Dollars | None = None
    """None selects the default limit, and infinity removes it."""
    input_price: Dollars | None = None
    output_price: Dollars | None = None


def parse_config(arguments: Mapping[str, Any]) -> ChatConfig:
    """Return the validated settings in `arguments`."""
    for name in arguments.keys() & {*_TASK_SETTINGS, *TOKEN_LIMIT_KEYS[1:]}:
        raise ArgevalError(f"`{name}` is a setting of the task, not of the model. Give it as --gen_kwargs {name}=….")
    validate_model_arguments(arguments, ChatConfig.__struct_fields__)
    # lm-eval converts any value that looks like a number to one.
    values = {k: f"{v}" if k in _TEXT_SETTINGS and v is not None else v for k, v in arguments.items()}
    if "max_cost" in values:
        values["max_cost"] = parse_cost_limit("max_cost", values["max_cost"])
    try:
        config = msgspec.convert(values, ChatConfig, strict=False)
    except msgspec.ValidationError as error:
        raise ArgevalError(f"Invalid --model_args: {str(error).replace('$.', '')}.") from error
    if (config.input_price is None) != (config.output_price is None):
        raise ArgevalError("Give both input_price and output_price, in dollars per million tokens.")
    return config
