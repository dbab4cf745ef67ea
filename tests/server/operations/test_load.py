"""Admission, draining, metrics and logs."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.harness import run_load
from tests.support.model import call
from tests.support.server import TOYS, Server, error_of, ok, rollout_body, wait_until

WIN = call("add", amount=10)


def sample(server, name, **labels):
    # A new connection each time, so that any worker may answer.
    text = httpx.get(f"{server.url}/metrics", headers={"X-API-Key": server.key}, verify=False).text
    found = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return sum(
        each.value
        for each in found
        if each.name == f"taskapps_{name}" and labels.items() <= each.labels.items()
    )


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    limits = {"TASKAPPS_MAX_RUNNING": 8, "TASKAPPS_MAX_QUEUED": 8, "TASKAPPS_MAX_TURNS": 2}
    with Server(tmp_path_factory.mktemp("narrow"), TASKAPPS_APPS=TOYS, **limits) as server:
        yield server


def test_every_request_of_a_flood_has_exactly_one_outcome(narrow, model):
    async def slowly(_):
        await asyncio.sleep(0.5)
        return WIN

    bodies = [
        rollout_body("counter", model.script(slowly), training_session_id="flood")
        for _ in range(500)
    ]
    statuses = run_load(narrow, bodies, 500).statuses
    assert set(statuses) == {200, 503}
    assert statuses.total() == 500
    stored = narrow.query("SELECT status FROM episodes WHERE training_session_id = 'flood'")
    assert stored == [{"status": "completed"}] * statuses[200]
    assert len(model.requests) == statuses[200]
    assert sample(narrow, "refused_total", app="counter") == statuses[503]


def test_a_full_app_refuses_at_once_and_does_not_starve_another(narrow, model, gate):
    with ThreadPoolExecutor(16) as pool:
        held = [pool.submit(narrow.rollout, "counter", model) for _ in range(16)]
        wait_until(lambda: sample(narrow, "queued", app="counter") == len(model.requests) == 8)
        refused = narrow.rollout("counter", model)
        assert (error_of(refused, 503)["code"], refused.headers["retry-after"]) == (
            "overloaded",
            "1",
        )
        ok(narrow.rollout("dice", ops=[{"tool": "stop"}]))
        gate.set()
    assert [ok(each.result())["metrics"]["mean_return"] for each in held] == [10] * 16


def test_a_stepped_episode_has_the_servers_turn_limit(narrow):
    env_id = narrow.initialize("counter")["env_id"]
    first, last = (ok(narrow.step("counter", env_id, "add", amount=1)) for _ in range(2))
    assert (first["truncated"], last["truncated"], last["info"]["stop_reason"]) == (
        False,
        True,
        "turn_limit",
    )
    error_of(narrow.step("counter", env_id, "add", amount=1), 409)


def test_sigterm_lets_running_rollouts_finish(tmp_path, model, gate):
    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) != 0

    with Server(tmp_path, TASKAPPS_APPS=TOYS) as server, ThreadPoolExecutor(1) as pool:
        job = server.http.post("/rollout?wait=false", json=rollout_body("counter", model)).json()
        waiting = pool.submit(server.rollout, "counter", model)
        wait_until(lambda: len(model.requests) == 2)
        server.process.terminate()
        wait_until(refuses_connections)
        gate.set()
        assert ok(waiting.result())["metrics"]["mean_return"] == 10
        server.process.wait(60)
    assert server.query("SELECT reward FROM episodes") == [{"reward": 10}] * 2
    assert server.query("SELECT status FROM jobs WHERE id = ?", job["id"]) == [
        {"status": "completed"}
    ]


def test_metrics_add_up_over_workers(tmp_path, model):
    with Server(tmp_path, arguments=["--workers", "2"], TASKAPPS_APPS=TOYS) as server:
        wait_until(lambda: server.log.count("Application startup complete") == 2)
        played = 0
        while (
            len(
                [
                    each
                    for each in tmp_path.glob("metrics/*/counter_*")
                    if b"episodes" in each.read_bytes()
                ]
            )
            < 2
        ):
            played += run_load(
                server, [rollout_body("counter", model.script(WIN)) for _ in range(40)], 40
            ).statuses[200]
            assert played < 2000, "one worker took everything"
        error_of(server.rollout("counter", model.script(web.Response(status=400))), 502)
        for _ in range(4):
            assert (
                sample(server, "episodes_total", app="counter", kind="rollout", outcome="completed")
                == played
            )
        assert sample(server, "episodes_total", outcome="failed") == 1
        assert sample(server, "tokens_total", direction="output") == 5 * played
        assert sample(server, "trace_lag_seconds_count") == played + 1
        assert (
            min(sample(server, "seconds_total", part=part) for part in ("model", "environment")) > 0
        )


def test_log_lines_are_json_and_name_their_episode(toys, model):
    model.script(web.Response(status=400, text="no\nINFO: forged"))
    error = error_of(toys.rollout("counter", f"{model.url}?cid=c-77", run_id="logged"), 502)
    (line,) = [json.loads(line) for line in toys.log.splitlines() if "forged" in line]
    assert (line["level"], line["run_id"], line["cid"]) == ("error", "logged", "c-77")
    assert line["episode_id"] == error["episode_id"]
