"""Every task's prompts and token limits on the sample corpus equal those that 0.2.0 sent.

A prompt may change only with the task's version. Running this file as a script rewrites golden/prompts.json.
"""

import hashlib
import json
import os
import tempfile
from pathlib import Path

import pytest
from lm_eval import simple_evaluate

from harness_ext.amr import import_graphs
from harness_ext.corpora.sample import SAMPLE

GOLDEN_FILE = Path(__file__).parent / "golden/prompts.json"
AM_RUN = Path(__file__).parent / "golden/study/baseline-random/sample_am_indices_0shot"

SETTINGS = [
    *(
        f"am_{representation}{suffix}"
        for representation in ("concrete", "indices", "indices_plain", "bio", "amr", "amr_text")
        for suffix in ("", "_cot")
    ),
    "am_json",
    *(f"ape_{name}" for name in ("concrete", "indices", "indices_cot", "indices_plain", "matrix", "amr", "json")),
    "ape_match",
    "ape_two_stage",
]
CONDITIONS = {
    "0-shot": {"num_fewshot": 0},
    "4-shot": {},
    "paragraphs": {"num_fewshot": 1, "metadata": {"paragraphs": True, "wording": 2}},
}
EXTRA_CONDITIONS = {
    **{f"wording {number}": {"metadata": {"wording": number}} for number in (3, 4, 5)},
    "vary": {"metadata": {"vary": True}},
    "random exemplars": {"metadata": {"exemplar_choice": "random", "exemplar_seed": 3}},
    "nearest exemplars": {"metadata": {"exemplar_choice": "nearest"}},
    "schema": {"metadata": {"schema": True}},
    "multi-turn chat": {"apply_chat_template": True, "fewshot_as_multiturn": True, "system_instruction": "Be exact."},
    "single-turn chat": {"apply_chat_template": True, "fewshot_as_multiturn": False},
    "limit 3": {"limit": 3},
    "limit 7": {"limit": 7},
    "fixed token limit": {"gen_kwargs": {"max_gen_toks": 77}},
}
CASES = {
    **{f"{setting}, {name}": (setting, options) for setting in SETTINGS for name, options in CONDITIONS.items()},
    **{
        f"{setting}, {name}": (setting, options)
        for setting in ("am_json", "ape_json")
        for name, options in EXTRA_CONDITIONS.items()
    },
    **{
        f"{setting}, max_length {max_length}": (f"{setting}_maxshot", {"model_args": {"max_length": max_length}})
        for setting in ("am_concrete_cot", "am_bio", "ape_indices", "ape_matrix")
        for max_length in (3000, 6000)
    },
}


def import_stub_graphs(directory):
    documents = SAMPLE.dev() + SAMPLE.test()
    sentences = sorted({line for document in documents for part in document["passages"] for line in part["lines"]})
    parser = {"name": "stub", "fingerprint": "0" * 12, "beams": 4, "engine": "amrlib"}
    records = [
        {"format": "argeval-amr", "version": 1, "parser": parser, "sentences": len(sentences)},
        *({"sentence": sentence, "graph": f"(s / say-01 :quant {len(sentence)})"} for sentence in sentences),
    ]
    (path := directory / "graphs.jsonl").write_text("\n".join(map(json.dumps, records)))
    import_graphs(path)


def collect_requests(setting, options, directory):
    """Return the documents' ids, a hash of their prompts, and their token limits."""
    metadata = {"trials": 1} | options.get("metadata", {})
    if "amr" in setting:
        import_stub_graphs(directory)
        metadata["amr_parser"] = "stub"
    if setting == "ape_two_stage":
        metadata["am_run"] = str(AM_RUN)
    if "amr" in setting or setting in ("ape_match", "ape_two_stage"):
        metadata.pop("paragraphs", None)
    task = f"sample_{setting}"
    results = simple_evaluate("baseline-majority", tasks=[task], **options | {"metadata": metadata})
    samples = results["samples"][task]
    prompts, generation_kwargs = zip(*(sample["arguments"][0] for sample in samples), strict=True)
    return {
        "documents": " ".join(sample["doc"]["id"].removeprefix("test-") for sample in samples),
        "prompts": hashlib.sha256(json.dumps(prompts).encode()).hexdigest()[:16],
        "token_limits": " ".join(str(kwargs["max_gen_toks"]) for kwargs in generation_kwargs),
    }


@pytest.mark.parametrize("case", CASES)
def test_prompts_and_token_limits_are_unchanged(case, tmp_path):
    assert collect_requests(*CASES[case], tmp_path) == json.loads(GOLDEN_FILE.read_text())[case]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["ARGEVAL_CACHE"] = cache_directory
        golden = {case: collect_requests(*arguments, Path(cache_directory)) for case, arguments in CASES.items()}
    GOLDEN_FILE.write_text(json.dumps(golden, indent=1) + "\n")
