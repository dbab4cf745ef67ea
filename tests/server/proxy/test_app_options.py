"""The system hint, and reading a call in an answer's text."""

import pytest

from tests.server.proxy.agents import DONE, HELLO, ask, chunk, only_call, sdk, streamed
from tests.support.model import call, completion, say
from tests.support.server import error_of, ok

HINT = "Say Add: N."
HINTED = "/apps/hinted/proxy/v1"
PART = {"type": "text", "text": "Be brief."}
ADD = {"name": "add", "arguments": '{"amount":3}'}


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        (None, HINT),
        ("", HINT),
        ("Be brief.\n", f"Be brief.\n\n{HINT}"),
        (f"{HINT} Be brief.", f"{HINT} Be brief."),
        ([PART], [PART, {"type": "text", "text": HINT}]),
    ],
)
def test_the_hint_is_added_once(server, vendor, cid, given, sent):
    messages = HELLO if given is None else [{"role": "system", "content": given}, *HELLO]
    ok(ask(server, HINTED, cid, messages=messages))
    ok(ask(server, HINTED, messages=vendor.requests[0].body["messages"]))
    expected = [{"role": "system", "content": sent}, *HELLO]
    assert [request.body["messages"] for request in vendor.requests] == [expected, expected]
    trace, made = only_call(server, cid)
    assert trace.sent_messages(made) == expected


@pytest.mark.parametrize("base", ["/proxy/v1", "/apps/count/proxy/v1"])
def test_other_apps_have_neither(server, vendor, base):
    vendor.script(say("Add: 3"))
    assert ok(ask(server, base)) == completion(say("Add: 3"))
    assert vendor.requests[0].body["messages"] == HELLO


def test_both_apply_at_the_root_of_a_one_app_server(replica, vendor, cid):
    vendor.script(say("Add: 3"))
    (choice,) = ok(ask(replica, cid=cid))["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Add: 3", "tool_calls")
    assert choice["message"]["tool_calls"][0]["function"] == ADD
    assert vendor.requests[0].body["messages"][0]["content"] == HINT


def test_a_stream_gains_the_call_and_the_trace_has_what_the_model_said(server, vendor, cid):
    vendor.script(
        streamed(chunk(role="assistant", content="Add"), chunk("stop", content=": 3"), DONE)
    )
    client = sdk(server, HINTED, default_query={"cid": cid})
    with client.chat.completions.stream(model="m", messages=HELLO) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.content, message.tool_calls[0].function.arguments) == (
        "Add: 3",
        ADD["arguments"],
    )
    trace, made = only_call(server, cid)
    assert trace.reply_message(made) == {
        "role": "assistant",
        "content": "Add: 3",
        "tool_calls": None,
    }
    assert made.adjustments == ["added the system hint", "read a call to add in the answer's text"]


def cut_short(message):
    body = completion(message)
    body["choices"][0]["finish_reason"] = "length"
    return body


@pytest.mark.parametrize(
    ("answer", "fields"),
    [
        (completion(say("Nothing to add.")), {}),
        (completion(call("add", amount=1) | {"content": "Add: 3"}), {}),
        (cut_short(say("Add: 3")), {}),
        (completion(say("Add: 3")), {"tool_choice": "none"}),
    ],
)
def test_other_answers_are_left_alone(server, vendor, answer, fields):
    vendor.script(answer)
    assert ok(ask(server, HINTED, **fields)) == answer


def test_a_reader_that_raises_is_the_apps_fault(server, vendor, cid):
    vendor.script(say("explode"))
    assert "call_from_proxied_text" in error_of(ask(server, HINTED, cid), 500)["message"]
    assert only_call(server, cid)[1].error["code"] == "environment_error"
