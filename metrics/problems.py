"""The problems that tasks pose. Each defines its documents, its answers and its metrics."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, compress, product, starmap
from operator import eq
from random import Random
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from harness_ext.metrics.completion import count_near_exact_match, count_rouge_l, make_completion_documents
from harness_ext.metrics.documents import (
    NO_LABEL,
    SPAN,
    Document,
    Labels,
    Pairs,
    Tags,
    split_at_gaps,
    split_into_passages,
)
from harness_ext.metrics.scores import Counts, DocumentCounts, compute_f1

AnswerT = TypeVar("AnswerT")


class Metric(NamedTuple):
    """An F1 score: `get_items` extracts an answer's items, and `count_items` compares gold with predicted ones."""

    get_items: Callable[[Any], Any]
    count_items: Callable[[Any, Any], Any]
    requires_spans: bool = True  # undefined where only links are labelled


class Problem(ABC, Generic[AnswerT]):
    """What differs between problems. No answer but the gold one depends on the document's labels."""

    name: str
    metrics: dict[str, Metric]
    """The first is the primary metric, which results also report as `f1`."""

    @property
    def primary_metric(self) -> str:
        return next(iter(self.metrics))

    def make_documents(self, records: list[Document]) -> list[Document]:
        """Return the documents to evaluate, from a corpus's records."""
        return records

    @abstractmethod
    def get_gold_answer(self, document: Document) -> AnswerT: ...

    @abstractmethod
    def get_empty_answer(self, document: Document) -> AnswerT:
        """Return the answer that `none` stands for, and that an unreadable response is scored as."""

    @abstractmethod
    def get_longest_answer(self, document: Document) -> AnswerT:
        """Return the answer that takes the most tokens, which sets the token limit."""

    def get_reserved_answer(self, document: Document) -> AnswerT:
        """Return the answer that the context window must hold."""
        return self.get_longest_answer(document)

    @abstractmethod
    def draw_random_answer(self, document: Document, rng: Random) -> AnswerT: ...

    def fit_majority_class(self, get_documents: Callable[[], list[Document]]) -> Callable[[Document], AnswerT]:
        """Return a function that answers with the most frequent class of `get_documents()`."""
        return self.get_empty_answer

    def count(self, metric: str, document: Document, answers: Sequence[AnswerT]) -> DocumentCounts:
        """Return the counts of each trial's answer to `document`."""
        trials = self._count_answers(metric, self.get_gold_answer(document), answers)
        counts: DocumentCounts = {"submission": document["submission"], "trials": trials}
        if "variant" in document:
            counts["variant"] = document["variant"]
        return counts

    def compute_scores(self, references: Sequence[AnswerT], answers: Sequence[AnswerT]) -> dict[str, float]:
        """Return every metric of `answers` against `references`, which have one item per document."""
        scores = {}
        for metric in self.metrics:
            pairs = zip(references, answers, strict=True)
            counts = [self._count_answers(metric, gold, [answer])[0] for gold, answer in pairs]
            scores[metric] = float(compute_f1(np.sum(counts, axis=0)))
        return scores

    def _count_answers(self, metric: str, gold: AnswerT, answers: Sequence[AnswerT]) -> list[Counts]:
        get_items, count_items, _ = self.metrics[metric]
        expected = get_items(gold)
        return [count_items(expected, get_items(answer)) for answer in answers]


class GoldLabels(list[str]):
    """A document's gold labels with the `names` of its label set, since every document counts every class."""

    def __init__(self, labels: Labels, names: Sequence[str]) -> None:
        super().__init__(labels)
        self.names = names


def count_lines(gold: Tags, predicted: Tags) -> Counts:
    return [(sum(map(eq, gold, predicted)), len(predicted), len(gold))]


def count_lines_by_tag(gold: Tags, predicted: Tags) -> Counts:
    correct = "".join(compress(gold, map(eq, gold, predicted)))
    return [(correct.count(t), predicted.count(t), gold.count(t)) for t in "BIO"]


def count_lines_by_label(gold: GoldLabels, predicted: Labels) -> Counts:
    correct, given, expected = Counter(compress(gold, map(eq, gold, predicted))), Counter(predicted), Counter(gold)
    return [(correct[name], given[name], expected[name]) for name in gold.names]


def count_labelled_lines(gold: Labels, predicted: Labels) -> Counts:
    return [(sum(map(eq, gold, predicted)), len(predicted) - predicted.count(NO_LABEL), len(gold))]


def count_overlap(gold: set[Any], predicted: set[Any]) -> Counts:
    return [(len(gold & predicted), len(predicted), len(gold))]


def get_span_bounds(tags: Tags) -> set[tuple[int, int]]:
    return set(map(re.Match.span, SPAN.finditer(tags)))


def get_cells(pairs: Pairs) -> set[tuple[int, int]]:
    return set(chain.from_iterable(starmap(product, pairs)))


def get_span_pairs(pairs: Pairs) -> set[tuple[int, int, int, int]]:
    return {
        (argument[0], argument[-1], rebuttal[0], rebuttal[-1])
        for review, reply in pairs
        for argument, rebuttal in product(split_at_gaps(review), split_at_gaps(reply))
    }


class ArgumentMining(Problem[Tags]):
    """Tag each line of one passage as B, I or O."""

    name = "am"
    metrics = {  # noqa: RUF012
        "micro_f1": Metric(str, count_lines),
        "macro_f1": Metric(str, count_lines_by_tag),
        "span_f1": Metric(get_span_bounds, count_overlap),
    }

    def make_documents(self, records: list[Document]) -> list[Document]:
        return split_into_passages(records)

    def get_gold_answer(self, document: Document) -> Tags:
        return document["passages"][0]["tags"]

    def get_empty_answer(self, document: Document) -> Tags:
        return "O" * len(document["passages"][0]["lines"])

    def get_longest_answer(self, document: Document) -> Tags:
        return "B" * len(document["passages"][0]["lines"])

    def draw_random_answer(self, document: Document, rng: Random) -> Tags:
        return "".join(rng.choices("BIO", k=len(document["passages"][0]["lines"])))

    def fit_majority_class(self, get_documents: Callable[[], list[Document]]) -> Callable[[Document], Tags]:
        frequencies = Counter("".join(map(self.get_gold_answer, get_documents())))
        tag = max("OIB", key=frequencies.__getitem__)
        return lambda document: tag * len(document["passages"][0]["lines"])


class ArgumentPairExtraction(Problem[Pairs]):
    """Link the lines of a review to the lines of its reply."""

    name = "ape"
    metrics = {  # noqa: RUF012
        "binary_f1": Metric(get_cells, count_overlap, requires_spans=False),
        "pair_f1": Metric(get_span_pairs, count_overlap),
    }

    def get_gold_answer(self, document: Document) -> Pairs:
        return document["pairs"]

    def get_empty_answer(self, document: Document) -> Pairs:
        return []

    def get_longest_answer(self, document: Document) -> Pairs:
        review, reply = _get_line_numbers(document)
        return [([line], reply) for line in review]

    def get_reserved_answer(self, document: Document) -> Pairs:
        """Link each review line to 20 reply lines: longer than any gold answer in RRv2 dev, yet linear in size."""
        review, reply = _get_line_numbers(document)
        return [([line], reply[-20:]) for line in review]

    def draw_random_answer(self, document: Document, rng: Random) -> Pairs:
        """Link each pair of lines, or of given arguments, with probability 0.5."""
        arguments, rebuttals = (
            passage.get("arguments", [[line] for line in range(len(passage["lines"]))])
            for passage in document["passages"]
        )
        rows = ([line for rebuttal in rebuttals if rng.random() < 0.5 for line in rebuttal] for _ in arguments)
        return [(argument, row) for argument, row in zip(arguments, rows, strict=True) if row]


class SentenceLabelling(Problem[Labels]):
    """Give each line of one passage a label from the document's label set."""

    name = "labels"
    metrics = {  # noqa: RUF012
        "macro_f1": Metric(lambda labels: labels, count_lines_by_label, requires_spans=False),
        "micro_f1": Metric(lambda labels: labels, count_labelled_lines, requires_spans=False),
    }

    def get_gold_answer(self, document: Document) -> Labels:
        return GoldLabels(document["labels"], document["label_names"])

    def get_empty_answer(self, document: Document) -> Labels:
        return [NO_LABEL] * len(document["labels"])

    def get_longest_answer(self, document: Document) -> Labels:
        return [max(document["label_names"], key=lambda name: len(name.encode()))] * len(document["labels"])

    def draw_random_answer(self, document: Document, rng: Random) -> Labels:
        return rng.choices(document["label_names"], k=len(document["labels"]))

    def fit_majority_class(self, get_documents: Callable[[], list[Document]]) -> Callable[[Document], Labels]:
        frequencies = Counter(label for document in get_documents() for label in document["labels"])
        return lambda document: [max(document["label_names"], key=frequencies.__getitem__)] * len(document["labels"])


class Completion(Problem[Tags]):
    """Continue a review from its first words, as a test of contamination. See `metrics.completion`."""

    name = "completion"
    metrics = {  # noqa: RUF012
        "rouge_l": Metric(str, count_rouge_l, requires_spans=False),
        "near_exact_match": Metric(str, count_near_exact_match, requires_spans=False),
    }

    def make_documents(self, records: list[Document]) -> list[Document]:
        return make_completion_documents(records)

    def get_gold_answer(self, document: Document) -> Tags:
        return document["passages"][0]["tags"]

    def get_empty_answer(self, document: Document) -> Tags:
        return "O" * len(document["passages"][0]["lines"])

    def get_longest_answer(self, document: Document) -> Tags:
        return self.get_gold_answer(document)

    def draw_random_answer(self, document: Document, rng: Random) -> Tags:
        """Return the empty answer, since any other one would reveal words of the reference."""
        return self.get_empty_answer(document)


def get_longest_copied_answer(document: Document) -> Pairs:
    """Return all lines in each of three pairs. In a format that copies text, linking every cell fits no window."""
    review, reply = _get_line_numbers(document)
    return [(review, reply)] * 3


def _get_line_numbers(document: Document) -> list[list[int]]:
    return [list(range(len(passage["lines"]))) for passage in document["passages"]]


AM = ArgumentMining()
APE = ArgumentPairExtraction()
LABELLING = SentenceLabelling()
COMPLETION = Completion()
PROBLEMS: dict[str, Problem[Any]] = {problem.name: problem for problem in (AM, APE, LABELLING, COMPLETION)}
