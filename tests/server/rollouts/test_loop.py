"""The rollout loop: ops, limits, bad turns and what the model is sent."""

import asyncio
import itertools
import json
import socket

import pytest
from aiohttp import web

from taskapps.contracts import RolloutResponse
from tests.support.model import call, say
from tests.support.server import error_of, ok, rollout_body, wait_until

ADD_ONE = call("add", amount=1)
CONTEXT_FULL = web.json_response(
    {"error": {"message": "This model's maximum context length is 2048 tokens."}}, status=400
)


def steps_of(reply):
    return reply["trajectories"][0]["steps"]


def stop_reason(reply):
    return reply["metrics"]["details"]["stop_reason"]


def test_a_rollout_plays_to_the_end_and_sums_its_rewards(toys, model):
    reply = ok(toys.rollout("counter", model.script(call("add", amount=4))))
    RolloutResponse.model_validate(reply)
    assert [step["obs"]["text"] for step in steps_of(reply)] == ["At 0.", "At 4.", "At 8."]
    assert [(step["done"], step["truncated"]) for step in steps_of(reply)][-1] == (True, False)
    assert reply["trajectories"][0]["final"]["observation"] == {"text": "At 12."}
    assert (reply["metrics"]["mean_return"], stop_reason(reply)) == (12, "terminated")
    assert reply["trace"] is None


@pytest.mark.parametrize(
    ("fields", "turns", "ops_executed", "reason"),
    [
        ({"ops": ["agent", "env"] * 3}, 3, 6, "turn_limit"),
        ({"ops": ["Policy", "STEP", "model", "environment"]}, 2, 4, "turn_limit"),
        ({"ops": [{"type": "policy", "payload": {"x": 1}}, {"op": "env"}]}, 1, 2, "turn_limit"),
        ({"ops": ["agent", "agent"]}, 2, 2, "turn_limit"),
        ({"ops": ["agent", "env"] * 5, "policy": {"max_llm_calls": 2}}, 2, 4, "turn_limit"),
        ({"ops": ["agent", "env"] * 5, "policy": {"max_steps": 3}}, 3, 6, "turn_limit"),
        ({"policy": {"max_steps": 4, "max_llm_calls": 2}}, 4, 8, "turn_limit"),
        ({"config": {"goal": 99}}, 10, 20, "turn_limit"),
        ({"ops": ["agent", "env"] * 5, "safety": {"max_ops": 4}}, 2, 4, "ops_limit"),
        ({"ops": ["agent", "env"] * 5, "config": {"limit": 2}}, 2, 4, "truncated"),
        (
            {"ops": ["agent", "env"] * 5, "config": {"goal": 2}, "on_done": "reset"},
            2,
            4,
            "terminated",
        ),
    ],
)
def test_ops_and_limits(toys, model, fields, turns, ops_executed, reason):
    reply = ok(toys.rollout("counter", model.script(ADD_ONE), **fields))
    assert (len(model.requests), reply["metrics"]["mean_return"]) == (turns, turns)
    assert (reply["ops_executed"], stop_reason(reply)) == (ops_executed, reason)
    assert steps_of(reply)[-1]["truncated"] == (reason != "terminated")
    assert reply["aborted"] == (reason == "ops_limit")


def test_scripted_ops_need_no_model_and_mix_with_one(toys, model):
    add = {"tool": "add", "args": {"amount": 2}}
    reply = ok(toys.rollout("counter", ops=[add, {"action": {"tool_calls": [add, add]}}]))
    assert [step["reward"] for step in steps_of(reply)] == [2, 4]
    assert reply["trajectories"][0]["inference_url"] == ""
    reply = ok(toys.rollout("counter", model.script(ADD_ONE), ops=[add, "agent"]))
    assert reply["metrics"]["mean_return"] == 3
    assert model.requests[0].body["messages"][-1]["content"] == "At 2."


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (say("I pass."), "no_call"),
        ({"role": "assistant", "content": None, "tool_calls": []}, "no_call"),
        (call("subtract", amount=1), "unknown_tool"),
        (call("not a name!", amount=1), "unknown_tool"),
        (call("add", '{"amount": '), "bad_arguments"),
        (call("add", '{"amount": "\\ud800"}'), "bad_arguments"),
        (call("add", "[1]"), "bad_arguments"),
        (call("add", amount="many"), "bad_arguments"),
        (call("add", amount=-1), "bad_arguments"),
        (say("<tool_call>{oops</tool_call>"), "bad_arguments"),
    ],
)
def test_a_bad_turn_is_lost_and_the_episode_goes_on(toys, model, answer, kind):
    reply = ok(toys.rollout("counter", model.script(answer, ADD_ONE), ops=["agent"] * 2))
    assert [step["reward"] for step in steps_of(reply)] == [0, 1]
    assert steps_of(reply)[0]["info"]["invalid"] == kind
    assert reply["metrics"]["details"]["invalid_calls"] == 1
    *_, said, told = model.requests[1].body["messages"]
    assert told["content"].startswith("Error: ")
    # Servers parse earlier calls again, and refuse a conversation that holds a broken one.
    for native in said.get("tool_calls", ()):
        assert isinstance(json.loads(native["function"]["arguments"]), dict)
        assert " " not in native["function"]["name"]


@pytest.mark.parametrize("use_tools", [True, False])
def test_calls_in_text_are_read_in_every_mode(toys, model, use_tools):
    model.script(
        say('<tool_call>{"name": "add", "arguments": {"amount": 1}}</tool_call>'),
        say('So:\n```json\n{"tool": "add", "args": {"amount": 2}}\n```'),
        say('{"tool_name": "add", "arguments": "{\\"amount\\": 3}"}'),
    )
    reply = ok(toys.rollout("counter", model, ops=["agent"] * 3, policy={"use_tools": use_tools}))
    assert [step["reward"] for step in steps_of(reply)] == [1, 2, 3]
    first = model.requests[0].body
    assert ("tools" in first) == use_tools
    assert ('"name":"add"' in first["messages"][0]["content"]) != use_tools


def test_the_conversation_only_grows(toys, model):
    ok(toys.rollout("counter", model.script(ADD_ONE, say("Hm."), ADD_ONE), ops=["agent"] * 4))
    sent = [request.body["messages"] for request in model.requests]
    for earlier, later in itertools.pairwise(sent):
        assert later[: len(earlier)] == earlier
    roles = [message["role"] for message in sent[2]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "user"]


def test_only_what_was_asked_for_is_sent(toys, model):
    ok(toys.rollout("counter", model.script(ADD_ONE), ops=["agent"], policy={"unknown": 1}))
    body = model.requests[0].body
    assert set(body) == {"model", "messages", "tools", "tool_choice"}
    assert body["tool_choice"] == {"type": "function", "function": {"name": "add"}}
    assert [tool["function"]["name"] for tool in body["tools"]] == ["add"]
    assert "authorization" not in model.requests[0].headers
    policy = {"temperature": 0, "max_completion_tokens": 7, "extra_body": {"top_k": 5}}
    ok(
        toys.rollout(
            "dice", model.script(call("stop")), policy=policy | {"thinking_mode": "no_think"}
        )
    )
    body = model.requests[0].body
    assert (body["temperature"], body["max_tokens"], body["top_k"]) == (0, 7, 5)
    assert body["extra_body"] == {"chat_template_kwargs": {"enable_thinking": False}}
    assert "tool_choice" not in body


@pytest.mark.parametrize(("prompt", "first"), [("Be brief.", "Be brief."), ("", "At 0.")])
def test_a_request_replaces_the_system_prompt(toys, model, prompt, first):
    ok(
        toys.rollout(
            "counter", model.script(ADD_ONE), ops=["agent"], policy={"system_prompt": prompt}
        )
    )
    assert model.requests[0].body["messages"][0]["content"] == first


def images_in(messages):
    parts = [part for m in messages if isinstance(m["content"], list) for part in m["content"]]
    return [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]


def test_vision_and_a_bounded_history(toys, model):
    policy = {"use_vision": True, "max_history_turns": 2, "max_history_images": 1}
    ok(toys.rollout("counter", model.script(ADD_ONE), ops=["agent"] * 6, policy=policy))
    messages = model.requests[-1].body["messages"]
    assert messages[1]["content"][0] == {"type": "text", "text": "At 0."}
    assert [m["content"] for m in messages if m["role"] == "tool"] == ["At 4.", "At 5."]
    assert len(images_in(messages)) == len(images_in(messages[-1:])) == 1
    assert images_in(messages)[0].startswith("data:image/png;base64,")


def test_image_only_mode_still_tells_of_errors(toys, model):
    model.script(ADD_ONE, say("?"), ADD_ONE)
    ok(toys.rollout("counter", model, ops=["agent"] * 3, policy={"image_only_mode": True}))
    messages = model.requests[-1].body["messages"]
    assert "At " not in str(messages)
    assert "no tool call" in str(messages[-1])
    refused = toys.rollout("dice", model, policy={"image_only_mode": True})
    assert "no pictures" in error_of(refused, 422)["message"]


def test_a_full_context_truncates_and_keeps_the_reward(toys, model):
    reply = ok(toys.rollout("counter", model.script(ADD_ONE, ADD_ONE, CONTEXT_FULL)))
    assert (reply["metrics"]["mean_return"], stop_reason(reply)) == (2, "context_full")
    assert steps_of(reply)[-1]["truncated"]


def test_a_prompt_that_never_fitted_is_no_answer_of_the_models(toys, model):
    response = toys.rollout("counter", model.script(CONTEXT_FULL))
    assert error_of(response, 422)["code"] == "context_full"


async def never(_):
    await asyncio.sleep(600)


def test_the_time_limit_stops_a_rollout_and_says_so(toys, model):
    reply = ok(toys.rollout("counter", model.script(ADD_ONE, never), safety={"max_time_s": 2}))
    assert (reply["aborted"], stop_reason(reply), len(steps_of(reply))) == (True, "time_limit", 1)


def test_a_caller_that_leaves_cancels_the_model_call(toys, model, tmp_path):
    marker = tmp_path / "closed"
    body = rollout_body(
        "counter", model.script(ADD_ONE, never), config={"closed_marker": str(marker)}
    )
    content = json.dumps(body).encode()
    head = f"POST /rollout HTTP/1.1\r\nHost: x\r\nX-API-Key: {toys.key}\r\n"
    with socket.create_connection(("127.0.0.1", toys.port)) as caller:
        caller.sendall(f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content)
        wait_until(lambda: len(model.requests) == 2)
    wait_until(lambda: model.requests[1].cancelled and marker.exists())
    stored = toys.query(
        "SELECT status, turns, reward FROM episodes WHERE run_id = ?", body["run_id"]
    )
    assert stored == [{"status": "cancelled", "turns": 1, "reward": None}]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"seed": 13}, "unlucky"),
        ({"ops": [{"tool": "misbehave", "args": {"how": "raise"}}]}, "broken on purpose"),
        ({"ops": [{"tool": "misbehave", "args": {"how": "nan"}}]}, "finite"),
        ({"ops": [{"tool": "misbehave", "args": {"how": "none"}}]}, "must return Step"),
    ],
)
def test_a_broken_environment_gives_an_error_and_a_marked_trace(toys, model, fields, cause):
    error = error_of(toys.rollout("counter", model, **fields), 500)
    assert error["code"] == "environment_error"
    assert cause in error["message"]
    stored = toys.query("SELECT status, reward FROM episodes WHERE id = ?", error["episode_id"])
    assert stored == [{"status": "failed", "reward": None}]
