"""Commands that install, test or measure. They are checked without doing that work."""

import importlib.util
import re
import shlex
import subprocess
import tomllib

from tests.manual.pages import commands_like, shows
from tests.manual.running import after
from tests.support.server import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


@commands_like(r"pip install")
def test_an_install_names_our_extras(command):
    (extras,) = re.fullmatch(r"pip install '\.\[(.*)\]'(?: && modal setup)?", command).groups()
    assert set(extras.split(",")) <= PROJECT["project"]["optional-dependencies"].keys()


@shows("README.md", "make serve", "make test")
def test_make_sets_up_and_then_runs(shown):
    for command, program in zip(shown, ("taskapps serve", "pytest"), strict=True):
        words = [*shlex.split(command), "--dry-run", "--always-make", "--no-print-directory"]
        steps = subprocess.check_output(words, cwd=ROOT, text=True).splitlines()
        assert any("install-icarus.sh" in step for step in steps)
        assert steps[-1].startswith(f".venv/bin/{program}")


@commands_like(r"(\w+=\S+ +)*pytest ")
def test_pytest_is_given_tests_that_exist(command):
    path = ROOT / after(command, "pytest")
    files = [path] if path.is_file() else path.glob("test_*.py")
    wanted = f"mark.{after(command, '-m')}" if " -m " in command else "def test_"
    assert any(wanted in file.read_text() for file in files)


@commands_like(r"python -m ")
def test_a_module_can_be_run(command):
    source = importlib.util.find_spec(after(command, "-m")).origin
    assert 'if __name__ == "__main__"' in (ROOT / source).read_text()


@shows("docs/verilog.md", "iverilog=12", "iverilog=13", "TASKAPPS_TEST_ICARUS=")
def test_the_other_versions_of_icarus_are_tested_where_they_are_installed(shown):
    *installs, testing = shown
    folders = shlex.split(testing)[0].partition("=")[2].split(":")
    assert folders == [f"$PWD/{after(install, '-p')}/bin" for install in installs]
