"""How a synth-ai app describes itself, and the registry of those that have been imported."""

import copy
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from fastapi import APIRouter, Request
from starlette.middleware import Middleware

import taskapps
from rubrics import RubricBundle
from server.compat.contracts import RolloutRequest, TaskInfo
from server.compat.datasets import TaskDatasetRegistry
from taskapps.errors import Unavailable

# In place of an environment's class in the main registry. `taskapps serve` looks for it.
OWN_LOOP = "server.compat"


@dataclass
class ProxyConfig:
    enable_openai: bool = False
    enable_groq: bool = False
    system_hint: str | None = None
    openai_url: str | None = None
    """The whole endpoint. By default from OPENAI_BASE_URL, else OpenAI's own."""
    groq_url: str | None = None


@dataclass
class TaskAppConfig:
    """Each callable may be sync or async, and may give a model or a mapping."""

    app_id: str
    name: str
    description: str
    base_task_info: TaskInfo
    describe_taskset: Callable[[], Any]
    provide_task_instances: Callable[[Sequence[int]], Any]
    rollout: Callable[[RolloutRequest, Request], Any]
    dataset_registry: TaskDatasetRegistry | None = None
    rubrics: RubricBundle | None = None
    proxy: ProxyConfig | None = None
    routers: Sequence[APIRouter] = ()
    middleware: Sequence[Middleware] = ()
    app_state: MutableMapping[str, Any] = field(default_factory=dict)
    require_api_key: bool = True
    expose_debug_env: bool = True
    cors_origins: Sequence[str] | None = None
    startup_hooks: Sequence[Callable[..., Any]] = ()
    """Each takes nothing, or the FastAPI application."""
    shutdown_hooks: Sequence[Callable[..., Any]] = ()

    def clone(self) -> Self:
        clone = copy.copy(self)
        clone.app_state = dict(self.app_state)
        return clone


@dataclass
class ModalDeploymentConfig:
    """Kept for the app's own deployment script. Nothing here reads it."""

    app_name: str
    python_version: str = "3.11"
    pip_packages: Sequence[str] = ()
    apt_packages: Sequence[str] = ()
    extra_local_dirs: Sequence[tuple[str, str]] = ()
    secret_names: Sequence[str] = ()
    volume_mounts: Sequence[tuple[str, str]] = ()
    env_vars: dict[str, str] = field(default_factory=dict)
    timeout: int = 600
    memory: int = 4096
    cpu: float = 2.0
    min_containers: int = 1
    max_containers: int = 4


@dataclass
class TaskAppEntry:
    app_id: str
    description: str
    config_factory: Callable[[], TaskAppConfig]
    aliases: Sequence[str] = ()
    env_files: Sequence[str] = ()
    modal: ModalDeploymentConfig | None = None


class TaskAppRegistry:
    def __init__(self) -> None:
        self._by_name: dict[str, TaskAppEntry] = {}

    def register(self, entry: TaskAppEntry) -> None:
        """A repeated `app_id` is ignored, as a module may be imported under two names."""
        if any(known.app_id == entry.app_id for known in self):
            return
        names = (entry.app_id, *entry.aliases)
        for name in names:
            if owner := self._by_name.get(name):
                raise ValueError(f"The name {name!r} belongs to {owner.app_id}. Choose another.")
        self._by_name |= dict.fromkeys(names, entry)

    def get(self, app_id: str) -> TaskAppEntry:
        """By id or alias. Raises KeyError."""
        return self._by_name[app_id]

    def clear(self) -> None:
        self._by_name.clear()

    def __iter__(self) -> Iterator[TaskAppEntry]:
        return iter(self.list())

    def list(self) -> list[TaskAppEntry]:
        return [entry for name, entry in sorted(self._by_name.items()) if name == entry.app_id]


registry = TaskAppRegistry()


def register_task_app(*, entry: TaskAppEntry) -> None:
    """Also tells the main registry, so that commands which need an Environment say what to do."""
    is_new = all(known.app_id != entry.app_id for known in registry)
    registry.register(entry)
    if is_new:
        taskapps.register_task_app(
            entry.app_id,
            OWN_LOOP,
            aliases=entry.aliases,
            description=entry.description,
            check=partial(_refuse_to_play, entry.app_id),
        )


def _refuse_to_play(app_id: str) -> None:
    raise Unavailable(
        f"{app_id} has its own rollout loop. Host it alone with `taskapps serve FILE`, "
        "and reach it by its URL."
    )
