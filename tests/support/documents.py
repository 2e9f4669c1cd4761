"""Small documents, and seeded strategies for random ones."""

from hypothesis import strategies as st

from harness_ext.metrics.documents import get_spans
from harness_ext.metrics.problems import AM, APE


def passage(lines, tags=None, role="review"):
    tags = tags or "O" * len(lines)
    return {"role": role, "lines": list(lines), "tags": tags, "paragraphs": [], "arguments": get_spans(tags)}


def document(*passages, pairs=(), name="test-0", submission="s"):
    return {"id": name, "submission": submission, "passages": list(passages), "pairs": list(pairs)}


def tag_strings(length):
    return st.text("BIO", min_size=length, max_size=length)


@st.composite
def passages(draw, role="review"):
    """Distinct lines that look like the things that parsers look for."""
    pieces = ["1.", "(2)", "-", "B", "I", "O", "line 3", "argument 0", "none", '"so"', "{{ x }}", ":", "é", "0 1", "|"]
    length = draw(st.integers(1, 12))
    affixes = st.lists(st.sampled_from(pieces), max_size=2)
    lines = [" ".join([*draw(affixes), f"claim{role}{i} holds", *draw(affixes)]) for i in range(length)]
    return passage(lines, draw(tag_strings(length)), role)


@st.composite
def pair_documents(draw):
    review, reply = draw(passages()), draw(passages("reply"))
    possible = [(argument, rebuttal) for argument in review["arguments"] for rebuttal in reply["arguments"]]
    return document(review, reply, pairs=[pair for pair in possible if draw(st.booleans())])


am_documents = passages().map(document)


def score_answers(documents, answers):
    problem = AM if len(documents[0]["passages"]) == 1 else APE
    return problem.compute_scores(list(map(problem.get_gold_answer, documents)), answers)
