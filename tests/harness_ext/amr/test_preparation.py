import copy
import shutil
import subprocess
import sys

import pytest

from harness_ext.amr import AmrParser, import_graphs, prepare, store, with_graphs
from harness_ext.amr.directories import PAPER_PARSER
from harness_ext.errors import ArgevalError
from support.tiny_amr_parser import GRAPHS

SENTENCES = list(GRAPHS)


def document(*lines):
    passage = {"role": "review", "lines": list(lines), "tags": "O" * len(lines), "paragraphs": []}
    return {"id": "test-0", "submission": "a", "passages": [passage], "pairs": []}


def test_every_line_keeps_its_place_and_inputs_are_untouched(exported):
    import_graphs(exported)
    documents = [document(SENTENCES[0], "", "¿ ? ’", SENTENCES[0])]
    before = copy.deepcopy(documents)
    [result], description = with_graphs(documents, parser="theirs")
    assert result["passages"][0]["graphs"] == [GRAPHS[SENTENCES[0]], None, None, GRAPHS[SENTENCES[0]]]
    assert str(description) == "theirs@0123456789ab,beams=4,engine=int8"
    assert documents == before


def test_imported_graphs_of_the_papers_parser_are_the_default_and_need_no_torch():
    store.save_graphs(AmrParser(PAPER_PARSER, "0123456789ab", 4, "amrlib"), GRAPHS)
    script = f"""
import sys
from harness_ext.amr import with_graphs
print(with_graphs([{document(*SENTENCES)!r}])[1])
assert not {{"torch", "transformers", "amrlib", "ctranslate2"}} & set(sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output == f"{PAPER_PARSER}@0123456789ab,beams=4,engine=amrlib\n"


def test_each_distinct_sentence_is_parsed_once(tiny, parsed):
    prepare(SENTENCES[:4] * 2, parser=str(tiny))
    graphs, _ = prepare([*SENTENCES, " "], parser=str(tiny))
    assert graphs == GRAPHS
    assert sorted(parsed) == sorted(SENTENCES)


@pytest.mark.parametrize("change", [{"beams": 1}, {"engine": "amrlib"}])
def test_other_settings_have_graphs_of_their_own(tiny, parsed, change):
    settings = {"parser": str(tiny), "engine": "int8"}
    assert prepare(SENTENCES, **settings)[1] != prepare(SENTENCES, **settings | change)[1]
    assert len(parsed) == 2 * len(SENTENCES)


@pytest.mark.parametrize(("done", "engine"), [(5, "amrlib"), (1, "float32")])
def test_the_engine_that_parsed_most_carries_on(tiny, monkeypatch, done, engine):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    prepare(SENTENCES[:done], parser=str(tiny), engine="amrlib")
    assert prepare(SENTENCES, parser=str(tiny))[1].engine == engine


def test_a_renamed_directory_keeps_its_graphs_and_a_changed_one_does_not(tiny, parsed, tmp_path):
    _, original = prepare(SENTENCES, parser=str(tiny))
    moved = shutil.copytree(tiny, tmp_path / "moved")
    assert prepare(SENTENCES, parser=str(moved))[1] == original
    assert len(parsed) == len(SENTENCES)
    (moved / "config.json").write_text((tiny / "config.json").read_text() + "\n")
    assert prepare(SENTENCES, parser=str(moved))[1].fingerprint != original.fingerprint
    assert len(parsed) == 2 * len(SENTENCES)


def test_shards_split_the_sentences_whatever_their_order(exported):
    import_graphs(exported)
    first, _ = prepare(SENTENCES, parser="theirs", shard=(1, 2))
    second, _ = prepare(reversed(SENTENCES), parser="theirs", shard=(2, 2))
    assert len(first) == len(second) == 3
    assert first | second == GRAPHS


def test_parsers_of_one_name_are_told_apart_by_fingerprint(exported):
    import_graphs(exported)
    store.save_graphs(AmrParser("theirs", "ffffffffffff", 4, "int8"), dict.fromkeys(SENTENCES))
    with pytest.raises(ArgevalError, match="theirs@0123456789ab, theirs@ffffffffffff"):
        prepare(SENTENCES, parser="theirs")
    assert prepare(SENTENCES, parser="theirs@0123456789ab")[0] == GRAPHS


def test_without_the_extra_nothing_is_downloaded(monkeypatch):
    monkeypatch.setitem(sys.modules, "amrlib", None)
    with pytest.raises(ArgevalError, match=r"missing for 6 .*argeval amr --import.*\.\[amr\]"):
        prepare(SENTENCES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "missing for 1 of the sentences, such as 'New.'.*that model's directory"),
        ({"beams": 2}, "made under amr_beams 4 with amr_engine int8"),
        ({"parser": "thiers"}, "neither a directory nor.*theirs@0123456789ab"),
        ({"parser": 3}, "amr_parser"),
        ({"beams": 0}, "amr_beams"),
        ({"beams": "4"}, "amr_beams"),
        ({"engine": "fast"}, "one of float32, int8, amrlib"),
        ({"jobs": 0}, "--jobs"),
        ({"shard": (0, 2)}, "no shard 0/2"),
    ],
)
def test_errors_name_the_fix(exported, options, message):
    import_graphs(exported)
    with pytest.raises(ArgevalError, match=message):
        prepare([*SENTENCES, "New."], **{"parser": "theirs"} | options)
