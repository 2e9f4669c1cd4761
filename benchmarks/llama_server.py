"""One workload on llama.cpp's server, through openai-chat and through stock lm-eval. Each gets a new server.

python -m benchmarks.llama_server MODEL.gguf

The workload is RRv2's first passages with four exemplars and five trials. Responses are truncated, so that both tools
generate the same number of tokens.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks import peers
from benchmarks.timing import timed
from support.llama import run_llama_server

DOCUMENT_COUNT, SLOTS, CONTEXT_LENGTH, RESPONSE_TOKENS = 8, 5, 5120, 16


def main() -> None:
    seconds = {}
    with tempfile.TemporaryDirectory() as scratch:
        peers.write_tasks(Path(scratch))
        for tool, task in (("argeval", "rrv2_am_indices"), ("stock", "peer")):
            workload = ["--samples", json.dumps({task: list(range(DOCUMENT_COUNT))})]
            workload += ["--gen_kwargs", f"max_gen_toks={RESPONSE_TOKENS}"]
            with run_llama_server(sys.argv[1], SLOTS, CONTEXT_LENGTH) as url:
                seconds[tool] = timed(
                    [*peers.build_command(tool, url), *workload], scratch, OPENAI_BASE_URL=url, ARGEVAL_CACHE=scratch
                ).seconds
            print(f"{tool:<8}{seconds[tool]:6.1f} s, {seconds[tool] / seconds['argeval']:.1f}×", flush=True)


if __name__ == "__main__":
    main()
