"""A model that can be asked for a reply. The server's has retries, time limits and a trace."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from taskapps.jsontext import JsonObject


@dataclass(frozen=True, slots=True)
class ChatReply:
    text: str
    finish_reason: str | None = None


class ChatModel(Protocol):
    async def ask(self, messages: Sequence[JsonObject], schema: JsonObject, turn: int) -> ChatReply:
        """Answer OpenAI chat messages, in JSON that fits `schema`, or raise a TaskAppError.

        `turn` is the turn of the episode that the question is about.
        """
        ...
