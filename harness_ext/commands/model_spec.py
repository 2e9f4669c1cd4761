"""Names an lm-eval model, loads it, and evaluates it as the `lm_eval` command would."""

import logging
import re
from typing import Any

import msgspec
import yaml
lazy from lm_eval.api.registry import get_model, model_registry
lazy from lm_eval.evaluator import simple_evaluate
lazy from lm_eval.utils import simple_parse_args_string

from harness_ext.errors import ArgevalError, make_unknown_name_error
from harness_ext.runs.finding import get_model_name
from harness_ext.secrets import mark_secrets, redact_secrets, redact_text
lazy from harness_ext.models.backends import accept_backend_arguments, get_backend

_LOCAL_PREFIXES = ("baseline-", "hf", "huggingface", "vllm", "sglang", "mamba", "nemo", "openvino", "ipex")
_LIST_ARGUMENT = re.compile(r"(\w+)\s*=\s*(\[[^][]*\])(?=\s*(?:,|$))")
_TRANSPORT_ARGUMENTS = frozenset(
    {"base_url", "num_concurrent", "timeout", "max_retries", "check_usage", "batch_size", "gpu_memory_utilization"}
    | {"max_cost", "input_price", "output_price", "batch", "reuse"}
)


class ModelSpec(msgspec.Struct, forbid_unknown_fields=True):
    """A model to evaluate: an lm-eval back end such as `hf` in `model`, its arguments, and its run settings."""

    model: str
    model_args: str | dict[str, Any] = {}
    name: str | None = None
    """The model's name in tables. By default, it is derived from the arguments."""
    apply_chat_template: bool = False
    gen_kwargs: str | dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    """Task options for this model."""
    batch_size: int | str | None = None
    device: str | None = None

    @classmethod
    def parse(cls, text: str) -> ModelSpec:
        """Parse `BACKEND` or `BACKEND:key=value,key=value`."""
        model, _, arguments = text.partition(":")
        return cls(model.strip(), arguments)

    @property
    def arguments(self) -> dict[str, Any]:
        return mark_secrets(parse_arguments(self.model_args))

    @property
    def is_chat(self) -> bool:
        return self.model == "openai-chat"

    @property
    def is_local(self) -> bool:
        """Whether the model runs on the user's own hardware, and so costs no money."""
        return self.model.startswith(_LOCAL_PREFIXES)

    @property
    def is_api(self) -> bool:
        """Whether the back end is a server's client, so that loading it takes no weights."""
        if self.is_chat or self.is_local:
            return self.is_chat
        return any(base.__name__ == "TemplateAPI" for base in get_model(self.model).__mro__)

    @property
    def label(self) -> str:
        return self.name or get_model_name({"model": self.model, "model_args": redact_secrets(self.arguments)})

    def validate_backend(self) -> None:
        """Raise ArgevalError if lm-eval has no back end with the name `model`."""
        import lm_eval.models  # noqa: F401  (fills the registry)

        if self.model not in model_registry:
            name = redact_text(re.sub(r"([,;=\s]).+", r"\1…", self.model, flags=re.S))  # the rest may hold a key
            hint = "Write BACKEND:ARGUMENTS, as in openai-chat:model=NAME."
            raise make_unknown_name_error("model back end", name, model_registry.keys(), hint)

    def load(self) -> Any:
        """Create the model, and return it as a `Backend`."""
        self.validate_backend()
        options = {"batch_size": self.batch_size, "device": self.device}
        try:
            with accept_backend_arguments():
                backend = get_backend(get_model(self.model).create_from_arg_obj(self.arguments, options))
        except ArgevalError:
            raise
        except Exception as error:  # back ends raise whatever their libraries do
            cause = redact_text(f"{type(error).__name__}: {error}")
            raise ArgevalError(f"Cannot load {self.label} with {self.model}: {cause}") from error
        if self.is_chat:
            self.name = self.name or backend.chosen_model
        return backend

    def evaluate(self, lm: Any, task: Any, manager: Any, **options: Any) -> dict[str, Any]:
        """Return lm-eval's results for the loaded model `lm`. `options` go to `simple_evaluate`."""
        logging.getLogger("lm_eval.evaluator").setLevel(logging.ERROR)  # it warns about each option that it is given
        results: dict[str, Any] = simple_evaluate(
            model=lm,
            model_args=self.arguments,
            tasks=[task],
            task_manager=manager,
            apply_chat_template=self.apply_chat_template,
            batch_size=self.batch_size,
            device=self.device,
            **options,
        )
        results["config"] |= {"model": self.model, "model_label": self.label}
        return results


def parse_arguments(arguments: str | dict[str, Any]) -> dict[str, Any]:
    """Parse a JSON object, or lm-eval's `key=value,key=value` syntax extended with lists. A dict is returned as it is.

    >>> parse_arguments("top_p=0.9,reasoning_effort=[low, high]")
    {'top_p': 0.9, 'reasoning_effort': ['low', 'high']}
    """
    if isinstance(arguments, dict) or not arguments:  # without importing lm-eval, which takes a second
        return arguments or {}
    try:
        if arguments.lstrip().startswith("{"):
            return msgspec.json.decode(arguments, type=dict[str, Any])
        lists = {name: yaml.safe_load(values) for name, values in _LIST_ARGUMENT.findall(arguments)}
    except msgspec.DecodeError, yaml.YAMLError:
        raise ArgevalError(f"Cannot parse {redact_text(arguments)}. Write key=value,key=[a,b] or JSON.") from None
    scalars = simple_parse_args_string(_LIST_ARGUMENT.sub(r"\1=", arguments))
    return {name.strip(): value for name, value in scalars.items()} | lists


def select_model_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that can change a result, unlike addresses, prices, timeouts and credentials."""
    redacted = redact_secrets(mark_secrets(arguments))
    return {name: value for name, value in redacted.items() if name not in _TRANSPORT_ARGUMENTS and value != "***"}
