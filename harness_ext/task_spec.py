"""A task independent of lm-eval and of any model: its documents, exemplars, scoring and signature."""

import ast
import inspect
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

lazy from sklearn.feature_extraction.text import TfidfVectorizer

from harness_ext.corpora import CUSTOM, CUSTOM_LABELS, Corpus, load_corpus
from harness_ext.errors import ArgevalError
from harness_ext.files import hash_texts, read_text
from harness_ext.inputs import AmrInputs, Inputs, PredictedArguments
from harness_ext.metrics import parsers
from harness_ext.metrics.documents import Answer, Document, Passage, Role
from harness_ext.metrics.problems import PROBLEMS
from harness_ext.metrics.scores import VARIANT_COUNT, WORDING_COUNT
from harness_ext.metrics.trials import ScoredDocument, Trial
from harness_ext.prompt_templates import TEMPLATE_OPTIONS, PromptTemplates
from harness_ext.runs.signature import hash_documents
from harness_ext.task_config import (
    OPTION_FIELDS,
    TaskConfig,
    TaskOptions,
    resolve_task_config,
    select_options,
    validate_options,
)
from harness_ext.tasks.scoring import Read, process_results

log = logging.getLogger("lm_eval.argeval")

_PROBE_LINES = ['1. Is "x" < {y} & é?', "", "A long line. " * 80, *(f"Line {number}." for number in range(3, 12))]
_PROBE_RECORD = Document(
    id="probe",
    submission="probe",
    passages=[
        Passage(role="review", lines=_PROBE_LINES, tags="BIIOBBIOOOOB", paragraphs=[0, 4]),
        Passage(role="reply", lines=_PROBE_LINES[::-1], tags="OIIOOIOOOIII", paragraphs=[3]),
    ],
    pairs=[([0, 1, 2], [1, 2]), ([0, 1, 2], [5]), ([11], [9, 10, 11])],
    labels=["second", "first", "second"] * 4,
    label_names=["first", "second", "unused"],
)
"""Templates are identified by what they render for this record, so changing it changes every signature."""


class TaskSpec:
    """A corpus in a representation, with its options.

    Args:
        config: The task's configuration, as from `load_task_config`.
        options: Task options, as in --metadata. They override those in the task's own metadata.
    """

    def __init__(self, config: TaskConfig, options: Mapping[str, Any]) -> None:
        self.config = config = resolve_task_config(config)
        self.problem = PROBLEMS[config["problem"]]
        self.given_options = given = validate_options(select_options(config["metadata"]) | dict(options))
        self._defaults = TaskOptions(exemplar_choice="random") if given.get("vary") else TaskOptions()
        self.options = replace(self._defaults, **given)
        self.inputs: Inputs = config["metadata"].get("inputs", Inputs)(self.options)

        corpus = load_corpus(config["corpus"], self.options.data, self.options.exemplar_data, self.options.label_set)
        swapped = replace(corpus, dev=corpus.test, test=corpus.dev, dev_split="test")
        self.corpus = corpus if config["test_split"] == "test" else swapped
        if self.options.genre and not _allows_genre(corpus):
            self.options = replace(self.options, genre="")
        self.templates = PromptTemplates(config, self.options, corpus.label_set)
        listed = [entry["metric"] for entry in config["metric_list"]]
        defined = [
            name for name, metric in self.problem.metrics.items() if corpus.has_spans or not metric.requires_spans
        ]
        self.metrics = [name for name in defined if name in listed]
        if self.problem.primary_metric not in self.metrics:
            raise ArgevalError(f"{config['task']} needs labelled spans, and the corpus {corpus.name} has none.")

        step = config["filter_list"][0]["filter"][0]
        self._filter = Read(step["parser"], step.get("after_reasoning", False))
        self.parse_response = self._filter.build_parser(
            self.problem, self.templates.render_response, self.options.parsing
        )
        self._get_ranker = cache(lambda role: _create_similarity_ranker(_filter_by_role(self.dev, role)))

    @property
    def name(self) -> str:
        """The task's name without a suffix such as `_4shot`, as in `rrv2_am_indices`."""
        return str(self.config["task"]).removesuffix(f"_{self.config.get('exemplars')}shot")

    @property
    def setting(self) -> str:
        """The task's name without its corpus or exemplar suffix, as in `am_indices`."""
        return self.name.removeprefix(f"{self.corpus.name}_")

    @cached_property
    def dev(self) -> list[Document]:
        return self.make_documents(self.corpus.dev())

    @cached_property
    def test(self) -> list[Document]:
        records = self.corpus.test()
        documents = self.make_documents(records)
        if not documents:
            raise ArgevalError(f"{self.name} needs reviews with replies, and `data` has none. Run a custom_am_ task.")
        if (skipped_count := min(len(records), len(self.problem.make_documents(records))) - len(documents)) > 0:
            log.warning("%s: skipped %d documents without a reply.", self.name, skipped_count)
        if not self.options.vary:
            return documents
        variants = assign_prompt_variants(records)
        return [{**doc, "variant": variants[doc["submission"]] * self._variant_stride} for doc in documents]

    @property
    def _variant_stride(self) -> int:
        """With a single wording, variants are multiples of `WORDING_COUNT`, so that statistics see one wording."""
        return 1 if "wording" in self._rendered_options else WORDING_COUNT

    def make_documents(self, records: list[Document]) -> list[Document]:
        """Return the problem's documents for a corpus's `records`, except those with an empty passage."""
        documents = self.problem.make_documents(records)
        return [document for document in documents if all(passage["lines"] for passage in document["passages"])]

    def get_sample_indices(self, limit: int | None) -> list[int]:
        """Return the indices in `test` that --limit selects."""
        if limit is None or limit >= len(self.test):
            return list(range(len(self.test)))
        indices = {document["id"]: index for index, document in enumerate(self.test)}
        sample = self.make_documents(get_stratified_order(self.corpus.test()))[:limit]
        return sorted(indices[document["id"]] for document in sample)

    def render_instructions(self, document: Document, has_exemplars: bool) -> str:
        wording = document["variant"] % WORDING_COUNT + 1 if "variant" in document else None
        return self.templates.render_instructions(document["passages"][0]["role"], has_exemplars, wording)

    def render_gold_response(self, document: Document) -> str:
        return self.templates.render_response(document, self.problem.get_gold_answer(document))

    def get_prefix_key(self, document: Document) -> str:
        """Return a key that is equal for documents with the same instructions and exemplars."""
        document_id = document["id"] if self.options.exemplar_choice == "nearest" else ""
        return f"{document['passages'][0]['role']} {document.get('variant', '')} {document_id}"

    def get_exemplars(self, document: Document) -> list[Document]:
        """Return the candidate exemplars in the order that the prompt takes them. They have the document's role."""
        role = document["passages"][0]["role"]
        if self.options.exemplar_choice == "nearest":
            return self._get_ranker(role)(document)
        if self.options.exemplar_choice == "first":
            return _filter_by_role(self.dev, role)
        variant = document["variant"] // self._variant_stride if "variant" in document else ""
        records = _shuffle_by_submission(self.corpus.dev(), f"{self.options.exemplar_seed} {variant}")
        return _filter_by_role(self.make_documents(records), role)

    def score_document(
        self, document: Document, responses: Sequence[str], details: Sequence[Mapping[str, Any]] | None = None
    ) -> ScoredDocument:
        """Parse and count one response per trial.

        Args:
            document: One of `test`.
            responses: The responses' texts.
            details: For each response, any of `truncated`, `exemplars` and `refusal`. By default they are read from
                the response's attributes.
        """
        trials = []
        for index, shown in enumerate(self.inputs.get_trial_documents(document, len(responses))):
            response = responses[index]
            known = details[index] if details else get_response_details(response)
            reading = self.parse_response(response, shown)
            trials.append(Trial(reading, known.get("truncated"), known.get("exemplars"), known.get("refusal")))
        return ScoredDocument(document, trials, process_results(document, trials, self.problem, self.metrics))

    @cached_property
    def parser_id(self) -> str:
        """The parser's name and `PARSER_VERSION`. A user's parser adds a hash of its module's code, less comments."""
        suffix = f"{'+reasoning' if self._filter.after_reasoning else ''}@{parsers.PARSER_VERSION}"
        if name := parsers.get_packaged_name(self._filter.parser):
            return f"{name}{suffix}"
        function = inspect.unwrap(self._filter.parser)
        code = ast.unparse(ast.parse(read_text(Path(inspect.getfile(function)))))
        return f"{function.__name__}{suffix}+{hash_texts(code)}"

    @cached_property
    def _probes(self) -> list[tuple[Document, Answer]]:
        return [
            (document, get_answer(document))
            for document in self.inputs.add_placeholders(self.make_documents([_PROBE_RECORD]))
            for get_answer in (self.problem.get_gold_answer, self.problem.get_empty_answer)
        ]

    @cached_property
    def _probe_texts(self) -> dict[tuple[str, object], list[str]]:
        """What the templates render for `_PROBE_RECORD`, by the one option that is set and its value."""
        probes = self._probes
        self.render_instructions(probes[0][0], has_exemplars=True)  # unlike `render_probes`, these raise for an error
        self.templates.render_question(probes[0][0])
        self.templates.render_response(*probes[0])
        settings = [(name, value) for name, values in TEMPLATE_OPTIONS.items() for value in values[1:]]
        texts = {(name, value): self.templates.render_probes(probes, **{name: value}) for name, value in settings}
        return {("", None): self.templates.render_probes(probes), **texts}

    @cached_property
    def _rendered_options(self) -> set[str]:
        """The names of the options that change what the templates render."""
        probed = dict(self._probe_texts)
        if self.options.genre:
            probed["genre", ""] = self.templates.render_probes(self._probes, genre="")
        return {name for (name, _), texts in probed.items() if texts != probed["", None]}

    def get_applicable_options(self, exemplars: int | str) -> dict[str, Any]:
        """Return the given options that affect this task with that number of `exemplars`."""
        rendered = self._rendered_options
        applies = {
            **{name: name in self.inputs.OPTIONS for name in AmrInputs.OPTIONS + PredictedArguments.OPTIONS},
            "data": self.corpus.name in (CUSTOM, CUSTOM_LABELS),
            "label_set": self.corpus.name == CUSTOM_LABELS,
            "genre": "genre" in rendered or self.options.genre == getattr(self.corpus.label_set, "genre", None),
            "templates": bool(self.templates.replaced),
            "exemplar_choice": exemplars != 0,
            "exemplar_seed": exemplars != 0 and self.options.exemplar_choice == "random",
            "wording": "wording" in rendered,
            "vary": "wording" in rendered or exemplars != 0,
            "schema": "schema" in rendered or self.templates.response_format is not None,
            # The supervised baselines use paragraph breaks in any task, unless `paragraphs` is false.
            "paragraphs": "paragraphs" in rendered or not self.options.paragraphs,
        }
        return {name: value for name, value in self.given_options.items() if applies.get(name, True)}

    def get_signature(self, exemplars: int | str = 0) -> dict[str, object]:
        """Return the fields of a run's signature that no model or request affects."""
        applicable = self.get_applicable_options(exemplars)
        options = {
            name: value for name, value in applicable.items() if getattr(self._defaults, name) not in (None, value)
        }
        if options.get("vary") and "wording" not in self._rendered_options:
            options["vary"] = "exemplars"
        texts = [text for rendered in self._probe_texts.values() for text in rendered]
        return {
            "task": self.name,
            "version": self.config["metadata"].get("version"),
            "corpus": f"{self.corpus.name}@{hash_documents(self.corpus.test())}",
            "templates": hash_texts(self.config["target_delimiter"], self.config["fewshot_delimiter"], *texts),
            "parser": self.parser_id,
            **{name: str(value).lower() for name, value in sorted(options.items())},
        }


def _allows_genre(corpus: Corpus) -> bool:
    """Whether the option `genre` applies: `corpus` has a label set, or is a user's and has no reply."""
    if corpus.name != CUSTOM:
        return corpus.label_set is not None
    return not any(side["role"] == "reply" and side["lines"] for record in corpus.test() for side in record["passages"])


def get_response_details(response: str) -> dict[str, Any]:
    """Return what a back end has attached to `response`. A plain string has None for each detail."""
    return {name: getattr(response, name, None) for name in ("truncated", "refusal")}


def reject_unused_options(specs: Iterable[tuple[TaskSpec, int | str]]) -> None:
    """Raise if an option affects none of a run's tasks. `specs` has each task with its number of exemplars."""
    given: dict[str, object] = {}
    used: set[str] = set()
    for spec, exemplars in specs:
        given |= spec.given_options
        used |= spec.get_applicable_options(exemplars).keys()
    for name in sorted(given.keys() - used):
        if given[name] != OPTION_FIELDS[name].default:
            requirement = OPTION_FIELDS[name].metadata["requires"]
            raise ArgevalError(f"The option `{name}` has no effect here, since it needs {requirement}. Remove it.")


def get_stratified_order(records: Sequence[Document]) -> list[Document]:
    """Return `records` in a fixed order, every prefix of which is a sample stratified by submission.

    A submission's records are evenly spaced from a random offset. So all records are equally likely to be in a
    prefix, which covers as many submissions as that allows.
    """
    sizes, ranks = Counter(record["submission"] for record in records), _rank_within_submissions(records, "order")
    offsets = {submission: hash_to_unit_interval("order", submission) for submission in sizes}
    return sorted(records, key=lambda row: (ranks[id(row)] + offsets[row["submission"]]) / sizes[row["submission"]])


def assign_prompt_variants(records: Sequence[Document]) -> dict[str, int]:
    """Return each submission's prompt variant, assigned round-robin in stratified order to balance every sample."""
    submissions = dict.fromkeys(record["submission"] for record in get_stratified_order(records))
    return {submission: index % VARIANT_COUNT for index, submission in enumerate(submissions)}


def hash_to_unit_interval(*keys: object) -> float:
    """Return a pseudo-random number in [0, 1) that is the same for the same `keys` on every platform."""
    return int(hash_texts(*map(str, keys)), 16) / 16**12


def _rank_within_submissions(records: Sequence[Document], seed: str) -> dict[int, int]:
    """Return each record's random rank among those of its submission, by the record's `id()`."""
    ranks, counts = {}, Counter[str]()
    for record in sorted(records, key=lambda record: hash_to_unit_interval(seed, record["id"])):
        ranks[id(record)] = counts[record["submission"]]
        counts[record["submission"]] += 1
    return ranks


def _shuffle_by_submission(records: Sequence[Document], seed: str) -> list[Document]:
    """Shuffle so that every submission has one record before any has a second."""
    ranks = _rank_within_submissions(records, seed)
    return sorted(records, key=lambda record: (ranks[id(record)], hash_to_unit_interval(seed, record["submission"])))


def _create_similarity_ranker(candidates: Sequence[Document]) -> Callable[[Document], list[Document]]:
    """Return a function that sorts `candidates` by descending TF-IDF cosine similarity to a document."""
    if not candidates:
        return lambda _: []
    vectorizer = TfidfVectorizer(sublinear_tf=True, token_pattern=r"\w+")
    vectors = vectorizer.fit_transform(map(_join_lines, candidates))

    def rank_candidates(document: Document) -> list[Document]:
        similarities = vectors @ vectorizer.transform([_join_lines(document)]).toarray()[0]
        return [candidates[index] for index in (-similarities.round(9)).argsort(kind="stable")]

    return rank_candidates


def _join_lines(document: Document) -> str:
    return " ".join(line for passage in document["passages"] for line in passage["lines"])


def _filter_by_role(documents: list[Document], role: Role) -> list[Document]:
    return [document for document in documents if document["passages"][0]["role"] == role]
