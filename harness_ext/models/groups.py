"""Groups lm-eval's requests by prompt and sampling settings, which is the unit that is stored and requested."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from lm_eval.api.instance import Instance

from harness_ext.errors import ArgevalError, validate_integer
from harness_ext.models.backends import ChatPrompt
from harness_ext.models.store import Choice, ResponseRecord
from harness_ext.prompts import SERVER_TEMPLATE_TOKENS, Prompt
from harness_ext.runs.migrations import get_old_key_settings
from harness_ext.task import Request
from harness_ext.task_config import TOKEN_LIMIT_KEYS
from harness_ext.tasks.tokens import estimate_tokens

type PrefixKey = tuple[str, tuple[str, int]]


class StoredChoice(NamedTuple):
    """The choice that a trial is scored on, with its record and the token limit that it was generated under."""

    choice: Choice
    record: ResponseRecord
    token_limit: int


@dataclass(eq=False)
class PromptGroup:
    """The trials of one prompt under one set of sampling settings."""

    request: Instance
    token_limit: int
    """The limit of the answer, without the reasoning budget."""
    is_limit_fixed: bool
    """Whether the user, or a task that is not argeval's, set the limit."""
    temperature: float
    stop: list[str]
    extras: dict[str, Any]
    """The remaining generation kwargs, which are sent unchanged."""
    trial_count: int = 0
    choices: dict[int, StoredChoice] = field(default_factory=dict)
    records: list[ResponseRecord] = field(default_factory=list)
    fault_count: int = 0

    @cached_property
    def key(self) -> str:
        """The store's key. The token limit and the service tier do not affect sampling, and are no part of it."""
        return self._hash_prompt(self._get_settings({k: v for k, v in self.extras.items() if k != "service_tier"}))

    @cached_property
    def all_keys(self) -> list[str]:
        """`key`, and the keys that earlier releases used."""
        old_settings = get_old_key_settings(self._get_settings(self.extras), self.token_limit)
        return [*dict.fromkeys([self.key, *map(self._hash_prompt, old_settings)])]

    @property
    def task(self) -> str:
        return str(self.request.task_name)

    @property
    def name(self) -> str:
        return f"{self.task} {self.request.doc['id'] if self.prompt else self.request.doc_id}"

    @property
    def prompt(self) -> Prompt | None:
        """The fitted prompt, or None for a task that is not argeval's."""
        return self.request.prompt if isinstance(self.request, Request) else None

    @property
    def text(self) -> str:
        """The prompt's text. It is not cached, since a run's prompts may take gigabytes."""
        text: str = self.request.args[0]
        return text

    @cached_property
    def prompt_tokens(self) -> int:
        """A high estimate of the prompt's tokens."""
        return self.prompt.tokens if self.prompt else estimate_tokens(self.text) + SERVER_TEMPLATE_TOKENS

    @cached_property
    def prefix_key(self) -> PrefixKey:
        """Equal for groups whose prompts have the same instructions and exemplars."""
        return self.task, self.prompt.prefix_key if self.prompt else ("", 0)

    def build_messages(self) -> list[dict[str, Any]]:
        """Return the prompt as chat messages, with "?" for each lone surrogate, which UTF-8 cannot encode."""
        text = self.text
        content = text.encode(errors="replace").decode()
        return json.loads(content) if isinstance(text, ChatPrompt) else [{"role": "user", "content": content}]

    def _get_settings(self, extras: dict[str, Any]) -> list[Any]:
        document_id = self.request.doc["id"] if self.prompt else None
        return [document_id, isinstance(self.text, ChatPrompt), self.temperature, self.stop, extras]

    def _hash_prompt(self, settings: list[Any]) -> str:
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        digest.update(self.text.encode(errors="surrogatepass"))
        return digest.hexdigest()[:32]


def group_requests(requests: Sequence[Instance], default_token_limit: int) -> list[tuple[PromptGroup, int]]:
    """Return each request's group and trial. Tasks with equal prompts share the group's trials."""
    groups: dict[str, PromptGroup] = {}
    trial_counts: Counter[tuple[str, str]] = Counter()
    assignments, previous = [], None
    for request in requests:
        if len(arguments := request.args) != 2:
            raise ArgevalError("This model takes text only. Choose a task without images or audio.")
        if (request.doc_id, arguments) != previous:
            new_group, previous = _create_group(request, default_token_limit), (request.doc_id, arguments)
            group = groups.setdefault(new_group.key, new_group)
            group.token_limit = max(group.token_limit, new_group.token_limit)
        trial = trial_counts[request.task_name, group.key]
        trial_counts[request.task_name, group.key] += 1
        group.trial_count = max(group.trial_count, trial + 1)
        assignments.append((group, trial))
    return assignments


def _create_group(request: Instance, default_token_limit: int) -> PromptGroup:
    extras = dict(request.args[1])
    for name in extras.keys() & {"n", "stream", "model", "messages"}:
        raise ArgevalError(f"argeval sets `{name}` itself. Remove it from --gen_kwargs.")
    if extras.get("seed") is not None:
        validate_integer("seed", extras["seed"], minimum=0)
    token_limit = next(iter([int(extras.pop(key)) for key in TOKEN_LIMIT_KEYS if key in extras]), default_token_limit)
    temperature = float(extras.pop("temperature", 0)) * (extras.pop("do_sample", True) is not False)
    until = extras.pop("until", None) or []
    stop = [until] if isinstance(until, str) else [word for word in until if word]
    is_limit_fixed = not isinstance(request, Request) or request.prompt.limit_is_fixed
    return PromptGroup(request, token_limit, is_limit_fixed, temperature, stop, extras)
