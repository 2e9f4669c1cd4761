"""Parsing sentences in batches, with amrlib itself or with CTranslate2 in float32 or int8."""

import logging
import random
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ctranslate2
import torch
from amrlib.models.model_factory import load_inference_model
from amrlib.models.parse_xfm.penman_serializer import PenmanDeSerializer
from ctranslate2.converters import TransformersConverter
from filelock import FileLock, Timeout
from joblib import Parallel, delayed
from tqdm import tqdm
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from harness_ext.amr import store
from harness_ext.amr.directories import Meta, read_meta
from harness_ext.amr.store import AmrParser, Engine, Graphs, normalize_graph
from harness_ext.errors import ArgevalError
from harness_ext.files import get_cache_directory, hash_texts

# amrlib and penman log every flaw that they repair in a graph, which is noise: argeval counts the failures instead.
logging.getLogger("amrlib.models.parse_xfm").setLevel(logging.CRITICAL)
logging.getLogger("penman").setLevel(logging.ERROR)

BATCH_SIZE = 12

logger = logging.getLogger(__name__)


def select_default_engine() -> Engine:
    """`float32` where it was measured to match amrlib's graphs (on a CPU), else `amrlib`."""
    return "amrlib" if torch.cuda.is_available() else "float32"


class Seq2SeqConfig:
    """The tokenizer and limits of a Hugging Face model, found as amrlib finds them."""

    def __init__(self, directory: Path, meta: Meta) -> None:
        config = AutoConfig.from_pretrained(directory)
        tasks = getattr(config, "task_specific_params", None) or {}
        settings = tasks.get("translation_amr_to_text") if "parse_amr" not in tasks else tasks["parse_amr"]
        if settings is None:
            raise ValueError("config.json has no task_specific_params.parse_amr")
        self.max_input: int = settings["max_in_len"]
        self.max_output: int = settings["max_out_len"]
        self.tokenizer_name = str(
            directory
            if (directory / "tokenizer_config.json").is_file()
            else (settings | meta.kwargs).get("tok_name_or_path", settings["model_name_or_path"])
        )
        self.tokenizer = AutoTokenizer.from_pretrained(self.tokenizer_name)
        # For a directory without a tokenizer, transformers makes up a nearly empty one.
        if len(self.tokenizer) < config.vocab_size / 2:
            raise ValueError(
                f"the tokenizer in {self.tokenizer_name} has {len(self.tokenizer)} tokens "
                f"and the model {config.vocab_size}"
            )

    def tokenize(self, sentence: str) -> list[str]:
        return list(self.tokenizer.convert_ids_to_tokens(self.tokenizer.encode(sentence, verbose=False)))

    def detokenize(self, tokens: list[str]) -> str:
        return str(self.tokenizer.decode(self.tokenizer.convert_tokens_to_ids(tokens), skip_special_tokens=True))


class Model:
    """A loaded parser."""

    def __init__(self, directory: Path, parser: AmrParser) -> None:
        meta = read_meta(directory)
        try:
            self._config = Seq2SeqConfig(directory, meta)
            load = _load_amrlib if parser.engine == "amrlib" else _load_ctranslate2
            self._parse = load(directory, parser, self._config)
        except ArgevalError:
            raise
        except Exception as error:  # four libraries read these files, each with exceptions of its own
            raise ArgevalError(
                f"Cannot load the AMR parser in {directory} ({type(error).__name__}: {error}). "
                "Check that the directory is complete, and that its tokenizer is in it or can be downloaded."
            ) from error

    def exceeds_input_limit(self, sentence: str) -> bool:
        return len(self._config.tokenize(sentence)) > self._config.max_input

    def parse_sentences(self, sentences: list[str]) -> list[str | None]:
        return [normalize_graph(graph) for graph in self._parse(sentences)] if sentences else []


_Parse = Callable[[list[str]], Iterable[str | None]]


def _load_amrlib(directory: Path, parser: AmrParser, config: Seq2SeqConfig) -> _Parse:
    inference = load_inference_model(str(directory), num_beams=parser.beams, tok_name_or_path=config.tokenizer_name)
    # Graphs repeat n-grams. amrlib lifts the ban in the model's config, which transformers 5 ignores.
    inference.model.generation_config.no_repeat_ngram_size = 0
    return lambda sentences: inference.parse_sents(sentences, add_metadata=False)


def _load_ctranslate2(directory: Path, parser: AmrParser, config: Seq2SeqConfig) -> _Parse:
    translator = ctranslate2.Translator(
        str(_convert_model(directory, parser, config.tokenizer)), device="auto", intra_threads=torch.get_num_threads()
    )
    saved = "generation_config.json" if (directory / "generation_config.json").is_file() else "config.json"
    generation = GenerationConfig.from_pretrained(directory, saved)
    forced = [] if generation.forced_bos_token_id is None else [generation.forced_bos_token_id]

    def parse_sentences(sentences: list[str]) -> list[str | None]:
        results = translator.translate_batch(
            [config.tokenize(sentence) for sentence in sentences],
            [config.tokenizer.convert_ids_to_tokens(forced)] * len(sentences) if forced else None,
            beam_size=parser.beams,
            num_hypotheses=parser.beams,
            length_penalty=1.0 if generation.length_penalty is None else generation.length_penalty,
            max_input_length=0,
            # transformers counts the decoder's start token in both lengths.
            min_decoding_length=max((generation.min_length or 0) - 1, 0),
            max_decoding_length=config.max_output - 1,
        )
        return [_get_first_graph(map(config.detokenize, result.hypotheses)) for result in results]

    return parse_sentences


def _get_first_graph(beams: Iterable[str]) -> str | None:
    """As in amrlib, the best beam that can be read as a graph."""
    return next(filter(None, (PenmanDeSerializer(beam).get_graph_string() for beam in beams)), None)


def _convert_model(directory: Path, parser: AmrParser, tokenizer: Any) -> Path:
    """The model in CTranslate2's format, converted once."""

    class Converter(TransformersConverter):
        def load_tokenizer(self, *_: Any, **__: Any) -> Any:
            return tokenizer  # amrlib's directories come without one

        def load_model(self, *arguments: Any, **options: Any) -> Any:
            model = super().load_model(*arguments, **options)
            # The BART converter reads this setting, which only older configs have.
            model.config.normalize_before = getattr(model.config, "normalize_before", False)
            return model

    target = get_cache_directory("amr", "converted") / f"{parser.fingerprint}-{parser.engine}-{ctranslate2.__version__}"
    with FileLock(f"{target}.lock"):
        if not target.is_dir():
            with TemporaryDirectory(dir=target.parent) as temporary:
                converted = Converter(str(directory)).convert(f"{temporary}/model", quantization=parser.engine)
                Path(converted).rename(target)
    return target


_load_model = lru_cache(maxsize=1)(Model)  # once per process


def parse_missing(sentences: list[str], directory: Path, parser: AmrParser, jobs: int, shard: tuple[int, int]) -> None:
    """Put every sentence's graph in the store. A kill loses only the batches under way."""
    with _lock_shard(parser, shard):
        done = store.load_graphs(parser, sentences)
        batches = _make_batches([sentence for sentence in sentences if sentence not in done])
        if not batches:
            return
        with tqdm(
            desc="Parsing AMR", total=len(sentences), initial=len(done), unit="sentence", smoothing=0
        ) as progress:
            for graphs, too_long in _parse_batches(batches, directory, parser, jobs):
                store.save_graphs(parser, graphs)
                progress.update(len(graphs))
                for sentence in too_long:
                    logger.warning("Too long for the AMR parser, so counted as failed: %.60s…", sentence)


def _make_batches(sentences: list[str]) -> list[list[str]]:
    """Batch sentences of similar length to save padding, and shuffle the batches so the time estimate is unbiased."""
    ordered = sorted(sentences, key=len)
    batches = [ordered[start : start + BATCH_SIZE] for start in range(0, len(ordered), BATCH_SIZE)]
    random.Random(0).shuffle(batches)
    return batches


def _parse_batches(
    batches: list[list[str]], directory: Path, parser: AmrParser, jobs: int
) -> Iterator[tuple[Graphs, list[str]]]:
    workers = Parallel(min(jobs, len(batches)), return_as="generator_unordered", batch_size=1)
    try:
        yield from workers(delayed(_parse_batch)(batch, directory, parser) for batch in batches)
    except BrokenExecutor as error:
        raise ArgevalError(
            "A parsing process was killed, most likely for lack of memory. "
            "Run again with fewer --jobs; the graphs made so far are kept."
        ) from error
    finally:
        _load_model.cache_clear()  # the model under evaluation needs the memory


def _parse_batch(batch: list[str], directory: Path, parser: AmrParser) -> tuple[Graphs, list[str]]:
    """The batch's graphs, and the sentences that have none because the parser would see only their start."""
    model = _load_model(directory, parser)
    too_long = [sentence for sentence in batch if model.exceeds_input_limit(sentence)]
    fitting = [sentence for sentence in batch if sentence not in too_long]
    return dict.fromkeys(too_long) | dict(zip(fitting, model.parse_sentences(fitting), strict=True)), too_long


@contextmanager
def _lock_shard(parser: AmrParser, shard: tuple[int, int]) -> Iterator[None]:
    """Wait for any other run with this parser and shard, rather than repeat its work."""
    lock = FileLock(get_cache_directory("amr", "locks") / hash_texts(str(parser), str(shard)))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        logger.warning("Waiting for another process that is parsing with %s.", parser)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
