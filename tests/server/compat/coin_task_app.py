"""A task app in synth-ai's style, with its own rollout loop: call the side of a coin."""

import argparse
import asyncio
import json
from pathlib import Path

import httpx
from fastapi import APIRouter, HTTPException, Request
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware

from server.compat import (
    ProxyConfig,
    RolloutMetrics,
    RolloutResponse,
    RolloutStep,
    RolloutTrajectory,
    RubricBundle,
    TaskAppConfig,
    TaskAppEntry,
    TaskDatasetRegistry,
    TaskDatasetSpec,
    TaskInfo,
    http_exception,
    load_rubric,
    register_task_app,
    resolve_sft_output_dir,
    run_task_app,
    unique_sft_path,
)

SPEC = TaskDatasetSpec(id="coins", name="Coins", splits=["train"], default_split="train")
INFO = TaskInfo(
    task={"id": "coin", "name": "Coin", "version": "2.0.0"},
    environments=["coin"],
    dataset=SPEC.model_dump(),
    limits={"max_turns": 1},
)
RUBRIC = {"version": "1", "criteria": [{"id": "right", "description": "Calls the right side."}]}
router = APIRouter()


@router.post("/env/coin/initialize")
async def initialize(request: Request, payload: dict):
    if payload.get("seed") is None:
        raise HTTPException(400, "seed required")
    return {"env_id": "e", "hooks": request.app.state.hooks}


@router.post("/content_type")
async def content_type(request: Request):
    return request.headers["content-type"]


async def stamp(request, call_next):
    response = await call_next(request)
    response.headers["x-coin"] = "minted"
    return response


async def rollout(request, fastapi_request):
    options, policy = request.env.config, request.policy.config
    TaskDatasetRegistry.ensure_split(SPEC, options.get("split"))
    side = fastapi_request.app.state.datasets.get("coins")[request.env.seed % 2]
    await asyncio.sleep(options.get("sleep", 0))
    if options.get("fault") == "crash":
        raise RuntimeError(f"cannot use {policy}")
    if options.get("fault") == "shapeless":
        return {"run_id": request.run_id}
    if options.get("own_sft"):
        unique_sft_path(resolve_sft_output_dir(), run_id=request.run_id).write_text("its own")
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        chat = {"model": policy["model"], "messages": [{"role": "user", "content": "Which side?"}]}
        answer = await client.post(policy["inference_url"] + "/v1/chat/completions", json=chat)
    if answer.status_code == 429:
        raise http_exception(502, "model_busy", "Later.", extra={"status": 429})
    function = answer.raise_for_status().json()["choices"][0]["message"]["tool_calls"][0][
        "function"
    ]
    arguments = json.loads(function["arguments"])
    reward = float(arguments["side"] == side)
    step = RolloutStep(
        obs={"question": "Which side?"},
        tool_calls=[{"tool_name": function["name"], "arguments": arguments}],
        reward=reward,
        done=True,
        info={"policy": policy, "mode": request.mode.value},
    )
    plays = options.get("plays", 1)
    trajectory = RolloutTrajectory(
        env_id="coin", policy_id="p", steps=[step], length=1, final={"observation": {"side": side}}
    )
    metrics = RolloutMetrics(episode_returns=[reward] * plays, mean_return=reward, num_steps=plays)
    if options.get("fault") == "nan":
        metrics.mean_return = float("nan")
    return RolloutResponse(
        run_id=request.run_id, trajectories=[trajectory] * plays, metrics=metrics
    )


async def warm_up(app):
    app.state.hooks.append("with the app")


def build_config():
    datasets, hooks = TaskDatasetRegistry(), []
    datasets.register(SPEC, lambda spec: ["heads", "tails"])
    return TaskAppConfig(
        app_id="coin",
        name="Coin",
        description="Call a coin.",
        base_task_info=INFO,
        describe_taskset=lambda: {"first": SPEC, "again": SPEC},
        provide_task_instances=lambda seeds: (
            {**INFO.model_dump(), "dataset": {**INFO.dataset, "index": seed}} for seed in seeds
        ),
        rollout=rollout,
        dataset_registry=datasets,
        rubrics=RubricBundle(outcome=load_rubric(RUBRIC)),
        proxy=ProxyConfig(enable_openai=True, system_hint="Call a side."),
        routers=[router],
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=stamp)],
        app_state={"datasets": datasets, "hooks": hooks},
        cors_origins=["http://localhost:3000"],
        startup_hooks=[lambda: hooks.append("bare"), warm_up],
        shutdown_hooks=[lambda: Path("shut-down").touch()],
    )


register_task_app(
    entry=TaskAppEntry("coin", "Call a coin.", build_config, ["toss"], ["coin.env", "absent.env"])
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int)
    run_task_app(build_config, host="127.0.0.1", port=parser.parse_args().port)
