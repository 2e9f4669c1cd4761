"""What some tasks show besides text: AMR graphs, or arguments that are already identified."""

from functools import cached_property
from pathlib import Path
from typing import Any

from harness_ext.errors import ArgevalError
from harness_ext.files import hash_texts
from harness_ext.metrics.documents import Document, Passage, Tags, get_spans
from harness_ext.task_config import TaskOptions
lazy from harness_ext.amr import with_graphs
lazy from harness_ext.runs.finding import read_am_answers

GRAPH_SIZE_RATIO = 5
"""In the Little Prince corpus, a graph has 4.7 times its sentence's tokens."""


class Inputs:
    """Adds a task's extra inputs to documents. This base class adds none."""

    OPTIONS: tuple[str, ...] = ()
    """The task options that the class reads."""

    def __init__(self, options: TaskOptions) -> None:
        self.options = options

    def prepare(self, documents: list[Document]) -> list[Document]:
        """Return evaluated documents or exemplars with the extra inputs added."""
        return documents

    def add_placeholders(self, documents: list[Document]) -> list[Document]:
        """Like `prepare`, but with a placeholder of similar size for any input that is expensive to compute."""
        return self.prepare(documents)

    def get_trial_documents(self, document: Document, trial_count: int) -> list[Document]:
        """Return `document` as each trial shows it, with at least the inputs that parsers read."""
        return [document] * trial_count

    def get_signature(self, documents: list[Document]) -> dict[str, str]:
        """Return the signature's fields for the inputs of `documents`."""
        return {}

    def get_metadata(self, documents: list[Document]) -> dict[str, Any]:
        """Return what the results record about the prepared `documents`."""
        return {}


class AmrInputs(Inputs):
    OPTIONS = ("amr_parser", "amr_engine", "amr_beams")

    def __init__(self, options: TaskOptions) -> None:
        super().__init__(options)
        settings = {name.removeprefix("amr_"): getattr(options, name) for name in self.OPTIONS}
        self._settings = {name: value for name, value in settings.items() if value is not None}

    def prepare(self, documents: list[Document]) -> list[Document]:
        try:
            prepared, parser = with_graphs(documents, **self._settings)
        except ArgevalError as error:
            raise ArgevalError(f"{error} The text-only tasks, `--tasks rrv2_text`, need no graphs.") from error
        self._settings["engine"] = parser.engine  # the cache may have chosen it, and exemplars need the same one
        return prepared

    def add_placeholders(self, documents: list[Document]) -> list[Document]:
        def add_graphs(passage: Passage) -> Passage:
            graphs = [" ".join([line] * GRAPH_SIZE_RATIO) if line else None for line in passage["lines"]]
            return {**passage, "graphs": graphs}

        return [{**document, "passages": list(map(add_graphs, document["passages"]))} for document in documents]

    def get_signature(self, documents: list[Document]) -> dict[str, str]:
        try:
            return {"amr": str(with_graphs([], **self._settings)[1])}
        except ArgevalError:
            self.prepare(documents)  # raises the error with the number of missing graphs
            raise

    def get_metadata(self, documents: list[Document]) -> dict[str, Any]:
        passages = [passage for document in documents for passage in document["passages"]]
        graphs = [graph for side in passages for line, graph in zip(side["lines"], side["graphs"], strict=True) if line]
        parser = self.get_signature(documents)["amr"]
        return {"amr_parser": parser, "amr_sentences": len(graphs), "amr_failures": graphs.count(None)}


class GoldArguments(Inputs):
    def prepare(self, documents: list[Document]) -> list[Document]:
        return [_add_arguments(pair, [passage["tags"] for passage in pair["passages"]]) for pair in documents]

    def get_trial_documents(self, document: Document, trial_count: int) -> list[Document]:
        return self.prepare([document]) * trial_count


class PredictedArguments(GoldArguments):
    """Each trial shows the arguments from the same trial of an AM run. Exemplars keep their gold arguments."""

    OPTIONS = ("am_run",)

    def __init__(self, options: TaskOptions) -> None:
        super().__init__(options)
        if options.am_run is None:
            raise ArgevalError(
                "Two-stage pairing needs a finished AM run with --log_samples. "
                """Name its directory or its samples file: --metadata '{"am_run": "PATH"}'."""
            )
        self._path = Path(options.am_run).expanduser()

    @cached_property
    def _answers(self) -> dict[str, tuple[list[str], list[Tags]]]:
        return read_am_answers(self._path)

    def get_trial_documents(self, document: Document, trial_count: int) -> list[Document]:
        sides = [self._get_tags(document, passage, trial_count) for passage in document["passages"]]
        return [_add_arguments(document, list(tags)) for tags in zip(*sides, strict=True)]

    def _get_tags(self, document: Document, passage: Passage, trial_count: int) -> list[Tags]:
        name, run = f"{document['id']}-{passage['role']}", f"The AM run in {self._path}"
        lines, trials = self._answers.get(name, (None, []))
        if lines != passage["lines"]:
            raise ArgevalError(f"{run} lacks {name}. It must cover both passages of each pair, in the same corpus.")
        if len(trials) < trial_count:
            raise ArgevalError(f"{run} has {len(trials)} trials, not {trial_count}. Set `trials` in --metadata.")
        return trials[:trial_count]

    def get_signature(self, documents: list[Document]) -> dict[str, str]:
        return {"am_run": hash_texts(*(" ".join([name, *tags]) for name, (_, tags) in sorted(self._answers.items())))}


def _add_arguments(document: Document, passage_tags: list[Tags]) -> Document:
    tagged = zip(document["passages"], passage_tags, strict=True)
    passages: list[Passage] = [{**passage, "arguments": get_spans(tags)} for passage, tags in tagged]
    return {**document, "passages": passages}
