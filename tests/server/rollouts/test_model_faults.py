"""A fault of the model's server is an error, never a reward."""

import asyncio
import json
import time

import pytest
from aiohttp import web

from tests.support.model import ScriptedModel, call, completion, say
from tests.support.server import TOYS, Server, error_of, free_port, ok

ADD_ONE = call("add", amount=1)
SECRET = "sk-very-secret-0123456789"


def hang_up(received):
    received.http.transport.abort()
    return say("Unheard.")


async def never(_):
    await asyncio.sleep(600)


def with_choice(**fields):
    return completion(ADD_ONE) | {"choices": [{"message": ADD_ONE, **fields}]}


FAULTS = {
    "500": web.json_response({"error": "boom"}, status=500),
    "429": web.json_response({"error": "slow down"}, status=429),
    "401": web.json_response({"error": "who?"}, status=401),
    "400": web.json_response({"error": "unknown field"}, status=400),
    "html": web.Response(text="<html>"),
    "empty": web.Response(),
    "a list": web.json_response([1]),
    "no choices": {"choices": []},
    "no message": with_choice(message=None),
    "odd content": with_choice(message={"content": 5}),
    "odd calls": with_choice(message={"tool_calls": "add"}),
    "aborted": with_choice(finish_reason="abort"),
    "hangs up": hang_up,
}


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with Server(
        tmp_path_factory.mktemp("impatient"),
        TASKAPPS_APPS=TOYS,
        TASKAPPS_INFERENCE_RETRY_S=0,
        TASKAPPS_INFERENCE_TIMEOUT_S=3,
        TASKAPPS_INFERENCE_HOSTS="127.0.0.1",
    ) as server:
        yield server


def assert_marked_as_failed(server, error):
    rows = server.query("SELECT * FROM episodes WHERE id = ?", error["episode_id"])
    assert [(row["status"], row["reward"], row["outcome_score"]) for row in rows] == [
        ("failed", None, None)
    ]
    assert json.loads(rows[0]["error"])["code"] == error["code"]
    assert not server.query(
        "SELECT * FROM outcome_rewards WHERE session_id = ?", rows[0]["session_id"]
    )


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
@pytest.mark.parametrize("good_turns", [0, 2])
def test_a_failing_server_is_a_502(impatient, model, fault, good_turns):
    error = error_of(
        impatient.rollout("counter", model.script(*[ADD_ONE] * good_turns, fault)), 502
    )
    assert_marked_as_failed(impatient, error)


def test_a_dead_server_is_a_502(impatient):
    error = error_of(impatient.rollout("counter", f"http://127.0.0.1:{free_port()}"), 502)
    assert "cannot be reached" in error["message"]
    assert_marked_as_failed(impatient, error)


@pytest.mark.parametrize(
    ("answers", "fields"), [([ADD_ONE, never], {}), ([never], {"safety": {"max_time_s": 0.2}})]
)
def test_a_silent_server_is_a_504(impatient, model, answers, fields):
    error = error_of(impatient.rollout("counter", model.script(*answers), **fields), 504)
    assert_marked_as_failed(impatient, error)


def test_a_passing_fault_is_retried(toys, model):
    reply = ok(toys.rollout("counter", model.script(FAULTS["500"], ADD_ONE), ops=["agent"]))
    assert reply["metrics"]["mean_return"] == 1
    calls = toys.query("SELECT attempts FROM model_calls WHERE episode_id = ?", reply["episode_id"])
    assert calls == [{"attempts": 2}]


def test_retrying_ends_and_a_refusal_is_not_retried(toys, model):
    assert (
        error_of(toys.rollout("counter", model.script(FAULTS["429"])), 502)["upstream_status"]
        == 429
    )
    assert 1 < len(model.requests) < 8
    error_of(toys.rollout("counter", model.script(FAULTS["400"])), 502)
    assert len(model.requests) == 1


def test_retry_after_is_obeyed(toys, model):
    times = []

    def busy_once(_):
        times.append(time.monotonic())
        return ADD_ONE if times[1:] else web.Response(status=429, headers={"Retry-After": "1"})

    ok(toys.rollout("counter", model.script(busy_once), ops=["agent"]))
    assert times[1] - times[0] >= 1
    far_off = web.Response(status=429, headers={"Retry-After": "3600"})
    error_of(toys.rollout("counter", model.script(far_off)), 502)
    assert len(model.requests) == 1


def test_credentials_reach_the_model_and_nothing_else(impatient, model):
    policy = {"api_key": SECRET, "extra_headers": {"X-Team": "team-secret-9"}}
    model.script(ADD_ONE, lambda got: web.json_response([got.headers, got.target], status=403))
    response = impatient.rollout("counter", f"{model.url}/v1?key=query-secret-7", policy=policy)
    error_of(response, 502)
    assert model.requests[0].headers["authorization"] == f"Bearer {SECRET}"
    assert model.requests[0].headers["x-team"] == "team-secret-9"
    assert model.requests[0].target == "/v1/chat/completions?key=query-secret-7"
    assert impatient.key not in str(model.requests[0].headers)
    stored = b"".join(path.read_bytes() for path in impatient.home.glob("traces.db*"))
    for secret in (SECRET, "team-secret-9", "query-secret-7"):
        assert secret not in response.text + impatient.log
        assert secret.encode() not in stored


def test_redirects_are_followed_only_within_the_origin(impatient, model):
    def moved_to(location, status=307):
        return web.Response(status=status, headers={"Location": location})

    ok(impatient.rollout("counter", model.script(moved_to("/new"), ADD_ONE), ops=["agent"]))
    assert (model.requests[1].target, model.requests[1].body) == ("/new", model.requests[0].body)
    ok(impatient.rollout("counter", model.script(moved_to("/result", 303), ADD_ONE), ops=["agent"]))
    assert model.requests[1].http.method == "GET"
    error_of(impatient.rollout("counter", model.script(moved_to("/again"))), 502)
    with ScriptedModel(ADD_ONE) as other:
        response = impatient.rollout("counter", model.script(moved_to(other.url)))
        assert "another origin" in error_of(response, 502)["message"]
        assert other.requests == []


def test_the_allow_list_refuses_other_hosts(impatient, model):
    response = impatient.rollout("counter", model.url.replace("127.0.0.1", "localhost"))
    assert error_of(response, 422)["code"] == "host_not_allowed"
    assert model.requests == []


@pytest.mark.parametrize(
    ("url", "fields", "called", "cid"),
    [
        ("?cid=t/v1/chat/completions", {}, "?cid=t", "t"),
        ("/v1?a=1&trace=t", {}, "?cid=t&a=1&trace=t", "t"),
        ("/v1?cid=u", {"policy": {"trace_correlation_id": "t 1"}}, "?cid=t%201", "t 1"),
        ("", {"policy": {"trace": "t"}, "mode": "eval"}, "", "t"),
        ("", {"mode": "rl", "run_id": "r"}, "?cid=trace_r", "trace_r"),
        ("", {"run_id": "r"}, "", "trace_r"),
        ("/v1/chat/completions?a=1&cid=t", {"mode": "eval"}, "?a=1&cid=t", "t"),
    ],
)
def test_the_cid_and_the_called_url_are_reported(toys, model, url, fields, called, cid):
    model.script(ADD_ONE)
    reply = ok(toys.rollout("counter", model.url + url, ops=["agent"] * 2, **fields))
    target, trajectory = "/v1/chat/completions" + called, reply["trajectories"][0]
    assert {request.target for request in model.requests} == {target}
    metas = [step["info"]["meta"] for step in trajectory["steps"]]
    assert {each["inference_url"] for each in (*metas, trajectory, reply["pipeline_metadata"])} == {
        model.url + target
    }
    assert {
        each["trace_correlation_id"] for each in (reply, trajectory, reply["pipeline_metadata"])
    } == {cid}
    assert reply["episode_id"] in [
        row["id"] for row in toys.query("SELECT id FROM episodes WHERE cid = ?", cid)
    ]
