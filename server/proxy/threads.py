"""An agent's messages in a trace: each call sends them all again, and they are stored once."""

import hashlib
import os
from collections.abc import Sequence

from server.inference.tokens import TokenLog
from server.traces.records import EpisodeRecord, MessageRecord, Trace
from taskapps.jsontext import JsonObject, dump_bytes


class Thread:
    """What this process has stored of one episode's proxied calls.

    No other process writes under its name, so replicas need no lock and never read it back.
    """

    def __init__(self, episode: EpisodeRecord, tools: str) -> None:
        self.episode = episode
        self.tools = tools
        """Those of the episode's row, as JSON."""
        self.name = f"proxy-{os.urandom(6).hex()}"
        self.tokens = TokenLog()
        self._digests: list[bytes] = []
        self._first_seen: dict[bytes, int] = {}

    def place(self, trace: Trace, messages: Sequence[JsonObject], turn: int) -> list[list[int]]:
        """Add the messages that are new to `trace`, and give all of them as `CallRecord.sent`.

        Stored [S A a B b], sent [S B b C]: C is added, and the ranges are [0, 1] and [3, 6].
        """
        sent: list[list[int]] = []
        end, following, is_past_end = len(self._digests), 0, not self._digests
        for message in messages:
            digest = _digest(message)
            if following < end and self._digests[following] == digest:
                position = following
            elif digest in self._first_seen and not is_past_end:
                position = self._first_seen[digest]
            else:
                # Past the end even a repeat is added, so that a growing talk stays one range.
                position = self._add(trace, message, digest, turn)
            is_past_end |= position == end - 1
            if sent and position == following:
                sent[-1][1] += 1
            else:
                sent.append([position, position + 1])
            following = position + 1
        return sent

    def add(self, trace: Trace, message: JsonObject, turn: int) -> int:
        return self._add(trace, message, _digest(message), turn)

    def _add(self, trace: Trace, message: JsonObject, digest: bytes, turn: int) -> int:
        position, body = len(self._digests), trace.stored_form(message)
        self._digests.append(digest)
        self._first_seen.setdefault(digest, position)
        trace.messages.append(
            MessageRecord(thread=self.name, position=position, turn=turn, body=body)
        )
        return position


def _digest(message: JsonObject) -> bytes:
    return hashlib.sha256(dump_bytes(message)).digest()[:16]
