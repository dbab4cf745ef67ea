"""Our tables, as the latest migration leaves them. docs/traces.md explains the columns."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()


def _serial(name: str) -> Column[int]:
    # Only INTEGER makes a SQLite key count up by itself.
    return Column(name, BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _json(name: str, nullable: bool = False) -> Column[str]:
    """Text, not a JSON type: PostgreSQL's cannot hold every string that a model may write."""
    return Column(name, Text, nullable=nullable, info={"json": True})


def _episode_id() -> Column[str]:
    owner = ForeignKey("episodes.id", ondelete="CASCADE")
    return Column("episode_id", Text, owner, nullable=False)


episodes = Table(
    "episodes",
    metadata,
    _serial("serial"),
    _required("id", Text),
    _required("run_id", Text),
    _required("attempt", Integer),
    _required("session_id", Text),
    Column("cid", Text),
    Column("training_session_id", Text),
    _required("kind", Text),
    _required("app", Text),
    _required("app_version", Text),
    _required("task_id", Text),
    Column("task_split", Text),
    _required("task_digest", Text),
    _required("seed", BigInteger),
    Column("model", Text),
    _required("status", Text),
    Column("stop_reason", Text),
    _required("turns", Integer),
    _required("invalid_turns", Integer),
    Column("reward", Double),
    Column("outcome_score", Double),
    _required("input_tokens", BigInteger),
    _required("output_tokens", BigInteger),
    _required("created_at", Double),
    _required("updated_at", Double),
    _required("revision", Integer),
    _json("achievements"),
    _json("details"),
    _json("error", nullable=True),
    _json("config"),
    _json("metadata"),
    _json("tools"),
    Index("episodes_id", "id", unique=True),
    Index("episodes_run", "run_id", "attempt", unique=True),
    Index("episodes_session", "session_id"),
    Index("episodes_cid", "cid"),
    # Covers the viewer's summaries, which then never read the wide rows.
    Index(
        "episodes_summary",
        *("training_session_id", "app", "model", "status", "created_at", "reward"),
        *("turns", "invalid_turns", "input_tokens", "output_tokens"),
    ),
    Index(
        "episodes_open",
        "updated_at",
        sqlite_where=text("status = 'open'"),
        postgresql_where=text("status = 'open'"),
    ),
)

turns = Table(
    "turns",
    metadata,
    _serial("serial"),
    _episode_id(),
    _required("number", Integer),
    _required("digest", Text),
    _required("reward", Double),
    _required("terminated", Boolean),
    _required("truncated", Boolean),
    Column("invalid", Text),
    Column("frame", Text),
    Column("request_key", Text),
    _required("created_at", Double),
    _json("calls"),
    _json("achievements"),
    _json("unlocked"),
    _json("observation"),
    _json("info"),
    Index("turns_episode", "episode_id", "number", unique=True),
)

chat_messages = Table(
    "chat_messages",
    metadata,
    _serial("serial"),
    _episode_id(),
    _required("thread", Text),
    _required("position", Integer),
    _required("turn", Integer),
    _json("body"),
    Index("chat_messages_episode", "episode_id", "thread", "position", unique=True),
)

model_calls = Table(
    "model_calls",
    metadata,
    _serial("serial"),
    _episode_id(),
    _required("purpose", Text),
    _required("thread", Text),
    _required("turn", Integer),
    Column("model", Text),
    _required("provider", Text),
    _required("url", Text),
    _required("images_from", Integer),
    Column("reply", Integer),
    Column("input_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    _required("attempts", Integer),
    _required("created_at", Double),
    _required("latency_ms", Double),
    _json("sent"),
    _json("parameters"),
    _json("adjustments"),
    _json("response"),
    _json("error", nullable=True),
    _json("tokens", nullable=True),
    Index("model_calls_episode", "episode_id"),
)

frames = Table(
    "frames",
    metadata,
    Column("digest", Text, primary_key=True),
    _required("data_url", Text),
)

scores = Table(
    "scores",
    metadata,
    _serial("serial"),
    _episode_id(),
    _required("name", Text),
    Column("value", Double),
    _required("created_at", Double),
    _json("details"),
    Index("scores_episode", "episode_id"),
)

# Not traces: the state of background rollouts, which is deleted after a day.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    _required("app", Text),
    _required("fingerprint", Text),
    _required("status", Text),
    _required("owner", Text),
    _required("updated_at", Double),
    Column("reply", LargeBinary),
    Index("jobs_age", "updated_at"),
)
