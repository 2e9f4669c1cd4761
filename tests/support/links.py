"""Scoring the links of `argeval mine` against a labelled corpus, whose passages it gets as plain text."""

import json
import tempfile
from collections import Counter
from itertools import accumulate
from pathlib import Path

from harness_ext.commands.mine import align_with_miner, read_input
from harness_ext.metrics.documents import get_spans


def join_lines(passage):
    """Return the text of `passage`, with one character between two lines: a line break or a space."""
    breaks = set(passage["paragraphs"])
    return "".join(("\n" if line in breaks else " ") + text for line, text in enumerate(passage["lines"]))[1:]


def count_links(documents, miner):
    """Return the counts "correct" and "total" of each measure. Two links match if both their ends overlap."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "pairs.json")
        path.write_text(
            json.dumps([{part["role"]: join_lines(part) for part in document["passages"]} for document in documents])
        )
        pairs = align_with_miner(read_input(path).threads, miner)
    counts = Counter()

    def add_outcome(measure, is_correct):
        counts.update({(measure, "total"): 1, (measure, "correct"): int(is_correct)})

    for document, pair in zip(documents, pairs, strict=True):
        gold = [tuple(map(get_gold_range, document["passages"], link, strict=True)) for link in document["pairs"]]
        found = [(get_range(pair.review, link.review), get_range(pair.reply, link.reply)) for link in pair.pairs]
        for link, ranges in zip(pair.pairs, found, strict=True):
            is_correct = any(all(map(is_overlapping, ranges, other, strict=True)) for other in gold)
            add_outcome("precision", is_correct)
            certainty = "" if link.probability is None else " >= 0.9" if link.probability >= 0.9 else " < 0.9"
            add_outcome(f"precision, {link.source}{certainty}", is_correct)
        for ranges in gold:
            add_outcome("recall", any(all(map(is_overlapping, ranges, other, strict=True)) for other in found))
        points = [get_range(pair.review, lines) for lines in get_spans(pair.review.get_tags())]
        for lines in get_spans(document["passages"][0]["tags"]):
            point = get_gold_range(document["passages"][0], lines)
            add_outcome("gold points found", any(is_overlapping(point, other) for other in points))
            if point not in [review for review, _ in gold]:
                add_outcome("unpaired gold points with a link", any(is_overlapping(point, other) for other, _ in found))
    return counts


def get_range(passage, lines):
    return passage.sentences[lines[0]].start, passage.sentences[lines[-1]].end


def get_gold_range(passage, lines):
    text = join_lines(passage)
    starts = list(accumulate((len(line) + 1 for line in passage["lines"]), initial=len(text.lstrip()) - len(text)))
    return starts[lines[0]], starts[lines[-1] + 1] - 1


def is_overlapping(first, second):
    return first[0] < second[1] and second[0] < first[1]
