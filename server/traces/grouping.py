"""Requests that arrive while the database is busy share its next round trip."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from typing import Generic, TypeVar

MAX_GROUP = 256

Item = TypeVar("Item")
Result = TypeVar("Result")


class GroupedWork(Generic[Item, Result]):
    """Runs `work` on one group at a time. It gives a result or an exception for each item."""

    def __init__(
        self, work: Callable[[list[Item]], Awaitable[Sequence[Result | BaseException]]]
    ) -> None:
        self._work = work
        self._queue: list[tuple[Item, asyncio.Future[Result]]] = []
        self._task: asyncio.Task[None] | None = None

    @property
    def is_busy(self) -> bool:
        return self._task is not None and not self._task.done()

    @property
    def backlog(self) -> int:
        return len(self._queue)

    def submit(self, item: Item) -> asyncio.Future[Result]:
        """The work goes ahead even if this is cancelled."""
        done = asyncio.get_running_loop().create_future()
        self._queue.append((item, done))
        if not self.is_busy:
            # A context of its own, so that its log lines name no one episode.
            self._task = asyncio.create_task(self._drain(), context=Context())
        return done

    async def close(self) -> None:
        if self._task:
            await self._task

    async def _drain(self) -> None:
        while self._queue:
            group = self._queue[:MAX_GROUP]
            del self._queue[:MAX_GROUP]
            try:
                results = await self._work([item for item, _ in group])
            except Exception as error:
                results = [error] * len(group)
            for (_, done), result in zip(group, results, strict=True):
                if done.done():  # its caller was cancelled
                    continue
                if isinstance(result, BaseException):
                    done.set_exception(copy.copy(result).with_traceback(result.__traceback__))
                else:
                    done.set_result(result)
