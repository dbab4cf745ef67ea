"""The manual's examples run, and its links lead somewhere."""

import json
import re
import subprocess

import pytest

from taskapps.checking import assert_sound
from taskapps.registry import Registry
from tests.support.model import call
from tests.support.server import ROOT, Server, clean_environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_first_request_is_scored_on_a_server_with_no_settings(tmp_path):
    (curl,) = [block for block in blocks("README.md", "sh") if block.startswith("curl")]
    with Server(tmp_path, TASKAPPS_HOME=None, ENVIRONMENT_API_KEY=None, HOME=tmp_path) as server:
        command = ["sh", "-c", curl.replace("8001", str(server.port))]
        printed = subprocess.check_output(command, env=clean_environment(HOME=tmp_path))
    assert json.loads(printed)["metrics"]["mean_return"] == 1.0


@pytest.mark.parametrize(
    ("page", "index"), [("README.md", 0), ("docs/environments.md", 0), ("docs/environments.md", 1)]
)
def test_the_example_environments_are_sound(tmp_path, page, index):
    (tmp_path / "plugin.py").write_text(blocks(page, "python")[index])
    (app,) = Registry.discover([str(tmp_path / "plugin.py")])
    assert "random calls" in assert_sound(app).rewards


def test_the_clients_example(tmp_path, model, capsys):
    model.script(call("math_submit", answer=""))
    with Server(tmp_path) as server:
        (code,) = blocks("docs/api.md", "python")
        code = code.replace("http://127.0.0.1:8001", server.url).replace(
            "http://localhost:8000", model.url
        )
        exec(code, {"api_key": server.key})
    assert capsys.readouterr().out == "-0.5\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
