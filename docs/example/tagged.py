import re

from harness_ext.metrics.documents import Document, tags_of
from harness_ext.metrics.parsers import LineMatcher, Notes, parser
from harness_ext.metrics.reading import Reading


@parser
def am_tagged(text: str, document: Document) -> Reading | None:
    passage, notes = document["passages"][0], Notes()
    matcher = LineMatcher(passage, notes)
    arguments = [matcher.find_lines(part) for part in re.findall(r"(?s)<arg>(.*?)(?=</?arg>|\Z)", text)]
    return notes.reading(tags_of(filter(None, arguments), len(passage["lines"]))) if arguments else None
