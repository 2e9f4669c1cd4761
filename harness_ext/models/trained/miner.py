"""Inference: the trained networks, and decoding their probabilities into arguments and pairs."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import cast

import numpy as np
from threadpoolctl import ThreadpoolController

from harness_ext.metrics.documents import Document, Pairs, Passage, Role, Tags, tags_of
from harness_ext.models.trained.features import compute_cross_features, compute_line_features, compute_pair_features
from harness_ext.models.trained.text import Array, DocumentFrequencies, NgramModel, Text, TextPair

SPAN_COST = 0.2
"""Subtracted from a span's probability of being an exact argument when spans are selected."""
LINE_WEIGHT = 0.1
"""The gain of a correctly tagged line, relative to that of an exact argument."""

LINK_THRESHOLD = 0.4  # F1 is highest with a threshold below 0.5

Arguments = list[list[int]]
_THREADS = ThreadpoolController()


@dataclass(frozen=True)
class Scaler:
    """Standardises features. Values beyond the training range, as in a huge passage, are clipped to it."""

    minimum: Array
    maximum: Array
    mean: Array
    scale: Array

    def __call__(self, features: Array) -> Array:
        scaled: Array = (features.clip(self.minimum, self.maximum) - self.mean) / self.scale
        return scaled.astype(np.float32)


@dataclass(frozen=True)
class Network:
    """A classifier with one hidden ReLU layer. It runs without scikit-learn, which is slow to import."""

    scaler: Scaler
    hidden_weights: Array
    hidden_bias: Array
    output_weights: Array
    output_bias: Array

    def predict_probabilities(self, features: Array) -> Array:
        hidden = np.maximum(self.scaler(features) @ self.hidden_weights + self.hidden_bias, 0)
        logits = (hidden @ self.output_weights + self.output_bias).astype(float)
        if logits.shape[1] == 1:  # scikit-learn gives two classes one logit
            logits = np.column_stack([np.zeros_like(logits), logits])
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities: Array = odds / odds.sum(axis=1, keepdims=True)
        return probabilities


class Transition(IntEnum):
    """What the taggers predict: a line's tag, and whether the line before it is in an argument."""

    STAY_OUT = 0
    LEAVE = 1
    ENTER = 2
    RESTART = 3
    CONTINUE = 4


_TRANSITIONS = {"OO": Transition.STAY_OUT, "IO": Transition.LEAVE, "OB": Transition.ENTER, "IB": Transition.RESTART}


def get_transitions(tags: Tags) -> list[Transition]:
    """Each line's `Transition`, which the taggers learn to predict.

    >>> [step.name for step in get_transitions("OBIBO")]
    ['STAY_OUT', 'ENTER', 'CONTINUE', 'RESTART', 'LEAVE']
    """
    before = f"O{tags}".replace("B", "I")
    return [_TRANSITIONS.get(before[line] + tag, Transition.CONTINUE) for line, tag in enumerate(tags)]


def decode_arguments(probabilities: Array) -> list[list[int]]:
    """The arguments with the greatest expected gain, given each line's probability of each `Transition`.

    The transitions form a Markov chain, which gives each span's probability of being an exact argument.
    """
    stay_out, leave, enter, restart, proceed = probabilities.T
    outside, begin = stay_out + leave, enter + restart
    continues = np.append(proceed / (leave + restart + proceed + 1e-12), 0)

    # In these tables, a row is an argument's first line and a column is its last.
    is_later = ~np.tri(len(probabilities), dtype=bool)
    exact = begin[:, None] * np.where(is_later, continues[:-1], 1).cumprod(axis=1) * (1 - continues[1:])
    correct_lines = (begin - outside)[:, None] + (is_later * (proceed - outside)).cumsum(axis=1)
    return select_spans(exact - SPAN_COST + LINE_WEIGHT * correct_lines)


def select_spans(gains: Array) -> list[list[int]]:
    """The spans that gain most without overlapping. In `gains`, a row is a first line and a column a last."""
    length = len(gains)
    best_gains = np.zeros(length + 1)  # the total gain of the best spans from each line on
    sizes = [0] * length  # the length of the best span that starts at each line, or 0 for none
    for start in reversed(range(length)):
        options = gains[start, start:] + best_gains[start + 1 :]
        best = int(options.argmax())
        if options[best] > best_gains[start + 1]:
            sizes[start], best_gains[start] = best + 1, options[best]
        else:
            best_gains[start] = best_gains[start + 1]

    arguments, line = [], 0
    while line < length:
        if sizes[line]:
            arguments.append(list(range(line, line + sizes[line])))
        line += sizes[line] or 1
    return arguments


@dataclass(frozen=True)
class Assessment:
    """The model's arguments and probabilities for a review and its reply."""

    points: Arguments
    """The review's arguments, found in the review alone: a tagger that sees the reply misses unanswered ones."""
    in_point: Array
    """Each review line's probability of being part of a point."""
    answers: Arguments
    """The reply's arguments."""
    links: Callable[[Arguments, Arguments], Array]
    """Given points and answers in order, returns the probability that each answer replies to each point."""


@dataclass(frozen=True)
class Miner:
    """The trained model, as `load_miner` returns it. It treats each input on its own, and never reads its labels.

    Args:
        ngram_models: Score each line by its n-grams, with one model for each role.
        frequencies: Weight the terms when lines are compared.
        tagger: Tags a passage's lines from that passage alone.
        pair_tagger: Also sees the other passage, which reveals quotes and changes of topic.
        matcher: Gives the probability that a reply's argument answers a review's.
    """

    ngram_models: dict[Role, NgramModel]
    frequencies: DocumentFrequencies
    tagger: Network
    pair_tagger: Network
    matcher: Network

    def tag(self, passages: list[Passage]) -> list[Tags]:
        """Find the arguments in each passage, as a B, I or O tag for each line.

        Args:
            passages: Reviews or replies. Each is tagged independently.
        """
        with limit_threads():
            return [self._tag_passage(passage) for passage in passages]

    def pair(self, documents: list[Document]) -> list[Pairs]:
        """Pair each review's arguments with the arguments of its reply that answer them.

        Args:
            documents: Reviews with their replies. Where a passage has `arguments`, those are the ones paired.
        """
        with limit_threads():
            return [self._pair_document(document) for document in documents]

    def assess(self, document: Document) -> Assessment:
        """Return the model's arguments and probabilities. Call it inside `limit_threads`.

        Args:
            document: A review with its reply, which may have no lines.
        """
        review, reply = document["passages"]
        text = self._score_passage(review)
        steps = self.tagger.predict_probabilities(compute_line_features(text, self.frequencies))
        points, in_point = decode_arguments(steps), steps[:, Transition.ENTER :].sum(axis=1)
        text_pair = TextPair(text, self._score_passage(reply), self.frequencies) if reply["lines"] else None
        answers = self._find_arguments(text_pair, "reply") if text_pair else []
        return Assessment(points, in_point, answers, partial(self._compute_link_probabilities, text_pair))

    def _tag_passage(self, passage: Passage) -> Tags:
        if not passage["lines"]:
            return ""
        probabilities = self.tagger.predict_probabilities(
            compute_line_features(self._score_passage(passage), self.frequencies)
        )
        return tags_of(decode_arguments(probabilities), len(passage["lines"]))

    def _pair_document(self, document: Document) -> Pairs:
        texts = [self._score_passage(passage) for passage in document["passages"] if passage["lines"]]
        if len(texts) < 2:
            return []
        text_pair = TextPair(texts[0], texts[1], self.frequencies)
        points, answers = (
            sorted(filter(None, side["arguments"]))
            if "arguments" in side
            else self._find_arguments(text_pair, side["role"])
            for side in document["passages"]
        )
        linked = np.argwhere(self._compute_link_probabilities(text_pair, points, answers) > LINK_THRESHOLD)
        return [(list(points[point]), list(answers[answer])) for point, answer in linked]

    def _score_passage(self, passage: Passage) -> Text:
        return Text(passage, self.ngram_models[passage["role"]].score_lines(passage))

    def _find_arguments(self, text_pair: TextPair, role: Role) -> Arguments:
        text = text_pair.review if role == "review" else text_pair.reply
        features = np.hstack([compute_line_features(text, self.frequencies), compute_cross_features(text_pair, role)])
        return decode_arguments(self.pair_tagger.predict_probabilities(features))

    def _compute_link_probabilities(self, text_pair: TextPair | None, points: Arguments, answers: Arguments) -> Array:
        link_probabilities = np.zeros((len(points), len(answers)))
        if text_pair and link_probabilities.size:
            candidates, features = compute_pair_features(text_pair, points, answers)
            link_probabilities[tuple(candidates.T)] = self.matcher.predict_probabilities(features)[:, 1]
        return link_probabilities


def limit_threads() -> AbstractContextManager[object]:
    """A context that limits NumPy to one thread. On matrices this small, more threads only waste CPU time."""
    return cast(AbstractContextManager[object], _THREADS.limit(limits=1))
