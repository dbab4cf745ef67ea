"""The adapters, on the real Gymnasium and reasoning-gym."""

import json
import subprocess

from tests.support.peers import peer_python
from tests.support.server import TOYS, Server, clean_environment, error_of, ok

GYMS = TOYS.with_name("gyms.py")


def test_both_are_served(tmp_path):
    with Server(tmp_path, command=[peer_python("gyms"), "-m", "taskapps", "serve", GYMS]) as server:
        route = ["down", "down", "right", "right", "fly", "Down", "right"]
        reply = ok(
            server.rollout(
                "lake", ops=[{"tool": "act", "args": {"action": each}} for each in route]
            )
        )
        assert reply["trajectories"][0]["steps"][0]["obs"]["text"].startswith("[S]FFF")
        assert (reply["metrics"]["mean_return"], reply["metrics"]["details"]["invalid_calls"]) == (
            1,
            1,
        )
        (tool,) = ok(server.http.get("/apps/pole/info"))["tools"]
        assert tool["function"]["parameters"]["properties"]["action"]["enum"] == ["left", "right"]
        assert "not discrete" in error_of(server.http.get("/apps/pendulum/info"), 503)["message"]

        opened = server.initialize("sums", seed=10**12)
        total = eval(opened["observation"]["text"].rpartition(":")[2].strip(" ="))
        assert ok(server.step("sums", opened["env_id"], "submit", answer=str(total)))["reward"] == 1
        assert (
            ok(server.rollout("sums", ops=[{"tool": "submit", "args": {"answer": "no"}}]))[
                "metrics"
            ]["mean_return"]
            == 0
        )


def test_they_pass_the_checks(tmp_path):
    command = [peer_python("gyms"), "-m", "taskapps", "check", GYMS, "--json", "--seeds", "2"]
    done = subprocess.run(command, env=clean_environment(), cwd=tmp_path, capture_output=True)
    faults = {
        report["app"]: [each["code"] for each in report["faults"]]
        for report in json.loads(done.stdout)
    }
    assert faults == {"lake": [], "pole": [], "pendulum": ["unavailable"], "sums": []}
