"""The baselines that are trained on labelled pairs."""

import json
import logging
from abc import abstractmethod
from dataclasses import replace
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any, ClassVar

from tqdm import tqdm

from harness_ext.corpora import CUSTOM, RRV2, TrainingData, load_training_data
from harness_ext.errors import ArgevalError, validate_integer, validate_path
from harness_ext.metrics.documents import Answer, Document, split_into_passages
from harness_ext.metrics.problems import AM, APE
from harness_ext.models.baselines import Baseline
from harness_ext.runs.signature import hash_documents
from harness_ext.task import ArgevalTask, Request
from harness_ext.task_spec import TaskSpec
lazy from harness_ext.models.neural.system import System
lazy from harness_ext.models.neural.training import load_system
lazy from harness_ext.models.trained import load_miner

MAX_LINES = 500
"""The longest passage that the neural systems read. Their memory grows with the square of its length."""

log = logging.getLogger("lm_eval.argeval")


class SupervisedBaseline(Baseline):
    """Learns from `train` (a labelled file, a corpus or `rrv2-train`), or else from the split of the exemplars."""

    ARGUMENTS: ClassVar = [*Baseline.ARGUMENTS, "train"]

    def __init__(self, train: str | None = None, **others: Any) -> None:
        super().__init__(**others)
        self._train = None if train is None else validate_path("train", train)
        self._data: dict[TaskSpec, TrainingData] = {}

    def get_training_data(self, spec: TaskSpec) -> TrainingData:
        if spec.problem not in (AM, APE):
            raise ArgevalError(
                f"The supervised baselines answer only AM and APE tasks. Run {spec.name} with another model."
            )
        if spec not in self._data:
            default = spec.options.exemplar_data or (RRV2 if spec.corpus.name == CUSTOM else spec.corpus)
            data = load_training_data(self._train or default, evaluated=spec.corpus.test())
            self._data[spec] = replace(data, pairs=[_mask_paragraphs(pair, spec) for pair in data.pairs])
        return self._data[spec]

    def get_signature(self, task: ArgevalTask) -> dict[str, object]:
        data = self.get_training_data(task.spec)
        paragraphs = {"paragraphs": "true"} if _uses_paragraphs(task.spec) else {}
        return {**paragraphs, "train": f"{data.name}@{hash_documents(data.pairs)}"}

    def get_model_info(self) -> dict[str, Any]:
        return {"trained_on": sorted(set(map(str, self._data.values())))}

    def get_answers(self, requests: list[Request]) -> list[Answer]:
        spec = requests[0].spec
        log.info("%s: the model is trained on %s.", spec.name, self.get_training_data(spec))
        documents = {id(request.doc): _mask_paragraphs(request.doc, spec) for request in requests}
        answers = dict(zip(documents, self.predict_answers(list(documents.values()), spec), strict=True))
        return [answers[id(request.doc)] for request in requests]

    @abstractmethod
    def predict_answers(self, documents: list[Document], spec: TaskSpec) -> list[Answer]:
        """Return the answer for each of a task's documents."""


class TrainedBaseline(SupervisedBaseline):
    """A small scikit-learn model."""

    def predict_answers(self, documents: list[Document], spec: TaskSpec) -> list[Answer]:
        miner = load_miner(self.get_training_data(spec))
        if spec.problem is APE:
            return [*miner.pair(documents)]
        return [*miner.tag([document["passages"][0] for document in documents])]


class NeuralBaseline(SupervisedBaseline):
    """A system from harness_ext.models.neural. torch is imported only once there is something to answer."""

    ARGUMENTS: ClassVar = [*SupervisedBaseline.ARGUMENTS, "encoder", "epochs"]
    SYSTEM: ClassVar[str]
    ENCODER: ClassVar[str]
    EPOCHS: ClassVar[int]

    def __init__(
        self, encoder: str | None = None, epochs: int | None = None, device: str | None = None, **others: Any
    ) -> None:
        super().__init__(**others)
        if not (find_spec("torch") and find_spec("transformers")):
            raise ArgevalError("This model needs torch and transformers. In argeval's directory: pip install '.[hf]'")
        self._encoder = self.ENCODER if encoder is None else validate_path("encoder", encoder)
        self._epochs = self.EPOCHS if epochs is None else validate_integer("epochs", epochs, minimum=1)
        self._requested_device = device
        self._trained: tuple[TrainingData, System] | None = None
        self._answers: dict[str, Answer] = {}

    def get_signature(self, task: ArgevalTask) -> dict[str, object]:
        return super().get_signature(task) | {"encoder": self._encoder, "epochs": self._epochs, "seed": self.seed}

    def predict_answers(self, documents: list[Document], spec: TaskSpec) -> list[Answer]:
        _validate_lengths([*self.get_training_data(spec).pairs, *spec.corpus.test()])
        system = self._load_system(self.get_training_data(spec))
        pairs = {part["id"]: pair for pair in spec.corpus.test() for part in split_into_passages([pair])}
        answers = []
        for document in tqdm(documents, f"Answering {spec.name}", unit="document"):
            # Tasks differ in how an answer is written, so a run of several repeats the same documents.
            if (key := json.dumps(document)) not in self._answers:
                self._answers[key] = (
                    system.predict_pairs(document)
                    if spec.problem is APE
                    else system.predict_tags(document["passages"][0], _mask_paragraphs(pairs[document["id"]], spec))
                )
            answers.append(self._answers[key])
        return answers

    def _load_system(self, data: TrainingData) -> System:
        if not self._trained or self._trained[0] != data:
            settings = self._encoder, self._epochs, self.seed, self._requested_device
            self._trained, self._answers = (data, load_system(resolve_name(self.SYSTEM), data, *settings)), {}
        return self._trained[1]


class MlmcBaseline(NeuralBaseline):
    """A re-implementation of MLMC (Cheng et al., 2021)."""

    SYSTEM = "harness_ext.models.neural.mlmc:Mlmc"
    ENCODER = "google-bert/bert-base-cased"
    EPOCHS = 10


class MrcApeBaseline(NeuralBaseline):
    """A re-implementation of MRC-APE (Bao et al., 2022)."""

    SYSTEM = "harness_ext.models.neural.mrc_ape:MrcApe"
    ENCODER = "allenai/longformer-base-4096"
    EPOCHS = 10

    def get_signature(self, task: ArgevalTask) -> dict[str, object]:
        return super().get_signature(task) | {"global_attention": "query"}


def _validate_lengths(pairs: list[Document]) -> None:
    for pair in pairs:
        if (lines := max(len(passage["lines"]) for passage in pair["passages"])) > MAX_LINES:
            raise ArgevalError(
                f"{pair['id']} has a passage of {lines:,} sentences, and this model reads at most {MAX_LINES}. "
                "Split it, or use baseline-trained."
            )


def _uses_paragraphs(spec: TaskSpec) -> bool:
    """These models use paragraph breaks, whatever the prompt shows, unless the option `paragraphs` is set to false."""
    return bool(spec.given_options.get("paragraphs", True))


def _mask_paragraphs(document: Document, spec: TaskSpec) -> Document:
    if _uses_paragraphs(spec):
        return document
    return {**document, "passages": [{**passage, "paragraphs": []} for passage in document["passages"]]}
