"""Playing the orchard, and reading what an export wrote."""

import json
from pathlib import Path

from tests.support.model import call, say
from tests.support.server import rollout_body

ORCHARD = Path(__file__).with_name("orchard.py")


def pick(fruit):
    """None is a reply with no call, which is an invalid turn."""
    return {**call("pick", fruit=fruit), "content": f"I want {fruit}."} if fruit else say("Hmm.")


def play(server, model, name, fruits, *, seed=0, run=None, policy=None, **fields):
    """A rollout whose run_id is `name`. Gives the response."""
    model.script(*(each if callable(each) else pick(each) for each in fruits))
    policy = {"max_llm_calls": len(fruits), **(policy or {})}
    url = f"{model.url}/v1/chat/completions?cid=cid-{name}"
    fields |= {"run_id": name, "training_session_id": run}
    body = rollout_body("orchard", url, seed=seed, policy=policy, **fields)
    return server.http.post("/rollout", json=body)


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def sessions_of(rows):
    return list(dict.fromkeys(row["metadata"]["session_id"] for row in rows))
