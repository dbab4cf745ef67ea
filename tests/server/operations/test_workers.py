"""Environments in worker processes."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.server import TOYS, Server, error_of, ok, wait_until

RISKY = TOYS.with_name("risky.py")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("risky"), TASKAPPS_APPS=RISKY) as started:
        yield started


def acts(*hows):
    return [{"tool": "act", "args": {"how": how}} for how in hows]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_every_hook_works_through_a_worker_and_the_worker_is_used_again(server):
    replies = [
        ok(server.rollout("risky", ops=acts("well", "refuse", "well", "well"))) for _ in range(2)
    ]
    pids = {reply["trajectories"][0]["steps"][0]["info"]["pid"] for reply in replies}
    assert len(pids) == 1
    assert server.process.pid not in pids
    for metrics in (reply["metrics"] for reply in replies):
        assert (metrics["mean_return"], metrics["outcome_score"]) == (2, 0.2)
        details = metrics["details"]
        assert (details["counted"], details["invalid_calls"], details["stop_reason"]) == (
            2,
            1,
            "truncated",
        )


def test_a_fork_has_a_worker_of_its_own(server):
    env_id = server.initialize("risky")["env_id"]
    first = ok(server.step("risky", env_id, "act", how="well"))
    fork = ok(server.http.post("/env/risky/fork", json={"env_id": env_id}))["env_id"]
    second = ok(server.step("risky", fork, "act", how="well"))
    assert second["observation"]["text"] == "2"
    assert second["info"]["pid"] != first["info"]["pid"]


@pytest.mark.parametrize(
    ("how", "cause"),
    [("hang", "no answer in 3 s"), ("crash", "exit status -11"), ("raise", "KeyError")],
)
def test_a_fault_costs_one_episode(server, how, cause):
    doomed, bystander = (server.initialize("risky")["env_id"] for _ in range(2))
    pid = ok(server.step("risky", doomed, "act", how="well"))["info"]["pid"]
    with ThreadPoolExecutor(1) as pool:
        failing = pool.submit(server.step, "risky", doomed, "act", how=how)
        assert ok(server.step("risky", bystander, "act", how="well"))["reward"] == 1
    assert cause in error_of(failing.result(), 500)["message"]
    assert server.query("SELECT status, reward FROM episodes WHERE id = ?", doomed) == [
        {"status": "failed", "reward": None}
    ]
    assert not psutil.pid_exists(pid)
    assert ok(server.step("risky", bystander, "act", how="well"))["observation"]["text"] == "2"


def test_a_hung_worker_does_not_outlive_a_killed_server(tmp_path):
    with Server(tmp_path, TASKAPPS_APPS=RISKY) as server, ThreadPoolExecutor(1) as pool:
        env_id = server.initialize("risky")["env_id"]
        pid = ok(server.step("risky", env_id, "act", how="well"))["info"]["pid"]
        pool.submit(server.step, "risky", env_id, "act", how="hang")
        wait_until(lambda: psutil.Process(pid).status() == psutil.STATUS_RUNNING)
        server.kill()
    wait_until(lambda: is_gone(pid))
