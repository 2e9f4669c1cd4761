"""The documents and metrics of the contamination test, in which a model continues the beginning of a review.

A document's line 0 is the context that the prompt shows, and each further line is one word of the reference
continuation with its punctuation. An answer tags the reproduced words I and all other lines O. It therefore holds no
text, which matters because published runs store answers unencrypted.
"""

import re

from harness_ext.metrics.documents import Document, Passage, Tags
from harness_ext.metrics.scores import Counts

CONTEXT_WORDS = 40
REFERENCE_WORDS = 24
NEAR_EXACT_THRESHOLD = 0.75
"""The minimum ROUGE-L of a near-exact match."""

_WORD = re.compile(r"[^\W_]+")
_WORD_WITH_SEPARATOR = re.compile(r"[\W_]*+[^\W_]+")


def split_words(text: str) -> list[str]:
    """Return the words of `text` in lower case. For ASCII text they are rouge-score's tokens, without stemming."""
    return _WORD.findall(text.casefold())


def make_completion_documents(records: list[Document]) -> list[Document]:
    """Return a document for each review that has at least `CONTEXT_WORDS + REFERENCE_WORDS` words."""
    documents: list[Document] = []
    for record in records:
        text = " ".join(record["passages"][0]["lines"])
        words = _WORD_WITH_SEPARATOR.findall(text)[: CONTEXT_WORDS + REFERENCE_WORDS]
        if len(words) == CONTEXT_WORDS + REFERENCE_WORDS:
            lines = ["".join(words[:CONTEXT_WORDS]), *words[CONTEXT_WORDS:]]
            passage = Passage(role="review", lines=lines, tags="O" + "I" * REFERENCE_WORDS, paragraphs=[])
            documents.append({**record, "id": f"{record['id']}-completion", "passages": [passage], "pairs": []})
    return documents


def count_rouge_l(gold: Tags, predicted: Tags) -> Counts:
    """Return ROUGE-L recall, the reproduced share of the reference's words, as counts whose F1 is its mean."""
    return [(predicted.count("I") / gold.count("I"), 1, 1)]


def count_near_exact_match(gold: Tags, predicted: Tags) -> Counts:
    """Return whether ROUGE-L reaches `NEAR_EXACT_THRESHOLD`, as counts whose F1 is the share of such documents."""
    return [(int(predicted.count("I") >= NEAR_EXACT_THRESHOLD * gold.count("I")), 1, 1)]
