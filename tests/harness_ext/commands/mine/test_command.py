import json
import shutil
from pathlib import Path

import pytest

from harness_ext import ArgevalError, mine, sweep
from harness_ext.cli import main
from harness_ext.commands.mine import MEASURED
from harness_ext.corpora.mined import read_mined
from harness_ext.models.trained import load_miner
from support.links import count_links
from support.running import evaluate, run, scores, succeeded

FILES = Path(__file__).parent / "files"
RELEASED = {"0.1.0": Path(__file__).parents[3] / "released/mined/mined.json", "0.2.0": FILES / "0.2.0/mined.json"}
REVIEW = """Weaknesses:

1. The baseline in Table 2 is not tuned, which makes the comparison unfair.
2. Why is <b>the</b> threshold fixed in Eq. (3)?
"""
REPLY = """We thank the reviewer.

> The baseline in Table 2 is not tuned

We have now tuned the baseline in Table 2, and the comparison still favours our method.
"""


@pytest.fixture
def files(write_files):
    return [path.name for path in write_files({"review.md": REVIEW, "reply.md": REPLY})]


def test_the_output_has_links_and_the_division_and_no_verdict(files, capsys):
    assert main(["mine", *files]) == 0
    output = capsys.readouterr().out
    assert output.index("2. Why") < output.index("1. The baseline") < output.index("quotation:  We have now")
    assert "Read 1 review: 3 review sentences and 3 reply sentences." in output
    assert "answered" not in (output + Path("argeval-mined/index.html").read_text("utf-8")).lower()


def test_points_without_a_link_come_first_and_then_the_least_certain(files):
    mine(*files).save("out")
    assert [point.link_probability for point in mine("out/mined.json").points["review"]] == [0, 1]
    content = json.loads((path := Path("out/mined.json")).read_text("utf-8"))
    content["documents"][0]["pairs"].append({"review": [2], "reply": [2], "source": "model", "probability": 0.5})
    path.write_text(json.dumps(content))
    assert [point.link_probability for point in mine(path).points["review"]] == [0.5, 1]
    assert "model 0.50: We have now" in str(mine(path))


def test_text_is_printed_as_written():
    output = str(mine(FILES / "angle_brackets.md", no_reply=True))
    assert [line for line in (FILES / "angle_brackets.md").read_text().splitlines()[1:] if line not in output] == []


def test_control_characters_do_not_reach_the_terminal(write_files):
    assert "\x1b" not in str(mine(*write_files({"a.csv": "reviewer,comment,response\n\x1b[2J,Why\x1b[2J?,So\x1b[2J"})))


def test_the_default_model_sends_no_request(files, endpoint):
    mine(*files)
    assert endpoint.requests == []


def test_the_json_serves_as_a_corpus(files):
    mine(*files).save("out")
    options = {"data": "out/mined.json", "exemplar_data": "sample"}
    assert scores(evaluate("baseline-oracle", "custom_ape_indices", metadata=options))["pair_f1"] == 1


def test_earlier_output_is_never_overwritten(files, capsys):
    assert [main(["mine", *files]) for _ in range(2)] == [0, 0]
    assert Path("argeval-mined-2/mined.json").exists()
    assert main(["mine", *files, "--output", "argeval-mined"]) == 1
    assert "overwritten" in capsys.readouterr().err


def test_corrected_labels_rebuild_the_page(files):
    mine(*files).save("out")
    content = json.loads((path := Path("out/mined.json")).read_text("utf-8"))
    content["documents"][0]["pairs"] = []
    path.write_text(corrected := json.dumps(content))
    assert main(["mine", str(path)]) == 0
    assert "2 points, 2 without a link" in Path("out/index.html").read_text("utf-8")
    assert path.read_text() == corrected


def test_another_programs_page_is_not_replaced(files):
    mine(*files).save("out")
    Path("out/index.html").write_text("Another page")
    assert main(["mine", "out/mined.json"]) == 0
    assert Path("out/index.html").read_text() == "Another page"


def test_tags_and_pairs_must_agree(files):
    mine(*files).save("out")
    content = json.loads((path := Path("out/mined.json")).read_text("utf-8"))
    content["documents"][0]["review"]["sentences"][1]["tag"] = "O"
    path.write_text(json.dumps(content))
    with pytest.raises(ArgevalError, match=r"document 'review': `pairs` names the review sentences \[1\]"):
        mine(path)


def test_a_model_is_refused_for_a_labelled_file():
    with pytest.raises(ArgevalError, match="already labelled"):
        mine(RELEASED["0.2.0"], model="openai-chat")


@pytest.mark.parametrize("name", ["letter.md", "empty_responses.csv"])
def test_no_model_is_used_where_the_structure_gives_every_link(name, endpoint):
    assert "No model was used" in str(mine(FILES / name, model="openai-chat"))
    assert endpoint.requests == []


@pytest.mark.parametrize("release", RELEASED)
def test_a_released_file_opens_rebuilds_its_page_and_serves_as_a_corpus(tmp_path, release):
    path = Path(shutil.copy(RELEASED[release], tmp_path))
    (tmp_path / "index.html").write_text("<title>Points and answers</title>")
    [stored] = json.loads(path.read_text("utf-8"))["documents"]
    linked = [point for point in mine(path).points[stored["id"]] if point.answers]
    assert [point.lines for point in linked] == [link["review"] for link in stored["pairs"]] != []
    assert {point.link_probability for point in linked} == {None}
    assert read_mined(path)[0]["pairs"] == [(link["review"], link["reply"]) for link in stored["pairs"]]
    assert main(["mine", str(path)]) == 0
    assert "without a link" in (tmp_path / "index.html").read_text("utf-8")
    assert path.read_bytes() == RELEASED[release].read_bytes()


def test_an_unsure_link_of_a_released_file_becomes_a_note():
    assert "unsure of review sentences [1, 2]; their likeliest link was to reply sentences [2]" in str(
        mine(RELEASED["0.2.0"])
    )


def test_left_out_text_is_named_in_every_output(write_files):
    mining = mine(*write_files({"a.csv": "id,review\n1,Why so?\n2,-----\n"}))
    mining.save("out")
    for output in (str(mining), *(path.read_text("utf-8") for path in Path("out").iterdir())):
        assert "line 3 (id 2)" in output


@pytest.mark.slow
def test_several_processes_give_the_same_labels(write_files, monkeypatch):
    [path] = write_files({"a.json": json.dumps([{"review": REVIEW, "reply": reply} for reply in (REPLY, "No.", "")])})
    expected = mine(path)
    monkeypatch.setattr("harness_ext.commands.mine.MIN_REVIEWS_PER_PROCESS", 1)
    assert mine(path) == expected


@pytest.mark.parametrize(
    ("ape", "pairing", "request_count"),
    [("ape_indices", "argument 0 (2) : 0 1 2", 2), ("match", "argument 1 : rebuttal 0 1", 3)],
)
def test_a_language_model_links_only_text_that_the_structure_does_not(files, endpoint, ape, pairing, request_count):
    tags = {True: "O B B", False: "B B O"}
    endpoint.answer = lambda prompt, _: pairing if "Review passage:" in prompt else tags["threshold fixed" in prompt]
    mining = mine(*files, model="openai-chat", am="am_bio", ape=ape, exemplar_data="sample")
    first, *_, last = REPLY.splitlines()
    assert [(point.answers, point.link_probability) for point in mining.points["review"]] == [
        ([first], None),
        ([last], 1),
    ]
    assert [body["temperature"] for body in endpoint.requests] == [0] * request_count
    assert "fake has not been measured" in str(mining)


@pytest.mark.parametrize(("tags", "subject"), [("Sorry.", "the review's arguments"), ("O B B", "the links")])
def test_without_a_parsable_response_a_review_is_not_analysed(files, endpoint, capsys, tags, subject):
    endpoint.answer = lambda prompt, _: "Sorry." if "Review passage:" in prompt else tags
    options = ["--model", "openai-chat", "--am", "am_bio", "--metadata", '{"exemplar_data": "sample"}']
    assert main(["mine", *files, *options]) == 1
    output = capsys.readouterr().out
    assert f"Note: On {subject}: The model's response could not be parsed." in output
    assert "no link" not in output
    with pytest.raises(ArgevalError, match="not analysed"):
        read_mined(Path("argeval-mined/mined.json"))


def test_measured_runs_are_quoted(files, endpoint, tmp_path):
    endpoint.answer = lambda *_: "Sorry."
    sweep(models="openai-chat", tasks="sample_ape_indices", output=tmp_path / "runs")
    output = str(mine(*files, model="openai-chat", runs=tmp_path / "runs", exemplar_data="sample"))
    assert "fake measured binary_f1 0.00 on 9 documents of sample_ape_indices" in output


def test_a_console_that_cannot_encode_the_review(write_files):
    write_files({"a.csv": "comment,response\nWhy is τ fixed?,It is not."})
    assert "is ? fixed" in succeeded(run("argeval", "mine", "a.csv", PYTHONIOENCODING="cp1252"))


@pytest.mark.parametrize("options", [{"train": "sample"}, {"model": "baseline-trained:train=sample"}])
def test_other_training_data_has_no_stated_accuracy(files, options):
    assert "pairs of sample-dev, and its accuracy has not been measured" in str(mine(*files, **options))


@pytest.mark.parametrize(("argument", "message"), [("trian=a", "Did you mean 'train'"), (f"sk-{'x' * 40}", "'sk-…'")])
def test_an_unknown_model_argument_is_refused(files, argument, message):
    with pytest.raises(ArgevalError, match=message):
        mine(*files, model=f"baseline-trained:{argument}")


@pytest.mark.slow
def test_the_stated_accuracy_is_the_measured_one(rrv2):
    counts = count_links(rrv2.test(), load_miner(rrv2))
    assert {name: counts[name, "correct"] / counts[name, "total"] for name in MEASURED} == pytest.approx(
        MEASURED, abs=0.02
    )
