"""Records to rows and back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from itertools import islice
from typing import Any, Generic, TypeVar

from sqlalchemy import Table

from server.traces import schema
from server.traces.records import (
    CallRecord,
    EpisodeRecord,
    MessageRecord,
    ScoreRecord,
    Trace,
    TurnRecord,
)
from taskapps.jsontext import dumps

Row = dict[str, Any]
Record = TypeVar("Record")


class Codec(Generic[Record]):
    def __init__(self, table: Table, record: type[Record], only: tuple[str, ...] = ()) -> None:
        self.table = table
        self._record = record
        self.names = only or tuple(each.name for each in fields(record))  # type: ignore[arg-type]
        self._json_names = [name for name in self.names if table.c[name].info.get("json")]

    def row(self, record: Record, **more: Any) -> Row:
        row = {name: getattr(record, name) for name in self.names}
        for name in self._json_names:
            if row[name] is not None:
                row[name] = dumps(row[name])
        return row | more

    def record(self, row: Mapping[Any, Any]) -> Record:
        values = {name: row[name] for name in self.names}
        for name in self._json_names:
            if values[name] is not None:
                # Not our strict parser: a row nests a model's arguments deeper than they came.
                values[name] = json.loads(values[name])
        return self._record(**values)


EPISODES = Codec(schema.episodes, EpisodeRecord)
# All that a step changes in an episode that stays open.
EPISODE_PROGRESS = Codec(
    schema.episodes,
    EpisodeRecord,
    only=(
        *("turns", "invalid_turns", "input_tokens", "output_tokens"),
        *("updated_at", "achievements", "error"),
    ),
)
EPISODE_CHANGES = Codec(
    schema.episodes,
    EpisodeRecord,
    only=(
        *EPISODE_PROGRESS.names,
        *("status", "stop_reason", "reward", "outcome_score", "details"),
        *("cid", "training_session_id", "model", "metadata"),
    ),
)
# By the name of the list that holds them in a Trace.
PARTS: dict[str, Codec[Any]] = {
    "turns": Codec(schema.turns, TurnRecord),
    "messages": Codec(schema.chat_messages, MessageRecord),
    "calls": Codec(schema.model_calls, CallRecord),
    "scores": Codec(schema.scores, ScoreRecord),
}


@dataclass(slots=True)
class Write:
    """Rows that are committed together or not at all, by the name of their statement."""

    rows: dict[str, list[Row]] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    """The trace's `saved` once they are."""


def unsaved_parts(trace: Trace) -> Write:
    write = Write(counts=part_counts(trace))
    for name, codec in PARTS.items():
        if records := getattr(trace, name)[trace.saved.get(name, 0) :]:
            episode_id = trace.episode.id
            write.rows[name] = [codec.row(record, episode_id=episode_id) for record in records]
    if frames := list(islice(trace.frames.items(), trace.saved.get("frames", 0), None)):
        write.rows["frames"] = [{"digest": digest, "data_url": url} for digest, url in frames]
    return write


def part_counts(trace: Trace) -> dict[str, int]:
    return {name: len(getattr(trace, name)) for name in (*PARTS, "frames")}
