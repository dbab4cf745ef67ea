"""README.md's request, and api.md, proxy.md, openenv.md and traces.md."""

import json
import shutil
import tomllib

import httpx
import pytest
from aiohttp import web

from tests.manual.pages import find, shows
from tests.manual.running import after, changed, pointed, run_python
from tests.support.model import call
from tests.support.peers import peer_python, run_peer
from tests.support.server import error_of, ok


@shows("README.md", "curl")
def test_the_first_request_is_scored_with_no_model_and_a_generated_key(shown, server, reader):
    reply = json.loads(reader.run(pointed(shown, {8001: server})).stdout)
    assert reply["metrics"]["mean_return"] == 1.0


@shows("docs/traces.md", "sqlite3")
def test_the_query_finds_the_first_request(shown, server, reader):
    if not shutil.which("sqlite3"):
        pytest.skip("install the sqlite3 command")
    reply = json.loads(reader.run(pointed(find("README.md", "curl").text, {8001: server})).stdout)
    assert f"{reply['episode_id']}|completed|1.0" in reader.run(shown).stdout.splitlines()


@shows("docs/api.md", '"ops": ["agent"')
def test_a_rollout_plays_a_turn_for_each_agent_op(shown, server, model):
    model.script(call("interact_many", actions=["noop"]))
    reply = ok(server.http.post("/rollout", content=pointed(shown, {8000: model})))
    assert (len(model.requests), reply["metrics"]["details"]["stop_reason"]) == (2, "turn_limit")
    assert {"invalid_calls", "achievements", "usage"} <= reply["metrics"]["details"].keys()
    stored = server.query("SELECT app, reward FROM episodes WHERE id = ?", reply["episode_id"])
    assert stored == [{"app": "crafter", "reward": reply["metrics"]["mean_return"]}]


@shows("docs/api.md", '{"detail"')
def test_an_error_has_this_shape(shown, server, model):
    expected = json.loads(shown)["detail"]["error"]
    error = error_of(server.rollout("math", model.script(web.Response(status=400))), 502)
    assert error["code"] == expected["code"] and expected.keys() <= error.keys()


@shows("docs/api.md", "SyncTaskAppClient")
async def test_the_client(shown, server, model, capsys):
    model.script(call("math_submit", answer=""))
    await run_python(pointed(shown, {8001: server, 8000: model}), api_key=server.key)
    assert capsys.readouterr().out == "-0.5\n"


@shows("docs/proxy.md", "openai.OpenAI")
async def test_an_agent_on_the_proxy_leaves_a_whole_trace(
    shown, server, vendor, monkeypatch, capsys
):
    vendor.script(answer_to(server, seed=1))
    monkeypatch.setenv("ENVIRONMENT_API_KEY", server.key)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    names = await run_python(pointed(shown, {8001: server}))
    assert capsys.readouterr().out == "1.0\n"
    assert server.key not in str(vendor.requests[0].headers)
    stored = server.query(
        "SELECT episodes.status, reward, count(*) AS calls"
        " FROM episodes JOIN model_calls ON episodes.id = episode_id WHERE cid = ?",
        names["cid"],
    )
    assert stored == [{"status": "completed", "reward": 1.0, "calls": 1}]


def answer_to(server, seed):
    opened = server.initialize("math", seed=seed)
    step = ok(server.step("math", opened["env_id"], "math_submit", answer="?"))
    return call("math_submit", answer=step["info"]["expected_answer"])


@shows("docs/openenv.md", "GenericEnvClient")
def test_openenvs_client(shown, server, terminal):
    script = terminal.write("play.py", pointed(shown, {8001: server}))
    variables = {"ENVIRONMENT_API_KEY": server.key, "NO_PROXY": "127.0.0.1"}
    printed = run_peer("openenv", script, cwd=terminal.folder, **variables)
    question = server.initialize("math", seed=0, config={"level": 1})["observation"]["text"]
    assert printed == f"{question}\n0.0 True\n"


@shows("docs/openenv.md", "export TASKAPPS_OPENENV_TOKENS", "taskapps serve &", "openenv validate")
def test_the_validators_url_needs_no_key(shown, server, reader):
    """`server` is what the first two commands start."""
    url = after(pointed(shown[-1], {8001: server}), "--url")
    assert json.loads(reader.run(f"curl --silent {url}/health").stdout) == {"status": "healthy"}


@pytest.mark.exhaustive
@shows("docs/openenv.md", "openenv validate")
def test_openenvs_validator_gets_in_with_a_token(shown, server, reader):
    program = peer_python("openenv").with_name("openenv")
    command = changed(pointed(shown, {8001: server}), "openenv validate", f"{program} validate")
    assert json.loads(reader.run(f"{command} --json --timeout 60").stdout)["passed"]


@shows("docs/openenv.md", "[env.taskset]")
def test_the_verifiers_file_names_episodes_that_start_with_no_key(shown, server, reader, model):
    """verifiers itself runs this file in tests/server/openenv/test_peers.py."""
    text = changed(shown, "YOUR_TOKEN", reader.variables["TASKAPPS_OPENENV_TOKENS"])
    taskset = tomllib.loads(pointed(text, {8001: server, 8000: model}))["env"]["taskset"]
    with httpx.Client(base_url=taskset["base_url"], trust_env=False) as keyless:
        started = [ok(keyless.post("/reset", json=reset)) for reset in taskset["resets"]]
    query = "SELECT seed, training_session_id FROM episodes WHERE id = ?"
    stored = [server.query(query, each["metadata"]["env_id"])[0] for each in started]
    assert stored == taskset["resets"]
