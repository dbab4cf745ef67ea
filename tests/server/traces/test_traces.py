"""What is stored, what synth-ai's readers see of it, and the returned trace."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from aiohttp import web

from tests.support.model import call, say
from tests.support.server import error_of, ok

ODD_TEXT = '42 \x00 \'; -- "quoted" \u2028 é 😀'
VIEWS = {
    "session_traces": "session_id created_at num_timesteps num_events num_messages "
    "metadata experiment_id",
    "session_timesteps": "id session_id step_id step_index turn_number started_at completed_at "
    "num_events num_messages step_metadata",
    "events": "id session_id timestep_id event_type system_instance_id event_time message_time "
    "created_at model_name provider input_tokens output_tokens total_tokens cost_usd latency_ms "
    "span_id trace_id call_records reward terminated truncated system_state_before "
    "system_state_after metadata event_metadata",
    "messages": "id session_id timestep_id message_type content timestamp event_time "
    "message_time metadata",
    "event_rewards": "id event_id session_id message_id turn_number reward_value reward_type key "
    "annotation source created_at",
    "outcome_rewards": "id session_id total_reward achievements_count total_steps "
    "created_at reward_metadata",
}


def play(server, model, trace_format="full", **policy):
    thinking = call("add", amount=2) | {"content": "Two more.", "reasoning_content": "Hmm."}
    model.script(call("add", amount=2), say("42"), thinking, call("add", "{broken"))
    record = {"return_trace": True, "trace_format": trace_format}
    return ok(server.rollout("counter", model, ops=["agent"] * 4, record=record, policy=policy))


def without_nulls(text):
    return json.loads(
        text, object_pairs_hook=lambda pairs: {k: v for k, v in pairs if v is not None}
    )


def rows(server, view, reply, where="1"):
    return server.query(
        f"SELECT * FROM {view} WHERE session_id = ? AND {where} ORDER BY 1", reply["run_id"]
    )


def test_the_views_have_synth_ais_columns(toys, model):
    reply = play(toys, model)
    for view, columns in VIEWS.items():
        found = rows(toys, view, reply)
        assert list(found[0]) == columns.split()
        assert len({next(iter(row.values())) for row in found}) == len(found)


@pytest.mark.parametrize(
    "policy", [{}, {"use_vision": True, "max_history_turns": 2, "max_history_images": 1}]
)
def test_the_views_and_the_returned_trace_both_hold_what_was_sent(toys, model, policy):
    reply = play(toys, model, **policy)
    returned = [
        event["call_records"][0]
        for event in reply["trace"]["event_history"]
        if "call_records" in event
    ]
    viewed = [
        json.loads(row["call_records"])[0]
        for row in rows(toys, "events", reply, "event_type = 'cais'")
    ]
    for ours, theirs, request in zip(returned, viewed, model.requests, strict=True):
        assert ours["input_messages"] == theirs["input_messages"]
        assert ours["output_tool_calls"] == theirs["output_tool_calls"]
        assert without_nulls(ours["output_text"]) == without_nulls(theirs["output_text"])
        for stored, sent in zip(ours["input_messages"], request.body["messages"], strict=True):
            parts = (
                sent["content"]
                if isinstance(sent["content"], list)
                else [{"text": sent["content"]}]
            )
            wanted = [
                part["text"] if "text" in part else part["image_url"]["url"] for part in parts
            ]
            assert [part.get("text", part.get("uri")) for part in stored["parts"]] == wanted
    answers = [json.loads(each["output_text"])["choices"][0]["message"] for each in viewed]
    assert answers[2]["reasoning_content"] == "Hmm."
    assert answers[3]["tool_calls"][0]["function"]["arguments"] == "{broken"


def test_achievements_are_where_the_exporters_look(toys, model):
    reply = play(toys, model)
    found = toys.query(
        "SELECT r.reward_type, r.annotation, json_extract(e.metadata, '$.turn') AS turn "
        "FROM event_rewards r JOIN events e ON r.event_id = e.id "
        "WHERE r.session_id = ? AND r.reward_value > 0 AND r.reward_type != 'sparse' ORDER BY r.id",
        reply["run_id"],
    )
    assert [(row["reward_type"], row["turn"]) for row in found] == [
        ("achievement_delta", 0),
        ("unique_achievement_delta", 0),
        ("achievement_delta", 2),
    ]
    assert json.loads(found[0]["annotation"]) == {"turned_true": ["even"], "new_unique": ["even"]}
    (outcome,) = rows(toys, "outcome_rewards", reply)
    assert (outcome["total_reward"], outcome["achievements_count"]) == (4, 1)
    assert json.loads(outcome["reward_metadata"])["achievements"] == ["even"]


def test_the_returned_formats(toys, model):
    full, compact = play(toys, model)["trace"], play(toys, model, "compact")["trace"]
    assert datetime.fromisoformat(full["created_at"]).tzinfo
    assert [step["step_id"] for step in full["session_time_steps"]] == [
        f"decision_{n}" for n in range(4)
    ]
    assert ["reward" in event for event in full["event_history"]] == [False, True] * 4
    kinds = [message["message_type"] for message in full["markov_blanket_message_history"]]
    assert kinds == ["system", *["user", "assistant"] * 4]
    assert [
        (each["turn"], each["tool_calls"], each["total_tokens"]) for each in compact["lm_calls"]
    ][:2] == [(0, 1, 25), (1, 0, 25)]
    assert compact["decision_rewards"][0]["unique_achievements"] == ["even"]


def test_a_repeated_run_id_is_a_separate_attempt(toys, model):
    add = [{"tool": "add", "args": {"amount": 1}}]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: ok(toys.rollout("counter", ops=add, run_id="again")), range(6)))
    error_of(toys.rollout("counter", model.script(web.Response(status=400)), run_id="again"), 502)
    names = ["again", *(f"again#{attempt}" for attempt in range(2, 8))]
    stored = toys.query("SELECT session_id FROM episodes WHERE run_id = 'again' ORDER BY attempt")
    assert [row["session_id"] for row in stored] == names
    viewed = toys.query(
        "SELECT session_id FROM session_traces WHERE session_id LIKE 'again%' ORDER BY 1"
    )
    assert [row["session_id"] for row in viewed] == names[:-1]


def test_a_models_text_is_stored_as_it_came(toys, model):
    reply = ok(toys.rollout("counter", model.script(say(ODD_TEXT)), ops=["agent"]))
    (row,) = rows(toys, "messages", reply, "message_type = 'assistant'")
    assert json.loads(row["content"])["content"] == ODD_TEXT


def test_messages_and_frames_are_stored_once(toys, model):
    first = play(toys, model, use_vision=True)
    frames = toys.query("SELECT count(*) AS n FROM frames")
    play(toys, model, use_vision=True)
    assert toys.query("SELECT count(*) AS n FROM frames") == frames
    bodies = [
        row["body"]
        for row in toys.query(
            "SELECT body FROM chat_messages WHERE episode_id = ?", first["episode_id"]
        )
    ]
    assert sum("Count up" in body for body in bodies) == 1
    assert not any("base64" in body for body in bodies)
    pictures = [
        json.loads(row["content"]) for row in rows(toys, "messages", first, "content LIKE '[%'")
    ]
    assert len(pictures) == 5
    assert all(parts[-1]["image_url"]["url"].startswith("data:image/png") for parts in pictures)
