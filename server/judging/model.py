"""The judge's model: where it is, and its calls through the inference client into a trace."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from server.inference.client import InferenceClient
from server.inference.completions import ContextFull, ModelError, ModelTimeout
from server.inference.quirks import adapt
from server.inference.recording import note_reply, recorded_call
from server.inference.urls import InferenceUrl
from server.inference.vendors import Endpoint, Vendors
from server.traces.records import CallRecord, Trace
from taskapps.chat import ChatReply
from taskapps.errors import BadRequest, TaskAppError
from taskapps.jsontext import JsonObject, dumps
from taskapps.judge_config import JudgeOptions
from taskapps.parsing import text_of

DEFAULT_TIMEOUT_S = 120


@dataclass(frozen=True, slots=True)
class JudgeTarget:
    endpoint: Endpoint
    options: JudgeOptions

    @classmethod
    def find(cls, options: JudgeOptions, vendors: Vendors, own_host: str | None) -> Self:
        try:
            if given := (options.inference_url or "").strip():
                endpoint = vendors.resolve(
                    InferenceUrl.parse(given),
                    api_key=options.api_key,
                    extra_headers=options.extra_headers,
                    own_host=own_host,
                )
            else:
                endpoint = vendors.for_provider(
                    options.provider or "", options.api_key, options.extra_headers
                )
        except BadRequest as error:
            message = error.message.replace("policy.config.", "judge.options.")
            named = message if message.startswith("judge.") else f"judge.options: {message}"
            raise BadRequest(named, code=error.code) from None
        if endpoint.dialect != "plain" and not options.model:
            message = f"judge.options.model is missing, and {endpoint.provider} needs one."
            raise BadRequest(message, code="bad_judge_config")
        return cls(endpoint, options)


class TracedModel:
    """A ChatModel whose calls are kept in a thread of their own in one episode's trace."""

    def __init__(self, client: InferenceClient, target: JudgeTarget, trace: Trace) -> None:
        self._client, self._trace = client, trace
        self._endpoint, self._options = target.endpoint, target.options
        self._positions: dict[str, int] = {}
        # Random, as two processes may judge one stored episode at once.
        self.thread = f"judge:{target.options.name}:{os.urandom(6).hex()}"
        self.calls: list[CallRecord] = []

    async def ask(self, messages: Sequence[JsonObject], schema: JsonObject, turn: int) -> ChatReply:
        endpoint, trace = self._endpoint, self._trace
        parameters, adjustments = adapt(self._parameters(schema), endpoint.dialect)
        positions = [self._store(message, turn) for message in messages]
        call = CallRecord(
            purpose="judge",
            thread=self.thread,
            turn=turn,
            model=self._options.model,
            provider=endpoint.provider,
            url=endpoint.url.redacted(),
            sent=[[position, position + 1] for position in positions],
            parameters=parameters,
            adjustments=adjustments,
        )
        self.calls.append(call)
        request = {**parameters, "messages": messages}
        timeout_s = self._options.timeout_s or DEFAULT_TIMEOUT_S
        try:
            completion = await recorded_call(
                self._client, endpoint, request, trace, call, timeout_s
            )
        except ModelError as error:
            raise _as_judges(error) from None
        except asyncio.CancelledError:
            call.error = {"code": "cancelled", "message": "Its verdict was no longer needed."}
            raise
        # Its reasons go to the caller, and its server may echo our credentials.
        said = completion.message | {"content": text_of(completion.message)}
        received = {
            key: endpoint.scrub(each) for key, each in said.items() if isinstance(each, str)
        }
        text = received["content"]
        position = self._store({"role": "assistant", "content": text}, turn)
        note_reply(trace, call, position, received)
        return ChatReply(text, completion.finish_reason)

    def _parameters(self, schema: JsonObject) -> JsonObject:
        options = self._options
        described = {"name": "verdict", "strict": True, "schema": schema}
        formats = {
            "json_schema": {"type": "json_schema", "json_schema": described},
            "json_object": {"type": "json_object"},
        }
        return {
            "model": options.model,
            "temperature": options.temperature,
            "max_tokens": options.max_tokens,
            "reasoning_effort": options.reasoning_effort,
            "response_format": formats.get(options.response_format),
        }

    def _store(self, message: JsonObject, turn: int) -> int:
        """Once, however many calls send it."""
        key = dumps(message)
        if key not in self._positions:
            self._positions[key] = self._trace.add_message(message, turn, self.thread)
        return self._positions[key]


def _as_judges(error: ModelError) -> TaskAppError:
    """The caller must be able to tell the judge's failure from the policy's."""
    message = error.message.replace("the request's time limit", "judge.options.timeout_s")
    if isinstance(error, ContextFull):
        message += " Lower judge.options.max_chars or max_tokens."
    elif "response_format" in message or "json_schema" in message:
        message += ' Try judge.options.response_format = "json_object" or "text".'
    status, code = (
        (504, "judge_timeout") if isinstance(error, ModelTimeout) else (502, "judge_error")
    )
    return TaskAppError(f"The judge failed. {message}", code=code, status=status, **error.details)
