import pytest

from harness_ext.amr.store import normalize_graph


@pytest.mark.parametrize(
    ("text", "graph"),
    [
        ("# ::id 1\n# ::snt It works.\n(w / work-09\n      :ARG1 (i / it))", "(w / work-09 :ARG1 (i / it))"),
        ('(n / name :op1 "a  #1")', '(n / name :op1 "a #1")'),
        (None, None),
        ("", None),
        ("()", None),
        ("(w / work-09", None),
        ("It works.", None),
    ],
)
def test_one_line(text, graph):
    assert normalize_graph(text) == graph
