"""The manual's examples run, and its links lead somewhere."""

import json
import re
import subprocess

import pytest

from taskapps import Episode, ToolCall
from taskapps.registry import Registry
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
    ("page", "call"),
    [
        ("README.md", ToolCall("guess", {"number": 0})),
        ("docs/environments.md", ToolCall("take", {"count": 1})),
    ],
)
async def test_the_example_environments_play(tmp_path, page, call):
    (tmp_path / "plugin.py").write_text(blocks(page, "python")[0])
    (app,) = Registry.discover([str(tmp_path / "plugin.py")])
    async with await Episode.start(app, seed=1) as episode:
        assert (await episode.play([call])).invalid is None


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
