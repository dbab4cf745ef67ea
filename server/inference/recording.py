"""A model call that leaves its record in a trace, whoever makes it."""

import math
import time

from server.inference.client import InferenceClient
from server.inference.completions import Completion, ModelError
from server.inference.vendors import Endpoint
from server.traces.records import CallRecord, Trace
from taskapps.jsontext import JsonObject


async def recorded_call(
    client: InferenceClient,
    endpoint: Endpoint,
    request: JsonObject,
    trace: Trace,
    call: CallRecord,
    time_left_s: float = math.inf,
) -> Completion:
    """Make the call, and add `call` to the trace with how it went, failed or not."""
    trace.calls.append(call)
    started = time.monotonic()
    try:
        completion = await client.complete(endpoint, request, time_left_s)
    except ModelError as error:
        call.error, call.attempts = error.body(), error.attempts
        raise
    finally:
        call.latency_ms = 1000 * (time.monotonic() - started)
    note_completion(call, completion)
    return completion


def note_completion(call: CallRecord, completion: Completion) -> None:
    call.attempts = completion.attempts
    call.input_tokens = completion.token_count("prompt_tokens")
    call.output_tokens = completion.token_count("completion_tokens")
    body = completion.body
    call.response = {name: body[name] for name in ("id", "model", "usage") if name in body}
    call.response["finish_reason"] = completion.finish_reason


def note_reply(trace: Trace, call: CallRecord, position: int, received: JsonObject) -> None:
    """Point the call at its answer, and keep what the stored message does not hold as it came."""
    call.reply = position
    note_differences(call, trace.thread(call.thread)[position].body, received)


def note_differences(call: CallRecord, stored: JsonObject, received: JsonObject) -> None:
    differences = {
        name: value
        for name, value in received.items()
        if (value or None) != (stored.get(name) or None)
    }
    if differences:
        call.response["message"] = differences
