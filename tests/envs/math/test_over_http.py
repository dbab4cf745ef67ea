import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.model import call, say
from tests.support.server import Server, ServerExited, error_of, ok


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("math"), TASKAPPS_APPS="math") as server:
        yield server


def add_up(request):
    a, _, b = request.body["messages"][-1]["content"].removeprefix("What is ").rstrip("?").split()
    return f"{a} + {b} = {int(a) + int(b)}"


def test_a_rollout_has_the_fields_of_the_math_contract(server, model):
    model.script(lambda request: call("math_submit", answer=add_up(request)))
    reply = ok(
        server.rollout("math-rl", model, seed=57, config={"level": 1, "split": "validation"})
    )
    trajectory, metrics = reply["trajectories"][0], reply["metrics"]
    assert trajectory["env_id"] == "math::test::5"
    assert set(trajectory["steps"][0]["obs"]) == {"problem", "split", "index"}
    assert metrics["mean_return"] == metrics["outcome_score"] == metrics["events_score"] == 1
    assert metrics["details"].items() >= {"status": "correct", "correct": True}.items()
    asked = model.requests[0].body
    assert (asked["temperature"], asked["top_p"], asked["max_tokens"]) == (0, 1, 512)


@pytest.mark.parametrize(
    ("form", "bare", "reward"), [("\\boxed{%s}", False, 1), ("%s", True, 1), ("%s", False, -1)]
)
def test_a_model_without_tools(server, model, form, bare, reward):
    model.script(lambda request: say(form % add_up(request)))
    config = {"level": 1, "bare_reply": bare}
    reply = ok(server.rollout("math", model, config=config, policy={"use_tools": False}))
    assert reply["metrics"]["mean_return"] == reward
    assert ("\\boxed" in model.requests[0].body["messages"][0]["content"]) != bare


def test_task_info_and_an_unknown_split(server, model):
    taskset = ok(server.http.get("/task_info"))["taskset"]
    assert (taskset["id"], list(taskset["sizes"])) == ("math_single_step", ["train", "test"])
    assert ok(server.http.get("/task_info?seed=1"))["task"]["id"] == "math_single_step"
    refusal = error_of(server.rollout("math", model, config={"split": "nope"}), 422)
    assert "env.config.split" in refusal["message"]
    assert model.requests == []


def test_a_bad_row_stops_the_server_at_start(tmp_path):
    data = tmp_path / "mine.jsonl"
    data.write_text(json.dumps({"problem": "q", "answer": "1"}) + '\n{"problem": "q"}\n')
    with pytest.raises(ServerExited, match=r"mine\.jsonl, line 2: no gold answer"):
        Server(tmp_path, TASKAPPS_APPS="math", TASKAPPS_MATH_DATASET=data).start().stop()


@pytest.mark.parametrize("stride", [10, pytest.param(1, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(("name", "size"), [("math500", 500), ("gsm8k", 1319)])
def test_the_gold_answer_always_scores(
    tmp_path, model, shared_data, shared_rows, name, size, stride
):
    seeds = range(0, size, stride)
    golds = {
        (row.get("problem") or row["question"]).strip(): row["answer"].rpartition("#### ")[2]
        for row in shared_rows(f"{name}/test.jsonl")
    }
    # With dollar signs, so that each answer is really read and not just found equal as text.
    model.script(
        lambda r: call("math_submit", answer=f"${golds[r.body['messages'][-1]['content']]}$")
    )
    data = shared_data / name / "test.jsonl"
    with (
        Server(tmp_path, TASKAPPS_APPS="math", TASKAPPS_MATH_DATASET=data) as server,
        ThreadPoolExecutor(8) as threads,
    ):
        replies = threads.map(lambda seed: ok(server.rollout("math", model, seed=seed)), seeds)
        assert [reply["metrics"]["mean_return"] for reply in replies] == [1] * len(seeds)
    assert len({request.body["messages"][-1]["content"] for request in model.requests}) == len(
        seeds
    )
    assert len(golds) == size
