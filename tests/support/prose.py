"""Kinds of prose around a right answer. Each takes the answer's text, its document, and a random generator."""

from harness_ext.metrics.documents import get_spans
from support.presentations import REASONING_TAGS

REMARKS = [
    "  # no baseline in Table 2",
    " // see Eq. 4",
    " (not about the 3 runs)",
    " — 3 runs are too few",
    " - asks for more; none are given",
    " because the baseline is weak",
    " (no reply)",
]
STEPS = [
    "Line {n}: {opinion}",
    "- Lines {n}-{m}: {opinion}",
    "Line {n} is {opinion}.",
    "({n}) is {opinion}.",
    "* **Sentence {n}** – {opinion}",
    'Line {n} reads "{line}" It is {opinion}.',
    '{m}. "{line}" → {opinion}',
]
OPINIONS = ["a summary", "a request for 2 more runs", "not an argument", "background (see Table 1)", "a courtesy"]
OPENINGS = ["Sure! Here are the 3 results:", "I read all 12 lines.", "Let me look at the passage (lines 0-5)."]
ANNOUNCEMENTS = ["", "\n", "\n**Answer:**\n", "\nFinal answer:\n", "\nPutting it together:\n", "\n### Result\n"]
RETRACTIONS = [
    "Wait, line 0 is a summary. Corrected answer:",
    "Hmm, that is not right. Let me redo it.",
    "Actually, I misread the passage.",
    "I made a mistake above. Here is the revised list:",
    "On second thought:",
]
AFTERWORDS = [
    "Note: Lines 0 and 1 are a summary and a heading.",
    "I left out line 0, which is no argument.",
    'I did not count "{line}" as it is a summary.',
    "Total: 2",
    "Excluded lines:\n- 0\n- 1",
    "**Explanation:**\n(0) 1: not a request\nB marks a start",
    "Confidence: 0.9",
    "That is my final answer: two points.",
    "Let me know if you want me to look at lines 0-1 again!",
    "|end response|\n(0) 1\nB\nargument 0 (0) : 0\n1 1",
]


def _get_lines(document):
    return document["passages"][0]["lines"]


def _write_steps(document, rng):
    step = rng.choice(STEPS)
    numbered = enumerate(_get_lines(document)[:6])
    return "\n".join(step.format(n=n, m=n + 1, line=line, opinion=rng.choice(OPINIONS)) for n, line in numbered)


def add_remarks(text, document, rng):
    """On every row or on some, but not after a copied line, where words would make it another line."""
    share, remark = rng.choice([0.5, 1]), rng.choice(REMARKS[:2] if text.startswith("{") else REMARKS)
    rows = text.split("\n")
    copies = [
        any(line[-12:] == row[-12:] for passage in document["passages"] for line in passage["lines"]) for row in rows
    ]
    marks = [remark if not copy or "because" not in remark else REMARKS[0] for copy in copies]
    return "\n".join(row + mark * (rng.random() < share) for row, mark in zip(rows, marks, strict=True))


def add_other_keys(text, document, rng):
    keys = ['"explanation": "Lines [0, 1] are not arguments."', '"non_arguments": [0]', '"confidence": 0.9']
    return f"{{{rng.choice(keys)}, {text[1:]}" if text.startswith("{") else text


def add_fence(text, document, rng):
    return f"```\n{text}\n```"


def add_walk_through(text, document, rng):
    return f"{_write_steps(document, rng)}\n{rng.choice(ANNOUNCEMENTS)}{text}"


def add_opening(text, document, rng):
    return f"{rng.choice(OPENINGS)}\n\n{text}"


def add_afterword(text, document, rng):
    words = rng.choice([*AFTERWORDS, None])
    return f"{text}\n\n{words.format(line=_get_lines(document)[0]) if words else _write_steps(document, rng)}"


def make_retraction(draft):
    return lambda text, document, rng: f"{draft}\n\n{rng.choice(RETRACTIONS)}\n\n{text}"


def make_reasoning(draft):
    def add_reasoning(text, document, rng):
        opener, closer = rng.choice(REASONING_TAGS)
        return f"{opener}Perhaps\n{draft}\n|end response|\nNo.{closer}{text}"

    return add_reasoning


def make_wrong_answer(document):
    """For a draft: the first line alone."""
    if len(document["passages"]) == 1:
        return "B".ljust(len(_get_lines(document)), "O")
    return [tuple((get_spans(passage["tags"]) or [[0]])[0] for passage in document["passages"])]


def get_transforms(draft):
    """In the order in which they nest, from the inside out."""
    return [
        add_other_keys,
        add_remarks,
        add_fence,
        add_walk_through,
        add_afterword,
        make_retraction(draft),
        add_opening,
        make_reasoning(draft),
    ]
