"""Requests generated from our own OpenAPI document never cause a 500."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import Server, clean_environment, free_port

# A dead model server is rightly a 502, and a vendor with no key a 503.
CONFIG = """
seed = 1
generation.max-examples = 40
parameters = { "path.app" = "math", "path.name" = "math" }

[checks]
enabled = false
not_a_server_error = { enabled = true, expected-statuses = ["2xx", "3xx", "4xx", 502, 503] }
status_code_conformance.enabled = true
response_schema_conformance.enabled = true
"""


@pytest.mark.exhaustive
def test_schemathesis_finds_no_500(tmp_path):
    # Generated URLs and provider names must reach no one: every host but a dead port is refused.
    dead = f"127.0.0.1:{free_port()}"
    nowhere = {"TASKAPPS_INFERENCE_HOSTS": dead, "TASKAPPS_INFERENCE_RETRY_S": 0}
    nowhere |= {f"{vendor}_BASE_URL": f"http://{dead}/v1" for vendor in ("OPENAI", "GROQ")}
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    with Server(tmp_path, TASKAPPS_APPS="math", **nowhere) as server:
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{server.url}/openapi.json",
        ]
        done = subprocess.run(
            [*command, "--header", f"X-API-Key: {server.key}", "--phases", "fuzzing"],
            cwd=tmp_path,
            env=clean_environment(),
            capture_output=True,
            text=True,
        )
        assert server.query("SELECT id FROM episodes LIMIT 1"), done.stdout[-3000:] + done.stderr
    print(done.stdout[-1500:])
    assert done.returncode == 0, done.stdout[-9000:]
    assert "Traceback" not in server.log
