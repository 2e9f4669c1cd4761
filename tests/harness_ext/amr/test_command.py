import pytest

from harness_ext.amr import get_sentences, import_graphs, with_graphs
from harness_ext.cli import main
from harness_ext.corpora import load_corpus
from support.tiny_amr_parser import GRAPHS


def amr(*arguments):
    return main(["amr", *map(str, arguments)])


@pytest.fixture
def own_corpus(tmp_path):
    roles = ["Review"] * 3 + ["Reply"] * 3
    path = tmp_path / "own.txt"
    path.write_text("".join(f"{line}\tO\tO\t{role}\ta\n" for line, role in zip(GRAPHS, roles, strict=True)))
    return path


def test_shards_from_two_machines_serve_a_third(tiny, own_corpus, tmp_path, monkeypatch, capsys):
    corpus = ["--corpus", own_corpus, "--exemplars", 0]
    parts = [tmp_path / "1.jsonl", tmp_path / "2.jsonl"]
    for number, part in enumerate(parts, 1):
        monkeypatch.setenv("ARGEVAL_CACHE", str(tmp_path / f"machine-{number}"))
        assert amr(*corpus, "--parser", tiny, "--shard", f"{number}/2", "--export", part) == 0
    printed = capsys.readouterr().out

    monkeypatch.setenv("ARGEVAL_CACHE", str(tmp_path / "machine-3"))
    assert amr(*corpus, "--parser", "tiny", "--import", *parts, "--export", tmp_path / "all.jsonl") == 0
    description = str(with_graphs(load_corpus("custom", str(own_corpus)).test(), parser="tiny")[1])
    assert printed.count(f"Cached 3 sentences (0 failed) from {description}\n") == 2
    assert import_graphs(tmp_path / "all.jsonl")[0] == GRAPHS


def test_only_the_asked_exemplars_are_parsed(tiny, parsed):
    assert amr("--corpus", "sample", "--exemplars", 1, "--parser", tiny, "--beams", 1) == 0
    corpus = load_corpus("sample")
    assert sorted(parsed) == sorted(set(get_sentences(corpus.test() + corpus.dev()[:1])) - {""})


def test_an_import_alone_parses_nothing(exported, capsys):
    assert amr("--import", exported) == 0
    expected = "Imported 7 sentences (1 failed) from theirs@0123456789ab,beams=4,engine=int8\n"
    assert capsys.readouterr().out == expected


def test_a_mistyped_corpus_lists_the_names(capsys):
    assert amr("--corpus", "rvv2") == 1
    assert "rrv2, sample, disapere" in capsys.readouterr().err


@pytest.mark.parametrize(("option", "value"), [("--shard", "2"), ("--exemplars", "-1")])
def test_a_malformed_option_shows_its_form(option, value, capsys):
    with pytest.raises(SystemExit):
        amr(option, value)
    assert f"{option}: expected" in capsys.readouterr().err
