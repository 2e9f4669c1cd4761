"""Write docs/report.png: simulated models on the bundled sample. From tests/, run `python -m support.screenshot`."""

import os
import tempfile
from pathlib import Path
from urllib.parse import urlencode

from harness_ext import report, sweep
from support.browser import open_page
from support.simulated_models import SimulatedModel

TASKS = [f"sample_{name}" for name in ("am_concrete", "am_indices", "am_indices_cot", "ape_concrete", "ape_indices")]
MODELS = [
    SimulatedModel("simulated-large", 0.14, model_args={"input_price": 2, "output_price": 8}),
    SimulatedModel("simulated-medium", 0.17, refusal_rate=0.02, model_args={"input_price": 0.4, "output_price": 1.6}),
    SimulatedModel("simulated-small", 0.6, unparsable_rate=0.05, model_args={"input_price": 0.1, "output_price": 0.4}),
]
HIDDEN = "#grid, #figures > :not(#figure3, h3:has(+ #figure3)), #errors, #verdicts, #paper, #all, .terms"


def main():
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ARGEVAL_CACHE"], runs = f"{scratch}/cache", Path(scratch, "runs")
        for model in MODELS:
            model.run_sweep(TASKS, [0, 4, 8], runs)
        sweep(models=["baseline-majority"], tasks=["sample_am_indices", "sample_ape_indices"], output=runs)
        fragment = "#" + urlencode({"run": "simulated-medium sample_ape_indices 4-shot", "doc": "test-4", "trial": 3})
        with open_page(report(runs, Path(scratch, "report")).page, fragment=fragment) as page:
            page.add_style_tag(content=f"{HIDDEN} {{ display: none }} .viewer {{ min-height: 0 }}")
            page.screenshot(path=Path(__file__).parents[2] / "docs/report.png", full_page=True)


if __name__ == "__main__":
    main()
