import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from harness_ext.amr import prepare
from support.tiny_amr_parser import GRAPHS, MAX_SENTENCE_TOKENS

MANY = [f"We added baseline {number}." for number in range(30)]


def test_a_killed_run_resumes_after_its_last_batch(tiny, parsed):
    script = f"""
import os
from harness_ext.amr import prepare, store

save = store.save_graphs
store.save_graphs = lambda *batch: (save(*batch), os._exit(9))
prepare({MANY[:24]!r}, parser={str(tiny)!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    graphs, _ = prepare(MANY[:24], parser=str(tiny))
    assert (len(parsed), len(graphs)) == (12, 24)


def test_simultaneous_runs_do_not_repeat_work(tiny, parsed):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: prepare(MANY, parser=str(tiny)), range(2))
    assert first == second
    assert sorted(parsed) == sorted(MANY)


def test_jobs_parse_in_other_processes(tiny, parsed):
    graphs, _ = prepare([*MANY, *GRAPHS], parser=str(tiny), jobs=2)
    assert parsed == []
    assert graphs.keys() == {*MANY, *GRAPHS}
    assert graphs.items() >= GRAPHS.items()


def test_a_sentence_that_would_be_clipped_fails_aloud(tiny, caplog):
    endless = "The proof is wrong. " * MAX_SENTENCE_TOKENS
    assert prepare([endless], parser=str(tiny))[0] == {endless: None}
    assert "Too long for the AMR parser" in caplog.text


def test_progress_is_shown_only_when_there_is_work(tiny, capsys):
    prepare(MANY, parser=str(tiny))
    assert "30/30" in capsys.readouterr().err
    prepare(MANY, parser=str(tiny))
    assert capsys.readouterr().err == ""
