"""A real model on loopback: SmolLM2-135M-Instruct on llama.cpp. For tests marked `real_model`.

Import the fixture into a test module: `from tests.support.llama import llama as llama`.
"""

import asyncio
import http.client
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock
from platformdirs import user_cache_path

from broker_redis._binary import fetch

HERE = Path(__file__).parent / "smol"
SLOTS = 2


@dataclass(frozen=True)
class Llama:
    """`window` is the context of one request, in tokens."""

    url: str
    model: str = "smol"
    window: int = 2048


def weights():
    path = user_cache_path("retinue", ensure_exists=True) / "SmolLM2-135M-Instruct-Q8_0.gguf"
    with FileLock(f"{path}.lock"):
        if not path.exists():
            partial = path.with_suffix(".partial")
            subprocess.run([sys.executable, HERE / "to_gguf.py", partial], check=True)
            partial.rename(path)
    return path


@contextmanager
def serve(log):
    with ThreadPoolExecutor() as pool:  # a thread, because this one may have an event loop
        fetching = pool.submit(asyncio.run, fetch("llama.cpp * cpu*", "llama-server"))
        model, program = weights(), fetching.result()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    llama = Llama(f"http://127.0.0.1:{port}/v1")
    options = f"--alias {llama.model} --host 127.0.0.1 --port {port} -c {llama.window * SLOTS} -np {SLOTS} -t 1"
    command = [program, "-m", model, *options.split(), "-fa", "off", "-ctk", "f32", "-ctv", "f32"]
    command += ["--jinja", "--chat-template-file", HERE / "tools.jinja"]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            while not _healthy(port):
                assert process.poll() is None, f"llama-server ended:\n{log.read_text()[-4000:]}"
                time.sleep(0.1)
            yield llama
        finally:
            process.kill()


def _healthy(port):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("llama") / "server.log") as server:
        yield server
