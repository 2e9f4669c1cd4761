import re

import pytest
lazy import torch
lazy import transformers

from harness_ext.corpora.sample import SAMPLE

MAX_LENGTH = 64


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """Directories with tiny untrained encoders of three families. Any sample passage exceeds their length."""
    text = " ".join(
        line for pair in SAMPLE.dev() + SAMPLE.test() for part in pair["passages"] for line in part["lines"]
    )
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(re.findall(r"\w+|\S", text.lower())))]
    tokenizer = transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)})
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"vocab_size": len(words), "max_position_embeddings": MAX_LENGTH + 2, "pad_token_id": 0}
    special_tokens = {"bos_token_id": 2, "eos_token_id": 3, "cls_token_id": 2, "sep_token_id": 3}
    directories = {}
    for family, settings in {"bert": {}, "longformer": {"attention_window": 16}, "modernbert": special_tokens}.items():
        torch.manual_seed(0)
        directories[family] = directory = str(tmp_path_factory.mktemp(family))
        transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(family, **sizes, **settings)
        ).save_pretrained(directory)
        tokenizer.save_pretrained(directory)
    return directories
