"""The one writer: it commits whatever has queued up as one transaction."""

import asyncio
import copy
import importlib
import logging
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Executable, Text, bindparam, case, cast, func, select, text
from sqlalchemy.exc import DataError, IntegrityError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from server.traces.database import VERSION_TABLE, cause_of
from server.traces.rows import EPISODE_CHANGES, PARTS, Row, Write
from server.traces.schema import episodes, frames, jobs
from taskapps.errors import Conflict, TaskAppError, Unavailable

MAX_WRITES_PER_COMMIT = 256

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
        self._queue: list[Queued] = []
        self._task: asyncio.Task[None] | None = None

    @property
    def backlog(self) -> int:
        return len(self._queue)

    def submit(self, write: Write) -> asyncio.Future[None]:
        """Done once the rows are on disk. They are written even if it is cancelled."""
        committed = asyncio.get_running_loop().create_future()
        self._queue.append((write, committed))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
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

    async def _commit(self, group: list[Queued], retries: int = 3) -> None:
        failure: TaskAppError | None = None
        try:
            self._connection = self._connection or await self._engine.connect()
            await self._connection.run_sync(self._execute, [write for write, _ in group])
            self.failure = None
        except Exception as error:
            await self._disconnect()
            is_the_rows = isinstance(error, IntegrityError | DataError | ValueError | OverflowError)
            if is_the_rows and len(group) > 1:
                # One write is at fault, and must not take the others with it.
                await self._commit(group[: len(group) // 2])
                await self._commit(group[len(group) // 2 :])
                return
            is_new = "new_episodes" in group[0][0].rows
            # A connection that died while idle, or a replica that took the same attempt number.
            if retries and (
                getattr(error, "connection_invalidated", False) or (is_the_rows and is_new)
            ):
                await self._commit(group, retries - 1)
                return
            failure = self._failure_for(
                error, stale=isinstance(error, IntegrityError) and not is_new
            )
            self.failure = self.failure if is_the_rows else cause_of(error)
        for _, committed in group:
            if committed.done():
                continue
            if failure:
                committed.set_exception(copy.copy(failure))
            else:
                committed.set_result(None)

    def _execute(self, connection: Connection, writes: list[Write]) -> None:
        for name, statement in self._statements.items():
            rows: list[Row] = [row for write in writes for row in write.rows.get(name, ())]
            if rows:
                connection.execute(statement, rows)
        connection.commit()

    def _failure_for(self, error: Exception, stale: bool) -> TaskAppError:
        if stale:
            return StaleWrite("Another request changed the episode first. Nothing was played.")
        log.error("Traces could not be written: %s", cause_of(error))
        message = f"The trace could not be stored, so there is no result: {cause_of(error)}."
        return Unavailable(message, code="trace_store_unavailable")

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):  # it may be dead already
                await connection.close()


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
        "probe": text(f"UPDATE {VERSION_TABLE} SET version_num = version_num"),
        "frames": insert(frames).on_conflict_do_nothing(),
        **{name: codec.table.insert().inline() for name, codec in PARTS.items()},
    }
