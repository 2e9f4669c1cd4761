"""The tokens and conclusions of `preset: findings` beside the paper's full grid, on simulated models. Needs RRv2.

python -m benchmarks.findings [STUDY_COUNT]
"""

import sys
from collections import Counter
from contextlib import suppress
from functools import cache

import numpy as np

from harness_ext.analysis.findings import Condition
from harness_ext.errors import ContextLengthError
from harness_ext.metrics.problems import get_cells
from harness_ext.metrics.statistics import estimate_difference
from harness_ext.prompts import ContextWindow
from harness_ext.task import ArgevalTask, OfflineBackend
from harness_ext.task_config import load_task_config
from harness_ext.task_spec import TaskSpec, assign_prompt_variants, get_stratified_order
from support.studies import GPT_4, PRESET_PAIRS, CorpusShape, SimulatedStudy, get_problem_name, get_true_means

CONTEXT_LENGTHS = (32_768, 128_000)
"""The paper's, and a common one today. They determine the cost of the grid's `max` cells."""


def make_means(representation_effects, exemplar_effects, cot_effect):
    def get_mean(setting):
        problem, _, representation = setting.removesuffix("_cot").partition("_")
        effect = representation_effects.get(representation, 0) + cot_effect * setting.endswith("_cot")
        return {"am": 70, "ape": 50}[problem] + effect

    return {setting: tuple(get_mean(setting) + effect for effect in exemplar_effects) for setting in GPT_4}


GAPS = {"concrete": -8, "indices_plain": -14, "bio": -10, "amr_text": -12, "amr": -18, "matrix": -35}
NO_EFFECTS = make_means({}, (0, 0, 0, 0, 0), 0)
PROMPT_EFFECTS = {"variant_std": 0.1, "wording_std": 0.1}  # in log-odds: about 2 points each
MODELS = {
    "the paper's GPT-4": (GPT_4, {}),
    "every finding true": (make_means(GAPS, (-20, 0, -5, -10, -15), 7), {}),
    "every finding reversed": (make_means({name: -gap / 2 for name, gap in GAPS.items()}, (-15, 0, 5, 8, 9), -6), {}),
    "small gaps": (make_means({name: gap / 3 for name, gap in GAPS.items()}, (-6, 0, 1, 2, 2), 3), {}),
    "no effects": (NO_EFFECTS, {}),
    "GPT-4, prompts matter": (GPT_4, PROMPT_EFFECTS),
    "no effects, prompts matter": (NO_EFFECTS, PROMPT_EFFECTS),
}


@cache
def load_documents(problem):
    spec = TaskSpec(load_task_config(f"rrv2_{problem}_indices"), {})
    return spec.make_documents(get_stratified_order(spec.corpus.test()))


def get_corpus_shape(problem):
    documents, variants = load_documents(problem), assign_prompt_variants(load_documents("ape"))
    submissions = [document["submission"] for document in documents]
    tags = [document["passages"][0]["tags"] for document in documents]
    sizes = list(map(len, tags)) if problem == "am" else [len(get_cells(document["pairs"])) for document in documents]
    return CorpusShape(
        submissions=np.unique(submissions, return_inverse=True)[1],
        variants=np.array([variants[submission] for submission in submissions]),
        sizes=np.array(sizes),
        majority_counts=np.array([own.count("I") for own in tags]),
    )


@cache
def count_cumulative_tokens(condition, context_length=None, vary=False):
    """Count the tokens of one trial on the first 1, 2, 3 … documents, with responses as long as the gold answers."""
    config = load_task_config(f"rrv2_{condition.setting}_{condition.exemplars}shot")
    task = ArgevalTask(config | {"metadata": config["metadata"] | {"trials": 1, "vary": vary}})
    requests = task.build_requests(OfflineBackend(ContextWindow(context_length)), placeholders=True)
    tokens = {request.doc["id"]: request.prompt.tokens + request.answer_tokens for request in requests}
    return np.cumsum([tokens[document["id"]] for document in load_documents(get_problem_name(condition))])


def count_grid_tokens(context_length):
    """Count five trials of the 70 cells, each with its own request. A `max` cell that does not fit costs nothing."""
    total = 0
    for condition in get_true_means(GPT_4):
        with suppress(ContextLengthError):
            total += (
                5 * count_cumulative_tokens(condition, context_length if condition.exemplars == "max" else None)[-1]
            )
    return total


def print_calibration(shapes):
    """Print the simulation's noise in points, for comparison with real systems'."""
    rng = np.random.default_rng(0)
    for setting, mean in (("am_bio", 0.87), ("am_bio", 0.65), ("ape_indices", 0.5)):
        pair = Condition(setting, "4"), Condition(setting, "8")
        studies = [SimulatedStudy(rng, shapes, dict.fromkeys(pair, mean)) for _ in range(50)]
        gaps = [estimate_difference(*(study.get_matrix(cell, 1) for cell in pair)) for study in studies]
        error = np.std([gap.difference for gap in gaps])
        trial_std = np.mean([study.get_matrix(pair[0], 5).trial_scores.std() for study in studies])
        print(f"{setting} at {mean:.0%}: a gap's standard error {error:.2%}, ± over trials {trial_std:.2%}")


def main(study_count):
    shapes = {problem: get_corpus_shape(problem) for problem in ("am", "ape")}
    grids = list(map(count_grid_tokens, CONTEXT_LENGTHS))
    print_calibration(shapes)
    print(f"The grid's tokens at context lengths of {CONTEXT_LENGTHS}: {', '.join(f'{grid:,}' for grid in grids)}")
    for name, (table, effects) in MODELS.items():
        rng, means, sums = np.random.default_rng(0), get_true_means(table), Counter()
        for _ in range(study_count):
            study = SimulatedStudy(rng, shapes, means, **effects)
            results, sizes = study.run_sequentially(PRESET_PAIRS)
            decided = [pair for pair, result in study.run_full_grid(PRESET_PAIRS).items() if result.is_conclusive]
            sums.update(
                tokens=sum(count_cumulative_tokens(cell, vary=True)[size - 1] for cell, size in sizes.items()),
                correct=not any(study.is_wrong(*item) for item in results.items()),
                correct_for_any=not any(study.is_wrong(*item, any_wording=True) for item in results.items()),
                by_grid=len(decided),
                by_both=sum(results[pair].is_conclusive for pair in decided),
            )
        shares = ", ".join(f"1/{study_count * grid / sums['tokens']:.1f}" for grid in grids)
        print(
            f"{name:<27} tokens {shares}; no wrong verdict in {sums['correct'] / study_count:.1%} "
            f"({sums['correct_for_any'] / study_count:.1%} for any wording); the grid decides "
            f"{sums['by_grid'] / study_count:.1f} of {len(PRESET_PAIRS)}, and the preset "
            f"{sums['by_both'] / sums['by_grid']:.1%} of those"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
