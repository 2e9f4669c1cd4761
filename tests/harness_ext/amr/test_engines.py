import json
import shutil

import pytest

from harness_ext.amr import prepare
from harness_ext.amr.store import ENGINES
from harness_ext.errors import ArgevalError
from support.tiny_amr_parser import GRAPHS


@pytest.fixture
def directory(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy")


def update_json(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def move_tokenizer(directory, destination):
    destination.mkdir()
    for path in directory.glob("tokenizer*"):
        shutil.move(path, destination)


@pytest.mark.parametrize("beams", [1, 4])
@pytest.mark.parametrize("engine", ENGINES)
def test_each_engine_gives_the_learned_graphs(tiny, engine, beams):
    assert prepare(GRAPHS, parser=str(tiny), engine=engine, beams=beams)[0] == GRAPHS


@pytest.mark.parametrize("engine", ENGINES)
def test_a_directory_laid_out_like_amrlibs_releases(directory, tmp_path, engine):
    import torch
    from transformers import AutoModelForSeq2SeqLM

    torch.save(AutoModelForSeq2SeqLM.from_pretrained(directory).state_dict(), directory / "pytorch_model.bin")
    (directory / "model.safetensors").unlink()
    (directory / "generation_config.json").unlink()
    move_tokenizer(directory, tmp_path / "tokenizer")
    limits = {"model_name_or_path": str(tmp_path / "tokenizer"), "max_in_len": 64, "max_out_len": 48}
    update_json(directory / "config.json", task_specific_params={"parse_amr": limits}, num_beams=4, early_stopping=True)
    assert prepare(GRAPHS, parser=str(directory), engine=engine)[0] == GRAPHS


@pytest.mark.parametrize("engine", ENGINES)
def test_a_ban_on_repeats_is_lifted(directory, engine):
    update_json(directory / "generation_config.json", no_repeat_ngram_size=1)
    assert prepare(GRAPHS, parser=str(directory), engine=engine)[0] == GRAPHS


@pytest.mark.parametrize("engine", ENGINES)
def test_output_that_is_no_graph_is_a_failure(directory, engine):
    limits = {"model_name_or_path": "tiny-bart", "max_in_len": 64, "max_out_len": 2}
    update_json(directory / "config.json", task_specific_params={"parse_amr": limits})
    assert prepare(GRAPHS, parser=str(directory), engine=engine)[0] == dict.fromkeys(GRAPHS)


def test_a_missing_tokenizer_is_not_made_up(directory, tmp_path):
    move_tokenizer(directory, tmp_path / "elsewhere")
    update_json(directory / "amrlib_meta.json", kwargs={"tok_name_or_path": str(directory)})
    with pytest.raises(ArgevalError, match="Cannot load the AMR parser"):
        prepare(GRAPHS, parser=str(directory))


@pytest.mark.parametrize("engine", ENGINES)
def test_damaged_weights_name_the_directory(directory, engine):
    (directory / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ArgevalError, match=r"Cannot load the AMR parser in .*copy"):
        prepare(GRAPHS, parser=str(directory), engine=engine)


def test_other_architectures_are_refused(directory):
    update_json(directory / "amrlib_meta.json", inference_module=".parse_spring.inference")
    with pytest.raises(ArgevalError, match="not a parse_xfm or parse_t5 parser"):
        prepare(GRAPHS, parser=str(directory))
