"""The entry points of the directory that `argeval export` compiles. Only stock lm-eval runs this module."""

import hashlib
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import datasets
import jinja2
from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask

from harness_ext.metrics.documents import Document, get_linked_lines, get_spans
from harness_ext.metrics.parsers.strict import StrictReader, parse_strict
from harness_ext.metrics.problems import AM, APE
from harness_ext.metrics.reading import Reading
from harness_ext.tasks.rrv2 import SHA256, URL, read_pairs
from harness_ext.tasks.tokens import estimate_tokens, get_response_tokens, get_token_limit

_PROBLEMS: dict[str, Any] = {"am": AM, "ape": APE}
_JINJA = jinja2.Environment(trim_blocks=True, undefined=jinja2.StrictUndefined)
_JINJA.filters |= {"spans": get_spans, "linked_lines": get_linked_lines}
_compile_template = cache(_JINJA.from_string)


def load_dataset(problem: str, data_dir: str = URL, **_: object) -> Any:
    splits = datasets.DatasetDict()
    for split, sha256 in SHA256.items():
        path = Path(datasets.DownloadManager().download(f"{data_dir}/{split}.txt"))
        if hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
            raise ValueError(f"{path} is not RRv2's {split} split: wrong SHA-256.")
        documents = _PROBLEMS[problem].make_documents(read_pairs(path, split))
        splits[split] = datasets.Dataset.from_list(documents)
    return splits


class StrictMatch:
    def __init__(self, parser: StrictReader, after_reasoning: bool = False) -> None:
        self.arguments = parser, after_reasoning

    def apply(self, resps: list[list[str]], docs: list[Document]) -> list[Reading]:
        pairs = zip(resps, docs, strict=True)
        return [parse_strict(texts[0], doc, *self.arguments) for texts, doc in pairs]


class ArgumentTask(ConfigurableTask):
    """Adds exemplars by role, a seed per trial, and a token limit per document."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.problem = _PROBLEMS[config["metadata"]["problem"]]
        self.get_exemplars = cache(self._render_exemplars)
        super().__init__(config={key: config[key] for key in config if key != "class"})

    def _render(self, key: str, **variables: object) -> str:
        return _compile_template(self.config[key]).render(variables).strip()

    def doc_to_text(self, doc: Document) -> str:
        return self._render("doc_to_text", **doc)

    def doc_to_target(self, doc: Document) -> str:
        answer = self.problem.get_gold_answer(doc)
        return self._render("doc_to_target", **doc, answer=answer)

    def _render_exemplars(self, role: str, count: int) -> list[tuple[str, str]]:
        docs = [d for d in self.fewshot_docs() if d["passages"][0]["role"] == role]
        return [(self.doc_to_text(d), self.doc_to_target(d)) for d in docs[:count]]

    def fewshot_context(self, doc: Document, num_fewshot: int, **chat: Any) -> Any:
        role, separator = doc["passages"][0]["role"], self.config.fewshot_delimiter
        system, format_chat = chat.get("system_instruction"), chat.get("chat_template")
        exemplars = self.get_exemplars(role, num_fewshot)
        if format_chat and chat["fewshot_as_multiturn"]:
            turns = [*chain.from_iterable(exemplars), self.doc_to_text(doc)]
        else:
            solved = map(self.config.target_delimiter.join, exemplars)
            turns = [separator.join([*solved, self.doc_to_text(doc)])]
        # Some chat templates drop system messages, so instructions go in a user turn.
        instructions = self._render("description", role=role, has_exemplars=exemplars)
        turns[0] = instructions + separator + turns[0]
        if not format_chat:
            return system + separator + turns[0] if system else turns[0]
        roles = ("user", "assistant")
        messages = [{"role": roles[i % 2], "content": t} for i, t in enumerate(turns)]
        preamble = [{"role": "system", "content": system}] if system else []
        return format_chat(preamble + messages)

    def construct_requests(self, doc: Document, ctx: Any, **kwargs: Any) -> list[Any]:
        # lm-eval merges --model_args into the metadata.
        settings, generation = self.config.metadata, self.config.generation_kwargs
        longest = settings.get("longest_answer", self.problem.get_longest_answer)(doc)
        size = estimate_tokens(self._render("doc_to_target", **doc, answer=longest))
        size = get_response_tokens(size, len(doc["passages"][0]["lines"]))
        limit = get_token_limit(size, estimate_tokens(self.doc_to_text(doc)))
        limit = generation.get("max_gen_toks", limit)
        if max_length := settings.get("max_length"):
            limit = min(limit, max_length - estimate_tokens(str(ctx)))
            if limit < estimate_tokens(self.doc_to_target(doc)):
                raise ValueError(f"{doc['id']} and its answer exceed {max_length=}.")
        # API back ends would send one seed, and so get one response, for all trials.
        is_api = "base_url" in settings or "model" in settings
        seed = generation.get("seed", settings.get("seed", 1234) if is_api else None)
        metadata = (*kwargs.get("metadata", (None, None))[:2], 1)
        requests = []
        for trial in range(self.config.repeats):
            seeding = {} if seed is None else {"seed": seed + trial}
            arguments = ctx, generation | {"max_gen_toks": limit} | seeding
            requests.append(Instance("generate_until", doc, arguments, trial, metadata))
        return requests

    def process_results(self, doc: Document, results: list[Reading]) -> dict[str, Any]:
        answers = [reading.answer for reading in results]
        names = self.problem.metrics.keys() & self.aggregation()
        counts = {name: self.problem.count(name, doc, answers) for name in names}
        unreadable = sum(reading.unreadable for reading in results) / len(results)
        return counts | {"unreadable": unreadable}
