from collections import Counter

import numpy as np
import pytest
from scipy import stats

from harness_ext.metrics.scores import compute_standard_error
from harness_ext.metrics.statistics import (
    MARGIN,
    PairedDifference,
    adjust_holm,
    compute_welch_test,
    estimate_difference,
    estimate_interaction,
    estimate_selection_bias,
)
from support.simulation import make_matrix, measure_rejection_rates, simulate_systems


@pytest.mark.parametrize("submission_count", [5, 20, 125])
def test_the_false_positive_rate_is_five_percent(submission_count):
    paired, welch = measure_rejection_rates(submission_count, experiment_count=600)
    assert 0.03 < paired < 0.075
    assert welch > 0.2


def test_a_real_difference_is_found():
    assert measure_rejection_rates(125, experiment_count=100, shifts=(0.045, 0))[0] > 0.95


@pytest.mark.parametrize("source", ["variant_std", "wording_std"])
def test_under_vary_the_choice_of_prompt_gives_no_false_positives(source):
    effects = {source: 0.02, "own_std": 0.1}
    assert measure_rejection_rates(125, experiment_count=400, vary=True, **effects)[0] <= 0.07
    assert measure_rejection_rates(125, experiment_count=100, **effects)[0] > 0.5


@pytest.mark.parametrize("submission_count", [10, 125, 1000])
@pytest.mark.parametrize(
    ("hypothesis", "threshold"), [("superior", MARGIN), ("superior or equivalent", -MARGIN), ("non-inferior", -MARGIN)]
)
def test_a_true_difference_at_the_margin_rarely_decides_a_hypothesis(hypothesis, threshold, submission_count):
    rng = np.random.default_rng(0)
    systems = (simulate_systems(rng, submission_count, shifts=(threshold, 0), own_std=0.1) for _ in range(150))
    bearings = Counter(estimate_difference(*pair, hypothesis=hypothesis).bearing for pair in systems)
    assert bearings["open"] >= 0.9 * 150


@pytest.mark.parametrize(
    ("hypothesis", "shift", "bearing"),
    [
        ("superior", 0.01, "against"),
        ("superior", 0.03, "for"),
        ("superior or equivalent", -0.01, "no evidence"),
        ("superior or equivalent", -0.03, "against"),
        ("non-inferior", -0.013, "for"),
        ("non-inferior", -0.027, "against"),
    ],
)
def test_a_true_difference_near_the_margin_has_one_verdict_at_every_sample_size(hypothesis, shift, bearing):
    rng, bearings = np.random.default_rng(0), []
    for submission_count in np.repeat([10, 40, 125, 1000], 20):
        pair = simulate_systems(rng, submission_count, shifts=(shift, 0), own_std=0.1)
        bearings.append(estimate_difference(*pair, hypothesis=hypothesis).bearing)
    assert len(bearings) - bearings.count(bearing) - bearings.count("open") <= 1
    assert bearings[-1] == bearing


@pytest.mark.parametrize(
    ("low", "high", "hypothesis", "verdict", "bearing"),
    [
        (0.1, 1, None, "first is better", None),
        (-30, -0.1, None, "second is better", None),
        (-2, 2, None, "within two points", None),
        (-2.1, 1, None, "inconclusive", None),
        (-2.4, -0.2, "non-inferior", "inconclusive", "open"),
        (-1.9, -1, "non-inferior", "second is better", "for"),
        (-1, 9, "non-inferior", "first is at most two points worse", "for"),
        (-2.4, -0.2, "superior or equivalent", "inconclusive", "open"),
        (1, 9, "superior", "inconclusive", "open"),
        (-9, 1, "superior", "first is at most two points better", "against"),
    ],
)
def test_what_an_interval_shows(low, high, hypothesis, verdict, bearing):
    difference = PairedDifference(0.5, 0.5, low / 100, high / 100, 0.5, 100, 100, hypothesis)
    assert difference.verdict == verdict
    assert bearing in (None, difference.bearing)


def test_under_vary_the_interval_covers_the_prompt_and_the_spread_is_estimated():
    rng, sizes, variants = np.random.default_rng(0), np.full(125, 500), np.arange(125) % 25
    is_covered, spreads = [], []
    for _ in range(300):
        accuracy = rng.normal(0.7, 0.02, 5)[variants % 5] + rng.normal(0, 0.02, 125)
        matrix = make_matrix(rng.binomial(sizes, accuracy)[:, None], sizes, variants)
        is_covered.append(matrix.get_interval().low < 0.7 < matrix.get_interval().high)
        spreads.append(matrix.get_prompt_spread().std)
    assert np.mean(is_covered) > 0.93
    assert np.mean(spreads) == pytest.approx(0.018, abs=0.003)
    rows = enumerate(zip(variants.tolist(), matrix.counts.tolist(), strict=True))
    documents = [{"submission": str(index), "variant": variant, "trials": trials} for index, (variant, trials) in rows]
    assert compute_standard_error(documents) == pytest.approx(matrix.jackknife.standard_errors["wording"], rel=0.05)


def test_without_prompt_effects_the_spreads_interval_starts_at_zero():
    rng = np.random.default_rng(0)
    spreads = [next(simulate_systems(rng, 125, vary=True)).get_prompt_spread() for _ in range(200)]
    assert np.mean([spread.low == 0 for spread in spreads]) > 0.93


def test_a_run_with_one_wording_has_no_scores_by_wording_and_is_comparable_with_one_of_five():
    rng, sizes, variants = np.random.default_rng(0), np.full(125, 100), np.arange(125) % 25
    one, five = (make_matrix(rng.binomial(100, 0.7, (125, 1)), sizes, variants * stride) for stride in (5, 1))
    assert one.get_prompt_spread().by_wording == {}
    assert estimate_difference(one, five).low == pytest.approx(-estimate_difference(five, one).high)


def test_selection_bias_is_what_the_best_of_equal_runs_gains_and_zero_for_a_clear_winner():
    rng, sizes = np.random.default_rng(0), np.full(40, 100)

    def simulate_runs(accuracies):
        return [make_matrix(rng.binomial(100, accuracy, (40, 1)), sizes) for accuracy in accuracies]

    studies = [simulate_runs([0.6] * 10) for _ in range(60)]
    gain = np.mean([max(matrix.score for matrix in study) for study in studies]) - 0.6
    assert np.mean(list(map(estimate_selection_bias, studies))) == pytest.approx(gain, rel=0.2)
    assert estimate_selection_bias(simulate_runs([0.7, 0.6, 0.6])) == 0


def test_means_are_tested_as_by_the_paired_t_test():
    a1, b1, a2, b2 = values = np.random.default_rng(0).random((4, 30))
    matrices = [make_matrix(row[:, None], np.ones(30)) for row in values]
    for result, expected in [
        (estimate_difference(*matrices[:2]), stats.ttest_rel(a1, b1)),
        (estimate_interaction(*matrices), stats.ttest_rel(a1 - b1, a2 - b2)),
    ]:
        assert result.p == pytest.approx(expected.pvalue)
        assert (result.low, result.high) == pytest.approx(tuple(expected.confidence_interval()))


def test_fewer_than_five_submissions_give_no_interval():
    first, second = simulate_systems(np.random.default_rng(0), submission_count=4)
    assert first.get_interval() == (first.score, None, None)
    assert estimate_difference(first, second) is None


def test_welchs_test_equals_scipys_on_the_arrays():
    expected = stats.ttest_ind([1] * 70 + [0] * 30, [1] * 55 + [0] * 45, equal_var=False)
    assert compute_welch_test(30, 45, 100) == pytest.approx(tuple(expected))
    assert compute_welch_test(0, 0, 5) is None


def test_holms_p_values_never_exceed_one():
    assert adjust_holm([0.5, 0.001, 0.9]) == [1, 0.003, 1]
