"""Policies that a model of 135M parameters can follow, and what its calls leave behind."""

import json

LOGPROBS = {"logprobs": True}
STRAY_BYTE = {"logit_bias": {"218": 100}}  # 0x80, which starts no character
ENDLESS = {"ignore_eos": True}
CALCULATOR = {
    "use_tools": False,
    "system_prompt": "You are a calculator. Reply with only the number.",
    "max_tokens": 20,
}


def written(tool, **arguments):
    return f"<tool_call>\n{json.dumps({'name': tool, 'arguments': arguments})}\n</tool_call>"


def copying(answer, **policy):
    """A policy that gives this answer: the model is too small to call a tool unless it is shown."""
    asked = ("At 7.", "What is 10 + 6?", "Implement this module.", "Step 0, day.")
    turns = (
        f"<|im_start|>user\n{each}<|im_end|>\n<|im_start|>assistant\n{answer}" for each in asked
    )
    prompt = "<|im_end|>\n".join(["Always give the same reply.", *turns])
    return {"system_prompt": prompt, "temperature": 0, "max_tokens": 48, **policy}


ADD_ONE = written("add", amount=1)


def calls_of(server, episode_id):
    rows = server.query("SELECT * FROM model_calls WHERE episode_id = ?", episode_id)
    return [row | json.loads(row["response"]) for row in rows]


def assert_no_reward(server, error):
    rows = server.query("SELECT status, reward FROM episodes WHERE id = ?", error["episode_id"])
    assert rows == [{"status": "failed", "reward": None}]
