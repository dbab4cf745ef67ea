"""synth-ai's own math app, with its imports changed as the manual says and nothing else."""

import json
import re
import subprocess
import sys

import pytest
from aiohttp import web

from server.compat import validate_rollout_response_for_rl
from tests.support.model import call
from tests.support.peers import peer_file
from tests.support.server import ROOT, Server, ok

# The app reads a local file with Hugging Face's `datasets`, which the project does not install.
DATASETS = """
import json
def load_dataset(kind, data_files, cache_dir):
    return {"train": [json.loads(line) for line in open(data_files)]}
"""
PROBLEM = {"problem": "What is 2 + 3?", "solution": r"It is $\boxed{5}$."}


@pytest.fixture(scope="module")
def math(tmp_path_factory):
    home = tmp_path_factory.mktemp("math")
    package = home / "examples/task_apps/math"
    package.mkdir(parents=True)
    (command,) = re.findall(r"^sed .*", (ROOT / "docs/synth-ai.md").read_text(), re.MULTILINE)
    for name in ("math_single_step.py", "math_task_app.py"):
        source = peer_file("synth-ai", f"examples/task_apps/math/{name}")
        (package / name).write_bytes(source.read_bytes())
        subprocess.run(["sh", "-c", command.replace("my_app.py", name)], cwd=package, check=True)
    (home / "datasets.py").write_text(DATASETS)
    for split in ("train", "test"):
        (home / f"{split}.jsonl").write_text(json.dumps(PROBLEM))
    with Server(
        home,
        command=[sys.executable, "-m", "examples.task_apps.math.math_task_app"],
        arguments=("--host", "127.0.0.1"),
        MATH_MODAL_DATASET_DIR=home,
        MATH_DATASET_LOCAL_DIR=home,
        TASKAPP_TRACING_ENABLED=1,
        NO_PROXY="127.0.0.1",
    ) as server:
        server.database = home / "traces/v3/synth_ai.db"
        yield server


@pytest.mark.parametrize(("answer", "reward"), [("5", 1.0), ("6", 0.0)])
def test_its_rollouts_can_be_trained_on_and_are_stored(math, model, answer, reward):
    model.script(call("math_submit", answer=answer))
    reply = ok(math.rollout("math", f"{model.url}?cid=t"))
    assert reply["metrics"]["mean_return"] == reward
    assert validate_rollout_response_for_rl(reply) == []
    assert reply["trajectories"][0]["inference_url"] == f"{model.url}/v1/chat/completions?cid=t"
    assert [request.target for request in model.requests] == ["/v1/chat/completions?cid=t"]
    stored = math.query("SELECT app, reward FROM episodes WHERE id = ?", reply["episode_id"])
    assert stored == [{"app": "math-single-step", "reward": reward}]


def test_its_routers_and_descriptions_work(math):
    env_id = math.initialize("math", seed=0)["env_id"]
    assert ok(math.step("math", env_id, "math_submit", answer="5"))["reward"] == 1.0
    assert ok(math.http.get("/info"))["dataset"]["id"] == "math_single_step"
    assert ok(math.http.get("/task_info"))["taskset"]["sizes"] == {"train": 1, "test": 1}
    assert ok(math.http.get("/task_info?seed=7"))["environments"] == ["math"]


def test_an_outage_that_the_app_hides_is_still_its_reward_as_the_manual_warns(math, model):
    reply = ok(math.rollout("math", model.script(web.json_response({}, status=500))))
    assert reply["metrics"]["mean_return"] == -1.0
