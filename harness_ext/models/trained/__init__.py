"""The model behind `baseline-trained`: trained by scikit-learn on first use, cached, and run by NumPy alone."""

import io
import json
import sys
import zlib
from contextlib import suppress
from importlib.metadata import version

import msgspec
import numpy as np

from harness_ext.corpora import TrainingData, load_training_data
from harness_ext.corpora.corpus import Corpus
from harness_ext.files import get_cache_directory, hash_texts, write_file
from harness_ext.metrics.documents import Document
from harness_ext.models.trained.miner import Miner, limit_threads
from harness_ext.models.trained.text import Array
lazy from harness_ext.models.trained.training import train_miner

__all__ = ["Miner", "limit_threads", "load_miner"]

MODEL_VERSION = 1
"""Part of the cache key. Raise it when the features or the training change."""


def load_miner(corpus: Corpus | TrainingData) -> Miner:
    """Return the trained model, from the cache if it is there.

    Args:
        corpus: The model learns from this corpus's dev split, or from this result of `load_training_data`.
    """
    data = corpus if isinstance(corpus, TrainingData) else load_training_data(corpus, evaluated=[])
    path = get_cache_directory("trained") / f"{_get_cache_key(data.pairs)}.msgpack.zlib"
    with suppress(OSError, zlib.error):  # zlib's checksum catches damage
        return msgspec.msgpack.decode(zlib.decompress(path.read_bytes()), type=Miner, dec_hook=_decode_array)

    print(f"Training baseline-trained on {data}. Later runs load it from the cache.", file=sys.stderr)

    miner = train_miner(data.pairs)
    write_file(path, zlib.compress(msgspec.msgpack.encode(miner, enc_hook=_encode_array)))
    return miner


def _get_cache_key(documents: list[Document]) -> str:
    return hash_texts(json.dumps(documents), str(MODEL_VERSION), *map(version, ["scikit-learn", "numpy", "scipy"]))


def _encode_array(array: Array) -> bytes:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


def _decode_array(_: type, content: bytes) -> object:
    return np.load(io.BytesIO(content), allow_pickle=False)
