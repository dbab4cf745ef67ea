"""A deployment's options: each is a flag of `taskapps deploy`, or `TASKAPPS_DEPLOY_<FIELD>`."""

import os
import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
)

from taskapps.errors import BadData

PREFIX = "TASKAPPS_DEPLOY_"

Runtime = Literal["local", "ray", "modal"]


def _split_words(value: Any) -> Any:
    """As a shell does, since a requirement may hold commas."""
    return shlex.split(value) if isinstance(value, str) else value


def _matching(pattern: str) -> StringConstraints:
    return StringConstraints(pattern=f"^{pattern}$")


_Words = BeforeValidator(_split_words)

# The runtimes that have a use for an option, where not all do.
_USED_BY = {
    "max_replicas": ("ray", "modal"),
    "target_requests": ("ray", "modal"),
    "cpu": ("ray", "modal"),
    "memory": ("ray", "modal"),
    "include": ("ray", "modal"),
    "env": ("ray", "modal"),
    "host": ("local", "ray"),
    "port": ("local", "ray"),
    "address": ("ray",),
    "pip": ("modal",),
    "apt": ("modal",),
    "secret": ("modal",),
}


class DeployOptions(BaseModel):
    """docs/deployment.md explains each one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: Annotated[str, _matching(r"[A-Za-z0-9][\w.-]{0,47}")] = "taskapps"
    replicas: Annotated[int, Field(ge=1, le=1024)] = 1
    max_replicas: Annotated[int, Field(ge=1, le=1024)] | None = None
    target_requests: Annotated[int, Field(ge=1, le=1000)] = 200
    cpu: Annotated[float, Field(gt=0, le=256)] = 1
    memory: Annotated[int, Field(ge=128)] | None = None
    include: Annotated[tuple[str, ...], _Words] = ()
    env: Annotated[tuple[str, ...], _Words] = ()
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] = 8001
    address: str | None = None
    pip: Annotated[tuple[Annotated[str, _matching("[^-].*")], ...], _Words] = ()
    apt: Annotated[tuple[Annotated[str, _matching(r"[a-z0-9][\w.+:=~-]*")], ...], _Words] = ()
    secret: Annotated[tuple[Annotated[str, _matching(r"[\w.-]{1,64}")], ...], _Words] = ()

    @classmethod
    def read(cls, runtime: Runtime, **flags: Any) -> Self:
        """A flag that is not None wins over its variable."""
        given = {name: value for name, value in flags.items() if value is not None}
        for name in given:
            if runtime not in _USED_BY.get(name, (runtime,)):
                raise BadData(f"{_flag(name)} is only for --runtime {' or '.join(_USED_BY[name])}.")
        variables = {
            name: value
            for name in cls.model_fields
            if runtime in _USED_BY.get(name, (runtime,))
            and (value := os.environ.get(PREFIX + name.upper(), "").strip())
        }
        try:
            options = cls.model_validate(variables | given)
        except ValidationError as error:
            problems = {str(problem["loc"][0]): problem["msg"] for problem in error.errors()}
            lines = (
                f"{_flag(name) if name in given else PREFIX + name.upper()}: {message}"
                for name, message in problems.items()
            )
            raise BadData("; ".join(lines)) from None
        if options.most_replicas < options.replicas:
            raise BadData("--max-replicas must be at least --replicas.")
        return options

    @property
    def most_replicas(self) -> int:
        return self.max_replicas or self.replicas


def _flag(field: str) -> str:
    return "--" + field.replace("_", "-")
