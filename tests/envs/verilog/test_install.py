"""scripts/install-icarus.sh, with package managers that only note how they were called."""

import shutil
import subprocess

import pytest

from tests.support.server import ROOT


@pytest.fixture
def machine(tmp_path):
    """`machine(name=script, ...)` runs the installer where only those programs exist."""
    for folder in ("scripts", "bin"):
        (tmp_path / folder).mkdir()
    script = shutil.copy(ROOT / "scripts/install-icarus.sh", tmp_path / "scripts")
    for name in ("dirname", "head", "cat", "env", "ln"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))

    def run(**programs):
        for name, body in {"id": "echo 0", **programs}.items():
            path = tmp_path / "bin" / name.replace("_", "-")
            path.write_text(f"#!/bin/sh\n{body}\n")
            path.chmod(0o755)
        variables = {"PATH": str(tmp_path / "bin")}
        return subprocess.run([script], env=variables, input="", capture_output=True, text=True)

    return run


INSTALLS = "".join(
    f'ln -sf "{shutil.which(name)}" "$(dirname "$0")/{name}"; ' for name in ("iverilog", "vvp")
)


@pytest.mark.parametrize(
    ("programs", "said"),
    [
        ({"apt_get": INSTALLS}, "apt-get install iverilog"),
        ({"apt_get": "exit 1", "brew": INSTALLS}, "brew install icarus-verilog"),
        ({"id": "echo 501", "apt_get": "exit 1", "conda": INSTALLS}, ".tools/icarus, with conda"),
    ],
)
def test_it_says_what_it_installs_and_then_does_nothing(programs, said, machine):
    first, second = machine(**programs), machine(**programs)
    assert first.returncode == 0 and said in first.stdout and "Installed Icarus" in first.stdout
    assert (second.returncode, second.stdout) == (0, "")


def test_with_no_package_manager_it_fails_with_the_commands(machine):
    done = machine()
    assert done.returncode == 1 and "brew install icarus-verilog" in done.stderr
