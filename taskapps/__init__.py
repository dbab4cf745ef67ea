"""Taskapps: write an environment's rules, and one server plays, scores and records it."""

from taskapps.apps import TaskApp, require_package
from taskapps.environment import Environment, Options
from taskapps.episode import Episode, Turn
from taskapps.errors import BadData, BadRequest, InvalidCall, TaskAppError, Unavailable
from taskapps.jsontext import JsonObject
from taskapps.registry import register_task_app
from taskapps.tools import tool
from taskapps.values import Frame, Observation, Outcome, Sampling, Step, Task, ToolCall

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
    "Sampling",
    "Step",
    "Task",
    "TaskApp",
    "TaskAppError",
    "ToolCall",
    "Turn",
    "Unavailable",
    "register_task_app",
    "require_package",
    "tool",
]
