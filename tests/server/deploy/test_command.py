import importlib.util
import sys
from pathlib import Path

import pytest

from tests.server.deploy.serving import assert_plays_the_riddle
from tests.server.deploy.users_project import VENDOR_KEY, write_project
from tests.support.server import Server, run_cli


def test_a_dry_run_lists_what_would_be_sent_and_changes_nothing(tmp_path):
    project = write_project(tmp_path)
    flags = ["--task-app", "riddle.py", "--name", "riddles", "--env-file", "staging.env"]
    flags += ["--runtime", "modal", "--include", "../elsewhere", "--dry-run"]
    done = run_cli("deploy", *flags, cwd=project, TASKAPPS_HOME=tmp_path / "home")
    assert done.returncode == 0, done.stderr
    for expected in ("riddle_prices.py", "OPENAI_API_KEY, OTHER", "volume riddles-data"):
        assert expected in done.stdout
    assert VENDOR_KEY not in done.stdout
    assert not (tmp_path / "home").exists()


@pytest.mark.skipif(importlib.util.find_spec("ray") is not None, reason="Ray is installed")
def test_a_missing_engine_is_named_with_its_remedy(tmp_path):
    done = run_cli("deploy", "math", "--runtime", "ray", cwd=tmp_path)
    assert done.returncode == 1
    assert "pip install '.[ray]'" in done.stderr


def test_the_local_runtime_serves_here(tmp_path, model):
    command = [Path(sys.executable).with_name("taskapps"), "deploy", "riddle.py", "--runtime=local"]
    with Server(write_project(tmp_path), command=command) as server:
        assert_plays_the_riddle(server.http, model)
