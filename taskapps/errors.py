"""What can go wrong, sorted by whose fault it is.

InvalidCall           the model's: it costs a turn and the episode goes on
TaskAppError          not the model's: the caller gets an error and no reward
├── BadRequest        422  the caller's
├── NotFound          404
├── Conflict          409  a step after the end, or a replay that diverged
├── EnvironmentFault  500  a plugin raised or broke its contract
└── Unavailable       503  a package, simulator, ROM or database is missing
    └── BadData            a configured file is wrong; stops the server at start
"""

import traceback
from pathlib import Path
from typing import Any, Literal

InvalidKind = Literal["no_call", "unknown_tool", "bad_arguments"]


class InvalidCall(Exception):
    """Raise from a tool, before changing any state, to tell the model what it got wrong."""

    def __init__(self, message: str, kind: InvalidKind = "bad_arguments") -> None:
        super().__init__(message)
        self.kind: InvalidKind = kind


class TaskAppError(Exception):
    """A failure with an HTTP status, a stable code and a message that names the remedy."""

    status = 500
    code = "internal_error"
    message: str
    details: dict[str, Any]

    def __init__(
        self, message: str, *, code: str | None = None, status: int | None = None, **details: Any
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.status = status or self.status
        self.details = details

    @staticmethod
    def of(error: BaseException) -> "TaskAppError":
        """Any exception as one of ours. A bug's own words may hold anything, and are left out."""
        if isinstance(error, TaskAppError):
            return error
        return TaskAppError(f"The server failed ({type(error).__name__}); its log has the cause.")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message,), vars(self) | {"details": dict(self.details)}

    def body(self) -> dict[str, Any]:
        return {"code": self.code, "message": self.message, **self.details}


class BadRequest(TaskAppError):
    status = 422
    code = "bad_request"


class NotFound(TaskAppError):
    status = 404
    code = "not_found"


class Conflict(TaskAppError):
    status = 409
    code = "conflict"


class EnvironmentFault(TaskAppError):
    code = "environment_error"


class Unavailable(TaskAppError):
    status = 503
    code = "unavailable"


class BadData(Unavailable):
    code = "bad_data"


def describe_exception(error: BaseException) -> str:
    """With the last line of the plugin's own that it came through, which is where to look."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [(Path(frame.filename), frame.lineno) for frame in frames]
    theirs = [each for each in places if _may_be_a_plugins(each[0])]
    own = [each for each in theirs if each[0].parent == theirs[0][0].parent]
    place = f" ({own[-1][0].name}, line {own[-1][1]})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def _may_be_a_plugins(file: Path) -> bool:
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    is_pythons = Path(traceback.__file__).parent in file.parents and not is_installed
    return file.is_absolute() and not is_pythons and Path(__file__).parent not in file.parents
