"""The false positive rate of each test, on two equal simulated systems.

python -m benchmarks.significance
"""

from support.simulation import measure_rejection_rates

EXPERIMENT_COUNT = 5000
PROMPT_EFFECTS = {
    "not at all": {},
    "by exemplars": {"variant_std": 0.02},
    "by wording": {"wording_std": 0.02},
    "by both": {"variant_std": 0.02 / 2**0.5, "wording_std": 0.02 / 2**0.5},
}

if __name__ == "__main__":
    for own_std in (0.3, 0.1, 0):
        for submission_count in (5, 20, 125):
            paired, welch = measure_rejection_rates(submission_count, EXPERIMENT_COUNT, own_std=own_std)
            print(f"deviation {own_std:<4}{submission_count:>4} submissions: paired {paired:.1%}, Welch {welch:.1%}")
    for name, effects in PROMPT_EFFECTS.items():
        single, varied = (
            measure_rejection_rates(125, EXPERIMENT_COUNT, vary=vary, **effects)[0] for vary in (False, True)
        )
        print(f"prompts differ {name:<13} 125 submissions: one prompt {single:.1%}, vary {varied:.1%}")
