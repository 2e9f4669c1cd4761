"""MLMC: attention-guided multi-layer multi-cross encoding (Cheng et al., 2021, aclanthology.org/2021.acl-long.496)."""

from collections.abc import Iterator

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad
from torch.nn.utils.rnn import pack_sequence

from harness_ext.files import get_cache_directory, hash_texts, write_file
from harness_ext.metrics.documents import Document, Pairs, Passage, Tags, get_linked_lines, get_spans
from harness_ext.models.neural.encoder import Encoder
from harness_ext.models.neural.system import LAYOUT_FEATURE_COUNT, SIMILARITY_COUNT, System

TAGS = "BIO"
LAYERS = 3
LINE_SIZE = 200
CELL_SIZE = 48
CELL_FEATURE_COUNT = 3 * SIMILARITY_COUNT + 2
DROPOUT = 0.3
PAIR_WEIGHT = 0.3
ATTENTION_WEIGHT = 0.5
LAYER_DISCOUNT = 0.9
LINK_THRESHOLD = 0.2
"""Two arguments are paired if their cells' mean link probability exceeds this. F1 peaks below 0.5."""


class Crf(nn.Module):
    """A linear-chain CRF over B, I and O. A passage starts as if it followed an O."""

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.emissions = nn.Linear(input_size, len(TAGS))
        self.transitions = nn.Parameter(torch.zeros(len(TAGS), len(TAGS)))
        self.transitions.data[TAGS.index("O"), TAGS.index("I")] = -100  # an argument begins with B

    def compute_loss(self, lines: Tensor, tags: Tags) -> Tensor:
        """Return the negative log-likelihood of `tags`."""
        steps = self._score_transitions(lines)
        totals = steps[0, TAGS.index("O")]
        for step in steps[1:]:
            totals = (totals[:, None] + step).logsumexp(0)
        path = [TAGS.index(tag) for tag in f"O{tags}".replace("OI", "OB")]
        return totals.logsumexp(0) - steps[list(range(len(tags))), path[:-1], path[1:]].sum()

    def decode_tags(self, lines: Tensor) -> Tags:
        """Return the most probable tags, by the Viterbi algorithm."""
        steps = self._score_transitions(lines)
        best, paths = steps[0, TAGS.index("O")], list(TAGS)
        for step in steps[1:]:
            best, previous = (best[:, None] + step).max(0)
            paths = [paths[before] + tag for before, tag in zip(previous.tolist(), TAGS, strict=True)]
        return paths[int(best.argmax())]

    def _score_transitions(self, lines: Tensor) -> Tensor:
        """Return scores of the shape (line, previous tag, tag)."""
        return self.transitions + self.emissions(lines)[:, None]


class TableGru(nn.Module):
    """A bidirectional 2D GRU. From each of two opposite corners, a cell follows its two preceding neighbours."""

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__()
        self.state_size = output_size // 2
        self.from_cell = nn.Linear(input_size, 2 * 4 * self.state_size)  # two directions, four gates
        self.from_neighbours = nn.Parameter(torch.randn(2, 2 * self.state_size, 4 * self.state_size) / output_size)

    def forward(self, table: Tensor) -> Tensor:
        height, width, _ = table.shape
        forwards, backwards = self.from_cell(table).chunk(2, -1)
        # The cells of a diagonal do not depend on each other. Shifting each row by its number makes them a column.
        rows = torch.arange(height, device=table.device)[:, None]
        diagonals = rows + torch.arange(width, device=table.device)
        shifted = table.new_zeros(2, height, height + width - 1, 4 * self.state_size)
        shifted[:, rows, diagonals] = torch.stack([forwards, backwards.flip(0, 1)])

        # Left of a shifted row, inputs and states are zero, so the row's first cell starts from nothing.
        states = [table.new_zeros(2, height, self.state_size)]
        for cells in shifted.unbind(2):
            states.append(self._update_diagonal(cells, left=states[-1], above=pad(states[-1], (0, 0, 1, -1))))
        forwards, backwards = torch.stack(states[1:], 2)[:, rows, diagonals]
        return torch.cat([forwards, backwards.flip(0, 1)], -1)

    def _update_diagonal(self, cells: Tensor, left: Tensor, above: Tensor) -> Tensor:
        sizes = [3 * self.state_size, self.state_size]
        gates, new = cells.split(sizes, -1)
        more_gates, old = (torch.cat([left, above], -1) @ self.from_neighbours).split(sizes, -1)
        reset, update, takes_above = (gates + more_gates).sigmoid().chunk(3, -1)
        return left.lerp(above, takes_above).lerp((new + reset * old).tanh(), update)


class CrossLayer(nn.Module):
    """Updates each passage's lines, then the table of their pairs, then each line from the other passage."""

    def __init__(self, cell_inputs: int) -> None:
        super().__init__()
        self.sequence = nn.LSTM(LINE_SIZE, LINE_SIZE // 2, bidirectional=True)
        self.to_cells = nn.ModuleList(nn.Linear(LINE_SIZE, CELL_SIZE) for _ in range(2))
        self.table = TableGru(CELL_SIZE + cell_inputs, CELL_SIZE)
        self.attention = nn.Linear(CELL_SIZE, 1)
        self.from_other = nn.Linear(LINE_SIZE, LINE_SIZE)
        self.norm, self.dropout = nn.LayerNorm(LINE_SIZE), nn.Dropout(DROPOUT)

    def forward(self, passages: list[Tensor], table: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        """Return the updated passages and table, and each cell's attention weights summed over both directions."""
        review, reply = (lines + self.sequence(self.dropout(lines))[0] for lines in passages)
        crossed = (self.to_cells[0](review)[:, None] + self.to_cells[1](reply)).relu()
        # At full scale, the lines' many dimensions would dominate the table's few features early in training.
        table = self.table(torch.cat([self.dropout(crossed) / 3, table], -1))
        scores = self.attention(table)[..., 0]
        on_reply, on_review = scores.softmax(1), scores.softmax(0)
        mixed = [(review, on_reply @ reply), (reply, on_review.T @ review)]
        passages = [self.norm(own + self.from_other(self.dropout(other))) for own, other in mixed]
        return passages, table, on_reply + on_review


class Mlmc(System):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder.requires_grad_(False))
        self.tokens = nn.LSTM(encoder.hidden_size, LINE_SIZE // 2, bidirectional=True)
        self.dropout = nn.Dropout(DROPOUT)
        self.from_layout = nn.Linear(LAYOUT_FEATURE_COUNT, LINE_SIZE)
        self.layers = nn.ModuleList(CrossLayer(CELL_SIZE * bool(depth) + CELL_FEATURE_COUNT) for depth in range(LAYERS))
        self.crf = Crf(LINE_SIZE)
        self.links = nn.Linear(CELL_SIZE + CELL_FEATURE_COUNT, 1)

    def forward(self, document: Document) -> tuple[list[Tensor], Tensor, Tensor]:
        """Return both passages' line states, each cell's link logit, and its attention summed over layers."""
        tokens = [self._load_token_states(passage["lines"]) for passage in document["passages"]]
        passages = [self._compute_line_states(*pair) for pair in zip(tokens, document["passages"], strict=True)]
        table = features = self._compute_cell_features(document, tokens)
        attention = self.make_tensor(0)
        for layer in self.layers:
            passages, cells, layer_attention = layer(passages, table)
            table, attention = torch.cat([cells, features], -1), LAYER_DISCOUNT * attention + layer_attention
        return passages, self.links(table)[..., 0], attention

    def compute_losses(self, document: Document) -> Iterator[Tensor]:
        passages, links, attention = self(document)
        rows = get_linked_lines(document["pairs"], len(links))
        linked = self.make_tensor([[line in row for line in range(links.shape[1])] for row in rows])
        tagging = sum(
            self.crf.compute_loss(lines, passage["tags"])
            for lines, passage in zip(passages, document["passages"], strict=True)
        )
        pairing = binary_cross_entropy_with_logits(links, linked, reduction="sum")
        yield tagging + PAIR_WEIGHT * pairing + ATTENTION_WEIGHT * (attention * (1 - 2 * linked)).sum()

    def predict_tags(self, passage: Passage, document: Document) -> Tags:
        # A review that has no reply is paired with itself, since every layer needs two passages.
        sides = [side if side["lines"] else passage for side in (document["passages"][0], document["passages"][-1])]
        passages, _, _ = self({**document, "passages": sides})
        return self.crf.decode_tags(passages[passage["role"] == "reply"])

    def predict_pairs(self, document: Document) -> Pairs:
        passages, links, _ = self(document)
        arguments, rebuttals = (
            passage["arguments"] if "arguments" in passage else get_spans(self.crf.decode_tags(lines))
            for passage, lines in zip(document["passages"], passages, strict=True)
        )
        probabilities = links.sigmoid().cpu()
        return [
            (rows, columns)
            for rows in arguments
            for columns in rebuttals
            if probabilities[rows][:, columns].mean() > LINK_THRESHOLD
        ]

    def _compute_cell_features(self, document: Document, tokens: list[list[Tensor]]) -> Tensor:
        """Return each cell's similarities, their differences from each line's maximum, and its positional offset."""
        texts = [line for passage in document["passages"] for line in passage["lines"]]
        similarities = self.compute_similarities(texts, tokens[0] + tokens[1], split=len(tokens[0]))
        review, reply = (self.get_relative_positions(len(lines)) for lines in tokens)
        offsets = 2 * (reply - review[:, None])[..., None]
        return torch.cat(
            [
                similarities,
                similarities - similarities.amax(0),
                similarities - similarities.amax(1, keepdim=True),
                offsets,
                offsets.abs(),
            ],
            -1,
        )

    def _compute_line_states(self, tokens: list[Tensor], passage: Passage) -> Tensor:
        _, (last_states, _) = self.tokens(pack_sequence([self.dropout(line) for line in tokens], enforce_sorted=False))
        return torch.cat(list(last_states), -1) + self.from_layout(self.get_layout_features(passage))

    def _load_token_states(self, lines: list[str]) -> list[Tensor]:
        """Return each line's token states. The encoder is frozen and slow, so they are cached on disk."""
        path = (
            get_cache_directory("neural", "encodings") / f"{hash_texts(self.encoder.fingerprint, *lines)}.safetensors"
        )
        if not path.is_file():
            tokens = self.encoder.eval().encode_lines(lines)
            write_file(path, save({str(line): states.half() for line, states in enumerate(tokens)}))
        saved = load_file(path)
        return [saved[str(line)].to(self.encoder.model.device, torch.float32) for line in range(len(lines))]
