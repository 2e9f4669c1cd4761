"""Simulated models behind a loopback endpoint: each gives the gold answer with a chosen error rate."""

import random
from dataclasses import dataclass, field

from harness_ext import sweep
from harness_ext.task_config import load_task_config
from harness_ext.task_spec import TaskSpec
from support.endpoint import Endpoint, make_error

REFUSAL = "I cannot help with <b>this</b> review."
UNPARSABLE_RESPONSE = "</pre></script><script>alert(1)</script> {{ seven * seven }}"
MARKUP_NAME = "=1+1 </script><img src=x onerror=alert(1)> $_x$ & 50% \\input{x} #a=b"
_EXEMPLAR_FACTORS = {0: 2.5, 4: 1.0}
_SETTING_FACTORS = {"concrete": 1.6, "bio": 1.3, "matrix": 2.5}


@dataclass
class SimulatedModel:
    name: str
    error_rate: float
    """The share of wrong lines or links, with four exemplars and numbered lines."""
    refusal_rate: float = 0
    unparsable_rate: float = 0
    code_fence_rate: float = 0
    model_args: dict = field(default_factory=dict)
    rejects_temperature: bool = False

    def run_sweep(self, tasks, exemplars, output, **options):
        with Endpoint(fault=self._get_error, edit=_mark_refusals, keeps_bodies=False) as endpoint:
            arguments = {"base_url": endpoint.url, "model": "simulated", "num_concurrent": 1} | self.model_args
            model = {"model": "openai-chat", "name": self.name, "model_args": arguments}
            for task in tasks:
                endpoint.answer = self._make_responder(task)
                outcomes = sweep(models=[model], tasks=[task], exemplars=exemplars, output=output, **options)
                assert all(outcome.run for outcome in outcomes), outcomes

    def _get_error(self, body, request):
        if self.rejects_temperature and "temperature" in body:
            return make_error(400, "Unsupported value: 'temperature'", param="temperature", code="unsupported_value")
        return None

    def _make_responder(self, task):
        spec = TaskSpec(load_task_config(task), {})
        documents = {spec.templates.render_question(document): document for document in spec.inputs.prepare(spec.test)}
        opening = "\n" + next(iter(documents)).partition("\n")[0] + "\n"
        rng = random.Random(f"{self.name} {task}")

        def get_response(prompt, index):
            if (sample := rng.random()) < self.refusal_rate + self.unparsable_rate:
                return REFUSAL if sample < self.refusal_rate else UNPARSABLE_RESPONSE
            document = documents[prompt[prompt.rindex(opening) + 1 :]]
            rate = self.error_rate * _EXEMPLAR_FACTORS.get(prompt.count(opening) - 1, 1.2)
            rate *= next((factor for name, factor in _SETTING_FACTORS.items() if name in task), 1)
            rate *= 0.85 if "_cot" in task else 1
            rate *= random.Random(f"{self.name} {document['submission']}").uniform(0.5, 1.5)
            answer = _add_errors(spec.problem.get_gold_answer(document), document, rate, rng)
            response = spec.templates.render_response(document, answer)
            return f"```\n{response}\n```" if sample > 1 - self.code_fence_rate else response

        return get_response


def _add_errors(gold, document, rate, rng):
    if isinstance(gold, str):
        return "".join(rng.choice("BIO") if rng.random() < rate else tag for tag in gold)
    line_count = len(document["passages"][1]["lines"])
    return [(review, [rng.randrange(line_count)] if rng.random() < rate else reply) for review, reply in gold]


def _mark_refusals(completion, body):
    for choice in completion["choices"]:
        if choice["message"]["content"] == REFUSAL:
            choice["message"] |= {"content": None, "refusal": REFUSAL}
