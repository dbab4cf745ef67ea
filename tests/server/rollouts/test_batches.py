import asyncio
import json

import pytest
from aiohttp import web

from taskapps import SyncTaskAppClient
from tests.support.model import call
from tests.support.server import error_of, ok, rollout_body, wait_until


@pytest.fixture
def client(toys):
    with SyncTaskAppClient(toys.url, toys.key) as opened:
        yield opened


def index_of(received):
    return int(received.target.rpartition("-")[2])


def adds_its_index(received):
    return (
        web.Response(status=400)
        if index_of(received) == 4
        else call("add", amount=index_of(received))
    )


def test_groups_have_advantages_and_one_failure_costs_one_member(client, model):
    request = rollout_body("counter", model.script(adds_its_index).url + "?cid=t", ops=["agent"])
    lines = list(client.batch({"request": request, "seeds": [0, 1], "group_size": 3}))
    groups = {line.seed: line for line in lines if line.type == "group"}
    assert groups[0].rewards == [0, 1, 2]
    assert groups[0].advantages == pytest.approx([-1, 0, 1], abs=1e-3)
    assert (groups[1].indexes, groups[1].rewards) == ([3, 4, 5], [3, None, 5])
    assert groups[1].advantages == pytest.approx([-0.707, None, 0.707], abs=1e-3)
    assert [(line.cid, line.status) for line in lines if line.type == "error"] == [("t-4", 502)]
    for line in lines:
        if line.type == "result":
            assert line.response.trace_correlation_id == line.cid == f"t-{line.index}"


def test_listed_requests_are_grouped_by_their_start(toys):
    def adding(amount, seed):
        return rollout_body("counter", seed=seed, ops=[{"tool": "add", "args": {"amount": amount}}])

    requests = [adding(1, 0), adding(5, 1), adding(3, 0), adding(1, 13)]
    response = toys.http.post(
        "/rollout/batch", json={"requests": requests, "scale_advantages": False}
    )
    assert response.headers["content-type"] == "application/x-ndjson"
    *lines, end = map(json.loads, response.text.splitlines())
    groups = {line["seed"]: line["advantages"] for line in lines if line["type"] == "group"}
    assert groups == {0: [-1, 1], 1: [0], 13: [None]}
    assert end == {"type": "end", "rollouts": 4, "failed": 1}


def test_results_stream_as_they_finish_and_leaving_cancels_the_rest(toys, client, model):
    async def only_the_second_answers(received):
        await asyncio.sleep(0 if index_of(received) == 1 else 600)
        return call("add", amount=1)

    request = rollout_body(
        "counter", model.script(only_the_second_answers), ops=["agent"], mode="rl"
    )
    lines = client.batch({"request": request, "group_size": 3})
    assert next(lines).index == 1
    wait_until(lambda: len(model.requests) == 3)
    lines.close()
    sql = "SELECT id FROM episodes WHERE run_id LIKE ? AND status = 'cancelled'"
    wait_until(lambda: len(toys.query(sql, request["run_id"] + "-%")) == 2)


def test_a_group_from_an_open_episode_plays_forks_of_it(toys, client, model):
    env_id = toys.initialize("counter")["env_id"]
    ok(toys.step("counter", env_id, "add", amount=3))
    request = rollout_body("counter", model.script(adds_its_index), ops=["agent"], mode="rl")
    request["env"]["env_id"] = env_id
    *results, group = client.batch({"request": request, "group_size": 3})
    assert group.rewards == [0, 1, 2]
    assert sorted(line.response.metrics.outcome_score for line in results) == [3, 4, 5]
    assert ok(toys.step("counter", env_id, "add", amount=1))["observation"]["text"] == "At 4."


def test_bad_batches_are_refused_before_anything_runs(toys, model):
    one = rollout_body("counter", model)
    for body, named in (
        ({}, "either"),
        ({"request": one, "requests": [one]}, "either"),
        ({"requests": [one], "group_size": 2}, "group_size"),
        ({"requests": [one, one]}, "its own cid"),
        ({"request": one, "seeds": [1, 2], "group_size": 4096}, "4096"),
    ):
        assert named in error_of(toys.http.post("/rollout/batch", json=body), 422)["message"]
    assert model.requests == []
