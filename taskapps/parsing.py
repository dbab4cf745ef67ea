"""The one parser of tool calls: native ones, a caller's, and those written as text."""

import json
import re
from collections.abc import Iterator
from typing import Any

from taskapps.jsontext import JsonObject, dumps, loads
from taskapps.values import ToolCall

# Bounds the work on a reply that is full of braces.
MAX_JSON_CANDIDATES = 256

_NAME_KEYS = ("tool", "tool_name", "name")
_ARGUMENT_KEYS = ("args", "arguments", "parameters")
_OBJECT_START = re.compile(r'\{\s*"')
_DECODER = json.JSONDecoder()


def text_of(message: JsonObject) -> str:
    """The words of a chat message, whether its content is a string or a list of parts."""
    content = message.get("content")
    if isinstance(content, list):
        texts = (part.get("text") for part in content if isinstance(part, dict))
        return "".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""


def without_thinking(text: str) -> str:
    """What follows the model's reasoning. A thought that never ends holds no action."""
    return text.rpartition("</think>")[2].partition("<think>")[0]


def calls_in_message(message: JsonObject) -> list[ToolCall]:
    """An assistant message's native calls or, if it has none, those in its text."""
    native = message.get("tool_calls")
    if isinstance(native, list) and native:
        return [read_call(item, native_id=f"call_{index}") for index, item in enumerate(native)]
    return calls_in_text(text_of(message))


def calls_in_text(text: str) -> list[ToolCall]:
    """Calls in `<tool_call>` tags or, if there are none, in bare or fenced JSON."""
    text = without_thinking(text)
    if "<tool_call>" not in text:
        return list(_json_calls(text))
    calls: list[ToolCall] = []
    for block in text.split("<tool_call>")[1 : MAX_JSON_CANDIDATES + 1]:
        body = block.partition("</tool_call>")[0].strip().strip("`").removeprefix("json")
        try:
            value = loads(body)
        except ValueError:
            calls.append(ToolCall("", body))
        else:
            calls += map(read_call, value if isinstance(value, list) else [value])
    return calls


def read_call(item: Any, native_id: str | None = None) -> ToolCall:
    """Read one call in any of its spellings. What cannot be read is kept, as an invalid call."""
    if not isinstance(item, dict):
        return ToolCall("", dumps(item), native_id)
    if native_id and isinstance(item.get("id"), str) and item["id"]:
        native_id = item["id"]
    if isinstance(item.get("function"), dict):
        item = item["function"]
    name = next((item[key] for key in _NAME_KEYS if isinstance(item.get(key), str)), "")
    arguments = next((item[key] for key in _ARGUMENT_KEYS if item.get(key) is not None), "")
    return ToolCall(name, _read_arguments(arguments), native_id)


def looks_like_call(value: Any) -> bool:
    """Whether an object names a tool. `name` alone is too common a key to count."""
    if not isinstance(value, dict):
        return False
    if isinstance(value.get("function"), dict):
        return "name" in value["function"]
    has_arguments = any(key in value for key in _ARGUMENT_KEYS)
    return "tool" in value or "tool_name" in value or ("name" in value and has_arguments)


def _read_arguments(arguments: Any) -> JsonObject | str:
    text = arguments if isinstance(arguments, str) else dumps(arguments)
    try:
        # The round trip makes what is played equal to what is stored (1e999 has no JSON form).
        value = loads(text) if text.strip() else {}
        value = loads(dumps(value)) if text is arguments else value
    except ValueError:
        return text
    return value if isinstance(value, dict) else text


def _json_calls(text: str) -> Iterator[ToolCall]:
    for value in json_objects_in(text):
        items = value["tool_calls"] if isinstance(value.get("tool_calls"), list) else [value]
        yield from (read_call(item) for item in items if looks_like_call(item))


def json_objects_in(text: str) -> Iterator[JsonObject]:
    """The outermost JSON objects that stand anywhere in a text, bare or fenced, in order."""
    position = 0
    for _ in range(MAX_JSON_CANDIDATES):
        start = _OBJECT_START.search(text, position)
        if start is None:
            return
        try:
            end = _DECODER.raw_decode(text, start.start())[1]
            value = loads(text[start.start() : end])
        except (ValueError, RecursionError):
            position = start.end()
            continue
        position = end
        yield value
