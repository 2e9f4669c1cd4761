"""The human ceiling: a baseline that answers with the labels of a corpus's other annotators."""

from random import Random

from harness_ext.errors import ArgevalError
from harness_ext.metrics.documents import Answer, Document
from harness_ext.models.baselines import Baseline
from harness_ext.task import Request
from harness_ext.task_spec import TaskSpec


class HumanBaseline(Baseline):
    """Returns an annotation other than the gold one, and is evaluated only on the documents that have one."""

    def select_documents(self, spec: TaskSpec, documents: dict[int, Document]) -> dict[int, Document]:
        annotations = spec.corpus.annotations()
        if selected := {doc_id: document for doc_id, document in documents.items() if document["id"] in annotations}:
            return selected
        raise ArgevalError(
            f"baseline-human needs a second annotation, and none of the {len(documents)} selected documents of "
            f"{spec.name} has one. Run it on the test split of a disapere_ task, without --limit."
        )

    def get_answers(self, requests: list[Request]) -> list[Answer]:
        """Rotate a document's trials through its annotations, from a random one, so that all are equally likely."""
        spec, answers = requests[0].spec, []
        for request in requests:
            versions = spec.corpus.annotations()[request.doc["id"]]
            offset = Random(f"{self.seed} {request.doc['id']}").randrange(len(versions))
            answers.append(spec.problem.get_gold_answer(versions[(offset + request.idx) % len(versions)]))
        return answers
