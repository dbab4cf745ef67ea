"""A real model behind `transformers serve`, for the tests marked `real_model`."""

import subprocess
from contextlib import contextmanager

import httpx

from tests.support.peers import peer_python
from tests.support.server import clean_environment, free_port, wait_until

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@contextmanager
def serve_real_model(folder):
    """Gives the base URL. The model is downloaded the first time."""
    port, log = free_port(), folder / "transformers.log"
    command = [peer_python("torch").with_name("transformers"), "serve", REAL_MODEL]
    options = ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    with log.open("w") as output:
        environment = clean_environment(OMP_NUM_THREADS=1)
        process = subprocess.Popen(command + options, env=environment, stdout=output, stderr=output)

    def is_up():
        assert process.poll() is None, log.read_text()
        try:
            return httpx.get(f"http://127.0.0.1:{port}/health", verify=False).status_code == 200
        except httpx.TransportError:
            return False

    try:
        wait_until(is_up, 900, every=1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()
