"""training.md, as far as it goes without torch. `make test-real-model` runs TRL itself."""

import json
from types import SimpleNamespace

from tests.manual.pages import find, shows
from tests.manual.running import (
    after,
    apart_from,
    call_of,
    keywords_of,
    pointed,
    run_python,
    value_of,
)
from tests.support.model import call, completion
from tests.support.server import ROOT

PAGE = "docs/training.md"
TRL = ("trl", "datasets", "GRPOTrainer")


@shows(PAGE, "taskapps serve &", "taskapps train")
def test_the_example_run_is_planned_as_the_page_describes(shown, server, terminal):
    serve, train = shown
    assert serve == find("docs/openenv.md", "taskapps serve &").text  # which starts `server`
    (terminal.folder / "examples").symlink_to(ROOT / "examples")
    plan = json.loads(terminal.call(f"{train} --task-url {server.url} --dry-run").stdout)
    assert (plan["kind"], plan["warnings"], plan["held_out"]["seeds"]) == ("rl", [], "0-51")
    sizes = ("max_steps", "per_device_train_batch_size", "num_generations")
    assert [plan["trl"][name] for name in sizes] == [30, 16, 8]


@shows(PAGE, "vllm serve")
def test_vllm_is_told_to_give_the_logprobs_that_it_samples_from(shown):
    assert after(shown, "--logprobs-mode") == "processed_logprobs"
    assert json.loads(after(shown, "--weight-transfer-config")) == {"backend": "nccl"}


def with_tokens(received):
    body = completion(call("interact_many", actions=["noop"]), usage={})
    body["prompt_token_ids"] = [1] + [5, 6, 7] * received.turn
    body["choices"][0] |= {"token_ids": [5, 6], "logprobs": {"content": [{"logprob": -1}] * 2}}
    return body


@shows(PAGE, "RolloutFunc(", "EnvironmentFactory(")
async def test_what_the_snippets_hand_to_trl_plays_episodes(shown, server, model, monkeypatch):
    # The client is given no key, so it must find the one that the server generated.
    monkeypatch.delenv("ENVIRONMENT_API_KEY", raising=False)
    monkeypatch.setenv("TASKAPPS_HOME", str(server.database.parent))
    model.script(with_tokens)
    ours, theirs = apart_from(pointed(shown[0], {8001: server, 8000: model}), *TRL)
    names = await run_python(ours)
    with names["client"]:
        rows = value_of(call_of(theirs, "Dataset.from_list").args[0], names)
        trainer = call_of(theirs, "GRPOTrainer")
        rollout_func, reward_func = keywords_of(trainer, names, "rollout_func", "reward_funcs")
        state = SimpleNamespace(
            args=SimpleNamespace(temperature=1.0),
            state=SimpleNamespace(global_step=0),
            processing_class=SimpleNamespace(eos_token_id=6),
        )
        output = rollout_func([row["prompt"] for row in rows[:2]], state)
        assert [sum(mask) for mask in output["env_mask"]] == [2 * 10] * 2
        assert reward_func(**output) == [0, 0]

        ours, theirs = apart_from(shown[1], *TRL)
        names = await run_python(ours, **names)
        rows = value_of(call_of(theirs, "Dataset.from_list").args[0], names)
        (factory,) = keywords_of(call_of(theirs, "GRPOTrainer"), names, "environment_factory")
        environment = factory()
        assert environment.reset(**rows[0])
        await environment.math_submit(answer="")
        assert environment.get_reward() == -0.5
