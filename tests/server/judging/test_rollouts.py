"""Judged rollouts through the real server."""

import asyncio
import json
import tomllib
from contextlib import closing
from http.client import HTTPConnection

import pytest
from aiohttp import web

from tests.rubrics.judges import record_in, verdict
from tests.server.judging.judged import adds, episode_row, giving, scores_of, tables
from tests.support.model import call, say
from tests.support.server import error_of, ok, rollout_body, wait_until

NEAT = {"criteria": [{"id": "neat", "description": "It is neat."}]}


def test_the_reward_is_the_blend_and_every_part_is_kept_apart(server, judge):
    judge.script(giving({"style": 1, "bold": 0.25}))
    reply = ok(server.rollout("adding", ops=adds(4, 6), **tables(judge)))
    metrics, (trajectory,) = reply["metrics"], reply["trajectories"]
    outcome = (3 * 0.5 + 1) / 4
    blend = 0.1 * 10 + 2 * 0.25 + 4 * outcome
    assert metrics["episode_returns"] == [metrics["mean_return"]] == [blend]
    assert trajectory["final"]["reward"] == blend
    assert [step["reward"] for step in trajectory["steps"]] == [4, 6]
    assert (metrics["outcome_score"], metrics["events_score"]) == (10, 0.25)
    parts = metrics["details"]["judge"]
    assert (parts["env"], parts["event_totals"], parts["outcome"]) == (10, [0.25, 0.25], outcome)
    assert parts["outcome_review"]["criteria"]["style"]["reason"] == "Because."
    assert parts["usage"] == {"calls": 3, "input_tokens": 60, "output_tokens": 15}
    assert episode_row(server, reply["episode_id"])["reward"] == blend
    assert scores_of(server, reply["episode_id"]) == [
        ("rubric", blend),
        ("rubric.env", 10),
        ("rubric.event", 0.25),
        ("rubric.outcome", outcome),
    ]
    assert trajectory["steps"][1]["obs"] == {"total": 4}


def test_the_judges_calls_are_in_the_trace_and_out_of_the_training_data(server, model, judge):
    model.script(call("add", number=10) | {"content": "<think>secret</think>Ten."})
    fields = tables(judge) | {"record": {"return_trace": True, "trace_format": "full"}}
    reply = ok(server.rollout("adding", model, policy={"trace": "cid-1"}, **fields))
    episode = reply["episode_id"]
    calls = server.query("SELECT * FROM model_calls WHERE episode_id = ? ORDER BY serial", episode)
    assert [(row["purpose"], row["model"]) for row in calls] == [
        ("policy", "scripted"),
        *[("judge", "arbiter")] * 2,
    ]
    query = "SELECT body FROM chat_messages WHERE episode_id = ? AND thread = ? ORDER BY position"
    thread = [json.loads(row["body"]) for row in server.query(query, episode, calls[1]["thread"])]
    for row in calls[1:]:
        sent = [message for first, end in json.loads(row["sent"]) for message in thread[first:end]]
        assert sent in [request.body["messages"] for request in judge.requests]
        assert thread[row["reply"]]["content"] == verdict(sent, 0.5)
    for request in judge.requests:
        assert "cid" not in request.target
        assert request.body["response_format"]["json_schema"]["strict"] is True
        record = record_in(request.body["messages"])
        turn = record.get("turn_to_score") or record["turns"][0]
        assert (turn["agent_said"], turn["result"]) == ("Ten.", "The total is 10.")
    assert reply["metrics"]["details"]["usage"]["input_tokens"] == 20
    assert "<record>" not in json.dumps(reply["trace"])
    query = "SELECT model_name FROM events WHERE session_id = ? AND event_type = 'cais'"
    assert server.query(query, reply["run_id"]) == [{"model_name": "scripted"}]


@pytest.mark.parametrize("rubric", [None, {}, {"enabled": False, "weights": {"outcome": 1}}])
def test_judging_is_off_unless_asked_for(server, judge, rubric):
    reply = ok(server.rollout("adding", ops=adds(10), **tables(judge) | {"rubric": rubric}))
    assert reply["metrics"]["mean_return"] == 10
    assert "judge" not in reply["metrics"]["details"]
    assert (judge.requests, scores_of(server, reply["episode_id"])) == ([], [])


async def hang(_):
    await asyncio.sleep(30)


@pytest.mark.parametrize(
    ("answer", "status", "code", "said"),
    [
        (web.Response(status=503, text="down"), 502, "judge_error", "503"),
        (web.Response(status=400, text="no response_format"), 502, "judge_error", "json_object"),
        (web.Response(status=400, text="prompt is too long"), 502, "judge_error", "max_chars"),
        (say("A fine effort."), 502, "judge_bad_verdict", "no JSON object"),
        (giving(7), 502, "judge_bad_verdict", "from 0 to 1"),
        (hang, 504, "judge_timeout", "judge.options.timeout_s"),
    ],
)
def test_a_judge_that_fails_gives_no_reward(server, judge, answer, status, code, said):
    judge.script(answer)
    fields = tables(judge, timeout_s=0.3 if answer is hang else 30)
    error = error_of(server.rollout("adding", ops=adds(4, 6), **fields), status)
    assert error["code"] == code
    assert said in error["message"]
    row = episode_row(server, error["episode_id"])
    assert (row["status"], row["reward"], row["turns"]) == ("failed", None, 2)
    assert row["error"]["code"] == code
    assert scores_of(server, row["id"]) == []
    assert server.query("SELECT 1 FROM model_calls WHERE episode_id = ?", row["id"])


def test_a_criterion_that_raises_gives_no_reward(server, judge):
    error = error_of(server.rollout("adding", seed=1, ops=adds(10), **tables(judge)), 500)
    assert error["code"] == "rubric_error"
    assert "brief raised ZeroDivisionError" in error["message"]
    assert episode_row(server, error["episode_id"])["reward"] is None


def test_a_caller_that_leaves_stops_the_judge(server, judge):
    judge.script(hang)
    body = rollout_body("adding", ops=adds(10), **tables(judge, event=False, weights={"env": 1}))
    with closing(HTTPConnection("127.0.0.1", server.port)) as caller:
        headers = {"X-API-Key": server.key, "Content-Type": "application/json"}
        caller.request("POST", "/rollout", json.dumps(body), headers)
        wait_until(lambda: judge.requests)
    query = "SELECT status, reward FROM episodes WHERE run_id = ?"
    stored = wait_until(lambda: server.query(query, body["run_id"]))
    assert stored == [{"status": "cancelled", "reward": None}]
    wait_until(lambda: all(request.cancelled for request in judge.requests))


def test_calls_to_the_judge_run_together_up_to_the_bound(server, judge):
    running, counts, is_full = set(), [], asyncio.Event()

    async def slowly(request):
        running.add(id(request))
        counts.append(len(running))
        if len(running) == 3:
            is_full.set()
        await is_full.wait()
        await asyncio.sleep(0.03)
        running.remove(id(request))
        return giving(1)(request)

    judge.script(slowly)
    ok(server.rollout("adding", ops=adds(*[1] * 10), **tables(judge, max_concurrency=3)))
    assert (len(counts), max(counts)) == (11, 3)


def test_a_continued_episode_is_paid_only_for_its_own_turns(server, judge):
    env_id = server.initialize("adding")["env_id"]
    ok(server.step("adding", env_id, "add", number=3))
    body = rollout_body("adding", ops=adds(7), **tables(judge))
    body["env"]["env_id"] = env_id
    metrics = ok(server.http.post("/rollout", json=body))["metrics"]
    assert metrics["mean_return"] == pytest.approx(0.1 * 7 + 2 * 0.5 + 4 * 0.5)
    assert [review["turn"] for review in metrics["details"]["judge"]["event_reviews"]] == [2]
    assert episode_row(server, env_id)["reward"] == pytest.approx(3 + metrics["mean_return"])


def overriding(criterion, **fields):
    return {"rubric_overrides": {"outcome": {"criteria": [criterion], **fields}}}


@pytest.mark.parametrize(
    ("app", "options", "fields", "said"),
    [
        ("adding", {"inference_url": None}, {}, "A judge must score bold, style"),
        ("adding", {"inference_url": "ftp://x"}, {}, "judge.options.inference_url"),
        ("adding", {"inference_url": None, "provider": "gemini"}, {}, "no provider 'gemini'"),
        ("adding", {"api_key": "two\nlines"}, {}, "judge.options.api_key"),
        ("adding", {"event": False}, {}, "judge.options.event is false"),
        ("adding", {"timeout": 3}, {}, "Did you mean 'timeout_s'?"),
        ("adding", overriding({"id": "breif"}), {}, "Did you mean 'brief'?"),
        ("adding", overriding({"id": "a", "weight": -1}), {}, "outcome: criteria.0.weight"),
        ("adding", overriding({"id": "a", "function": "os:getcwd"}), {}, "criteria.0.function"),
        ("adding", overriding({"id": "brief"}, aggregation="custom"), {}, "gives no score"),
        ("adding", {"rubric_overrides": {"outcome": "rubric.py"}}, {}, "valid dictionary"),
        ("adding", {}, {"rubric": {"enable": True}}, "Did you mean 'enabled'?"),
        ("adding", {}, {"rubric": {"weights": {"env": 2}}}, "rubric.enabled is missing"),
        ("adding", {}, {"rubric": {"enabled": True, "weights": {"env": -1}}}, "greater than"),
        ("adding", {}, {"rubric": {"enabled": True, "weights": {"env": 0}}}, "all 0"),
        ("adding", {}, {"rubric": {"enabled": True, "weights": {"events": 1}}}, "'event'?"),
        ("adding", {}, {"judge": {"enabled": False}}, "judge.enabled differ"),
        ("bare", {}, {}, "there is no such rubric"),
        ("bare", {}, {"rubric": {"enabled": True}}, "no rubric to score"),
    ],
)
def test_bad_settings_are_refused_before_any_model_call(server, judge, app, options, fields, said):
    response = server.rollout(app, judge, **tables(judge, **options) | fields)
    assert response.status_code == 422
    assert said in response.text
    assert judge.requests == []


def test_a_vendor_with_no_key_names_the_variable(server, model):
    response = server.rollout("adding", model, **tables(provider="groq", model="any"))
    assert "GROQ_API_KEY" in error_of(response, 503)["message"]
    assert model.requests == []


def test_overrides_reweigh_replace_and_supply_rubrics(server, judge):
    def outcome(app, **options):
        fields = tables(judge, weights={"env": 0, "outcome": 1}, event=False, **options)
        return ok(server.rollout(app, ops=adds(10), **fields))["metrics"]["mean_return"]

    assert outcome("adding", **overriding({"id": "brief", "weight": 3})) == (9 * 1 + 0.5) / 10
    assert outcome("bare", rubric_overrides={"outcome": NEAT}) == 0.5
    judge.script(hang)
    assert outcome("adding", **overriding({"id": "brief"}), replace_rubrics=True) == 1


TRAINING_FILE = """
[judge]
enabled = true
timeout_s = 45
reward_blend = { env = 0.2, event = 0.4, outcome = 0.4 }
[judge.options]
provider = "openai"
model = "gpt-5-mini"
rubric_id = "mine@v1"
tracks = ["process"]
weights = { process = 1 }
metadata = { team = "a" }
[[judge.options.rubric_overrides.event.criteria]]
id = "process.aim"
scale = "binary"
description = "It aims well."
[[judge.options.rubric_overrides.outcome.criteria]]
id = "outcome.depth"
description = "It goes deep."
"""


def test_a_training_files_tables_reach_a_vendor_with_its_key_and_quirks(server, vendor):
    vendor.script(giving(1))
    reply = ok(server.rollout("bare", ops=adds(10), **tomllib.loads(TRAINING_FILE)))
    assert reply["metrics"]["mean_return"] == pytest.approx(2.8)
    request = vendor.requests[0]
    assert request.headers["authorization"] == "Bearer sk-the-servers-own-key"
    assert "temperature" not in request.body
    assert request.body["max_completion_tokens"] == 16_000


def test_the_tables_of_users_training_files_are_taken(server, shared_data):
    paths = sorted((shared_data / "configs").glob("*.toml"))
    assert paths
    for path in paths:
        document = tomllib.loads(path.read_text())
        fields = {name: document.get(name) for name in ("rubric", "judge")}
        assert ok(server.rollout("adding", ops=adds(10), **fields))["metrics"]["mean_return"] == 10


def test_each_key_goes_only_to_its_own_server(server, model, judge):
    model.script(call("add", number=10))
    ok(server.rollout("adding", model, policy={"api_key": "policy-key"}, **tables(judge)))
    assert all("authorization" not in request.headers for request in judge.requests)
    ok(server.rollout("adding", model, **tables(judge, api_key="judge-key")))
    assert judge.requests[-1].headers["authorization"] == "Bearer judge-key"
    assert "authorization" not in model.requests[-1].headers


def test_a_redirect_takes_the_judges_key_nowhere(server, model, judge):
    judge.script(web.Response(status=307, headers={"location": model.url}))
    response = server.rollout("adding", ops=adds(10), **tables(judge, api_key="judge-key"))
    assert "another origin" in error_of(response, 502)["message"]
    assert model.requests == []


def test_a_key_that_the_judge_echoes_reaches_no_reply_log_or_trace(server, judge):
    key, in_query = "sk-judge-secret-1234", "query-secret-5678"
    fields = tables(judge, api_key=key, inference_url=f"{judge.url}/v1?key={in_query}")
    echoes = {
        502: web.Response(status=401, text=f"Wrong key {key} at {in_query}"),
        200: lambda request: (
            say(verdict(request.body["messages"], 1, reason=key)) | {"reasoning": in_query}
        ),
    }
    seen = []
    for status, echo in echoes.items():
        judge.script(echo)
        response = server.rollout("adding", ops=adds(10), **fields)
        assert response.status_code == status
        seen.append(response.text.encode())
    seen += [server.log.encode(), *(path.read_bytes() for path in server.home.glob("traces.db*"))]
    assert not [text for text in seen if key.encode() in text or in_query.encode() in text]


def test_our_own_key_does_not_reach_the_judges_vendor(server, vendor):
    vendor.script(giving(1))
    options = {"provider": "openai", "model": "m", "api_key": server.key}
    ok(server.rollout("adding", ops=adds(10), **tables(**options)))
    sent = {request.headers["authorization"] for request in vendor.requests}
    assert sent == {"Bearer sk-the-servers-own-key"}


def test_a_retry_may_renew_the_judges_key(server, judge):
    def send(key):
        body = rollout_body("adding", ops=adds(10), run_id="renewed", **tables(judge, api_key=key))
        return ok(server.http.post("/rollout", json=body, headers={"Idempotency-Key": "renewed"}))

    assert send("old-judge-key") == send("new-judge-key")
