"""MRC-APE: pair extraction as reading comprehension (Bao et al., 2022, aclanthology.org/2022.acl-short.4)."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from harness_ext.metrics.documents import Document, Pairs, Passage, Tags, get_spans, split_at_gaps, tags_of
from harness_ext.models.neural.encoder import Encoder
from harness_ext.models.neural.system import LAYOUT_FEATURE_COUNT, SIMILARITY_COUNT, System, pool_tokens
from harness_ext.models.trained.miner import select_spans

LINE_SIZE = 256
SPAN_SIZE = 32
DROPOUT = 0.1
QUERY_FEATURE_COUNT = 2 * SIMILARITY_COUNT + 3
SPAN_COST = 0.08
"""Subtracted from a span's probability of being exact when spans are selected."""
LINE_WEIGHT, LINE_COST = 0.2, 0.3
"""Each of its lines adds this weight times its probability of being inside an answer, less the cost."""


class Query(NamedTuple):
    text: str
    position: float | None = None
    """An argument's position in its passage, from 0 to 1."""

    @classmethod
    def from_argument(cls, argument: list[int], passage: Passage) -> Query:
        lines = passage["lines"]
        return cls(" ".join(lines[line] for line in argument), (argument[0] + argument[-1] + 1) / 2 / len(lines))


MINING_QUERY = Query("arguments")


class MrcApe(System):
    """One span extractor answers two queries: for a passage's arguments, and for those paired with a given one."""

    VERSION = 2

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        # Most words are rare in a few thousand reviews, and updating all their embeddings is slow.
        encoder.model.get_input_embeddings().requires_grad_(False)
        width = 2 * encoder.hidden_size + 3 * encoder.model.get_input_embeddings().embedding_dim
        self.from_tokens = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(width, LINE_SIZE))
        self.from_cues = nn.Linear(LAYOUT_FEATURE_COUNT + QUERY_FEATURE_COUNT, LINE_SIZE)
        self.sequence = nn.LSTM(LINE_SIZE, LINE_SIZE // 2, bidirectional=True)
        self.roles = nn.Linear(LINE_SIZE, 3)
        self.span_ends = nn.Linear(LINE_SIZE, 2 * SPAN_SIZE)
        self.span_middle = nn.Linear(3, SPAN_SIZE)
        self.match = nn.Sequential(nn.ReLU(), nn.Linear(SPAN_SIZE, 1))

    def forward(self, query: Query, passage: Passage) -> tuple[Tensor, Tensor]:
        """Return the logits that a line starts, ends or is inside an answer, and that a start matches an end."""
        lines, _ = self.sequence(self._compute_line_inputs(query, passage))
        roles, (as_start, as_end) = self.roles(lines), self.span_ends(lines).chunk(2, -1)
        # A start and an end seldom belong together if others lie between them, or lines that are outside.
        starts, ends, inside = roles.detach().sigmoid().T
        between = torch.stack(
            [_sum_spans(starts) - starts[:, None], _sum_spans(ends) - ends, _sum_spans(1 - inside)], -1
        )
        return roles, self.match(as_start[:, None] + as_end + self.span_middle(between.clamp(0, 3)))[..., 0]

    def compute_losses(self, document: Document) -> Iterator[Tensor]:
        """Yield, for each passage, the losses of the mining query and of one random argument of the other passage."""
        for side, passage in enumerate(document["passages"]):
            yield self._compute_loss(MINING_QUERY, passage, get_spans(passage["tags"]))
            other = document["passages"][1 - side]
            if arguments := get_spans(other["tags"]):
                argument = arguments[int(torch.randint(len(arguments), ()))]
                partners = [pair[side] for pair in document["pairs"] if set(pair[1 - side]) & set(argument)]
                answers = [span for lines in partners for span in split_at_gaps(lines)]
                yield self._compute_loss(Query.from_argument(argument, other), passage, answers)

    def predict_tags(self, passage: Passage, document: Document) -> Tags:
        return tags_of(self._predict_spans(MINING_QUERY, passage), len(passage["lines"]))

    def predict_pairs(self, document: Document) -> Pairs:
        """Return the union of the pairs found with either passage's arguments as queries."""
        review, reply = document["passages"]
        pairs = self._find_partners(review, reply)
        return sorted(pairs + [pair[::-1] for pair in self._find_partners(reply, review) if pair[::-1] not in pairs])

    def _find_partners(self, passage: Passage, other: Passage) -> Pairs:
        arguments = passage["arguments"] if "arguments" in passage else self._predict_spans(MINING_QUERY, passage)
        return [
            (span, partner)
            for span in arguments
            for partner in self._predict_spans(Query.from_argument(span, passage), other)
        ]

    def _compute_line_inputs(self, query: Query, passage: Passage) -> Tensor:
        """Return a vector for each line, from its token states, its input embeddings and its features."""
        query_tokens, *tokens = self.encoder.encode_with_query(query.text, passage["lines"])
        topic = pool_tokens(tokens).mean(0)
        words = self.encoder.get_embeddings(passage["lines"])  # between an opening and a closing token
        edges = [[line[0] - topic for line in tokens], [line[1] for line in words], [line[-2] for line in words]]
        parts = [pool_tokens(tokens) - topic, pool_tokens(words), *map(torch.stack, edges)]
        text = torch.cat([nn.functional.layer_norm(part, part.shape[1:]) for part in parts], -1)

        query_features = text.new_zeros(len(text), QUERY_FEATURE_COUNT)
        if query.position is not None:
            [similarities] = self.compute_similarities(
                [query.text, *passage["lines"]], [query_tokens, *tokens], split=1
            )
            offsets = 2 * (self.get_relative_positions(len(text))[:, None] - query.position)
            query_features = torch.cat(
                [similarities, similarities - similarities.amax(0), offsets, offsets.abs(), torch.ones_like(offsets)],
                -1,
            )
        # Unscaled, the few features would be dominated by the text's many dimensions until late in training.
        return self.from_tokens(text / 3) + 4 * self.from_cues(
            torch.cat([self.get_layout_features(passage), query_features], -1)
        )

    def _predict_spans(self, query: Query, passage: Passage) -> list[list[int]]:
        roles, matches = self(query, passage)
        probabilities = roles.sigmoid()
        gains = (
            _compute_boundary_probabilities(probabilities) * matches.sigmoid()
            - SPAN_COST
            + LINE_WEIGHT * _sum_spans(probabilities[:, 2] - LINE_COST)
        )
        return select_spans(gains.cpu().numpy())

    def _compute_loss(self, query: Query, passage: Passage, answers: list[list[int]]) -> Tensor:
        roles, matches = self(query, passage)
        gold = torch.zeros_like(matches)
        gold[[lines[0] for lines in answers], [lines[-1] for lines in answers]] = 1
        inside = self.make_tensor([tag != "O" for tag in tags_of(answers, len(roles))])
        gold_roles = torch.stack([gold.amax(1), gold.amax(0), inside], -1)
        # The match loss is weighted towards gold and predicted starts and ends.
        candidates = _compute_boundary_probabilities(gold_roles.maximum(roles.detach().sigmoid()))
        matching = cross_entropy(matches, gold, candidates, reduction="sum")
        return cross_entropy(roles, gold_roles, reduction="sum") + matching


def _compute_boundary_probabilities(probabilities: Tensor) -> Tensor:
    """Return, for each span (first line, last line), the probability that these are a start and an end."""
    return probabilities[:, 0].outer(probabilities[:, 1]).triu()


def _sum_spans(values: Tensor) -> Tensor:
    """Return, for each span, the sum of its lines' values."""
    return values.expand(len(values), -1).triu().cumsum(1)
