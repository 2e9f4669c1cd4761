"""The lm-eval task class, and the requests that it gives to a model."""

import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask

from harness_ext import hook
from harness_ext.errors import ArgevalError, validate_integer
from harness_ext.files import hash_texts
from harness_ext.metrics import parsers
from harness_ext.metrics.documents import Document
from harness_ext.prompts import ChatFormatter, ContextWindow, Layout, Prompt, PromptBuilder
from harness_ext.response import Usage
from harness_ext.runs.signature import format_signature, hash_documents
from harness_ext.task_config import LM_EVAL_KEYS, TaskConfig, resolve_generation_kwargs
from harness_ext.task_spec import TaskSpec, get_response_details

if TYPE_CHECKING:
    from harness_ext.models.backends import Backend

log = logging.getLogger("lm_eval.argeval")

MAX_UNREADABLE_SHARE = 0.2


@dataclass(frozen=True)
class OfflineBackend:
    """A `Backend` without a model, for building prompts only."""

    window: ContextWindow = field(default_factory=ContextWindow)
    chat_formatter: ChatFormatter | None = None

    def get_context_window(self, generation_kwargs: dict[str, Any] | None = None) -> ContextWindow:
        return self.window

    def get_signature(self, task: ArgevalTask) -> dict[str, object]:
        return {}

    def select_documents(self, spec: TaskSpec, documents: dict[int, Document]) -> dict[int, Document]:
        return documents


class Request(Instance):
    """The lm-eval request for one trial of one document. Stock models read only `args`.

    Args:
        doc_id: The index under which lm-eval logs the document.
        trial: The trial's index, which lm-eval calls `idx`.
        doc: The document as this trial shows it.
        prompt: The prompt, fitted to the model's context window.
        generation: The generation_kwargs, with the token limit.
    """

    doc: Document
    logged_prompt: str | None = None
    """A short reference to log once the request is answered, or lm-eval would hold every prompt in memory."""

    def __init__(self, doc_id: int, trial: int, doc: Document, prompt: Prompt, generation: dict[str, Any]) -> None:
        self.spec, self.prompt, self.generation = prompt.builder.spec, prompt, generation
        super().__init__("generate_until", doc, (), trial, (self.spec.config["task"], doc_id, 1))

    @property
    def arguments(self) -> tuple[Any, dict[str, Any]]:
        return self.prompt.text, self.generation

    @arguments.setter
    def arguments(self, _: object) -> None:
        """Ignore the value that Instance's constructor assigns."""

    @property
    def args(self) -> tuple[Any, dict[str, Any]]:
        return (self.logged_prompt, self.generation) if self.logged_prompt else self.arguments

    @property
    def answer_tokens(self) -> int:
        """The length of the gold response, for cost estimates."""
        return self.prompt.count_tokens(self.spec.render_gold_response(self.doc))


class _Split(list[Document]):
    features: dict[str, object] = {}  # noqa: RUF012  (all that ConfigurableTask needs of a dataset, besides its rows)


class ArgevalTask(ConfigurableTask):
    """The class of every argeval task. Users' YAML files name it as `harness_ext.UserTask`.

    Args:
        config: The keys of the task's YAML. Missing keys come from the task that it `extends`.
    """

    def __init__(self, config: TaskConfig) -> None:
        hook.require_patches()
        source = (config.get("metadata") or {}).get("config_source", "inline")
        self.spec = spec = TaskSpec(config if source == "inline" else {"directory": Path(source).parent} | config, {})
        config = spec.config
        self.backend: Backend = OfflineBackend()
        self._layout = Layout()
        self._instances: list[Request] = []
        self._metrics: dict[str, dict[str, Any]] = {}
        # lm-eval's constructor renders one document, which must not start an AMR parser.
        self._prepared = {document["id"]: document for document in spec.inputs.add_placeholders(spec.test[:1])}
        undefined = spec.problem.metrics.keys() - set(spec.metrics)
        overrides = {
            "repeats": validate_integer("repeats", spec.options.trials or config.get("repeats", 1), minimum=1),
            "num_fewshot": config.get("exemplars", config.get("num_fewshot", 0)),
            "metric_list": [entry for entry in config["metric_list"] if entry["metric"] not in undefined],
            "generation_kwargs": {"until": []} | config["generation_kwargs"],  # lm-eval's default is an empty line
            # lm-eval merges --model_args, with any API key, into the metadata, and saves that with the results.
            "metadata": {"version": config["metadata"].get("version")},
        }
        resolve_generation_kwargs(config["generation_kwargs"])
        super().__init__(config={key: config[key] for key in LM_EVAL_KEYS if key in config} | overrides)
        self._prepared = {}

    def bind_backend(self, backend: Backend) -> None:
        """Tell the task about the model, which lm-eval does not."""
        self.backend = backend

    def download(self, *_: object, **__: object) -> None:
        self.dataset = {self.config.test_split: _Split(self.spec.test)}

    def fewshot_docs(self) -> None:
        """Give lm-eval no exemplars. `spec` reads their split only if a prompt needs one."""

    def set_config(self, key: str, value: Any, update: bool = False) -> None:
        if key != "num_fewshot" or "exemplars" not in self.spec.config:
            super().set_config(key, value, update)
        elif value != self.spec.config["exemplars"]:
            log.warning("%s keeps the number of exemplars in its name.", self.task_name)

    def doc_to_text(self, doc: Document) -> str:
        return self.spec.templates.render_question(self._prepare_document(doc))

    def doc_to_target(self, doc: Document) -> str:
        return self.spec.render_gold_response(self._prepare_document(doc))

    def _prepare_document(self, document: Document) -> Document:
        return self._prepared.get(document["id"]) or self.spec.inputs.prepare([document])[0]

    def fewshot_context(self, doc: Document, num_fewshot: int | str, **chat: Any) -> Any:
        builder = self._create_builder(self.backend, num_fewshot, False, chat)
        return builder.build_prompts([self._prepare_document(doc)])[0].text

    def _create_builder(
        self, backend: Backend, exemplars: int | str, placeholders: bool, chat: dict[str, Any]
    ) -> PromptBuilder:
        template = chat.get("chat_template")
        is_multiturn = bool(template and chat.get("fewshot_as_multiturn"))
        layout = Layout(chat.get("system_instruction"), backend.chat_formatter or template, is_multiturn)
        fixed_limit = self.get_generation_kwargs()[1]
        window = backend.get_context_window(self.config.generation_kwargs if exemplars == "max" else None)
        return PromptBuilder(self.spec, layout, window, exemplars, fixed_limit, placeholders)

    def get_generation_kwargs(self) -> tuple[dict[str, Any], int | None]:
        """Return the generation_kwargs of every request, and the token limit if the user fixed one."""
        shared, fixed_limit = resolve_generation_kwargs(self.config.generation_kwargs)
        if response_format := self.spec.templates.response_format:
            shared["response_format"] = response_format
        return shared, fixed_limit

    def doc_iterator(
        self, *, rank: int = 0, limit: int | None = None, world_size: int = 1, samples: list[int] | None = None
    ) -> Iterator[tuple[int, Document]]:
        documents, name = self.spec.test, self.task_name
        if limit is not None and limit < 1:
            raise ArgevalError("--limit must be a number or a fraction of documents above 0.")
        if samples and not all(isinstance(index, int) and 0 <= index < len(documents) for index in samples):
            raise ArgevalError(f"--samples for {name} must be integers from 0 to {len(documents) - 1}.")
        if samples and len(set(samples)) < len(samples):
            raise ArgevalError(f"--samples for {name} lists a document twice.")
        # With --samples, lm-eval expects `doc_id` to be an index into that list.
        indices = enumerate(samples) if samples else ((index, index) for index in self.spec.get_sample_indices(limit))
        requested = {doc_id: documents[index] for doc_id, index in indices}
        selected = list(self.backend.select_documents(self.spec, requested).items())
        if len(selected) < world_size:
            raise ArgevalError(f"{name} has {len(selected)} documents for {world_size} process(es).")
        return iter(selected[rank::world_size])

    def build_all_requests(
        self,
        *,
        limit: int | None = None,
        samples: list[int] | None = None,
        rank: int = 0,
        world_size: int = 1,
        **chat: Any,
    ) -> None:
        """Build this process's requests. Every process fits every prompt, so that all reject a run or none does.

        lm-eval's request cache is not used, since it would serve stale prompts after a template changes.
        """
        assigned = dict(self.doc_iterator(rank=rank, limit=limit, world_size=world_size, samples=samples))
        requests = self.build_requests(self.backend, limit=limit, samples=samples, **chat)
        self._layout = requests[0].prompt.builder.layout
        self._prepared = {request.doc["id"]: request.doc for request in requests if request.idx == 0}
        self.config.metadata |= self.spec.inputs.get_metadata(list(self._prepared.values()))
        self._instances = [request for request in requests if request.doc_id in assigned]

    def build_requests(
        self,
        backend: Backend,
        *,
        limit: int | None = None,
        samples: list[int] | None = None,
        placeholders: bool = False,
        **chat: Any,
    ) -> list[Request]:
        """Return the requests that a run would make, without changing the task's state.

        Args:
            backend: The model to fit the prompts to.
            limit: As --limit.
            samples: As --samples.
            placeholders: Whether placeholders stand in for AMR graphs, which is enough for an estimate.
            **chat: lm-eval's `system_instruction`, `chat_template` and `fewshot_as_multiturn`.
        """
        selected = dict(self.doc_iterator(limit=limit, samples=samples))
        builder = self._create_builder(backend, self.config.num_fewshot, placeholders, chat)
        prepared = builder.prepare_documents(list(selected.values()))
        trials = [self.spec.inputs.get_trial_documents(document, self.config.repeats) for document in prepared]
        distinct = {id(document): document for documents in trials for document in documents}
        prompts = dict(zip(distinct, builder.build_prompts(list(distinct.values())), strict=True))
        shared, requests = self.get_generation_kwargs()[0], []
        for doc_id, documents in zip(selected, trials, strict=True):
            for trial, document in enumerate(documents):
                prompt = prompts[id(document)]
                generation = shared | {"max_gen_toks": prompt.token_limit}
                requests.append(Request(doc_id, trial, document, prompt, generation))
        return requests

    def apply_filters(self) -> None:
        """Score every document, and merge the trials of each prompt into one request, so that it is logged once."""
        merged: list[Request] = []
        for _, group in groupby(self._instances, lambda request: request.doc_id):
            requests = list(group)
            responses = [request.resps[0] for request in requests]  # data parallelism pads the last with more
            counts = [{"exemplars": request.prompt.exemplars} for request in requests]
            details = [get_response_details(text) | count for text, count in zip(responses, counts, strict=True)]
            scored = self.spec.score_document(requests[0].doc, responses, details)
            self._metrics[scored.document["id"]] = scored.metrics
            for request, response, trial in zip(requests, responses, scored.trials, strict=True):
                if not merged or merged[-1].prompt is not request.prompt:
                    request.resps, request.filtered_resps = [], {"none": []}
                    merged.append(request)
                merged[-1].resps.append(response)
                merged[-1].filtered_resps["none"].append(trial.to_json())
        self._instances = merged
        if (share := fmean(values["unreadable"] for values in self._metrics.values())) > MAX_UNREADABLE_SHARE:
            message = "%s: %.0f%% of the responses have no answer that can be parsed. Read them with --log_samples."
            log.warning(message, self.task_name, 100 * share)

    def process_results(self, doc: Document, results: list[list[str]]) -> dict[str, Any]:
        values = self._metrics[doc["id"]] | {"bypass": None}  # the only metric under --predict_only
        return {name: value for name, value in values.items() if name in self.aggregation()}

    def get_signature(self) -> dict[str, object]:
        """Return what must be equal for two scores to be comparable."""
        spec, layout, (shared, fixed_limit) = self.spec, self._layout, self.get_generation_kwargs()
        exemplars = str(self.config.num_fewshot)
        if exemplars == "max":
            exemplars += str(self.backend.get_context_window().tokens)
        if exemplars != "0" or spec.options.exemplar_data:  # the baselines train on `exemplar_data`
            exemplars += f"@{hash_documents(spec.corpus.dev())}"
        shape = "text" if not layout.chat_formatter else "multiturn" if layout.is_multiturn else "chat"
        other_keys = self.config.generation_kwargs.keys() & shared.keys() - {"temperature", "do_sample", "until"}
        return {
            **spec.get_signature(self.config.num_fewshot),
            "exemplars": exemplars,
            "layout": f"{shape}+system@{hash_texts(layout.system_instruction)}" if layout.system_instruction else shape,
            "temperature": shared["temperature"],
            "stop": hash_texts(*shared["until"]),
            "trials": self.config.repeats,
            "amr": "none",
            **spec.inputs.get_signature(spec.test),
            **({"max_gen_toks": fixed_limit} if fixed_limit else {}),
            **{key: shared[key] for key in sorted(other_keys)},
            **self.backend.get_signature(self),
        }

    def dump_config(self) -> dict[str, Any]:
        config: dict[str, Any] = super().dump_config()
        spec, options = self.spec, self.spec.get_applicable_options(self.config.num_fewshot)
        responses = (response for request in self._instances for response in request.resps)
        usages = [usage for response in responses if (usage := getattr(response, "usage", None))]
        [pipeline] = config["filter_list"]
        step = {
            key: _get_dotted_name(value) if callable(value) else value for key, value in pipeline["filter"][0].items()
        }
        config["filter_list"] = [pipeline | {"filter": [step]}]
        # lm-eval's W&B logger reads every listed metric from every sample, and some back ends report no truncation.
        if not all("truncated" in values for values in self._metrics.values()):
            config["metric_list"] = [entry for entry in config["metric_list"] if entry["metric"] != "truncated"]
        config["metadata"] |= {
            "problem": spec.problem.name,
            "setting": spec.setting,
            "corpus": spec.corpus.name,
            "exemplars": self.config.num_fewshot,
            "options": {name: value for name, value in options.items() if not isinstance(value, list)},
            "signature": format_signature(self.get_signature()),
            "replaced_templates": spec.templates.replaced,
            "window": self.backend.get_context_window().tokens,
            "usage": asdict(Usage.total(usages)) if usages else None,
        }
        return config


UserTask = ArgevalTask
"""The public name of `ArgevalTask`, for `class: !function harness_ext.UserTask` in a user's YAML."""


def _get_dotted_name(function: Any) -> str:
    name = parsers.get_packaged_name(function)
    return f"{parsers.__name__}.{name}" if name else f"{function.__module__}.{function.__name__}"
