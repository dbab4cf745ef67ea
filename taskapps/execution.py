"""Where a plugin's methods run, and the one place where their exceptions become our errors."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from taskapps.apps import LoadedApp
from taskapps.errors import EnvironmentFault, InvalidCall, TaskAppError

Result = TypeVar("Result")


def guarded(method: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Call plugin code here and now."""
    try:
        return method(*args, **kwargs)
    except (InvalidCall, TaskAppError):
        raise
    except (Exception, SystemExit) as error:
        raise _fault(method, error) from error


def _fault(method: Callable[..., Any], error: BaseException) -> EnvironmentFault:
    name = getattr(method, "__qualname__", repr(method))
    return EnvironmentFault(f"{name} raised {type(error).__name__}: {error}")


class Runner:
    """Runs one environment's methods, one at a time: awaited, inline or in a thread."""

    def __init__(self, app: LoadedApp) -> None:
        self._threads = app.threads if app.environment.execution == "thread" else None
        self._running: Future[Any] | None = None

    async def call(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if inspect.iscoroutinefunction(method):
            try:
                return await method(*args, **kwargs)
            except (InvalidCall, TaskAppError):
                raise
            except (Exception, SystemExit) as error:
                raise _fault(method, error) from error
        if self._threads is None:
            return guarded(method, *args, **kwargs)
        self._running = self._threads.submit(guarded, method, *args, **kwargs)
        return await asyncio.wrap_future(self._running)

    async def settle(self) -> None:
        """Wait out a call whose caller was cancelled: its thread is still using the state."""
        if self._running and not self._running.done():
            await asyncio.gather(asyncio.wrap_future(self._running), return_exceptions=True)
