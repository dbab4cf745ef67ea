"""Streams: chunk by chunk, and never a broken one that looks whole."""

import asyncio
import json
import threading

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from server.proxy.streams import Assembly, EventSplitter, data_of
from tests.server.proxy.agents import (
    DONE,
    HELLO,
    ask,
    chunk,
    forever,
    only_call,
    refusal,
    sdk,
    streamed,
    until,
)
from tests.support.model import say
from tests.support.server import error_of, wait_until

USAGE = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}
START = chunk(role="assistant", content="Hel")


def open_stream(server, cid, **fields):
    client = sdk(server, default_query={"cid": cid})
    return client.chat.completions.create(model="m", messages=HELLO, stream=True, **fields)


def recorded(server, cid):
    wait_until(lambda: server.query("SELECT 1 FROM episodes WHERE cid = ?", cid))
    return only_call(server, cid)


@pytest.mark.parametrize("usage", [{"usage": USAGE}, {"x_groq": {"usage": USAGE}}])
def test_the_first_chunk_arrives_before_the_last_is_sent(server, vendor, cid, usage):
    arrived = threading.Event()
    last = chunk("stop", content="lo.")
    vendor.script(streamed(START, until(arrived), last, {"choices": [], **usage}, DONE))
    stream = open_stream(server, cid)
    assert next(stream).choices[0].delta.content == "Hel"
    arrived.set()
    assert [each.choices[0].delta.content for each in stream if each.choices] == ["lo."]
    trace, made = only_call(server, cid)
    assert trace.reply_message(made) == say("Hello.")
    assert (made.input_tokens, made.output_tokens, made.error) == (7, 2, None)


def test_streamed_tool_calls_are_joined(server, vendor, cid):
    def piece(index, arguments, **more):
        function = {"arguments": arguments} | ({"name": "add"} if more else {})
        return chunk(tool_calls=[{"index": index, "function": function, **more}])

    first, second = (piece(n, '{"amount":', id=f"c{n}", type="function") for n in (0, 1))
    pieces = [chunk(role="assistant"), first, piece(0, "1}"), second, piece(1, "2}")]
    vendor.script(streamed(*pieces, chunk("tool_calls"), DONE))
    client = sdk(server, default_query={"cid": cid})
    with client.chat.completions.stream(model="m", messages=HELLO) as stream:
        calls = stream.get_final_completion().choices[0].message.tool_calls
    expected = [("c0", '{"amount":1}'), ("c1", '{"amount":2}')]
    assert [(each.id, each.function.arguments) for each in calls] == expected
    trace, made = only_call(server, cid)
    stored = trace.reply_message(made)["tool_calls"]
    assert [(each["id"], each["function"]["arguments"]) for each in stored] == expected


@pytest.mark.parametrize("ending", [b"data: [DONE]\r\n\r\n", b""])
def test_a_stream_passes_byte_for_byte(server, vendor, cid, ending):
    event = json.dumps(chunk("stop", content="é"), ensure_ascii=False).encode()
    sent = b": alive\r\n\r\ndata:" + event + b"\r\n\r\n" + ending
    middle = sent.index("é".encode()) + 1
    vendor.script(streamed(sent[:middle], sent[middle:]))
    response = ask(server, cid=cid, stream=True)
    assert response.content == sent
    assert response.headers["content-type"].startswith("text/event-stream")
    trace, made = only_call(server, cid)
    assert trace.reply_message(made) == say("é")


@pytest.mark.parametrize(
    "rest",
    [
        [],
        [b'data: {"choi'],
        [b": \n\n", lambda received: received.http.transport.close()],
        [{"error": {"message": "Overloaded."}}, DONE],
        [chunk("abort"), DONE],
        [chunk("stop") | {"x_groq": {"error": "over_capacity"}}, DONE],
        [b"data: 42\n\n", DONE],
        [{"choices": [1]}, DONE],
    ],
)
def test_a_stream_that_breaks_off_is_an_error(server, vendor, cid, rest):
    vendor.script(streamed(START, *rest))
    stream = open_stream(server, cid)
    assert next(stream).choices[0].delta.content == "Hel"
    with pytest.raises(openai.APIError) as raised:
        next(stream)
    assert raised.value.body["message"]
    _, made = only_call(server, cid)
    assert (made.reply, made.response["partial"]) == (None, say("Hel"))
    assert made.error["code"] in ("inference_error", "openai_error")


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (refusal(429, message="Slow."), 429),
        (say("Not a stream."), 502),
        (streamed(), 502),
        (streamed(DONE), 502),
    ],
)
def test_a_stream_that_never_starts_has_an_error_status(server, vendor, answer, status):
    vendor.script(answer)
    error_of(ask(server, stream=True), status)


def test_the_time_limit_is_on_silence(replica, vendor):
    slow = [lambda _: asyncio.sleep(0.6), chunk(content=".")] * 4
    vendor.script(streamed(START, *slow, forever))
    events = [json.loads(line[5:]) for line in ask(replica, stream=True).text.split("\n\n")[:-1]]
    assert len(events) == 6
    assert events[-1]["error"]["code"] == "inference_timeout"


@pytest.mark.parametrize("finish_reason", [None, "stop"])
def test_a_caller_that_leaves_closes_the_stream(server, vendor, cid, finish_reason):
    vendor.script(streamed(chunk(finish_reason, content="Hel"), forever))
    with open_stream(server, cid) as stream:
        next(stream)
    wait_until(lambda: vendor.requests[0].cancelled)
    trace, made = recorded(server, cid)
    if finish_reason:
        assert (made.error, trace.reply_message(made)) == (None, say("Hel"))
    else:
        assert (made.error["code"], made.reply) == ("cancelled", None)


def test_groqs_refused_call_in_a_stream_is_the_models_turn(server, vendor, cid):
    error = {"code": "tool_use_failed", "message": "No.", "failed_generation": "<add>"}
    vendor.script(streamed(START, {"error": error}))
    with pytest.raises(openai.APIError) as raised:
        list(open_stream(server, cid))
    trace, made = only_call(server, cid)
    assert (raised.value.code, made.error) == ("tool_use_failed", None)
    assert trace.reply_message(made) == say("<add>")


def test_every_choice_must_finish(server, vendor, cid):
    first, second = chunk("stop", content="A"), chunk("stop", index=1, content="B")
    vendor.script(streamed(second, first), streamed(first))
    assert len(list(open_stream(server, cid, n=2))) == 2
    trace, made = only_call(server, cid)
    assert trace.reply_message(made) == say("A")
    assert [other["message"] for other in made.response["other_choices"]] == [say("B")]
    with pytest.raises(openai.APIError, match="ended before"):
        list(open_stream(server, cid, n=2))


@given(st.lists(st.text(), min_size=1), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 90))
def test_any_cut_of_the_bytes_gives_the_same_answer(texts, newline, size):
    events = (json.dumps(chunk(content=text), ensure_ascii=False) for text in texts)
    sent = "".join(f"data: {event}{newline}{newline}" for event in events).encode()
    splitter, assembly, passed = EventSplitter(), Assembly(), b""
    for start in range(0, len(sent), size):
        for event in splitter.feed(sent[start : start + size]):
            passed += event
            assembly.add(json.loads(data_of(event)))
    assert passed == sent
    assert assembly.choice(0)["message"] == say("".join(texts))
