"""Ray listens on several ports and asks clouds' metadata addresses where it runs, so its cases
run in a network of their own that has only loopback, and in processes that end with them."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.peers import peer_python
from tests.support.server import ROOT, clean_environment

pytestmark = [pytest.mark.exhaustive, pytest.mark.timeout(1800)]

APART = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.mark.parametrize("case", ["on_a_cluster", "on_an_instance_of_its_own"])
def test_ray_serves(case):
    peer_python("ray")
    has_tools = shutil.which("unshare") and shutil.which("ip")
    if not has_tools or os.geteuid() or subprocess.run([*APART, "true"]).returncode:
        pytest.skip("needs root, `ip`, and the right to make namespaces")
    cases = f"tests/server/deploy/ray_cases.py::test_{case}"
    inner = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--timeout=1700", cases]
    done = subprocess.run(
        [*APART, "sh", "-c", 'ip link set lo up && "$@"', "sh", *inner],
        cwd=ROOT,
        env=clean_environment(),
        capture_output=True,
        text=True,
    )
    if "1 skipped" in done.stdout:
        pytest.skip(done.stdout.splitlines()[-2])
    assert done.returncode == 0, done.stdout[-12000:] + done.stderr[-2000:]
