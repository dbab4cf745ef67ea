"""The one writer: it commits whatever has queued up as one transaction."""

import asyncio
import copy
import logging
from contextlib import suppress
from contextvars import Context
from pathlib import Path

from sqlalchemy import Connection
from sqlalchemy.exc import DataError, IntegrityError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from server.traces.database import cause_of
from server.traces.rows import Row, Write
from server.traces.statements import statements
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
        self._statements = statements(engine.dialect.name)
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
                statement.execute(connection, rows)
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
