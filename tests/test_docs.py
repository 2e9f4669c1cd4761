"""Each page is followed as a reader would: its files are saved, and its commands and programs run in order."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from harness_ext.files import get_cache_directory
from harness_ext.task_config import load_task_config
from harness_ext.task_spec import TaskSpec

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^( *)```(\w+)(?: title="(.*?)")?\n(.*?)^\1```$', re.M | re.S)

NOT_RUN_HERE = (
    *("make ", "export ", "pip install"),  # CI runs make, and test_installation.py installs
    *("vllm ", "OPENAI_BASE_URL=", "accelerate "),  # they need GPUs; test_backends.py launches on CPUs
    *("argeval amr", "from pathlib import Path\n\nfrom harness_ext.amr"),  # amr/ runs them on a tiny parser
    *("lm_eval --model baseline-mlmc", "lm_eval --model baseline-mrc-ape"),  # neural/ runs them on tiny encoders
    "python -m benchmarks",
)


def list_steps(page):
    return [(kind, text) for kind, text in read_blocks(page) if not text.startswith(NOT_RUN_HERE)]


def read_blocks(page):
    for _, language, title, text in BLOCK.findall(page.read_text("utf-8")):
        text = textwrap.dedent(text)
        if title:
            yield title, text
        elif language == "sh":
            yield from (("sh", command) for command in text.replace("\\\n", "").splitlines())
        elif language == "python":
            yield "python", text


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if list_steps(page)], ids=lambda page: page.name)
def test_what_a_page_says_to_run_works(page, data, endpoint, no_tiktoken, tmp_path, tmp_path_factory):
    # Several pages train baseline-trained on RRv2, which takes half a minute.
    (trained_models := tmp_path_factory.getbasetemp() / "trained").mkdir(exist_ok=True)
    (get_cache_directory() / "trained").symlink_to(trained_models)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    endpoint.answer = lambda *_: "none"  # an answer in every format
    for kind, text in list_steps(page):
        if kind not in ("sh", "python"):
            (tmp_path / kind).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / kind).write_text(text, "utf-8")
        else:
            options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True, "timeout": 240}
            process = subprocess.run([kind, "-c", text], **options)
            assert process.returncode == 0, f"{text}\n{process.stderr[-3000:]}"
            assert process.stdout, text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_readme_shows_a_real_prompt():
    spec = TaskSpec(load_task_config("sample_am_indices"), {})
    instructions = spec.templates.render_instructions("review", has_exemplars=False)
    prompts = (f"{instructions}\n\n{spec.templates.render_question(document)}" for document in spec.test)
    assert any(prompt in PAGES[0].read_text("utf-8") for prompt in prompts)
