"""Episodes that the caller plays over /env."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from taskapps.contracts import InitializeResponse, StepResponse
from tests.support.model import call
from tests.support.server import TOYS, Server, error_of, ok, rollout_body, wait_until

ADD = {"tool": "add", "args": {"amount": 2}}


def post_step(server, env_id, **body):
    return server.http.post("/env/counter/step", json={"env_id": env_id, **body})


def stored(server, env_id):
    return server.query(
        "SELECT status, stop_reason, turns, reward FROM episodes WHERE id = ?", env_id
    )[0]


def test_an_episode_from_start_to_end(toys):
    opened = InitializeResponse.model_validate(toys.initialize("tally", seed=3, config={"goal": 6}))
    assert opened.observation["text"] == "At 3."
    assert opened.observation["observation_image_width"] == 2
    assert opened.info["system_prompt"] == "Count up to the goal."
    first = StepResponse.model_validate(ok(toys.step("counter", opened.env_id, "add", amount=1)))
    assert (first.reward, first.done, first.step_idx) == (1, False, 1)
    last = ok(toys.step("counter", opened.env_id, "add", amount=5))
    assert (last["done"], last["truncated"], last["info"]["total_reward"]) == (True, False, 6)
    after = toys.step("counter", opened.env_id, "add", amount=1)
    assert error_of(after, 409)["code"] == "episode_ended"
    assert list(stored(toys, opened.env_id).values()) == ["completed", "terminated", 2, 6]


@pytest.mark.parametrize(
    "body",
    [
        {"action": {"tool_calls": [ADD]}},
        {"tool_calls": [ADD]},
        {"action": ADD},
        {"action": {"tool_calls": [{"tool_name": "add", "arguments": '{"amount": 2}'}]}},
        {"action": {"tool_calls": call("add", amount=2)["tool_calls"]}},
        {"action": {"text": 'Sure: {"tool": "add", "args": {"amount": 2}}'}},
    ],
)
def test_every_spelling_of_an_action(toys, body):
    assert ok(post_step(toys, toys.initialize("counter")["env_id"], **body))["reward"] == 2


def test_steps_and_rollouts_leave_the_same_trace(toys, model):
    amounts = [3, -1, 7]
    env_id = toys.initialize("counter")["env_id"]
    for amount in amounts:
        ok(toys.step("counter", env_id, "add", amount=amount))
    played = ok(
        toys.rollout("counter", model.script(*(call("add", amount=each) for each in amounts)))
    )
    sql = "SELECT number, calls, digest, reward, invalid, info FROM turns WHERE episode_id = ?"
    assert toys.query(sql, env_id) == toys.query(sql, played["episode_id"])
    assert stored(toys, env_id) == stored(toys, played["episode_id"])


def test_a_turn_with_one_malformed_call_plays_none(toys):
    env_id = toys.initialize("counter")["env_id"]
    lost = ok(post_step(toys, env_id, tool_calls=[ADD, {"tool": "add", "args": {}}]))
    assert (lost["reward"], lost["info"]["invalid"]) == (0, "bad_arguments")
    assert ok(post_step(toys, env_id, action=ADD))["observation"]["text"] == "At 2."


def test_bad_steps_are_refused_and_cost_no_turn(toys):
    env_id = toys.initialize("counter")["env_id"]
    assert error_of(post_step(toys, None, action=ADD), 400)["code"] == "missing_env_id"
    assert error_of(post_step(toys, "nope", action=ADD), 404)["code"] == "unknown_env_id"
    assert error_of(post_step(toys, env_id, action={"what": 1}), 422)["code"] == "bad_action"
    assert error_of(post_step(toys, env_id, action=ADD, step_idx=4), 409)["step_idx"] == 0
    error_of(toys.step("dice", env_id, "roll"), 404)
    assert ok(post_step(toys, env_id, action=ADD, step_idx=0))["step_idx"] == 1


def test_terminate(toys, tmp_path):
    env_id = toys.initialize("counter", config={"closed_marker": str(tmp_path / "closed")})[
        "env_id"
    ]
    untouched = toys.initialize("counter")["env_id"]
    ok(post_step(toys, env_id, action=ADD))
    for body in (
        {"env_id": env_id},
        {"env_id": env_id},
        {"env_id": untouched},
        {"env_id": "x"},
        {},
    ):
        assert ok(toys.http.post("/env/counter/terminate", json=body)) == {"ok": True}
    assert (tmp_path / "closed").exists()
    assert list(stored(toys, env_id).values()) == ["completed", "closed", 1, 2]
    assert stored(toys, untouched)["reward"] is None
    error_of(post_step(toys, env_id, action=ADD), 404)


def test_a_fault_ends_only_its_episode(toys):
    broken, sound = (toys.initialize("counter")["env_id"] for _ in range(2))
    error_of(toys.step("counter", broken, "misbehave", how="raise"), 500)
    assert list(stored(toys, broken).values()) == ["failed", "error", 0, None]
    error_of(post_step(toys, broken, action=ADD), 409)
    ok(post_step(toys, sound, action=ADD))


def test_steps_that_race_take_turns(toys):
    env_id = toys.initialize("counter", config={"goal": 99})["env_id"]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: ok(post_step(toys, env_id, action=ADD)), range(8)))
    seen = sorted((reply["step_idx"], reply["observation"]["text"]) for reply in replies)
    assert seen == [(step, f"At {2 * step}.") for step in range(1, 9)]


def test_a_rollout_continues_a_stepped_episode(toys, model):
    env_id = toys.initialize("counter")["env_id"]
    ok(post_step(toys, env_id, action=ADD))
    body = rollout_body("counter", model.script(call("add", amount=4)))
    body["env"]["env_id"] = env_id
    reply = ok(toys.http.post("/rollout", json=body))
    assert (reply["metrics"]["mean_return"], reply["metrics"]["outcome_score"]) == (8, 10)
    assert model.requests[0].body["messages"][-1]["content"] == "At 2."
    assert list(stored(toys, env_id).values()) == ["completed", "terminated", 3, 10]
    body["env"]["env_id"] = "nope"
    error_of(toys.http.post("/rollout", json=body), 404)


def test_idle_episodes_expire(tmp_path):
    with Server(tmp_path, TASKAPPS_APPS=TOYS, TASKAPPS_IDLE_TIMEOUT_S=0.5) as server:
        env_id = server.initialize("counter", config={"closed_marker": str(tmp_path / "closed")})[
            "env_id"
        ]
        wait_until(lambda: stored(server, env_id)["stop_reason"] == "expired")
        assert (tmp_path / "closed").exists()
        assert error_of(post_step(server, env_id, action=ADD), 404)["code"] == "episode_expired"


def test_episodes_outlive_their_process_unless_they_would_differ(tmp_path):
    with Server(tmp_path, TASKAPPS_APPS=TOYS) as first:
        sound, tampered, later = (first.initialize("counter")["env_id"] for _ in range(3))
        dice = first.initialize("dice")["env_id"]
        for env_id in (sound, tampered):
            ok(post_step(first, env_id, action=ADD))
        first.kill()
        first.query("UPDATE turns SET reward = 9 WHERE episode_id = ? AND number = 1", tampered)
        first.start()
        assert ok(post_step(first, sound, action=ADD))["observation"]["text"] == "At 4."
        error = error_of(post_step(first, tampered, action=ADD), 409)
        assert (error["code"], error["step"]) == ("replay_diverged", 1)
        assert error_of(first.step("dice", dice, "roll"), 409)["code"] == "not_deterministic"
    with Server(tmp_path, TASKAPPS_APPS=TOYS, COUNTER_SECRET="changed") as second:
        assert error_of(post_step(second, later, action=ADD), 409)["what"] == "the task"


def test_memory_holds_a_bounded_number_of_episodes(tmp_path):
    with Server(tmp_path, TASKAPPS_APPS=TOYS, TASKAPPS_MAX_LIVE_EPISODES=2) as server:
        markers = [tmp_path / f"closed-{index}" for index in range(3)]
        ids = [
            server.initialize("counter", config={"closed_marker": str(m)})["env_id"]
            for m in markers
        ]
        assert [marker.exists() for marker in markers] == [True, False, False]
        for total in (2, 4):
            for env_id in ids:
                assert (
                    ok(post_step(server, env_id, action=ADD))["observation"]["text"]
                    == f"At {total}."
                )
        # These cannot be rebuilt, so they are never dropped.
        dice = [server.initialize("dice")["env_id"] for _ in range(2)]
        assert error_of(server.http.post("/env/dice/initialize"), 503)["code"] == "overloaded"
        ok(server.step("dice", dice[0], "roll"))


def test_an_outcome_that_fails_at_terminate_fails_the_episode(toys):
    env_id = toys.initialize("counter", config={"goal": 1000})["env_id"]
    ok(toys.step("counter", env_id, "add", amount=666))
    error_of(toys.http.post("/env/counter/terminate", json={"env_id": env_id}), 500)
    stored = toys.query("SELECT status, reward FROM episodes WHERE id = ?", env_id)
    assert stored == [{"status": "failed", "reward": None}]


def cut_short(toys):
    """An episode at 1, whose next turn failed on our side after its first call was played."""
    env_id = toys.initialize("counter")["env_id"]
    ok(toys.step("counter", env_id, "add", amount=1))
    calls = [
        {"tool": "add", "args": {"amount": 2}},
        {"tool": "misbehave", "args": {"how": "be busy"}},
    ]
    error_of(toys.http.post("/env/counter/step", json={"env_id": env_id, "tool_calls": calls}), 503)
    return env_id


def terminated(toys, env_id):
    ok(toys.http.post("/env/counter/terminate", json={"env_id": env_id}))
    (row,) = toys.query("SELECT status, reward FROM episodes WHERE id = ?", env_id)
    return tuple(row.values())


def test_a_turn_that_failed_on_our_side_leaves_nothing_behind(toys):
    env_id = cut_short(toys)
    assert ok(toys.step("counter", env_id, "add", amount=2))["observation"]["text"] == "At 3."
    assert terminated(toys, env_id) == ("completed", 3)


def test_an_episode_that_we_cut_short_is_never_scored(toys):
    assert terminated(toys, cut_short(toys)) == ("failed", None)
