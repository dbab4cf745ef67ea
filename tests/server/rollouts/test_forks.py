import pytest

from tests.support.model import call
from tests.support.server import Server, error_of, ok, rollout_body

MOVES = ["move_left", "do", "move_up", "do", "move_right", "move_down", "noop"]


def fork(server, app, env_id, **body):
    return server.http.post(f"/env/{app}/fork", json={"env_id": env_id, **body})


@pytest.fixture(scope="module")
def crafter(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("crafter"), TASKAPPS_APPS="crafter") as server:
        yield server


def test_a_crafter_fork_ends_as_its_parent_and_leaves_it_untouched(crafter):
    def play(env_id, turns):
        moves = ([MOVES[turn % 7], MOVES[turn % 5]] for turn in turns)
        return [
            ok(crafter.step("crafter", env_id, "interact_many", actions=each)) for each in moves
        ]

    parent, never_forked = (crafter.initialize("crafter", seed=4)["env_id"] for _ in range(2))
    at_20 = play(parent, range(20))[-1]
    by_snapshot, wanderer = (ok(fork(crafter, "crafter", parent)) for _ in range(2))
    assert (by_snapshot["step_idx"], by_snapshot["observation"]) == (20, at_20["observation"])
    elsewhere = play(wanderer["env_id"], range(3, 13))
    ending = play(parent, range(20, 30))
    by_replay = ok(fork(crafter, "crafter", parent, step=20))
    assert ending == play(never_forked, range(30))[20:]
    assert ending == play(by_snapshot["env_id"], range(20, 30))
    assert ending == play(by_replay["env_id"], range(20, 30))
    assert ending[-1]["observation"] != elsewhere[-1]["observation"]


def test_a_rollout_goes_on_from_a_fork_of_a_stored_rollout(toys, model):
    policy = {"use_vision": True, "system_prompt": "Go."}
    parent = ok(toys.rollout("counter", model.script(call("add", amount=3)), policy=policy))
    third_request = model.requests[2].body
    body = rollout_body("counter", model.script(call("add", amount=9)))
    body["env"]["env_id"] = ok(fork(toys, "counter", parent["episode_id"], step=2))["env_id"]
    body["policy"]["config"]["system_prompt"] = "Another."
    assert "system_prompt" in error_of(toys.http.post("/rollout", json=body), 422)["message"]
    del body["policy"]["config"]["system_prompt"]
    reply = ok(toys.http.post("/rollout", json=body))
    assert model.requests[0].body == third_request
    assert (reply["metrics"]["mean_return"], reply["metrics"]["outcome_score"]) == (9, 15)


def test_forks_that_cannot_be(toys):
    env_id = toys.initialize("counter")["env_id"]
    ok(toys.step("counter", env_id, "add", amount=10))
    assert error_of(fork(toys, "counter", env_id), 409)["code"] == "episode_ended"
    error_of(fork(toys, "counter", env_id, step=2), 422)
    error_of(fork(toys, "dice", env_id), 404)
    dice = toys.initialize("dice")["env_id"]
    assert error_of(fork(toys, "dice", dice), 409)["code"] == "not_deterministic"
    assert ok(fork(toys, "counter", env_id, step=0))["observation"]["text"] == "At 0."
