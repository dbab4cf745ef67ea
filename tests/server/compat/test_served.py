"""An app in synth-ai's style under `taskapps serve`."""

import json
import sys
from pathlib import Path

import httpx
import pytest
from aiohttp import web

from server import compat
from taskapps.client import TaskAppClient
from tests.support.model import ScriptedModel, call, say
from tests.support.server import Server, error_of, ok, rollout_body, run_cli, wait_until

APP = Path(__file__).with_name("coin_task_app.py")
VENDOR_KEY = "sk-vendor-0123456789"
HEADS = call("guess", side="heads")


@pytest.fixture(scope="module")
def vendor():
    with ScriptedModel(say("Heads.")) as scripted:
        yield scripted


@pytest.fixture(scope="module")
def coin(tmp_path_factory, vendor):
    home = tmp_path_factory.mktemp("coin")
    (home / "coin.env").write_text("SQLD_DB_PATH=theirs/synth.db\nSFT_OUTPUT_DIR=sft\n")
    with Server(
        home,
        command=[sys.executable, "-m", "taskapps", "serve", APP],
        DEV_OPENAI_API_KEY=VENDOR_KEY,
        OPENAI_BASE_URL=f"{vendor.url}/v1",
        TASKAPPS_MAX_BODY_BYTES=10_000,
        TASKAPPS_INFERENCE_HOSTS="127.0.0.1",
    ) as server:
        server.database = home / "theirs/synth.db"
        yield server
    assert (home / "shut-down").exists()


def episodes(server, run_id):
    return server.query("SELECT * FROM episodes WHERE run_id = ? ORDER BY serial", run_id)


def test_a_reply_is_stored_before_it_is_sent(coin, model):
    model.script(HEADS)
    replies = [ok(coin.rollout("coin", model, seed=seed, run_id="twice")) for seed in (0, 1)]
    assert [reply["metrics"]["mean_return"] for reply in replies] == [1.0, 0.0]
    assert [(row["id"], row["session_id"], row["reward"]) for row in episodes(coin, "twice")] == [
        (replies[0]["episode_id"], "twice", 1.0),
        (replies[1]["episode_id"], "twice#2", 0.0),
    ]
    turns = coin.query("SELECT * FROM turns WHERE episode_id = ?", replies[1]["episode_id"])
    assert [(json.loads(turn["calls"]), json.loads(turn["observation"])) for turn in turns] == [
        ([], {"question": "Which side?"}),
        ([{"tool": "guess", "args": {"side": "heads"}}], {"side": "tails"}),
    ]
    outcome = coin.query("SELECT total_reward FROM outcome_rewards WHERE session_id = 'twice'")
    assert outcome == [{"total_reward": 1.0}]
    assert ok(coin.http.get(f"/ui/api/episodes/{replies[0]['episode_id']}"))["episode"]["seed"] == 0


def test_each_trajectory_is_an_episode(coin, model):
    ok(coin.rollout("coin", model.script(HEADS), run_id="three", config={"plays": 3}))
    assert [row["reward"] for row in episodes(coin, "three")] == [1.0] * 3


@pytest.mark.parametrize(
    ("suffix", "policy"),
    [("?cid=t1", {}), ("/v1?cid=t1/chat/completions", {}), ("", {"trace_correlation_id": "t1"})],
)
def test_the_cid_reaches_the_model_whole_and_is_reported_everywhere(coin, model, suffix, policy):
    reply = ok(coin.rollout("coin", model.script(HEADS).url + suffix, policy=policy))
    assert [request.target for request in model.requests] == ["/v1/chat/completions?cid=t1"]
    assert compat.validate_rollout_response_for_rl(reply) == []
    (trajectory,) = reply["trajectories"]
    info = trajectory["steps"][0]["info"]
    assert info["mode"] == "rl"
    for place in (reply, reply["pipeline_metadata"], trajectory):
        assert place["trace_correlation_id"] == "t1"
    for place in (reply["pipeline_metadata"], trajectory, info["meta"]):
        assert place["inference_url"] == f"{model.url}/v1/chat/completions?cid=t1"


@pytest.mark.parametrize(
    ("answer", "fields", "status", "code"),
    [
        (web.Response(status=500), {}, 502, "upstream_error"),
        (web.Response(status=429), {}, 502, "model_busy"),
        (HEADS, {"config": {"fault": "crash"}}, 500, "environment_error"),
        (HEADS, {"config": {"fault": "nan"}}, 500, "environment_error"),
        (HEADS, {"config": {"fault": "shapeless"}}, 500, "environment_error"),
        (HEADS, {"config": {"split": "other"}}, 422, "unknown_split"),
        (HEADS, {"config": {"sleep": 60}, "safety": {"max_time_s": 0.02}}, 504, "time_limit"),
    ],
)
def test_a_failure_is_stored_and_is_no_reward(coin, model, answer, fields, status, code):
    error = error_of(coin.rollout("coin", model.script(answer), **fields), status)
    assert error["code"] == code
    stored = coin.query("SELECT status, reward FROM episodes WHERE id = ?", error["episode_id"])
    assert stored == [{"status": "failed", "reward": None}]


def test_a_caller_that_leaves_cancels_the_rollout(coin, model):
    body = rollout_body("coin", model, run_id="left", config={"sleep": 60})
    with pytest.raises(httpx.ReadTimeout):
        coin.http.post("/rollout", json=body, timeout=httpx.Timeout(30, read=0.5))
    assert wait_until(lambda: episodes(coin, "left"), 20)[0]["status"] == "cancelled"


def test_credentials_that_the_app_repeats_are_not_kept(coin, model):
    url, policy = f"{model.script(HEADS).url}?token=hush-in-url", {"api_key": "hush-in-options"}
    ok(coin.rollout("coin", url, policy=policy))
    crashed = coin.rollout("coin", url, policy=policy, config={"fault": "crash"})
    assert "RuntimeError" in error_of(crashed, 500)["message"]
    stored = [coin.query(f"SELECT * FROM {table}") for table in ("episodes", "turns")]
    assert "hush" not in f"{stored}{crashed.text}{coin.log}"


def test_bad_requests_never_reach_the_app(coin, model):
    assert coin.rollout("coin", model, seed="x").status_code == 422
    assert error_of(coin.rollout("coin", model, config={"pad": "x" * 10_000}), 413)
    by_name = model.url.replace("127.0.0.1", "localhost")
    assert error_of(coin.rollout("coin", by_name), 422)["code"] == "host_not_allowed"
    judged = coin.rollout("coin", model, rubric={"enabled": True})
    assert error_of(judged, 422)["code"] == "cannot_judge"
    assert model.requests == []


@pytest.mark.parametrize("path", ["/rollout", "/env/coin/initialize", "/proxy/v1/chat/completions"])
def test_the_apps_own_routes_need_the_key_too(coin, path):
    refused = coin.http.post(path, json={}, headers={"X-API-Key": "wrong"})
    assert error_of(refused, 401)["code"] == "unauthorised"


def test_routers_state_hooks_middleware_and_cors(coin):
    response = coin.http.post("/env/coin/initialize", json={"seed": 1})
    assert ok(response)["hooks"] == ["bare", "with the app"]
    assert response.headers["x-coin"] == "minted"
    assert coin.http.post("/env/coin/initialize", json={}).json() == {"detail": "seed required"}
    assert ok(coin.http.post("/content_type", files={"a": b"b"})).startswith("multipart/")
    asking = {"origin": "http://localhost:3000", "access-control-request-method": "POST"}
    preflight = coin.http.options("/rollout", headers={"X-API-Key": "", **asking})
    assert preflight.headers["access-control-allow-origin"] == asking["origin"]


def test_it_describes_itself_and_shows_no_key(coin):
    assert ok(coin.http.get("/")) == {"status": "ok", "service": "coin"}
    assert ok(coin.http.get("/health")) == {"healthy": True, "auth": {"required": True}}
    assert ok(coin.http.get("/debug/env")) == {
        "has_ENVIRONMENT_API_KEY": True,
        "has_OPENAI_API_KEY": True,
        "has_GROQ_API_KEY": False,
    }
    taskset = ok(coin.http.get("/task_info"))["taskset"]
    assert taskset["first"]["id"] == taskset["again"]["id"] == "coins"
    assert "/rollout" in ok(coin.http.get("/openapi.json"))["paths"]


def test_the_proxy_serves_the_vendors_that_are_enabled(coin, vendor):
    chat = {"model": "m", "messages": [{"role": "user", "content": "Well?"}]}
    ok(coin.http.post("/proxy/v1/chat/completions?cid=proxied", json=chat))
    (received,) = vendor.requests
    assert received.headers["authorization"] == f"Bearer {VENDOR_KEY}"
    assert received.body["messages"][0] == {"role": "system", "content": "Call a side."}
    assert [row["kind"] for row in episodes(coin, "proxied")] == ["proxy"]
    assert coin.http.post("/proxy/groq/v1/chat/completions", json=chat).status_code == 404


def test_a_rollout_has_one_sft_file_whose_name_the_caller_cannot_steer(coin, model):
    ok(coin.rollout("coin", model.script(HEADS), run_id="../ours"))
    (ours,) = (coin.home / "sft").glob("___ours_*.jsonl")
    row = json.loads(ours.read_text())
    assert row["metadata"]["session_id"] == "../ours"
    assert row["messages"][-1]["tool_calls"][0]["function"]["arguments"] == '{"side":"heads"}'
    ok(coin.rollout("coin", model, run_id="theirs", config={"own_sft": True}))
    assert [path.read_text() for path in (coin.home / "sft").glob("theirs_*")] == ["its own"]


@pytest.mark.parametrize(("form", "key"), [("compact", "lm_calls"), ("full", "event_history")])
def test_a_trace_is_returned_where_the_app_gives_none(coin, model, form, key):
    record = {"return_trace": True, "trace_format": form}
    reply = ok(coin.rollout("coin", model.script(HEADS), record=record))
    assert reply["trace"]["session_id"] == reply["run_id"] and key in reply["trace"]


def test_eval_plays_it_by_its_url(coin, model, tmp_path):
    policy = ("--inference-url", model.script(HEADS).url, "--model", "scripted")
    server = ("--url", coin.url, "--api-key", coin.key)
    done = run_cli("eval", *server, *policy, "--seeds", "0,1", "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["reward"]["mean"] == 0.5


async def test_both_clients_read_it(coin, model):
    body = rollout_body("coin", model.script(HEADS))
    async with TaskAppClient(coin.url, coin.key) as ours:
        info = await ours.info()
        assert info.rubrics["outcome"]["criteria"][0]["id"] == "right"
        assert info.capabilities["supports_env_lifecycle"]
        assert [task.dataset["index"] for task in await ours.task_info([3, 4])] == [3, 4]
        assert (await ours.rollout(body)).metrics.outcome_score == 1.0
    async with compat.TaskAppClient(coin.url, coin.key) as theirs:
        assert (await theirs.info())["service"]["version"] == "2.0.0"
        assert (await theirs.task_info([3])).environment == "coin"
        assert (await theirs.rollout(compat.RolloutRequest(**body))).trajectories[0].steps[0].done
        assert (await theirs.env.initialize("coin", {"seed": 1}))["env_id"] == "e"
