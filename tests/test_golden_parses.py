"""Parse results change only together with PARSER_VERSION."""

import hashlib
import json
from compression import zstd
from functools import cache
from pathlib import Path

import pytest

from harness_ext.metrics import parsers

RESULT_HASHES = {3: "cd304af0ecc3eca6"}
"""For each parser version, a hash of its results on the stored responses. Add an entry; never edit a released one."""


@cache
def parse_cases(strict):
    content = zstd.decompress((Path(__file__).parent / "golden/parses.jsonl.zst").read_bytes())
    results = []
    for case in map(json.loads, content.splitlines()):
        parser = getattr(parsers, case["parser"])
        parse = parsers.build_parser(parser, None, after_reasoning=case["after_reasoning"], strict=strict)
        results.append((case, parse(case["response"], case["doc"])))
    return results


@pytest.mark.parametrize("field", ["answer", "unreadable"])
def test_tolerant_results_equal_those_of_version_2(field):
    results = parse_cases(strict=False)
    assert len(results) > 3000
    changed = [case for case, reading in results if json.dumps(getattr(reading, field)) != json.dumps(case[field])]
    assert [(case["parser"], case["response"], case[field]) for case in changed] == []


def test_results_match_the_parser_version():
    readings = [reading for strict in (False, True) for _, reading in parse_cases(strict=strict)]
    results = json.dumps([(reading.answer, reading.unreadable, reading.off_format) for reading in readings])
    digest = hashlib.sha256(results.encode()).hexdigest()[:16]
    assert RESULT_HASHES.get(parsers.PARSER_VERSION) == digest, f"Raise PARSER_VERSION, and add its hash {digest}."
