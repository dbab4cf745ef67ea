"""Reading a model server's answer: the model's turn, a full context, or the server's fault."""

import re
from dataclasses import dataclass
from typing import Any

from taskapps.errors import TaskAppError
from taskapps.jsontext import JsonObject, loads

# The engine gave up, so the text is not what the model would have said.
INTERRUPTED = ("abort", "error", "server_interrupted", "insufficient_system_resource")
_CONTEXT_FULL = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|maximum model length"
    r"|(exceeds?|longer than) (the )?(model's |available |maximum )*context"
    r"|context length is only|prompt is too long|reduce the length of the messages",
    re.IGNORECASE,
)


class ModelError(TaskAppError):
    """The model's server failed. That is never the model's fault, so nothing is scored."""

    status = 502
    code = "inference_error"
    attempts = 1


class ModelTimeout(ModelError):
    status = 504
    code = "inference_timeout"


class OutOfTime(ModelTimeout):
    """The caller's own time limit ended a call that had shown no fault."""


class ContextFull(ModelError):
    status = 422
    code = "context_full"


@dataclass(slots=True)
class Completion:
    message: JsonObject
    finish_reason: str | None
    body: JsonObject
    attempts: int = 1

    def token_count(self, name: str) -> int | None:
        usage = self.body.get("usage")
        count = usage.get(name) if isinstance(usage, dict) else None
        return count if isinstance(count, int) and 0 <= count < 2**40 else None


def read_completion(content: bytes) -> Completion:
    """Raises ValueError for anything but a finished chat completion."""
    try:
        body = loads(content)
    except ValueError:
        raise ValueError("its answer is not JSON") from None
    return completion_from(body)


def completion_from(body: Any) -> Completion:
    choices = body.get("choices") if isinstance(body, dict) else None
    choice = choices[0] if isinstance(choices, list) and choices else None
    message = choice.get("message") if isinstance(choice, dict) else None
    if not isinstance(choice, dict) or not isinstance(message, dict) or not message:
        raise ValueError("its answer has no choices[0].message")
    if not isinstance(message.get("content"), str | list | None):
        raise ValueError("its message's content is not text")
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise ValueError("its message's tool_calls are not a list of objects")
    finish_reason = choice.get("finish_reason")
    if finish_reason in INTERRUPTED or body.get("error") or choice.get("error"):
        raise ValueError(f"it broke off the answer (finish_reason {str(finish_reason)[:32]})")
    return Completion(message, finish_reason if isinstance(finish_reason, str) else None, body)


def refused_tool_call(status: int, content: bytes) -> Completion | None:
    """Groq answers 400 to the model's own bad call. Sampling again would bias the data."""
    if status != 400 or b"tool_use_failed" not in content:
        return None
    try:
        error = loads(content)["error"]
        if error["code"] != "tool_use_failed":
            return None
    except (ValueError, KeyError, TypeError):
        return None
    message = {"role": "assistant", "content": str(error.get("failed_generation") or "")}
    return Completion(message, "tool_use_failed", {})


def is_context_full(status: int, text: str) -> bool:
    return status in (400, 413, 422) and bool(_CONTEXT_FULL.search(text))
