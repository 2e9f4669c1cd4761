import pytest

from harness_ext.commands.output.tables import PValue, Range, Score, Table
from support.latex import ONE_COLUMN, TWO_COLUMNS, compile_tables

MARKUP_TABLE = Table("t", ["a", "b"], [["[x] a_b | <i> \\ 5% $\n\x1b[0m", Score(0.5, 0.01)]])


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (Table.latex, r"{[}x{]} a\_b \textbar{} \textless{}i\textgreater{} \textbackslash{} 5\% \$  {[}0m &"),
        (Table.markdown, r"| \[x\] a_b \| \<i\> \\ 5% \$  \[0m | 50.00 ± 1.00 |"),
        (Table.csv, "a,b,b std\r\n[x] a_b | <i> \\ 5% $  [0m,50.00,1.00"),
        (Table.text, "[x] a_b | <i> \\ 5% $  [0m  50.00 ± 1.00"),
    ],
)
def test_markup_is_escaped(method, expected):
    assert expected in method(MARKUP_TABLE)


def test_a_formula_is_escaped_in_csv():
    assert Table("t", ["model"], [["=1+1"]]).csv().split() == ["model", "'=1+1"]


def test_a_name_that_resembles_a_number_is_unchanged():
    assert Table("t", ["model"], [["1e3"], ["4.10"]]).text().split() == ["model", "1e3", "4.10"]


def test_an_empty_table_has_its_headings():
    assert Table("t", ["a", "b"], []).text().split() == ["a", "b"]


def test_a_range_is_two_csv_columns():
    table = Table("t", ["a", "gap"], [["x", Range(-0.015, 0.25)], ["y", None]])
    assert table.csv().splitlines() == ["a,gap low,gap high", "x,-1.50,25.00", "y,,"]


def test_a_small_p_value_is_not_rounded_to_zero():
    table = Table("t", ["p"], [[PValue(2e-9)]])
    assert "< 0.001" in table.text()
    assert table.csv().split() == ["p", "2e-09"]


def test_records_may_have_different_keys():
    assert Table.from_records("t", [{"a": 1}, {"b": 2}]).rows == [[1, None], [None, 2]]


@pytest.mark.parametrize(("method", "expected"), [(Table.latex, r"\textbf{50.00}"), (Table.markdown, "**50.00**")])
def test_the_best_score_is_bold(method, expected):
    assert expected in method(Table("t", ["a"], [[Score(0.5, is_best=True)]]))


def test_latex_has_a_short_caption_and_a_label():
    source = Table("grid_am", ["a"], [["x"]], "Scope. Details.", title="Scores").latex()
    assert r"\caption[Scores]{Scores. Scope.}\label{tab:grid_am}" in source
    assert "Details." in source


@pytest.mark.parametrize(("column_count", "environment"), [(3, "table"), (12, "table*")])
def test_a_wide_table_spans_both_columns_in_one_piece(column_count, environment):
    source = Table("t", ["F1"] * column_count, [[Score(0.5)] * column_count]).latex()
    assert source.startswith(f"\\begin{{{environment}}}")
    assert source.count("\\midrule\n") == 1


@pytest.mark.slow
@pytest.mark.parametrize("preamble", [ONE_COLUMN, TWO_COLUMNS])
def test_wide_and_long_tables_fit_the_page(tmp_path, preamble):
    names = ["Org/Model-WWW-MMM-8B-Instruct-GGUF:Q4_K_M" * 2, "[1] * \\input{x} ~^<>|&%$#", "Gémma ß 模型 😀 Þ"]
    scores = [Score(1, 0.1), Range(0.1, 1), 123_456_789, 1234.5]
    rows = [[names[index % 3], f"rrv2_am_indices_plain_cot {index}", *scores] for index in range(90)]
    table = Table("t", ["Model", "Task", *["Heading of a column"] * 4], rows, names[1], title=names[1])
    assert compile_tables([table.latex(), Table("u", ["a"], []).latex()], tmp_path, preamble) == []
