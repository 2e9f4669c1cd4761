"""Whole studies of simulated models, decided by the code that decides real ones."""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from harness_ext.analysis.findings import MAJORITY, Condition, get_contrasts, get_distinct_pairs, plan_contrasts
from harness_ext.metrics.scores import VARIANT_COUNT, WORDING_COUNT
from harness_ext.metrics.sequential import plan_interim_analyses, select_next_cells
from harness_ext.metrics.statistics import CountMatrix, estimate_difference

EXEMPLAR_COUNTS = ("0", "4", "8", "16", "max")

GPT_4 = {
    "am_concrete": (35.61, 50.45, 64.51, 62.22, 59.79),
    "am_indices": (35.64, 66.88, 70.63, 64.57, 55.38),
    "am_indices_plain": (40.64, 50.12, 49.25, 47.20, 41.33),
    "am_bio": (35.15, 55.30, 52.25, 51.39, 47.93),
    "am_concrete_cot": (35.61, 37.60, 38.55, 37.71, None),
    "am_indices_cot": (47.38, 66.84, 67.54, 67.68, None),
    "am_indices_plain_cot": (41.30, 67.01, 68.57, 69.34, None),
    "am_bio_cot": (42.18, 64.50, 65.25, 65.43, None),
    "am_amr_text": (35.65, 47.13, None, None, 46.85),
    "am_amr": (35.62, 45.27, None, None, 47.98),
    "ape_concrete": (19.78, 53.84, 51.19, None, 31.32),
    "ape_indices": (1.92, 49.85, None, None, 21.40),
    "ape_indices_plain": (0.50, 8.97, None, None, 10.89),
    "ape_matrix": (2.71, 9.88, None, None, 2.30),
}
"""The means in the notebook of de Wynter and Yuan, for each of `EXEMPLAR_COUNTS`. None where they have no run."""


class Noise(NamedTuple):
    """Standard deviations in log-odds. The `own` parts differ between cells, and the first two are shared."""

    submission: float
    document: float
    own_submission: float
    own_document: float
    trial: float


NOISE = {"am": Noise(0.25, 0.5, 0.15, 0.45, 0.3), "ape": Noise(0.4, 0.7, 0.25, 0.75, 0.55)}
PRESET_PAIRS = get_distinct_pairs(
    plan_contrasts([Condition(setting, count) for setting in GPT_4 for count in EXEMPLAR_COUNTS[:4]])
)
"""What `preset: findings` compares, with each pair's hypothesis."""
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)


@dataclass(frozen=True)
class CorpusShape:
    """One problem's documents, in the order in which a growing limit takes them."""

    submissions: np.ndarray
    variants: np.ndarray
    sizes: np.ndarray
    """The numbers of sentences, or of linked cells."""
    majority_counts: np.ndarray
    """The numbers of sentences in the majority class."""


def get_true_means(table):
    """Return each condition's mean from 0 to 1. A missing mean is interpolated."""
    means = {}
    for setting, row in table.items():
        known = [index for index, mean in enumerate(row) if mean is not None]
        filled = np.interp(range(len(row)), known, [row[index] for index in known])
        means |= {Condition(setting, count): mean / 100 for count, mean in zip(EXEMPLAR_COUNTS, filled, strict=True)}
    return means


def get_problem_name(condition):
    return condition.setting.partition("_")[0]


def _compute_expected_score(log_odds, std):
    return expit(np.add.outer(log_odds, std * _NODES)) @ _WEIGHTS / _WEIGHTS.sum()


@cache
def _solve_log_odds(mean, std):
    return brentq(lambda log_odds: _compute_expected_score(log_odds, std) - mean, -20, 20)


class SimulatedStudy:
    """One draw of a model's answers. `variant_std` and `wording_std` are the prompts' effects in log-odds."""

    def __init__(self, rng, shapes, means, variant_std=0.0, wording_std=0.0):
        self._rng, self._shapes, self._means, self._variant_std = rng, shapes, means, variant_std
        self._wording_effects = {setting: rng.normal(0, wording_std, WORDING_COUNT) for setting, _ in means}
        self._difficulty = {problem: self._draw_effects(problem, *NOISE[problem][:2]) for problem in shapes}
        self._get_ability = cache(self._draw_ability)
        self.get_matrix = cache(self._draw_matrix)

    def is_wrong(self, pair, result, any_wording=False):
        """Return whether a conclusive `result` bears on its hypothesis otherwise than the true difference does."""
        truth = self._get_true_score(pair[0], any_wording) - self._get_true_score(pair[1], any_wording)
        true_bearing = replace(result, low=truth, high=truth).bearing
        if result.bearing == "no evidence":  # which claims only that the first is not worse
            return true_bearing == "against"
        return result.is_conclusive and result.bearing != true_bearing

    def run_full_grid(self, pairs):
        """Return the report's result for each pair, after every cell has had five trials on all documents."""
        counts = {condition: float(condition.exemplars.replace("max", "inf")) for condition in self._means}
        comparison_count = len(get_distinct_pairs(get_contrasts(counts)))
        return {
            pair: estimate_difference(*(self.get_matrix(cell, 5) for cell in pair), comparison_count, hypothesis)
            for pair, hypothesis in pairs.items()
        }

    def run_sequentially(self, pairs):
        """Return the result for each pair under `preset: findings`, and each cell's number of documents."""
        cells = {pair: [cell for cell in pair if cell != MAJORITY] for pair in pairs}
        sizes = {cell: len(self._shapes[get_problem_name(cell)].sizes) for own in cells.values() for cell in own}
        plans = {cell: plan_interim_analyses(size) for cell, size in sizes.items()}
        completed, maximum = dict.fromkeys(plans, 0), {cell: len(plan) for cell, plan in plans.items()}
        matrices, results, inconclusive = {MAJORITY: self.get_matrix(MAJORITY, 1)}, {}, list(pairs)
        while growing := select_next_cells([cells[pair] for pair in inconclusive], completed, maximum):
            for cell in growing:
                document_count, error_share = plans[cell][completed[cell]]
                matrix = self.get_matrix(cell, 1).select_documents(np.arange(document_count))
                matrices[cell] = replace(matrix, error_share=error_share)
                completed[cell] += 1
            for pair in (pair for pair in pairs if not set(pair).isdisjoint(growing)):
                results[pair] = estimate_difference(*map(matrices.get, pair), len(pairs), pairs[pair])
            inconclusive = [pair for pair in pairs if not results[pair].is_conclusive]
        return results, {cell: len(matrices[cell].documents) for cell in plans}

    def _get_true_score(self, condition, any_wording):
        """Return the expected score over submissions and exemplars, for these five wordings or for any."""
        if condition == MAJORITY:
            return self.get_matrix(MAJORITY, 1).score
        if any_wording:
            return self._means[condition]
        log_odds = self._get_log_odds(condition) + self._wording_effects[condition.setting]
        return _compute_expected_score(log_odds, self._get_total_std(condition)).mean()

    def _get_total_std(self, condition):
        return float(np.linalg.norm([*NOISE[get_problem_name(condition)], self._variant_std]))

    def _get_log_odds(self, condition):
        return _solve_log_odds(self._means[condition], self._get_total_std(condition))

    def _draw_effects(self, problem, submission_std, document_std):
        submissions = self._shapes[problem].submissions
        shared = self._rng.normal(0, submission_std, submissions.max() + 1)[submissions]
        return shared + self._rng.normal(0, document_std, len(submissions))

    def _draw_ability(self, condition):
        problem = get_problem_name(condition)
        prompts = self._rng.normal(0, self._variant_std, VARIANT_COUNT)
        prompts += np.resize(self._wording_effects[condition.setting], VARIANT_COUNT)
        own = self._draw_effects(problem, *NOISE[problem][2:4]) + prompts[self._shapes[problem].variants]
        return self._get_log_odds(condition) + self._difficulty[problem] + own

    def _draw_matrix(self, condition, trial_count):
        """Draw one trial under `vary`, or the full grid's five, which are tested as if they had one prompt."""
        problem = "am" if condition == MAJORITY else get_problem_name(condition)
        shape = self._shapes[problem]
        sizes = np.repeat(shape.sizes[:, None], trial_count, axis=1)
        if condition == MAJORITY:
            correct = np.broadcast_to(shape.majority_counts[:, None], sizes.shape)
        else:
            noise = self._rng.normal(0, NOISE[problem].trial, sizes.shape)
            correct = self._rng.binomial(sizes, expit(self._get_ability(condition)[:, None] + noise))
        wrong = (sizes - correct) * (1 if problem == "am" else self._rng.gamma(4, 1 / 4, sizes.shape))
        counts = np.stack([correct, correct + wrong, sizes], axis=-1)[:, :, None].astype(float)
        variants = shape.variants if trial_count == 1 else None
        return CountMatrix(np.arange(len(sizes)), shape.submissions, counts, variants)
