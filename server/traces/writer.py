"""The one writer: it commits whatever has queued up as one transaction."""

import asyncio
import copy
import importlib
import logging
from contextlib import suppress
from contextvars import Context
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Executable, Text, bindparam, case, cast, func, select, text
from sqlalchemy.exc import DataError, IntegrityError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from server.traces.database import cause_of
from server.traces.rows import EPISODE_CHANGES, PARTS, Row, Write
from server.traces.schema import episodes, frames, jobs
from taskapps.errors import Conflict, TaskAppError, Unavailable

MAX_WRITES_PER_COMMIT = 256

# Written and removed at once. An update that changes nothing would not touch the disk.
_PROBE_JOB = dict.fromkeys(("id", "app", "fingerprint", "status", "owner"), "") | {"updated_at": 0}

log = logging.getLogger("taskapps.traces")
Queued = tuple[Write, asyncio.Future[None]]


class StaleWrite(Conflict):
    """Someone else has written to the episode since it was read."""

    code = "episode_moved"


class Writer:
    def __init__(self, engine: AsyncEngine) -> None:
        self.failure: str | None = None
        """Why the last commit failed, until one succeeds."""
        self._engine = engine
        self._statements = _statements(engine.dialect.name)
        self._connection: AsyncConnection | None = None
        self._is_committing = False
        self._queue: list[Queued] = []
        self._task: asyncio.Task[None] | None = None
        self._file = Path(engine.url.database or "") if engine.dialect.name == "sqlite" else None
        self._inode = self._file and self._file.stat().st_ino

    @property
    def is_busy(self) -> bool:
        return self._task is not None and not self._task.done()

    def missing_file(self) -> str | None:
        """SQLite would go on writing to a file that has been deleted, and lose it all."""
        with suppress(OSError):
            if self._file is None or self._file.stat().st_ino == self._inode:
                return None
        return f"{self._file} was moved or deleted. Put it back, or restart the server"

    @property
    def backlog(self) -> int:
        return len(self._queue)

    def submit(self, write: Write) -> asyncio.Future[None]:
        """Done once the rows are on disk. They are written even if it is cancelled."""
        committed = asyncio.get_running_loop().create_future()
        self._queue.append((write, committed))
        if not self.is_busy:
            # A context of its own, so that its log lines name no one episode.
            self._task = asyncio.create_task(self._drain(), context=Context())
        return committed

    async def close(self) -> None:
        if self._task:
            await self._task
        await self._disconnect()

    async def _drain(self) -> None:
        while self._queue:
            group = self._queue[:MAX_WRITES_PER_COMMIT]
            del self._queue[:MAX_WRITES_PER_COMMIT]
            await self._commit(group)

    async def _commit(self, group: list[Queued], retries: int = 16) -> None:
        if missing := self.missing_file():
            self.failure = missing
            _settle(group, _unavailable(missing))
            return
        try:
            self._connection = self._connection or await self._engine.connect()
            await self._connection.run_sync(self._execute, [write for write, _ in group])
        except (IntegrityError, DataError, ValueError, OverflowError) as error:
            await self._disconnect()
            await self._refuse_rows(group, error, retries)
        except Exception as error:
            await self._disconnect()
            # A connection that died while idle. One that dies committing may have committed.
            if (
                retries
                and getattr(error, "connection_invalidated", False)
                and not self._is_committing
            ):
                await self._commit(group, retries=0)
            else:
                self.failure = cause_of(error)
                _settle(group, _unavailable(self.failure))
        else:
            self.failure = None
            _settle(group, None)

    async def _refuse_rows(self, group: list[Queued], error: Exception, retries: int) -> None:
        """One write is at fault, and must not take the others with it."""
        if len(group) > 1:
            await self._commit(group[: len(group) // 2])
            await self._commit(group[len(group) // 2 :])
        elif not isinstance(error, IntegrityError):
            _settle(group, _unavailable(cause_of(error)))
        elif "new_episodes" not in group[0][0].rows:
            message = "Another request changed the episode first. Nothing was played."
            _settle(group, StaleWrite(message))
        elif retries:  # another replica took the same attempt number
            await self._commit(group, retries - 1)
        else:
            _settle(group, _unavailable(cause_of(error)))

    def _execute(self, connection: Connection, writes: list[Write]) -> None:
        self._is_committing = False
        for name, statement in self._statements.items():
            rows: list[Row] = [row for write in writes for row in write.rows.get(name, ())]
            if (
                name == "frames"
            ):  # in one order everywhere, so that replicas cannot deadlock on them
                rows = [row for _, row in sorted({row["digest"]: row for row in rows}.items())]
            if rows:
                connection.execute(statement, rows)
        self._is_committing = True
        connection.commit()

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):  # it may be dead already
                await connection.close()


def _settle(group: list[Queued], failure: TaskAppError | None) -> None:
    for _, committed in group:
        if committed.done():  # its caller was cancelled
            continue
        if failure:
            committed.set_exception(copy.copy(failure))
        else:
            committed.set_result(None)


def _unavailable(cause: str) -> Unavailable:
    log.error("Traces could not be written: %s", cause)
    message = f"The trace could not be stored, so there is no result: {cause}."
    return Unavailable(message, code="trace_store_unavailable")


def _statements(dialect: str) -> dict[str, Executable]:
    """In the order that they must run in."""
    earlier = episodes.alias()
    attempt = (
        select(func.coalesce(func.max(earlier.c.attempt), 0) + 1)
        .where(earlier.c.run_id == bindparam("run", type_=Text))
        .scalar_subquery()
    )
    suffix = func.coalesce(func.nullif("#" + cast(attempt, Text), "#1"), "")
    session_id = bindparam("run", type_=Text).concat(suffix)
    # A stale revision gives NULL, which the column refuses. Unlike a row count, that works for
    # many rows at once on every driver.
    revision = case((episodes.c.revision == bindparam("seen"), episodes.c.revision + 1))
    changes: Row = {name: bindparam(name) for name in EPISODE_CHANGES.names}
    insert: Any = importlib.import_module(f"sqlalchemy.dialects.{dialect}").insert
    return {
        "new_episodes": episodes.insert().inline().values(attempt=attempt, session_id=session_id),
        "episodes": episodes.update()
        .where(episodes.c.id == bindparam("episode_id"))
        .values(revision=revision, **changes),
        "new_jobs": jobs.insert(),
        "jobs": jobs.update().where(
            jobs.c.id == bindparam("job"),
            jobs.c.owner == bindparam("me"),
            jobs.c.status == "running",
        ),
        "read_probe": text("SELECT 1"),
        "write_probe": insert(jobs).values(_PROBE_JOB).on_conflict_do_nothing(),
        "undo_probe": jobs.delete().where(jobs.c.id == _PROBE_JOB["id"]),
        "frames": insert(frames).on_conflict_do_nothing(),
        **{name: codec.table.insert().inline() for name, codec in PARTS.items()},
    }
