"""For servers that are not started as `tests.support.server.Server` starts them."""

import subprocess
from contextlib import contextmanager

import httpx

from tests.envs.verilog.problems import ADDER, RIGHT, WRONG, adder, write_jsonl
from tests.server.deploy.users_project import QUESTION
from tests.support.model import call
from tests.support.server import KEY, ok, rollout_body, wait_until


@contextmanager
def running(command, log, is_ready, **options):
    """A process, from when `is_ready()` holds until SIGTERM has ended it."""
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)

    def has_started():
        assert process.poll() is None, log.read_text()[-4000:]
        return is_ready()

    try:
        wait_until(has_started, 600, every=0.5)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(120)
        finally:
            process.kill()


def client(port, key=KEY):
    headers = {"X-API-Key": key}
    url = f"http://127.0.0.1:{port}"
    return httpx.Client(base_url=url, headers=headers, timeout=180, trust_env=False)


def answers(port):
    try:
        with client(port) as http:
            return http.get("/").status_code == 200
    except httpx.TransportError:
        return False


def reward_of(http, app, model):
    return ok(http.post("/rollout", json=rollout_body(app, model)))["metrics"]["mean_return"]


def assert_plays_the_riddle(http, model):
    model.script(call("say", word="piano"))
    assert reward_of(http, "riddle", model) == 0.75
    assert QUESTION in str(model.requests[0].body["messages"])


def write_verilog_dataset(path):
    return write_jsonl(path, ADDER)


def assert_grades_verilog(http, model):
    for design, reward in ((adder(RIGHT), 1.0), (adder(WRONG), 0.0)):
        model.script(call("write_file", path="TopModule.v", content=design), call("submit"))
        assert reward_of(http, "verilog", model) == reward
