"""Reading a model server's answer: the model's turn, a full context, or the server's fault."""

import re
from dataclasses import dataclass
from typing import Any

from taskapps.errors import TaskAppError
from taskapps.jsontext import JsonObject, loads

# The engine gave up, so the text is not what the model would have said.
INTERRUPTED = ("abort", "error", "server_interrupted", "insufficient_system_resource")
REFUSED = "tool_use_failed"
_CONTEXT_FULL = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|maximum model length"
    r"|(exceeds?|longer than) (the )?(model's |available |maximum )*context"
    r"|context length is only|prompt is too long|reduce the length of the messages",
    re.IGNORECASE,
)
_UNPARSED = re.compile(r"Failed to parse input at pos \d+: (.*)", re.DOTALL)
# llama.cpp answers 500 to requests that it will never take, and to answers that it cannot parse.
_LASTING = re.compile(r"input is not supported|requires --jinja|Failed to parse (input|tool)")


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

    @property
    def is_from_llama_cpp(self) -> bool:
        timings = self.body.get("timings")
        return isinstance(timings, dict) and "predicted_n" in timings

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
    """The model's own bad turn, answered with an error. Sampling again would bias the data."""
    if status not in (400, 500):
        return None
    try:
        text = _refused_text(loads(content)["error"])
    except (ValueError, KeyError, TypeError):
        return None
    if text is None:
        return None
    return Completion({"role": "assistant", "content": text}, REFUSED, {})


def _refused_text(error: JsonObject) -> str | None:
    if error["code"] == "tool_use_failed":  # Groq
        return str(error.get("failed_generation") or "")
    # llama.cpp. Bytes that are no UTF-8 are the model's doing; for other text, its parser may err.
    unparsed = _UNPARSED.match(error["message"])
    return unparsed[1] if unparsed and "\N{REPLACEMENT CHARACTER}" in unparsed[1] else None


def may_pass(status: int, text: str) -> bool:
    """Whether to try again after this refusal."""
    return status in (408, 409, 425, 429) or (status >= 500 and not _LASTING.search(text))


def is_context_full(status: int, text: str) -> bool:
    return status in (400, 413, 422) and bool(_CONTEXT_FULL.search(text))


def check_room(completion: Completion, request: JsonObject) -> None:
    """llama.cpp cuts an answer at its context's end, and reports that as it does `max_tokens`."""
    # Others may stop short for thoughts that they do not count.
    if completion.finish_reason != "length" or not completion.is_from_llama_cpp:
        return
    limits = (request.get(name) for name in ("n_predict", "max_completion_tokens", "max_tokens"))
    allowed = next((limit for limit in limits if isinstance(limit, int)), 0)
    written = completion.token_count("completion_tokens")
    if written is not None and written < allowed:
        raise ContextFull(
            f"The answer does not fit the model's context, which was full after {written} of "
            f"the {allowed} tokens that max_tokens allows."
        )
