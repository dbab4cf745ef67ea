"""With the official SDK's client, in both eras of the protocol."""

import base64
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from tests.server.openenv.clients import TOKEN, id_of, socket, stored
from tests.support.server import ROOT, clean_environment, ok


@asynccontextmanager
async def client_of(server, path="counter/mcp", mode="auto", keyed=True):
    headers = {"X-API-Key": server.key} if keyed else {}
    async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=120) as http:
        transport = streamable_http_client(f"{server.url}/openenv/{path}", http_client=http)
        async with Client(transport, mode=mode) as client:
            yield client


async def start(client, **arguments):
    return (await client.call_tool("reset", arguments)).structured_content["env_id"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_plays_an_episode_that_is_recorded(server, mode):
    async with client_of(server, mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(tools) == ["reset", "add", "close"]
        assert tools["add"].input_schema["required"] == ["env_id", "amount"]
        opening = await client.call_tool("reset", {"seed": 1, "config": {"goal": 5}})
        env_id = opening.structured_content["env_id"]
        assert opening.content[0].text == f"env_id: {env_id}\n\nCount up to the goal.\n\nAt 1."
        wrong = await client.call_tool("add", {"env_id": env_id, "amount": "four"})
        assert wrong.is_error and "amount" in wrong.content[0].text
        right = await client.call_tool("add", {"env_id": env_id, "amount": 4})
        assert not right.is_error and right.content[0].text == "At 5.\n\nThe episode has ended."
        assert right.structured_content.items() >= {"reward": 4, "done": True}.items()
    assert stored(server, env_id, "status, reward, turns, invalid_turns") == ("completed", 4, 2, 1)


async def test_a_url_that_names_the_episode_offers_only_the_apps_tools(server):
    env_id = id_of(ok(server.http.post("/openenv/math/reset", json={"seed": 0})))
    async with client_of(server, f"math/token/{TOKEN}/mcp?env_id={env_id}", keyed=False) as client:
        (tool,) = (await client.list_tools()).tools
        assert "env_id" not in tool.input_schema["properties"]
        result = await client.call_tool("reset", {"seed": 1})
    assert result.is_error and "expected_answer" not in result.model_dump_json()
    assert stored(server, env_id, "turns, invalid_turns") == (1, 1)


async def test_a_wrong_episode_is_the_models_error_and_a_fault_is_the_protocols(server):
    async with client_of(server) as client:
        for named in ({}, {"env_id": "nope"}, {"env_id": 7}, {"env_id": "\x00"}):
            refused = await client.call_tool("add", {"amount": 1, **named})
            assert refused.is_error and refused.structured_content is None
        env_id = await start(client, seed=0)
        with pytest.raises(MCPError, match="broken on purpose"):
            await client.call_tool("misbehave", {"env_id": env_id, "how": "raise"})
    assert stored(server, env_id, "status, reward") == ("failed", None)


async def test_frames_are_images_and_close_ends_the_episode(server):
    async with client_of(server) as client:
        env_id = await start(client, seed=0, frames=True)
        _, image = (await client.call_tool("add", {"env_id": env_id, "amount": 1})).content
        assert base64.b64decode(image.data).startswith(b"\x89PNG")
        await client.call_tool("close", {"env_id": env_id})
    assert stored(server, env_id) == ("completed", "closed", 1, 1)


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}


def test_a_sockets_mcp_frames_play_its_episode(server):
    with socket(server) as player:
        call = request("tools/call", name="add", arguments={"amount": 2})
        assert "Reset first" in player.ask("mcp", call, expect="mcp")["error"]["message"]
        player.reset(seed=0)
        reply = player.ask("mcp", call, expect="mcp")
        assert (reply["id"], reply["result"]["structuredContent"]["reward"]) == (7, 2)
        assert player.state()["step_count"] == 1
        assert player.ask("mcp", request("prompts/list"), expect="mcp")["error"]["code"] == -32601


def test_a_session_id_cannot_name_another_run(server):
    env_id = server.initialize("counter", run_id="training")["env_id"]
    call = request("tools/call", name="add", arguments={"amount": 2}, session_id="training")
    assert ok(server.http.post("/openenv/counter/mcp", json=call))["error"]["code"] == -32602
    assert stored(server, env_id, "turns") == (0,)


@pytest.mark.parametrize(("body", "code"), [("{}", -32600), ("[]", -32600), ("{", -32700)])
def test_what_is_no_request_gets_a_json_rpc_error(server, body, code):
    assert server.http.post("/openenv/counter/mcp", content=body).json()["error"]["code"] == code


WITHOUT_THE_SDK = """
import sys
from starlette.testclient import TestClient
from server.app import app
with TestClient(app, headers={"X-API-Key": "key"}) as http:
    assert http.post("/openenv/math/reset").status_code == 200
    assert "mcp" not in sys.modules
    sys.modules["mcp"] = None
    print(http.post("/openenv/math/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "ping"}).text)
"""


def test_the_sdk_is_needed_only_by_its_clients(tmp_path):
    variables = {"TASKAPPS_HOME": tmp_path, "TASKAPPS_APPS": "math", "ENVIRONMENT_API_KEY": "key"}
    command = [sys.executable, "-c", WITHOUT_THE_SDK]
    printed = subprocess.check_output(command, cwd=ROOT, env=clean_environment(**variables))
    assert b"pip install '.[mcp]'" in printed
