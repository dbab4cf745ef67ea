"""Requests for judged rollouts, and judges that answer them."""

import json
from pathlib import Path

from tests.rubrics.judges import verdict
from tests.support.model import say

PLUGIN = Path(__file__).with_name("plugin.py")
WEIGHTS = {"env": 0.1, "event": 2, "outcome": 4}


def giving(scores):
    return lambda request: say(verdict(request.body["messages"], scores))


def tables(judge=None, weights=WEIGHTS, **options):
    located = {"inference_url": judge.url, "model": "arbiter"} if judge else {}
    return {
        "rubric": {"enabled": True, "weights": weights},
        "judge": {"options": located | options},
    }


def adds(*numbers):
    return [{"tool": "add", "args": {"number": number}} for number in numbers]


def scores_of(server, episode_id):
    query = "SELECT name, value FROM scores WHERE episode_id = ? ORDER BY serial"
    return [(row["name"], row["value"]) for row in server.query(query, episode_id)]


def episode_row(server, episode_id):
    (row,) = server.query("SELECT * FROM episodes WHERE id = ?", episode_id)
    return row | {"error": json.loads(row["error"] or "null")}
