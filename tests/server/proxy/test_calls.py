"""Whole replies through the proxy, as the official client sees them."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
from aiohttp import web

from tests.server.proxy.agents import (
    GROQ_KEY,
    HELLO,
    OPENAI_KEY,
    ask,
    forever,
    only_call,
    refusal,
    sdk,
)
from tests.support.model import call, completion, say
from tests.support.server import error_of, ok, wait_until

TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
BAD_TURN = refusal(400, code="tool_use_failed", message="No.", failed_generation="<add 3>")


def test_plain_and_tool_call_replies(server, vendor):
    vendor.script(say("Héllo."), call("add", amount=3))
    create = sdk(server).chat.completions.create
    assert create(model="m", messages=HELLO).choices[0].message.content == "Héllo."
    function = (
        create(model="m", messages=HELLO, tools=TOOLS).choices[0].message.tool_calls[0].function
    )
    assert (function.name, json.loads(function.arguments)) == ("add", {"amount": 3})
    assert vendor.requests[1].body == {"model": "m", "messages": HELLO, "tools": TOOLS}
    assert vendor.requests[1].headers["authorization"] == f"Bearer {OPENAI_KEY}"


def test_a_reply_passes_byte_for_byte_and_no_cid_stores_nothing(server, vendor):
    body = json.dumps(completion(say("Hi"), big=10**30), indent=3).encode()
    vendor.script(web.Response(body=body, content_type="application/json"))
    before = server.query("SELECT count(*) FROM model_calls")
    assert ask(server).content == body
    assert server.query("SELECT count(*) FROM model_calls") == before


@pytest.mark.parametrize(
    "base", ["/proxy/groq/v1", "/proxy/groq", "/proxy/GROQ/openai/v1", "/apps/count/proxy/groq/v1"]
)
def test_a_vendor_is_chosen_by_the_path(server, groq, base):
    ok(ask(server, base))
    assert groq.requests[0].target == "/openai/v1/chat/completions"
    assert groq.requests[0].headers["authorization"] == f"Bearer {GROQ_KEY}"


def test_an_added_vendor_needs_no_key_and_is_advertised(server, local):
    ok(ask(server, ok(server.http.get("/info"))["inference"]["endpoints"]["local"][:-17]))
    assert "authorization" not in local.requests[0].headers


@pytest.mark.parametrize(
    ("base", "code"),
    [
        ("/proxy/v1", "openai_error"),
        ("/proxy/groq/v1", "groq_error"),
        ("/proxy/local/v1", "vendor_error"),
    ],
)
def test_a_refusal_keeps_its_status_headers_and_body(server, vendor, groq, local, base, code):
    passed = {"retry-after": "7", "retry-after-ms": "6500", "x-ratelimit-reset-tokens": "1.57s"}
    private = {"set-cookie": "a=b", "openai-organization": "ours"}
    for each in (vendor, groq, local):
        each.script(refusal(429, passed | private, code="rate_limit_exceeded", message="Slow."))
    with pytest.raises(openai.RateLimitError) as raised:
        sdk(server, base).chat.completions.create(model="m", messages=HELLO)
    response = raised.value.response
    assert raised.value.code == "rate_limit_exceeded"
    assert {name: response.headers.get(name) for name in passed} == passed
    assert not private.keys() & response.headers.keys()
    error = error_of(response, 429)
    assert (error["code"], error["status"]) == (code, 429)
    assert error["body"] == {"error": {"code": "rate_limit_exceeded", "message": "Slow."}}


def test_only_the_callers_client_retries(server, vendor):
    vendor.script(refusal(500, {"retry-after-ms": "1"}, message="Down."))
    with pytest.raises(openai.InternalServerError):
        sdk(server, max_retries=2).chat.completions.create(model="m", messages=HELLO)
    assert len(vendor.requests) == 3


def aborted(position):
    body = completion(say("Hal"))
    body["choices"] = [dict(body["choices"][0]), dict(body["choices"][0])]
    body["choices"][position]["finish_reason"] = "abort"
    return body


@pytest.mark.parametrize(
    "answer",
    [
        web.Response(text="<html>"),
        web.Response(status=204),
        {"choices": []},
        aborted(0),
        aborted(1),
    ],
)
def test_what_is_no_answer_is_a_502(server, vendor, answer, cid):
    vendor.script(answer)
    assert error_of(ask(server, cid=cid), 502)["code"] == "inference_error"
    _, failed = only_call(server, cid)
    assert (failed.reply, failed.error["code"]) == (None, "inference_error")


def test_a_silent_vendor_is_a_504_and_the_proxy_is_bounded(replica, vendor):
    vendor.script(forever)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(ask, replica)
        wait_until(lambda: vendor.requests)
        assert error_of(ask(replica), 503)["code"] == "overloaded"
        assert "TASKAPPS_INFERENCE_TIMEOUT_S" in error_of(first.result(), 504)["message"]


def test_a_caller_that_leaves_closes_the_vendors_call(server, vendor, cid):
    vendor.script(forever)
    with pytest.raises(httpx.ReadTimeout):
        server.http.post(
            f"/proxy/v1/chat/completions?cid={cid}", json={"messages": HELLO}, timeout=1
        )
    wait_until(lambda: vendor.requests[0].cancelled)
    wait_until(lambda: server.query("SELECT 1 FROM episodes WHERE cid = ?", cid))
    assert only_call(server, cid)[1].error["code"] == "cancelled"


def test_a_missing_key_names_its_variable_and_is_not_retried(replica, groq):
    response = ask(replica, "/proxy/groq/v1")
    error = error_of(response, 503)
    assert error["code"] == "missing_groq_api_key"
    assert "GROQ_API_KEY" in error["message"]
    assert response.headers["x-should-retry"] == "false"
    assert not groq.requests


@pytest.mark.parametrize(
    ("path", "body", "status", "named"),
    [
        ("/proxy/v1/chat/completions", b"{", 422, "not JSON"),
        ("/proxy/v1/chat/completions", b"[]", 422, "messages"),
        ("/proxy/v1/chat/completions", b'{"messages": []}', 422, "messages"),
        ("/proxy/v1/chat/completions", b'{"messages": [{}], "model": "a\\u0000"}', 422, "model"),
        ("/proxy/v1/chat/completions", b'{"messages": [{}], "stream": "no"}', 422, "stream"),
        ("/proxy/v1/chat/completions?cid=" + "c" * 513, b"{}", 422, "cid"),
        ("/proxy/nobody/v1/chat/completions", b"{}", 404, "TASKAPPS_VENDORS"),
        ("/apps/nothing/proxy/v1/chat/completions", b"{}", 404, "nothing"),
        ("/proxy/v1/embeddings", b"{}", 404, "chat/completions"),
    ],
)
def test_bad_input_is_named_and_goes_nowhere(server, vendor, path, body, status, named):
    assert named in error_of(server.http.post(path, content=body), status)["message"]
    assert not vendor.requests


def test_quirks_are_applied_and_recorded(server, vendor, cid):
    response = ask(server, cid=cid, model="o3", max_tokens=9, temperature=0, thinking_mode="think")
    assert vendor.requests[0].body == {"model": "o3", "messages": HELLO, "max_completion_tokens": 9}
    notes = [
        "dropped thinking_mode",
        "dropped temperature",
        "renamed max_tokens to max_completion_tokens",
    ]
    assert only_call(server, cid)[1].adjustments == notes
    assert response.headers["x-taskapps-adjustments"] == "; ".join(notes)


def test_synths_parameters_reach_only_synths_dialect(server, local):
    for name in ("local", "engine"):
        ok(ask(server, f"/proxy/{name}/v1", thinking_budget=5, top_k=3))
    assert [(r.body.get("thinking_budget"), r.body["top_k"]) for r in local.requests] == [
        (None, 3),
        (5, 3),
    ]
    assert local.requests[1].target == "/engine/chat/completions"


def test_groqs_refused_call_is_recorded_as_the_models_turn(server, groq, cid):
    groq.script(BAD_TURN)
    with pytest.raises(openai.BadRequestError) as raised:
        client = sdk(server, "/proxy/groq/v1", default_query={"cid": cid}, max_retries=2)
        client.chat.completions.create(model="m", messages=HELLO)
    assert (raised.value.code, len(groq.requests)) == ("tool_use_failed", 1)
    trace, made = only_call(server, cid)
    assert (made.error, made.response["finish_reason"]) == (None, "tool_use_failed")
    assert trace.reply_message(made)["content"] == "<add 3>"


@pytest.mark.parametrize("way", ["provider", "own URL", "another server's proxy"])
def test_groqs_refused_call_costs_a_rollout_one_turn(server, toys, groq, way):
    groq.script(BAD_TURN, call("add", amount=3))
    policy = (
        {"provider": "groq"} if way == "provider" else {"inference_url": f"{server.url}/proxy/groq"}
    )
    if way == "another server's proxy":
        groq.script(BAD_TURN)
        app = ok(toys.http.get("/info"))["service"]["app"]
        reply = ok(toys.rollout(app, policy=policy | {"api_key": server.key, "max_llm_calls": 1}))
    else:
        reply = ok(server.rollout("count", policy=policy))
        assert reply["metrics"]["mean_return"] == 1
    home = toys if way == "another server's proxy" else server
    (row,) = home.query("SELECT * FROM episodes WHERE run_id = ?", reply["run_id"])
    assert (row["status"], row["invalid_turns"], row["turns"]) == (
        "completed",
        1,
        len(groq.requests),
    )


@pytest.mark.parametrize(
    "url", [None, "/proxy", "/proxy/v1?cid=mine", "/apps/count/proxy/openai/v1/chat/completions"]
)
def test_a_rollout_at_our_own_proxy_needs_no_second_key(server, vendor, url):
    vendor.script(call("add", amount=3))
    policy = (
        {"inference_url": f"http://localhost:{server.port}{url}"} if url else {"provider": "openai"}
    )
    reply = ok(server.rollout("count", policy=policy))
    assert reply["metrics"]["mean_return"] == 1
    assert vendor.requests[0].headers["authorization"] == f"Bearer {OPENAI_KEY}"
    calls = server.query(
        "SELECT purpose, provider FROM model_calls JOIN episodes e ON e.id = episode_id "
        "WHERE cid = ?",
        reply["trace_correlation_id"],
    )
    assert calls == [{"purpose": "policy", "provider": "openai"}]


def test_a_turn_that_the_engine_refused_is_not_sampled_again(server, vendor):
    error = {"code": 500, "message": "Failed to parse input at pos 0: \ufffd"}
    vendor.script(web.json_response({"error": error}, status=500))
    assert ask(server).headers["x-should-retry"] == "false"
