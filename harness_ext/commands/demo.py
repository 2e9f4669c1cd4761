"""A small study that needs no key, download or GPU."""

from pathlib import Path

from harness_ext.commands.report import Report, report
from harness_ext.commands.sweep import sweep
from harness_ext.errors import ArgevalError

MODELS = ["baseline-random", "baseline-majority", "baseline-trained", "baseline-oracle"]
TASKS = ["sample_am_concrete", "sample_am_indices", "sample_am_indices_cot", "sample_am_bio", "sample_am_bio_cot"]
TASKS += ["sample_ape_concrete", "sample_ape_indices"]


def demo(folder: str | Path = "argeval-demo") -> Report:
    """Run the baselines on the bundled sample, and write a report.

    Args:
        folder: The output directory. The runs are written to its `runs/`, and the report to its `report/`.
    """
    outcomes = sweep(models=MODELS, tasks=TASKS, exemplars=[0, 4], output=Path(folder, "runs"))
    for outcome in outcomes:
        if outcome.run is None:
            raise ArgevalError(outcome.reason)
    return report(Path(folder, "runs"), Path(folder, "report"))
