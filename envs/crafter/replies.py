"""The fields of a rollout's reply that only Crafter's clients read."""

from collections.abc import Sequence

from pydantic_core import to_json

from taskapps import JsonObject

# Each request repeats the conversation so far, so their sum grows with the square of the turns.
MAX_ECHOED_BYTES = 4_000_000


def echo_exchanges(steps: Sequence[JsonObject], exchanges: Sequence[JsonObject | None]) -> None:
    """Put each model call in its step. Past the limit, requests go without their messages."""
    room = MAX_ECHOED_BYTES
    for step, exchange in zip(steps, exchanges, strict=True):
        if exchange is None:
            continue
        request = exchange["request"]
        if room >= 0:
            room -= len(to_json(request))
        if room < 0:
            request = request | {"messages": [], "messages_omitted": len(request["messages"])}
        meta = step["info"].setdefault("meta", {})
        meta.update(inference_request=request, raw_response=exchange["response"])


def decision_samples(steps: Sequence[JsonObject]) -> list[JsonObject]:
    samples = []
    for step in steps:
        stepwise = step["info"]["stepwise"]
        sample = {
            "decision_index": stepwise["decision_index"],
            "indicator": stepwise["indicator"],
            "r_i": stepwise["reward"],
            "base": stepwise["base_reward"],
            "strategy": stepwise["strategy"],
            "actions": [
                {"tool": call["tool"], "args": call["args"]} for call in step["tool_calls"]
            ],
        }
        if "components" in stepwise:
            sample["components"] = stepwise["components"]
        samples.append(sample)
    return samples
