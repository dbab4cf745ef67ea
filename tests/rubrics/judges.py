"""What scripted judges share: reading the question, and writing a verdict."""

import json
import re


def seal_in(messages):
    return messages[1]["content"].rpartition("Seal: ")[2]


def record_in(messages):
    opening, record, closing, _ = messages[1]["content"].split("\n")
    assert (opening, closing) == ("<record>", "</record>")
    return json.loads(record)


def asked_in(messages):
    return re.findall(r"^- (.+?) \(score: ", messages[0]["content"], re.MULTILINE)


def verdict(messages, scores, reason="Because."):
    """`scores` is one number for every criterion, or a dict by id."""
    criteria = {
        name: {"reason": reason, "score": scores[name] if isinstance(scores, dict) else scores}
        for name in asked_in(messages)
    }
    return json.dumps({"seal": seal_in(messages), "criteria": criteria, "summary": "In short."})
