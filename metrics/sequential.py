"""A group-sequential design: comparisons are tested on growing samples, and all the tests share one significance level.

This is error spending (Lan and DeMets, 1983) with the power function of Kim and DeMets (1987): once a share t of the
documents has been evaluated, t² of the significance level is spent. Each interim analysis gets only the increment,
without credit for its correlation with the earlier ones. That is valid under any dependence, and needs no history.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from math import ceil
from typing import NamedTuple

SAMPLE_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
"""The share of the documents at each analysis before the final one."""
MIN_DOCUMENTS = 30
FINAL_ERROR_SHARE = 1 - SAMPLE_SHARES[-1] ** 2


class InterimAnalysis(NamedTuple):
    documents: int
    error_share: float


def plan_interim_analyses(document_count: int) -> list[InterimAnalysis]:
    """Return the analyses of a corpus of `document_count` documents, from the smallest to the final one.

    >>> [tuple(analysis) for analysis in plan_interim_analyses(120)]
    [(30, 0.0625), (60, 0.1875), (120, 0.75)]
    """
    shares = [0.0, *(share for share in SAMPLE_SHARES if ceil(share * document_count) >= MIN_DOCUMENTS), 1.0]
    return [InterimAnalysis(ceil(share * document_count), share**2 - last**2) for last, share in pairwise(shares)]


def select_next_cells[Cell: Hashable](
    inconclusive: Sequence[Sequence[Cell]], completed: Mapping[Cell, int], maximum: Mapping[Cell, int]
) -> list[Cell]:
    """Return the cells to extend next: those with the fewest analyses that an inconclusive comparison waits for.

    Args:
        inconclusive: The cells of each inconclusive comparison.
        completed: The number of analyses that each cell has had.
        maximum: The number that it can have.

    >>> select_next_cells(["ab", "ac"], completed={"a": 2, "b": 1, "c": 2}, maximum=dict.fromkeys("abc", 5))
    ['b']
    """
    candidates: list[Cell] = []
    for cells in inconclusive:
        lagging = [cell for cell in cells if completed[cell] == min(map(completed.__getitem__, cells))]
        if all(completed[cell] < maximum[cell] for cell in lagging):
            candidates += lagging
    fewest = min(map(completed.__getitem__, candidates), default=0)
    return [cell for cell in dict.fromkeys(candidates) if completed[cell] == fewest]
