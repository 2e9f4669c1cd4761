import pytest

from harness_ext.amr import export_graphs, import_graphs, prepare, store
from harness_ext.errors import ArgevalError
from support.tiny_amr_parser import GRAPHS


def test_the_format_is_pinned(exported):
    assert exported.read_text("utf-8").splitlines()[:2] == [
        '{"format":"argeval-amr","version":1,"parser":'
        '{"name":"theirs","fingerprint":"0123456789ab","beams":4,"engine":"int8"},"sentences":7}',
        r'{"sentence":"Please cite Adam.","graph":'
        r'"(c / cite-01 :polite + :ARG1 (m / method :name (n / name :op1 \"Adam\")))"}',
    ]


def test_graphs_and_failures_survive_a_round_trip(exported, tmp_path):
    graphs, _ = import_graphs(exported)
    export_graphs(*prepare(graphs, parser="theirs"), tmp_path / "again.jsonl")
    assert graphs == GRAPHS | {"¿ ? ’": None}
    assert (tmp_path / "again.jsonl").read_bytes() == exported.read_bytes()


def test_a_file_saved_on_windows_reads_the_same(exported):
    expected = import_graphs(exported)
    exported.write_text(exported.read_text("utf-8") + "\n", "utf-8-sig", newline="\r\n")
    assert import_graphs(exported) == expected


def test_imported_graphs_replace_local_ones(exported):
    graphs, parser = import_graphs(exported)
    store.save_graphs(parser, {"The proof is wrong.": None})
    import_graphs(exported)
    assert store.load_graphs(parser, graphs) == graphs


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text.replace('"version":1', '"version":2'), "version is 2"),
        (lambda text: text.partition("\n")[2], "line 1: .*`format`"),
        (lambda text: text[:-5], "line 8: not valid JSON"),
        (lambda text: "\n".join(text.split("\n")[:4]), "holds 3 sentences but its header says 7"),
        (lambda text: text + text, "line 9: .*not joined"),
        (lambda text: text.replace("(w / wrong-02", "wrong-02"), "line 4: the graph is not in PENMAN"),
    ],
)
def test_a_damaged_file_is_refused_whole(exported, damage, message):
    exported.write_text(damage(exported.read_text("utf-8")), "utf-8")
    with pytest.raises(ArgevalError, match=message):
        import_graphs(exported)
    assert store.list_parsers() == []
