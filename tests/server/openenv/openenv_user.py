"""Run by OpenEnv's own Python: `SERVER KEY URL_WITH_TOKEN SCRIPTS`. Prints what it saw, as JSON."""

import asyncio
import json
import sys
from pathlib import Path

from openenv import GenericEnvClient
from openenv.core.mcp_client import MCPToolClient

server, key, url_with_token, scripts = sys.argv[1:]
headers = {"X-API-Key": key}


def play(app, actions):
    with GenericEnvClient(f"{server}/openenv/{app}", headers=headers).sync() as env:
        opening = env.reset(seed=0)
        steps = [env.step(action) for action in actions]
        return {
            "opening": opening.observation,
            "rewards": [step.reward for step in steps],
            "done": steps[-1].done,
            "state": env.state(),
        }


async def call_tools():
    async with MCPToolClient(url_with_token) as env:
        names = [tool.name for tool in await env.list_tools()]
        await env.reset(seed=1)
        return {"names": names, "result": await env.call_tool("add", amount=2)}


async def go_wrong():
    seen = {}
    try:
        await GenericEnvClient(f"{server}/openenv/counter").connect()
    except ConnectionError as error:
        seen["keyless"] = str(error)
    async with GenericEnvClient(url_with_token) as env:
        env_id = (await env.reset(seed=0)).metadata["env_id"]
        slow = env.step({"tool": "misbehave", "args": {"how": "sleep"}})
        try:
            await asyncio.wait_for(slow, 0.5)
        except TimeoutError:
            try:
                await env.step({"tool": "add", "args": {"amount": 1}})
            except RuntimeError as error:
                seen["after_timeout"] = str(error)
        seen["resumed"] = (await env.reset(env_id=env_id)).observation["text"]
    return seen


seen = {app: play(app, actions) for app, actions in json.loads(Path(scripts).read_text()).items()}
print(json.dumps(seen | {"mcp": asyncio.run(call_tools())} | asyncio.run(go_wrong())))
