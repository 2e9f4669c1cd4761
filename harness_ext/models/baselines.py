"""Baselines that answer in each task's format, so that their responses pass through the same parsers."""

from abc import abstractmethod
from itertools import groupby
from random import Random
from typing import Any, ClassVar

from lm_eval.api.instance import Instance

from harness_ext.errors import ArgevalError, validate_integer
from harness_ext.metrics.documents import Answer
from harness_ext.models.backends import GenerativeModel, validate_model_arguments
from harness_ext.prompts import ContextWindow
from harness_ext.response import Response
from harness_ext.task import Request


class Baseline(GenerativeModel):
    ARGUMENTS: ClassVar = ["seed", "max_length"]

    def __init__(self, seed: int = 0, max_length: int | None = None, **others: Any) -> None:
        super().__init__()
        validate_model_arguments(others, known=self.ARGUMENTS)
        self.seed = validate_integer("seed", seed, minimum=0)
        self._context_length = None if max_length is None else validate_integer("max_length", max_length, minimum=1)

    def get_context_window(self, generation_kwargs: dict[str, Any] | None = None) -> ContextWindow:
        return ContextWindow(self._context_length)

    @abstractmethod
    def get_answers(self, requests: list[Request]) -> list[Answer]:
        """Return an answer for each of `requests`, which belong to one task."""

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[Response]:
        if not all(isinstance(request, Request) for request in requests):
            raise ArgevalError("A baseline answers only argeval's tasks. Run the other tasks with another model.")
        responses = []
        for spec, group in groupby(requests, lambda request: request.spec):
            task_requests = list(group)
            answers = zip((request.doc for request in task_requests), self.get_answers(task_requests), strict=True)
            for (document, answer), trials in groupby(answers):  # equal answers are rendered once
                responses += [Response(spec.templates.render_response(document, answer))] * len(list(trials))
        return responses


class OracleBaseline(Baseline):
    """Returns the gold answer, whose score is a representation's upper bound."""

    def get_answers(self, requests: list[Request]) -> list[Answer]:
        return [request.spec.problem.get_gold_answer(request.doc) for request in requests]


class MajorityBaseline(Baseline):
    """Predicts the dev split's most frequent class: one tag for every line in AM, and no link in APE."""

    def get_answers(self, requests: list[Request]) -> list[Answer]:
        spec = requests[0].spec
        predict = spec.problem.fit_majority_class(lambda: spec.dev)
        return [predict(request.doc) for request in requests]


class RandomBaseline(Baseline):
    """Draws each label uniformly at random."""

    def get_answers(self, requests: list[Request]) -> list[Answer]:
        draw_answer = requests[0].spec.problem.draw_random_answer
        return [draw_answer(r.doc, Random(f"{self.seed} {r.doc['id']} {r.idx}")) for r in requests]
