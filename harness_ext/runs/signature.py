"""The signature, a string that says which scores are comparable, modelled on sacreBLEU's."""

from collections.abc import Iterable, Mapping

from harness_ext.files import hash_texts
from harness_ext.metrics.documents import Document


def hash_documents(documents: Iterable[Document]) -> str:
    """Return a digest of the documents that changes with their ids, text, labels or order."""
    parts = []
    for document in documents:
        parts += [document["id"], document["submission"], str(document["pairs"])]
        parts += [*document.get("label_names", ()), *document.get("labels", ())]
        for passage in document["passages"]:
            parts += [passage["tags"], *passage["lines"]]
    return hash_texts(*parts)


def format_signature(fields: Mapping[str, object]) -> str:
    """Return `fields` as one line.

    >>> format_signature({"version": 1, "trials": 5})
    'version:1|trials:5'
    """
    return "|".join(f"{name}:{str(value).replace('|', '/')}" for name, value in fields.items())


def parse_signature(signature: str) -> dict[str, str]:
    """Invert `format_signature`.

    >>> parse_signature("version:1|trials:5")
    {'version': '1', 'trials': '5'}
    """
    return {name: value for name, _, value in (field.partition(":") for field in signature.split("|"))}
