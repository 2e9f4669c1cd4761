"""The base class of the neural systems, with the input features that they share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from harness_ext.metrics.documents import Document, Pairs, Passage, Tags
from harness_ext.models.neural.encoder import Encoder

LAYOUT_FEATURE_COUNT = 3
SIMILARITY_COUNT = 2


class System(nn.Module, ABC):
    VERSION = 1
    """Part of the cache key. Raise it when a change invalidates cached weights."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    @abstractmethod
    def compute_losses(self, document: Document) -> Iterator[Tensor]:
        """Yield the losses on a labelled review and its reply. The weights are updated after each."""

    @abstractmethod
    def predict_tags(self, passage: Passage, document: Document) -> Tags:
        """Return the tags of `passage`, which belongs to `document`. No label is read."""

    @abstractmethod
    def predict_pairs(self, document: Document) -> Pairs:
        """Return the document's pairs, of its passages' `arguments` if they have any. No label is read."""

    def make_tensor(self, values: object) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.encoder.model.device)

    def get_layout_features(self, passage: Passage) -> Tensor:
        """Return, for each line, whether it starts a paragraph, ends one, and is in a reply."""
        line_count, is_reply = len(passage["lines"]), passage["role"] == "reply"
        breaks = {0, line_count, *passage["paragraphs"]}
        return self.make_tensor([[line in breaks, line + 1 in breaks, is_reply] for line in range(line_count)])

    def get_relative_positions(self, line_count: int) -> Tensor:
        """Return each line's position in its passage, from 0 to 1."""
        return (self.make_tensor(range(line_count)) + 0.5) / line_count

    def compute_similarities(self, texts: list[str], states: list[Tensor], split: int) -> Tensor:
        """Return the cosines of each text before `split` with each of the others, by `states` and by input embeddings.

        Neither paper has these features. A few hundred pairs are too few for a network to learn similarity from.
        """
        tables = []
        for vectors in map(pool_tokens, (states, self.encoder.get_embeddings(texts))):
            directions = normalize(vectors - vectors.mean(0))
            tables.append(directions[:split] @ directions[split:].T)
        return 5 * torch.stack(tables, -1)  # about the scale of the other inputs


def pool_tokens(texts: list[Tensor]) -> Tensor:
    """Return the mean of each text's token vectors."""
    return torch.stack([tokens.mean(0) for tokens in texts])
