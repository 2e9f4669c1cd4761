"""llama.cpp's server on loopback."""

import socket
import subprocess
import urllib.request
from contextlib import contextmanager

from support.running import wait_until


@contextmanager
def run_llama_server(model, slot_count, context_length):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # Builds without AVX, such as conda-forge's, are several times as fast with a float32 cache.
    options = [
        "-np",
        slot_count,
        "-c",
        slot_count * context_length,
        "-ctk",
        "f32",
        "-ctv",
        "f32",
        "-fa",
        "off",
        "-t",
        1,
    ]
    command = ["llama-server", "-m", model, "--host", "127.0.0.1", "--port", port, *options]
    with subprocess.Popen(map(str, command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: _is_up(port))
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _is_up(port):
    try:
        return urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5).status == 200
    except OSError:
        return False
