"""A pretrained transformer that encodes text of any length, in overlapping windows."""

import hashlib
import os
from collections.abc import Mapping
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoTokenizer

from harness_ext.errors import ArgevalError

BATCH_SIZE = 8


class Encoder(nn.Module):
    """`name` is a model on the Hugging Face Hub, or a directory."""

    def __init__(self, name: str) -> None:
        super().__init__()
        name = os.path.expanduser(name)  # noqa: PTH111  (a Path would change a Hub name's separator on Windows)
        try:
            config = AutoConfig.from_pretrained(name)
            # Dropout on the attention weights would take over a third of a CPU's training time.
            config.update({key: 0.0 for key in config.to_dict() if key.startswith("attention") and "dropout" in key})
            self.tokenizer = AutoTokenizer.from_pretrained(name, add_prefix_space=True)
            self.model = AutoModel.from_pretrained(name, config=config, dtype=torch.float32)
            # RoBERTa and Longformer reserve two of their positions for padding.
            self.max_length: int = min(self.tokenizer.model_max_length, config.max_position_embeddings - 2)
        except (OSError, ValueError, AttributeError) as error:
            raise ArgevalError(
                f"Cannot load the encoder {name}: {str(error).splitlines()[0]} "
                "Check the network, or give another BERT-like model as encoder=NAME."
            ) from error
        self.hidden_size: int = config.hidden_size
        weights_hash = hashlib.sha256()
        for weight in self.model.parameters():
            weights_hash.update(weight.detach().contiguous().numpy())
        self.fingerprint = weights_hash.hexdigest()

    def encode_lines(self, lines: list[str]) -> list[Tensor]:
        """Return each line's token states. Lines are encoded independently."""
        windows = self._tokenize_windows(lines, truncation=True)
        token_ids = windows["input_ids"]
        by_length = sorted(range(len(token_ids)), key=lambda index: len(token_ids[index]))
        states: dict[int, Tensor] = {}
        for start in range(0, len(token_ids), BATCH_SIZE):
            batch = by_length[start : start + BATCH_SIZE]
            padded = self._compute_states(self.tokenizer.pad({"input_ids": [token_ids[index] for index in batch]}))
            states |= {index: row[: len(token_ids[index])] for index, row in zip(batch, padded, strict=True)}
        by_line = groupby(range(len(token_ids)), windows["overflow_to_sample_mapping"].__getitem__)
        return [torch.cat([states[index] for index in indices]) for _, indices in by_line]

    def encode_with_query(self, query: str, lines: list[str]) -> list[Tensor]:
        """Return the token states of `query` and then of each line. Every window begins with the query."""
        truncated = self.tokenizer(query, truncation=True, max_length=self.max_length // 4, return_offsets_mapping=True)
        query = query[: max(end for _, end in truncated["offset_mapping"])]
        windows = self._tokenize_windows([query], lines, is_split_into_words=True, truncation="only_second")
        states: list[Tensor] = []
        positions: list[list[int]] = [[] for _ in (query, *lines)]
        for index in range(len(windows["input_ids"])):
            sequence_ids = windows.sequence_ids(index)
            owners = zip(sequence_ids, windows.word_ids(index), strict=True)
            for position, (sequence_id, line) in enumerate(owners, sum(map(len, states))):
                if sequence_id is not None:
                    positions[sequence_id + line].append(position)
            batch = {key: [windows[key][index]] for key in self.tokenizer.model_input_names}
            states += self._compute_states(batch, global_token_count=1 + sequence_ids.count(0))
        # A text without tokens, such as an empty line, takes the first window's first token.
        positions = [indices or [0] for indices in positions]
        selected = torch.cat(states)[[position for indices in positions for position in indices]]
        return list(selected.split(list(map(len, positions))))

    def get_embeddings(self, texts: list[str]) -> list[Tensor]:
        """Return each text's input embeddings, which do not depend on context."""
        table = self.model.get_input_embeddings().weight
        return [table[token_ids] for token_ids in self.tokenizer(texts, verbose=False)["input_ids"]]

    def _tokenize_windows(self, *texts: list[str], **options: object) -> Any:
        length = self.max_length
        return self.tokenizer(*texts, max_length=length, stride=length // 8, return_overflowing_tokens=True, **options)

    def _compute_states(self, batch: Mapping[str, list[list[int]]], global_token_count: int = 1) -> Tensor:
        """In a Longformer, only the first `global_token_count` tokens attend, and are attended to, at any distance."""
        inputs = {key: torch.tensor(rows, device=self.model.device) for key, rows in batch.items()}
        if self.model.config.model_type == "longformer":
            inputs["global_attention_mask"] = torch.zeros_like(inputs["input_ids"])
            inputs["global_attention_mask"][:, :global_token_count] = 1
        return self.model(**inputs).last_hidden_state
