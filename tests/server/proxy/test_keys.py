"""A vendor's key goes to that vendor alone, and the caller's key goes nowhere."""

import json

import pytest
from aiohttp import web

from tests.server.proxy.agents import (
    DONE,
    GROQ_KEY,
    HELLO,
    OPENAI_KEY,
    ask,
    chunk,
    refusal,
    streamed,
)
from tests.support.model import call, say
from tests.support.server import KEY, error_of, ok

MASKED = f"{OPENAI_KEY[:8]}*****{OPENAI_KEY[-4:]}"
# The part that no escaping changes, and the part that a vendor shows of a masked key.
SECRETS = ("secret-0123456789abcdef", "***" + OPENAI_KEY[-4:], "url-secret-0123", KEY)


def assert_no_key(server, *replies):
    stored = b"".join(path.read_bytes() for path in server.home.glob("traces.db*"))
    places = {"log": server.log, "trace": stored.decode("latin-1")}
    places["reply"] = "".join(f"{dict(reply.headers)} {reply.text}" for reply in replies)
    assert [(name, key) for name, text in places.items() for key in SECRETS if key in text] == []


def test_the_proxy_needs_the_servers_key(server, vendor):
    headers = {"X-API-Key": OPENAI_KEY}
    response = server.http.post(
        "/proxy/v1/chat/completions", json={"messages": HELLO}, headers=headers
    )
    assert error_of(response, 401)["code"] == "unauthorised"
    assert not vendor.requests


@pytest.mark.parametrize("name", ["openai", "local"])
def test_nothing_of_the_callers_headers_or_query_is_passed_on(server, vendor, local, cid, name):
    headers = {"Authorization": f"Bearer {KEY}", "X-API-Keys": KEY, "Cookie": KEY, "X-Mine": KEY}
    path = f"/proxy/{name}/v1/chat/completions?cid={cid}&api_key={KEY}"
    reply = server.http.post(path, json={"messages": HELLO}, headers=headers)
    (received,) = vendor.requests + local.requests
    assert KEY not in f"{received.target} {received.headers} {received.body}"
    assert_no_key(server, reply)


@pytest.mark.parametrize("way", ["provider", "own proxy", "vendor's URL"])
def test_a_rollout_does_not_pass_our_key_to_a_vendor(server, vendor, way):
    vendor.script(call("add", amount=3))
    urls = {"own proxy": f"{server.url}/proxy", "vendor's URL": vendor.url}
    policy = {"inference_url": urls[way]} if way in urls else {"provider": "openai"}
    headers = {"X-API-Key": KEY, "Authorization": f"Bearer {KEY}"}
    ok(server.rollout("count", policy=policy | {"api_key": KEY, "extra_headers": headers}))
    assert vendor.requests[0].headers["authorization"] == f"Bearer {OPENAI_KEY}"
    assert KEY not in str(vendor.requests[0].headers)


def test_no_key_reaches_a_look_alike(server, vendor, model):
    port = vendor.url.rpartition(":")[2]
    for each in (vendor, model):
        each.script(call("add", amount=3))
    for url in (
        model.url,
        f"{model.url}/api.openai.com/v1",
        f"{model.url}/127.0.0.1:{port}/v1?host={vendor.url}",
        f"{model.url}/proxy/groq/v1",
        f"http://localhost:{port}/v1",
    ):
        ok(server.rollout("count", url, policy={"provider": "openai"}))
    assert (len(model.requests), len(vendor.requests)) == (4, 1)
    assert not any("authorization" in each.headers for each in model.requests + vendor.requests)
    error_of(server.rollout("count", f"{vendor.url}@{model.url[7:]}/v1"), 422)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_to_another_origin_is_not_followed(server, vendor, model, cid, status):
    vendor.script(web.Response(status=status, headers={"location": f"{model.url}/?k={OPENAI_KEY}"}))
    replies = [ask(server, cid=cid, stream=stream) for stream in (False, True)]
    assert all("another origin" in error_of(reply, 502)["message"] for reply in replies)
    assert not model.requests
    assert_no_key(server, *replies)


def test_a_redirect_within_the_origin_is(server, vendor):
    vendor.script(web.Response(status=307, headers={"location": "/moved"}), say("Here."))
    ok(ask(server))
    assert (vendor.requests[1].target, vendor.requests[1].body["messages"]) == ("/moved", HELLO)


ECHO = f"data: {json.dumps(chunk('stop', content=OPENAI_KEY))}\n\n".encode()
CUT = ECHO.index(b"secret") + 3


@pytest.mark.parametrize(
    "answer",
    [
        refusal(401, {"x-request-id": OPENAI_KEY}, message=f"Bad key {OPENAI_KEY} or {MASKED}."),
        refusal(400, code="tool_use_failed", failed_generation=OPENAI_KEY),
        web.Response(status=500, text=json.dumps({OPENAI_KEY: [OPENAI_KEY]}).replace("/", r"\/")),
        web.Response(status=502, text=f"<html>Bearer {OPENAI_KEY.replace('/', '%2F')}</html>"),
        web.Response(text=f"Not JSON: {OPENAI_KEY}"),
        say(f"Your key is {OPENAI_KEY}."),
        streamed(ECHO[:CUT], ECHO[CUT:], f": {MASKED}\n\n".encode(), DONE),
        streamed(chunk(content="Hi"), {"error": {"message": f"{OPENAI_KEY} {MASKED} ran out."}}),
    ],
)
def test_a_vendor_that_echoes_its_key(server, vendor, cid, answer):
    vendor.script(answer)
    replies = [ask(server, cid=cid, stream=stream) for stream in (False, True)]
    policy = {"provider": "openai", "max_llm_calls": 1}
    replies.append(server.rollout("count", policy=policy, record={"return_trace": True}))
    assert [each.headers["authorization"] for each in vendor.requests] == [
        f"Bearer {OPENAI_KEY}"
    ] * 3
    assert any("***" in reply.text for reply in replies)
    assert_no_key(server, *replies)


def test_a_dead_vendor_and_the_servers_own_descriptions(server, cid):
    dead = ask(server, "/proxy/dead/v1", cid)
    assert "cannot be reached" in error_of(dead, 502)["message"]
    assert "token=***" in server.log
    described = [server.http.get(path) for path in ("/info", "/task_info?seed=0", "/health")]
    assert GROQ_KEY.endswith(SECRETS[0])
    assert_no_key(server, dead, *described)
