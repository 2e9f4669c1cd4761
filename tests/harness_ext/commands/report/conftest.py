import pytest

from harness_ext import report, sweep
from support.simulated_models import MARKUP_NAME, SimulatedModel

AM, CONCRETE, APE = "sample_am_indices", "sample_am_concrete", "sample_ape_indices"


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A directory with runs that have prices, refusals and mixed sizes in `runs`, and their report in `report`."""
    directory = tmp_path_factory.mktemp("study")
    runs = directory / "runs"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ARGEVAL_CACHE", str(directory / "cache"))
        good = SimulatedModel("good", 0.1, model_args={"input_price": 2, "output_price": 8})
        good.run_sweep([AM, APE], [0, 4], runs)
        good.run_sweep([CONCRETE], [0], runs / "concrete")
        twin = SimulatedModel("twin", 0.11, rejects_temperature=True, model_args={"input_price": 1, "output_price": 1})
        twin.run_sweep([AM], [4], runs)
        poor = SimulatedModel(MARKUP_NAME, 0.9, refusal_rate=0.1, unparsable_rate=0.1, code_fence_rate=0.2)
        poor.run_sweep([AM, APE], [4], runs)
        SimulatedModel("pilot", 0).run_sweep([AM], [4], runs, samples=[0, 4], metadata={"wording": 2})
        SimulatedModel("incomplete", 0).run_sweep([AM], [4], runs)
        sweep(models=["baseline-oracle", "baseline-trained"], tasks=[AM], exemplars=[0], output=runs)
        sweep(models=["baseline-random:max_length=1500"], tasks=[AM], exemplars=[0, 16], output=runs)
    [samples] = (runs / "incomplete").rglob("samples_*")
    samples.write_bytes(samples.read_bytes()[:5000])
    report(runs, directory / "report")
    return directory


@pytest.fixture
def charts(monkeypatch):
    """The specification of each figure of the latest report, by name. Rendering is skipped, since it is slow."""
    recorded = {}

    def record_chart(chart):
        recorded[chart.name] = chart
        return {}, []

    monkeypatch.setitem(report.__globals__, "render_chart", record_chart)
    return recorded
