import pytest
from aiohttp import web

from taskapps import SyncTaskAppClient, TaskAppClient, TaskAppError
from taskapps.contracts import RolloutRequest
from tests.support.model import call
from tests.support.server import free_port, rollout_body

ADD = {"tool": "add", "args": {"amount": 10}}


async def test_the_async_client(toys, model):
    async with TaskAppClient(f"{toys.url}/apps/counter/", toys.key) as client:
        assert (await client.health())["healthy"]
        assert (await client.info()).service["app"] == "counter"
        assert [task.task_metadata["seed"] for task in await client.task_info([1, 2])] == [1, 2]
        request = RolloutRequest(**rollout_body(None, model.script(call("add", amount=5))))
        assert (await client.rollout(request)).metrics.mean_return == 10


def test_the_sync_client(toys):
    with SyncTaskAppClient(toys.url, toys.key) as client:
        assert client.task_info([1])[0].environment == "counter"
        handle = {"env_id": client.env.initialize("counter", {"seed": 1}).env_id}
        assert client.env.step("counter", {**handle, "action": ADD}).done
        client.env.terminate("counter", handle)
        with pytest.raises(TaskAppError, match="has ended") as refused:
            client.env.step("counter", {**handle, "action": ADD})
        assert (refused.value.status, refused.value.code) == (409, "episode_ended")
        with pytest.raises(TaskAppError, match="run_id: Field required"):
            client.rollout({"env": {}})


def test_no_server_is_a_clear_error():
    client = SyncTaskAppClient(f"http://127.0.0.1:{free_port()}", "key", retries=0)
    with client, pytest.raises(TaskAppError, match="Is it running"):
        client.health()


def test_redirects_are_followed_and_only_overload_is_retried(model):
    def refusal(code):
        return web.json_response({"detail": {"error": {"code": code, "message": code}}}, status=503)

    moved = web.Response(status=303, headers={"Location": "/result"})
    model.script(refusal("overloaded"), moved, web.json_response({"ok": 1}), refusal("unavailable"))
    with SyncTaskAppClient(model.url, "key") as client:
        assert client.request("POST", "/done", {}) == {"ok": 1}
        assert model.requests[2].headers["authorization"] == "Bearer key"
        with pytest.raises(TaskAppError, match="unavailable"):
            client.health()
    assert len(model.requests) == 4
