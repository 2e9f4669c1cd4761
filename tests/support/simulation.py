"""Simulated models whose true scores are known, on documents shaped like RRv2 test's."""

import numpy as np
from scipy.special import expit

from harness_ext.metrics.scores import VARIANT_COUNT, WORDING_COUNT
from harness_ext.metrics.statistics import ALPHA, CountMatrix, compute_welch_test, estimate_difference


def make_matrix(correct, sizes, variants=None):
    """Return a matrix with a submission for each document, whose F1 is the share of `correct` items in each trial."""
    counts = np.stack(np.broadcast_arrays(correct, sizes[:, None], sizes[:, None]), axis=-1)[:, :, None]
    return CountMatrix(np.arange(len(sizes)), np.arange(len(sizes)), counts.astype(float), variants)


def simulate_systems(rng, submission_count, shifts=(0, 0), own_std=0.3, variant_std=0.0, wording_std=0.0, vary=False):
    """Yield a system for each of `shifts`. Each is better on some submissions than on others, as real models are.

    `own_std` is in log-odds, and `shifts` and the other deviations are in accuracy. A submission has about 180
    sentences. Without `vary`, all documents have one prompt.
    """
    sizes = np.ceil(rng.lognormal(5.1, 0.45, submission_count)).astype(int)
    difficulty = rng.normal(0.7, 0.4, submission_count)
    variants = np.arange(submission_count) % VARIANT_COUNT * vary
    for shift in shifts:
        prompts = rng.normal(0, variant_std, VARIANT_COUNT)
        prompts += np.resize(rng.normal(0, wording_std, WORDING_COUNT), VARIANT_COUNT)
        accuracy = expit(difficulty + rng.normal(0, own_std, submission_count)) + prompts[variants] + shift
        correct = rng.binomial(sizes[:, None], accuracy.clip(0, 1)[:, None], (submission_count, 5))
        yield make_matrix(correct, sizes, variants if vary else None)


def measure_rejection_rates(submission_count, experiment_count=2000, **effects):
    """Return how often the paired test, and Welch's test on one trial, find two simulated systems different."""
    rng, paired, welch = np.random.default_rng(0), 0, 0
    for _ in range(experiment_count):
        first, second = simulate_systems(rng, submission_count, **effects)
        paired += estimate_difference(first, second).p < ALPHA
        (first_correct, item_count, _), (second_correct, _, _) = first.totals[0, 0], second.totals[0, 0]
        welch += compute_welch_test(item_count - first_correct, item_count - second_correct, item_count)[1] < ALPHA
    return paired / experiment_count, welch / experiment_count
