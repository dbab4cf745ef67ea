"""Actions that an agent names in its text, where it should have called a tool."""

import re
from collections.abc import Iterable, Iterator

from taskapps import JsonObject, json_objects_in, without_thinking

_ACTIONS_LINE = re.compile(r"^[ \t*]*actions[ \t*]*:(.*)$", re.IGNORECASE | re.MULTILINE)


def arguments_in(text: str) -> JsonObject | None:
    """`interact`'s, from JSON with `actions` or from the last line `Actions: a, b`.

    Names are not checked here: a wrong one is the agent's to hear of when it plays it.
    """
    text = without_thinking(text)
    for found in _with_nested(json_objects_in(text)):
        if isinstance(found.get("actions"), list) and found["actions"]:
            return {key: found[key] for key in ("actions", "reasoning") if key in found}
    lines = _ACTIONS_LINE.findall(text)
    names = [name.strip(" \t\r*`'\"[].") for name in lines[-1].split(",")] if lines else []
    return {"actions": [name for name in names if name]} if any(names) else None


def _with_nested(values: Iterable[object]) -> Iterator[JsonObject]:
    for value in values:
        if isinstance(value, dict):
            yield value
            yield from _with_nested(value.values())
        elif isinstance(value, list):
            yield from _with_nested(value)
