"""Run by test_ray.py, in a network of their own."""

import asyncio
import itertools
import random
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.server.deploy.serving import (
    answers,
    assert_plays_the_riddle,
    client,
    reward_of,
    running,
)
from tests.server.deploy.users_project import VENDOR_KEY, write_project
from tests.support.model import call
from tests.support.postgres import postgres_server, query
from tests.support.server import KEY, ROOT, Server, clean_environment, ok, wait_until

BIN = ROOT / ".peers/ray/bin"
PORT, CLUSTER = 8001, "127.0.0.1:6379"
MOVES = ["move_left", "move_right", "move_up", "move_down", "do", "place_table", "sleep"]

# The same application, but for a router that takes the replicas strictly in turn. It needs
# a new name, as Ray's proxy keeps a deployment's first router.
ROUND_ROBIN = f"""
import ray
from ray import serve
from server.deploy.plan import make_plan
from server.deploy.ray_serve import application

router = "ray.serve.experimental.round_robin_router.RoundRobinRouter"
plan = make_plan("ray", ["crafter"], address="{CLUSTER}", replicas=2)
ray.init("{CLUSTER}")
bound = application(plan, name="in_turn", request_router_config={{"request_router_class": router}})
serve.run(bound, name="taskapps")
"""


@pytest.fixture
def environment():
    reachable = [name for name, device in psutil.net_if_stats().items() if device.isup]
    assert reachable == ["lo"], "run these through test_ray.py"
    with tempfile.TemporaryDirectory() as home:  # short, as Ray's sockets lie in it
        # With this file, Ray does not ask metadata addresses which cloud it is on.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield clean_environment(
            HOME=home,
            RAY_TMPDIR=home,
            RAY_USAGE_STATS_ENABLED=0,
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0,
            RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES=200_000_000,
        )


def run(command, cwd, environment):
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-6000:]
    return done.stdout + done.stderr


def crafter_turns(http, seed, turns):
    """Plays on demand. Gives each reply without its id, and the replica that made it."""
    env_id = ok(http.post("/env/crafter/initialize", json={"seed": seed}))["env_id"]
    for move in random.Random(seed).choices(MOVES, k=turns):
        action = {"tool": "interact", "args": {"action": move}}
        response = http.post("/env/crafter/step", json={"env_id": env_id, "action": action})
        ok(response)
        yield response.text.replace(env_id, ""), response.headers.get("x-replica")


def replica_processes():
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] * ("ServeReplica" in " ".join(process.cmdline()))
    return found


def test_on_a_cluster(tmp_path, environment, model):
    with Server(tmp_path / "alone", TASKAPPS_APPS="crafter") as alone:
        expected = [reply for reply, _ in crafter_turns(alone.http, 7, 60)]
    assert len(set(expected)) == 60

    project, log = write_project(tmp_path), tmp_path / "head.log"
    head = [BIN / "ray", "start", "--head", "--block", "--num-cpus=3", "--include-dashboard=false"]
    with (
        postgres_server() as postgres,
        running(head, log, lambda: "--block" in log.read_text(), env=environment, cwd=tmp_path),
    ):
        database = postgres.new_database()
        ours = environment | {"TASKAPPS_DB_URL": database}
        deploy = [BIN / "taskapps", "deploy", "crafter", "riddle.py", "--runtime=ray"]
        deploy += [f"--address={CLUSTER}", "--replicas=2", "--include=../elsewhere"]
        printed = run(deploy, project, ours)
        key = Path(environment["HOME"], ".taskapps/api-key").read_text().strip()
        assert f"Serving at http://127.0.0.1:{PORT}" in printed
        assert not any(secret in printed for secret in (key, VENDOR_KEY, "pg-password"))
        shutil.rmtree(project)
        shutil.rmtree(tmp_path / "elsewhere")

        with client(PORT, key) as http:
            assert http.get("/health", headers={"X-API-Key": KEY}).status_code == 401
            turns = crafter_turns(http, 7, 60)
            played = list(itertools.islice(turns, 30))
            first = {replica for _, replica in played}
            assert len(first) == 2

            # Every replica dies, after the command and the user's files have gone.
            for process in replica_processes():
                process.kill()
            wait_until(lambda: http.get("/health").status_code == 200, 600, every=1)
            assert_plays_the_riddle(http, model)
            played += itertools.islice(turns, 5)

            run([BIN / "python", "-c", ROUND_ROBIN], tmp_path, ours)
            wait_until(lambda: len(replica_processes()) == 2, 300, every=1)
            played += turns
        stored = query(database, "SELECT app, turns FROM episodes ORDER BY app")

    assert stored == [{"app": "crafter", "turns": 60}, {"app": "riddle", "turns": 1}]
    replies, replicas = zip(*played, strict=True)
    assert list(replies) == expected
    assert first.isdisjoint(replicas[30:])
    assert all(this != last for last, this in itertools.pairwise(replicas[35:])), replicas


def test_on_an_instance_of_its_own(tmp_path, environment, model):
    project, log = write_project(tmp_path), tmp_path / "deploy.log"
    deploy = [BIN / "taskapps", "deploy", "--task-app=riddle.py", "--runtime=ray"]
    deploy += ["--include=../elsewhere", "--max-replicas=2"]
    del environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]  # the command sees to that itself
    ours = environment | {"ENVIRONMENT_API_KEY": KEY, "TASKAPPS_HOME": str(tmp_path / "home")}

    async def slowly(_):
        await asyncio.sleep(25)  # longer than Ray waits by default
        return call("say", word="piano")

    def is_ready():
        return "Serving at" in log.read_text() and answers(PORT)

    with running(deploy, log, is_ready, env=ours, cwd=project) as process, client(PORT) as http:
        assert_plays_the_riddle(http, model)
        (replica,) = replica_processes()
        listening = [c for c in psutil.net_connections("tcp") if c.status == "LISTEN"]
        # Ray has no switch for a replica's own gRPC port, as docs/deployment.md warns.
        assert [c.pid for c in listening if "127.0.0.1" not in c.laddr.ip] == [replica.pid]

        # More at once than Ray's own default of 5, and all still in flight at SIGTERM.
        model.script(slowly)
        with ThreadPoolExecutor(24) as pool:
            rewards = [pool.submit(reward_of, http, "riddle", model) for _ in range(24)]
            wait_until(lambda: len(model.requests) == 24, 20)
            process.terminate()
            assert [reward.result() for reward in rewards] == [0.75] * 24
        assert process.wait(120) == 0, log.read_text()[-4000:]

    wait_until(lambda: not replica.is_running())
    assert Server(tmp_path / "home").query("SELECT count(*) AS n FROM episodes") == [{"n": 25}]
