import numpy as np
import pytest

from harness_ext.metrics.sequential import plan_interim_analyses, select_next_cells
from support.studies import GPT_4, PRESET_PAIRS, CorpusShape, SimulatedStudy, get_true_means

SUBMISSIONS = np.arange(474) % 125
SHAPE = CorpusShape(SUBMISSIONS, SUBMISSIONS % 25, np.full(474, 50), np.full(474, 23))


@pytest.mark.parametrize("document_count", [1, 58, 59, 474, 948])
def test_the_analyses_grow_to_the_whole_corpus_and_spend_the_significance_level_once(document_count):
    sizes, shares = map(list, zip(*plan_interim_analyses(document_count), strict=True))
    assert sizes == sorted(set(sizes))
    assert sizes[-1] == document_count
    assert shares == sorted(shares)
    assert sum(shares) == 1


def test_no_cell_grows_for_a_comparison_whose_other_cell_cannot():
    maximum = {"a": 1, "b": 5, "c": 5, "d": 5}
    assert select_next_cells(["ab", "cd"], dict.fromkeys("abcd", 1), maximum) == ["c", "d"]


def test_studies_of_the_papers_model_reach_the_full_grids_verdicts_on_fewer_documents():
    rng, decided_by_preset = np.random.default_rng(0), []
    for _ in range(5):
        study = SimulatedStudy(rng, {"am": SHAPE, "ape": SHAPE}, get_true_means(GPT_4))
        results, sizes = study.run_sequentially(PRESET_PAIRS)
        assert [pair for pair, result in results.items() if study.is_wrong(pair, result)] == []
        assert np.mean(list(sizes.values())) < 0.8 * 474
        grid = study.run_full_grid(PRESET_PAIRS)
        decided_by_preset += [results[pair].is_conclusive for pair in grid if grid[pair].is_conclusive]
    assert np.mean(decided_by_preset) > 0.85
