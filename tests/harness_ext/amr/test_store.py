from concurrent.futures import ThreadPoolExecutor

import pytest

from harness_ext.amr import AmrParser, store
from harness_ext.errors import ArgevalError
from harness_ext.files import get_cache_directory

PARSER = AmrParser("theirs", "0123456789ab", 4, "int8")


def test_simultaneous_writers_lose_nothing():
    graphs = {f"Line {number}.": f"(l / line :mod {number})" for number in range(40)}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda sentence: store.save_graphs(PARSER, {sentence: graphs[sentence]}), graphs))
    assert store.load_graphs(PARSER, [*graphs, "Never parsed."]) == graphs


def test_a_corrupt_cache_names_its_file():
    (get_cache_directory("amr") / "graphs-v1.sqlite").write_text("not a database" * 100)
    with pytest.raises(ArgevalError, match=r"graphs-v1\.sqlite is corrupt"):
        store.list_parsers()
