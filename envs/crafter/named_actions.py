"""Actions that an agent names in its text, where it should have called a tool."""

import re
from contextlib import suppress

from pydantic_core import from_json

from taskapps import JsonObject, without_thinking

_FLAT_OBJECT = re.compile(r'\{\s*"[^{}]*\}')
_ACTIONS_LINE = re.compile(r"^[ \t*]*actions[ \t*]*:(.*)$", re.IGNORECASE | re.MULTILINE)


def arguments_in(text: str) -> JsonObject | None:
    """`interact`'s, from JSON with `actions` or from the last line `Actions: a, b`.

    Names are not checked here: a wrong one is the agent's to hear of when it plays it.
    """
    text = without_thinking(text)
    for written in _FLAT_OBJECT.findall(text):
        with suppress(ValueError):
            found = from_json(written.encode(), allow_inf_nan=False)
            if isinstance(found.get("actions"), list) and found["actions"]:
                return {key: found[key] for key in ("actions", "reasoning") if key in found}
    lines = _ACTIONS_LINE.findall(text)
    names = [name.strip(" \t\r*`'\"[].") for name in lines[-1].split(",")] if lines else []
    return {"actions": [name for name in names if name]} if any(names) else None
