"""A trainer written with synth-ai's own client. Run by its Python: `URL KEY MODEL_URL APP...`.

Its models parse each reply and its validators judge it; what they saw is printed as JSON.
"""

import asyncio
import json
import sys

from synth_ai import task


async def train_on(url, key, model_url, app):
    cid = f"trace_{app}"
    request = task.RolloutRequest(
        run_id=f"synth-{app}",
        mode="rl",
        env={"env_name": app, "seed": 2},
        policy={
            "policy_name": "react",
            "config": {
                "model": "scripted",
                "inference_url": f"{model_url}?cid={cid}",
                "max_llm_calls": 2,
            },
        },
        ops=["agent", "env", "agent", "env"],
        record={"return_trace": True, "trace_format": "structured"},
    )
    async with task.TaskAppClient(url, key) as client:
        tasks = await client.task_info([0, 1])
        opened = await client.env.initialize(app, {"seed": 2})
        closed = await client.env.terminate(app, {"env_id": opened["env_id"]})
        reply = await client.rollout(request)
    task.validate_rollout_response_for_rl(reply.model_dump())
    valid, _ = await task.validate_task_app_endpoint(url, key)
    return {
        "valid": valid and closed["ok"],
        "environments": [each.environment for each in tasks],
        "steps": reply.metrics.num_steps,
        "cid": reply.trace_correlation_id,
        "session_id": reply.trace["session_id"],
    }


async def main(url, key, model_url, *apps):
    seen = {app: await train_on(f"{url}/apps/{app}", key, model_url, app) for app in apps}
    print("\n" + json.dumps(seen))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
