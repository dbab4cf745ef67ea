"""A real model behind llama.cpp's server or vLLM, for the tests marked `real_model`."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.support.peers import peer_python
from tests.support.real_model import REAL_MODEL
from tests.support.server import clean_environment, free_port, wait_until

TOOL_TEMPLATE = Path(__file__).with_name("tool_template.jinja")


def make_gguf(folder):
    """Gives the model's file, or skips the test. The model is downloaded the first time."""
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on PATH: install llama.cpp, which conda-forge has")
    path, script = folder / "model.gguf", Path(__file__).with_name("to_gguf.py")
    subprocess.run([peer_python("gguf"), "-P", script, REAL_MODEL, path], check=True)
    return path


class Engine:
    """`with engine:` waits until it answers. `start` alone does not wait."""

    def __init__(self, folder, command, **variables):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._log = folder / f"engine-{port}.log"
        self._command = [*command, "--host", "127.0.0.1", "--port", port]
        self._variables = {"OMP_NUM_THREADS": 1, "MKL_NUM_THREADS": 1, **variables}

    def __enter__(self):
        self.start()
        try:
            wait_until(lambda: self.health() == 200, 300, every=0.1)
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                list(map(str, self._command)),
                env=clean_environment(**self._variables),
                stdout=log,
                stderr=log,
                start_new_session=True,  # vLLM has child processes
            )

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def health(self):
        """The status of /health, or None before it listens."""
        assert self._process.poll() is None, self._log.read_text()
        try:
            return self.ask("GET", "/health").status_code
        except httpx.TransportError:
            return None

    def ask(self, method, route, **body):
        options = {"timeout": 120, "trust_env": False, "verify": False}
        return httpx.request(method, self.url + route, json=body or None, **options)


def llama_server(gguf, *options):
    command = ["llama-server", "--model", gguf, "--threads", 1, "--parallel", 1]
    return Engine(gguf.parent, [*command, *options])


def vllm_server(folder, *options):
    """Skips the test where there is no vLLM."""
    if not shutil.which("vllm"):
        pytest.skip("vllm is not on PATH: install a build of vLLM for this machine")
    return Engine(
        folder,
        ["vllm", "serve", REAL_MODEL, "--dtype", "float32", "--enforce-eager", *options],
        VLLM_CPU_KVCACHE_SPACE=1,
        VLLM_CPU_OMP_THREADS_BIND="nobind",
        VLLM_HOST_IP="127.0.0.1",
        VLLM_NO_USAGE_STATS=1,
    )
