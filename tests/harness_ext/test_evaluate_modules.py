import evaluate
import pytest

from harness_ext.evaluate_modules import AM, APE


@pytest.fixture(scope="module")
def load_metric(tmp_path_factory):
    directory = tmp_path_factory.mktemp("evaluate")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluate.config, "HF_MODULES_CACHE", directory / "modules")
        yield lambda path: evaluate.load(path, cache_dir=str(directory))


def test_am_module(load_metric):
    metric = load_metric(AM)
    result = metric.compute(predictions=[["B-Review", "I-Review", "O", "O"]], references=[["B", "I", "O", "B"]])
    assert result == pytest.approx({"micro_f1": 0.75, "macro_f1": 7 / 9, "span_f1": 2 / 3})
    with pytest.raises(ValueError, match="1 predicted tags for 2"):
        metric.compute(predictions=[["B"]], references=[["B", "I"]])


def test_ape_module(load_metric):
    result = load_metric(APE).compute(predictions=[[], [[[0, 1], [2]]]], references=[[[[5], [5]]], [[[0, 1], [2]]]])
    assert result == pytest.approx({"binary_f1": 0.8, "pair_f1": 2 / 3})
