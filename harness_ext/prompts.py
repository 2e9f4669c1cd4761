"""Building prompts that fit a model's context window, with instructions, exemplars, a question and its token limit."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import batched
from typing import Any

from harness_ext.errors import ArgevalError, ContextLengthError, validate_integer
from harness_ext.metrics.documents import Answer, Document
from harness_ext.task_spec import TaskSpec
from harness_ext.tasks.tokens import estimate_tokens, get_response_tokens, get_token_limit

type ChatFormatter = Callable[[list[dict[str, str]]], Any]

SERVER_TEMPLATE_TOKENS = 96
"""Allowance for the chat template and default system message that a server adds."""
_EXEMPLAR_BATCH_SIZE = 4  # preparing an exemplar may run an AMR parser, which is faster on batches


@dataclass(frozen=True)
class ContextWindow:
    """A model's context length, and how to count tokens for it."""

    tokens: int | None = None
    """Context length in tokens, or None if it is unknown."""
    count_tokens: Callable[[str], int] = estimate_tokens
    reserved_tokens: int = 0
    """Tokens that the back end adds to a prompt, such as a server's chat template."""
    reasoning_tokens: int = 0
    """Tokens to keep free for reasoning when a prompt takes as many exemplars as fit."""


@dataclass(frozen=True)
class Layout:
    """Whether a prompt is plain text, one chat message, or a chat with a turn for each exemplar."""

    system_instruction: str | None = None
    chat_formatter: ChatFormatter | None = None
    is_multiturn: bool = False


@dataclass(eq=False)
class PromptPrefix:
    """The instructions and exemplars that some prompts share. Exemplars are rendered on demand."""

    key: str
    instructions: dict[bool, str]
    """The instructions of a prompt without exemplars (False) and with them (True)."""
    instruction_tokens: dict[bool, int]
    pending: Iterator[tuple[str, str]]
    exemplars: list[tuple[str, str]] = field(default_factory=list)
    cumulative_tokens: list[int] = field(default_factory=lambda: [0])

    def count_tokens(self, exemplar_count: int) -> int:
        return self.instruction_tokens[exemplar_count > 0] + self.cumulative_tokens[exemplar_count]


@dataclass(frozen=True, eq=False)
class Prompt:
    """A prompt in parts. Its text is joined on demand, since a run's prompts may total gigabytes."""

    builder: PromptBuilder
    prefix: PromptPrefix
    exemplars: int
    question: str
    question_tokens: int
    token_limit: int

    @property
    @lru_cache(maxsize=1)  # noqa: B019  (a document's trials are consecutive, and so share one string)
    def text(self) -> Any:
        instructions = self.prefix.instructions[self.exemplars > 0]
        return self.builder.join_parts(instructions, self.prefix.exemplars[: self.exemplars], self.question)

    @property
    def tokens(self) -> int:
        return self.prefix.count_tokens(self.exemplars) + self.question_tokens

    @property
    def prefix_key(self) -> tuple[str, int]:
        """Equal for a task's prompts with the same prefix. Sorting by it improves a server's cache hit rate."""
        return self.prefix.key, self.exemplars

    @property
    def limit_is_fixed(self) -> bool:
        """Whether the user set the token limit."""
        return self.builder.fixed_limit is not None

    @property
    def count_tokens(self) -> Callable[[str], int]:
        return self.builder.window.count_tokens


class PromptBuilder:
    """Builds one task's prompts for one model.

    Args:
        spec: The task.
        layout: How the parts of a prompt are joined.
        window: The context window to fit.
        exemplars: The number of exemplars, or "max" for as many as fit.
        fixed_limit: The token limit of every response. By default each document has its own.
        placeholders: Whether placeholders stand in for AMR graphs, which is enough for an estimate.
    """

    def __init__(
        self,
        spec: TaskSpec,
        layout: Layout,
        window: ContextWindow,
        exemplars: int | str,
        fixed_limit: int | None = None,
        placeholders: bool = False,
    ) -> None:
        if exemplars == "max" and window.tokens is None:
            raise ArgevalError("_maxshot needs the model's context length. Add max_length=N to --model_args.")
        self.spec, self.layout, self.window, self.fixed_limit = spec, layout, window, fixed_limit
        self.prepare_documents = spec.inputs.add_placeholders if placeholders else spec.inputs.prepare
        self._exemplar_count = None if exemplars == "max" else validate_integer("--num_fewshot", exemplars, minimum=0)
        self._prefixes: dict[str, PromptPrefix] = {}
        self._exemplar_texts: dict[str, tuple[str, str]] = {}
        self._count_shared_tokens = cache(window.count_tokens)
        bare, with_one = (window.count_tokens(str(self.join_parts("x", [("x", "x")] * n, "x"))) for n in (0, 1))
        self._frame_tokens, self._turn_tokens = bare + window.reserved_tokens, with_one - bare
        metadata, problem = spec.config["metadata"], spec.problem
        self._get_longest_answer = metadata.get("longest_answer", problem.get_longest_answer)
        default = metadata.get("longest_answer", problem.get_reserved_answer)
        self._get_reserved_answer = metadata.get("reserved_answer", default)

    def join_parts(self, instructions: str, exemplars: Sequence[tuple[str, str]], question: str) -> Any:
        """Return the prompt. The instructions start the first user turn, since some chat templates drop `system`."""
        system, format_chat = self.layout.system_instruction, self.layout.chat_formatter
        separator = self.spec.config["fewshot_delimiter"]
        if format_chat and self.layout.is_multiturn:
            turns = [*(part for exemplar in exemplars for part in exemplar), question]
            turns[0] = f"{instructions}{separator}{turns[0]}"
        else:
            turns = [
                separator.join([instructions, *map(self.spec.config["target_delimiter"].join, exemplars), question])
            ]
        if not format_chat:
            return f"{system}{separator}{turns[0]}" if system else turns[0]
        messages = [{"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns)]
        return format_chat([{"role": "system", "content": system}, *messages] if system else messages)

    def build_prompts(self, documents: Sequence[Document]) -> list[Prompt]:
        """Return a prompt for each of the prepared `documents`. Raises ContextLengthError unless all fit."""
        prompts = list(map(self._fit_prompt, documents))
        fitting, name = min((prompt.exemplars, doc["id"]) for prompt, doc in zip(prompts, documents, strict=True))
        if fitting < 0:
            raise ContextLengthError(
                f"{name} and its answer do not fit the window of {self.window.tokens} tokens, even with no "
                "exemplars. Use a larger window, another representation, or --samples to exclude documents."
            )
        if fitting < (self._exemplar_count or 0):
            raise ContextLengthError(
                f"{self._exemplar_count} exemplars do not fit the window of {self.window.tokens} tokens beside {name} "
                f"and its answer. The largest count that fits every document is {fitting}: use --num_fewshot "
                f"{fitting}, or the task's _maxshot variant."
            )
        return prompts

    def _fit_prompt(self, document: Document) -> Prompt:
        """Return the prompt with as many of the requested exemplars as fit, or with -1 if it does not fit at all."""
        window, prefix = self.window, self._get_prefix(document)
        question = self.spec.templates.render_question(document)
        question_tokens = window.count_tokens(question)
        if self.fixed_limit:
            limit = reserved = self.fixed_limit
        else:
            longest = self._get_longest_answer(document)
            reserved = self._count_response_tokens(document, longest)
            limit = get_token_limit(reserved, question_tokens)
            if window.tokens and (answer := self._get_reserved_answer(document)) != longest:
                reserved = min(reserved, self._count_response_tokens(document, answer))
        if window.tokens is None:
            return Prompt(self, prefix, self._add_exemplars(prefix, None), question, question_tokens, limit)
        available = window.tokens - question_tokens - reserved
        # Exemplars that only fill the window must not take the tokens for reasoning or for quoting the question.
        quoting_tokens = 0 if self.fixed_limit else question_tokens
        headroom = window.reasoning_tokens + quoting_tokens if self._exemplar_count is None else 0
        count = self._add_exemplars(prefix, available - headroom - prefix.instruction_tokens[True])
        spare = available - prefix.count_tokens(count)
        return Prompt(
            self, prefix, count if spare >= 0 else -1, question, question_tokens, min(limit, reserved + spare)
        )

    def _count_response_tokens(self, document: Document, answer: Answer) -> int:
        answer_tokens = self.window.count_tokens(self.spec.templates.render_response(document, answer))
        return get_response_tokens(answer_tokens, len(document["passages"][0]["lines"]))

    def _get_prefix(self, document: Document) -> PromptPrefix:
        if (key := self.spec.get_prefix_key(document)) not in self._prefixes:
            texts = {flag: self.spec.render_instructions(document, has_exemplars=flag) for flag in (False, True)}
            tokens = {flag: self._frame_tokens + self._count_shared_tokens(text) for flag, text in texts.items()}
            self._prefixes[key] = PromptPrefix(key, texts, tokens, self._render_exemplars(document))
        return self._prefixes[key]

    def _render_exemplars(self, document: Document) -> Iterator[tuple[str, str]]:
        """Yield each exemplar's question and response. Prompts that share an exemplar share its strings."""
        spec, texts = self.spec, self._exemplar_texts
        for batch in batched(spec.get_exemplars(document), _EXEMPLAR_BATCH_SIZE, strict=False):
            new = [exemplar for exemplar in batch if exemplar["id"] not in texts]
            for exemplar in self.prepare_documents(new) if new else ():
                texts[exemplar["id"]] = spec.templates.render_question(exemplar), spec.render_gold_response(exemplar)
            yield from (texts[exemplar["id"]] for exemplar in batch)

    def _add_exemplars(self, prefix: PromptPrefix, max_tokens: int | None) -> int:
        """Extend `prefix` to the requested number of exemplars or past `max_tokens`, and return how many fit."""
        totals = prefix.cumulative_tokens
        while len(prefix.exemplars) != self._exemplar_count and (max_tokens is None or totals[-1] <= max_tokens):
            if (texts := next(prefix.pending, None)) is None:
                if self._exemplar_count is None and prefix.exemplars:
                    break
                raise ArgevalError(self._describe_exemplar_shortage(len(prefix.exemplars)))
            prefix.exemplars.append(texts)
            totals.append(totals[-1] + self._turn_tokens + sum(map(self._count_shared_tokens, texts)))
        return len(prefix.exemplars) if max_tokens is None else max(bisect_right(totals, max_tokens) - 1, 0)

    def _describe_exemplar_shortage(self, available: int) -> str:
        spec = self.spec
        message = f"{spec.name} has {available} exemplars available, fewer than {self._exemplar_count or 1}."
        hint = f"Use --num_fewshot {available}{' or less, or the _maxshot variant' if available else ''}."
        return " ".join(filter(None, [message, spec.corpus.get_exemplar_hint(), hint]))
