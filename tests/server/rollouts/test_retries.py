"""Submit and poll, and requests that happen once however often they are sent."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from taskapps import SyncTaskAppClient
from tests.support.model import call
from tests.support.server import TOYS, Server, error_of, ok, rollout_body, wait_until

WIN = call("add", amount=10)


@pytest.fixture(scope="module")
def replica(toys, tmp_path_factory):
    home = tmp_path_factory.mktemp("replica")
    with Server(home, TASKAPPS_APPS=TOYS, TASKAPPS_DB_URL=toys.database) as server:
        yield server


def keyed(server, path, body, key):
    return server.http.post(path, json=body, headers={"Idempotency-Key": key})


def test_any_replica_answers_for_a_submitted_rollout(toys, replica, model, gate):
    with (
        SyncTaskAppClient(toys.url, toys.key) as first,
        SyncTaskAppClient(replica.url, toys.key) as second,
    ):
        job = first.submit(rollout_body("counter", model))
        assert job.status == second.poll(job.id).status == "running"
        gate.set()
        wait_until(lambda: second.poll(job.id).status == "completed")
        assert first.cancel(job.id).response.metrics.mean_return == 10
    error_of(toys.http.get(f"/apps/dice/rollout/{job.id}"), 404)
    error_of(toys.http.get("/rollout/" + "0" * 32), 404)


@pytest.mark.parametrize("from_replica", [False, True])
def test_cancelling_stops_the_model_call(toys, replica, model, gate, from_replica):
    submitted = toys.http.post("/rollout?wait=false", json=rollout_body("counter", model))
    assert submitted.status_code == 202
    wait_until(lambda: model.requests)
    job = ok((replica if from_replica else toys).http.delete(f"/rollout/{submitted.json()['id']}"))
    assert (job["status"], job["response"]) == ("cancelled", None)
    wait_until(lambda: model.requests[0].cancelled)


def test_a_repeated_rollout_happens_once(toys, replica, model, gate):
    body, key = rollout_body("counter", model), uuid.uuid4().hex
    with ThreadPoolExecutor(3) as pool:
        sent = [pool.submit(keyed, each, "/rollout", body, key) for each in (toys, toys, replica)]
        wait_until(lambda: model.requests)
        gate.set()
    replies = [ok(each.result()) for each in sent] + [ok(keyed(replica, "/rollout", body, key))]
    assert all(reply == replies[0] for reply in replies)
    assert len(model.requests) == 1
    reused = keyed(toys, "/rollout", body | {"run_id": "other"}, key)
    assert error_of(reused, 422)["code"] == "idempotency_key_reused"


def test_a_rollout_that_gave_no_result_runs_again(toys, model):
    body, key = (
        rollout_body("counter", model.script(web.Response(status=400), WIN)),
        uuid.uuid4().hex,
    )
    assert error_of(keyed(toys, "/rollout", body, key), 502)["code"] == "inference_error"
    assert ok(keyed(toys, "/rollout", body, key))["metrics"]["mean_return"] == 10


def test_the_rollout_of_a_killed_server_is_reported_and_taken_over(toys, model, gate, tmp_path):
    body, key = rollout_body("counter", model), uuid.uuid4().hex
    with Server(tmp_path, TASKAPPS_APPS=TOYS, TASKAPPS_DB_URL=toys.database) as doomed:
        job_id = keyed(doomed, "/rollout?wait=false", body, key).json()["id"]
        doomed.kill()
    toys.query("UPDATE jobs SET updated_at = updated_at - 60 WHERE id = ?", job_id)
    assert ok(toys.http.get(f"/rollout/{job_id}"))["error"]["code"] == "server_lost"
    gate.set()
    assert ok(keyed(toys, "/rollout", body, key))["metrics"]["mean_return"] == 10


def test_a_repeated_step_happens_once_wherever_and_whenever_it_arrives(toys, replica):
    env_id = toys.initialize("counter")["env_id"]

    def step(server, key, amount):
        action = {"tool": "add", "args": {"amount": amount}}
        return keyed(server, "/env/counter/step", {"env_id": env_id, "action": action}, key)

    first = ok(step(toys, "a", 1))
    assert ok(step(toys, "a", 1)) == ok(step(replica, "a", 1)) == first
    second = ok(step(replica, "b", 2))
    assert ok(step(toys, "b", 2)) == second
    assert error_of(step(toys, "b", 3), 422)["code"] == "idempotency_key_reused"
    last = ok(step(toys, "c", 7))
    assert (last["done"], last["step_idx"]) == (True, 3)
    assert [ok(step(replica, *each)) for each in (("c", 7), ("a", 1))] == [last, first]
    error_of(step(toys, "d", 1), 409)


def test_replicas_take_turns_and_of_two_that_race_one_plays(toys, replica):
    env_id = toys.initialize("counter", config={"goal": 99})["env_id"]
    for turn, server in enumerate([toys, replica] * 2, start=1):
        assert (
            ok(server.step("counter", env_id, "add", amount=1))["observation"]["text"]
            == f"At {turn}."
        )
    body = {"env_id": env_id, "step_idx": 4, "action": {"tool": "add", "args": {"amount": 1}}}
    with ThreadPoolExecutor(2) as pool:
        raced = pool.map(
            lambda each: each.http.post("/env/counter/step", json=body), (toys, replica)
        )
    assert sorted(response.status_code for response in raced) == [200, 409]
    assert toys.query("SELECT turns FROM episodes WHERE id = ?", env_id) == [{"turns": 5}]


def test_step_idx_is_checked_against_the_database_not_a_stale_copy(toys, replica):
    env_id = toys.initialize("counter")["env_id"]
    ok(replica.step("counter", env_id, "add", amount=1))
    body = {"env_id": env_id, "step_idx": 1, "action": {"tool": "add", "args": {"amount": 1}}}
    assert ok(toys.http.post("/env/counter/step", json=body))["step_idx"] == 2
