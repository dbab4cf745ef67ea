"""Taskapps: write an environment's rules, and one server plays, scores and records it."""

from typing import TYPE_CHECKING, Any

from taskapps.apps import TaskApp, require_package
from taskapps.environment import Environment, Options
from taskapps.episode import Episode, Turn
from taskapps.errors import BadData, BadRequest, InvalidCall, TaskAppError, Unavailable
from taskapps.jsontext import JsonObject
from taskapps.questions import QuestionTask
from taskapps.registry import register_task_app
from taskapps.tools import tool
from taskapps.values import Frame, Observation, Outcome, Sampling, Step, Task, ToolCall

if TYPE_CHECKING:
    from taskapps.client import SyncTaskAppClient, TaskAppClient

__all__ = [
    "BadData",
    "BadRequest",
    "Environment",
    "Episode",
    "Frame",
    "InvalidCall",
    "JsonObject",
    "Observation",
    "Options",
    "Outcome",
    "QuestionTask",
    "Sampling",
    "Step",
    "SyncTaskAppClient",
    "Task",
    "TaskApp",
    "TaskAppClient",
    "TaskAppError",
    "ToolCall",
    "Turn",
    "Unavailable",
    "register_task_app",
    "require_package",
    "tool",
]


def __getattr__(name: str) -> Any:
    """The clients are imported on first use: aiohttp would double the time of this import."""
    if name in ("TaskAppClient", "SyncTaskAppClient"):
        from taskapps import client

        return getattr(client, name)
    raise AttributeError(f"module 'taskapps' has no attribute {name!r}")
