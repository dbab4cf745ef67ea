"""What users' programs may rely on is listed in `public_surface.txt`.

A released line may gain optional parts, and is never removed. To add to the list:
`python -m tests.test_public_surface`.
"""

import dataclasses
import importlib
import inspect
import pkgutil
from pathlib import Path

import typer
from pydantic import BaseModel

from server.app import create_app
from server.cli.main import build_cli
from server.settings import PREFIX, Settings
from taskapps.client import EnvClient
from taskapps.sync_client import SyncEnvClient

LISTED = Path(__file__).with_name("public_surface.txt")
MODULES = (
    *("taskapps", "taskapps.adapters", "taskapps.checking", "taskapps.contracts"),
    *("taskapps.datasets", "taskapps.trl", "rubrics", "server.compat"),
)
# The manual shows these, of modules that are otherwise private.
FUNCTIONS = (
    "envs.math.grader.is_correct",
    "server.deploy.plan.make_plan",
    "server.deploy.ray_serve.application",
)
# Members that only the server's own modules use.
INTERNAL = {
    "Episode": {"__init__", "ask", "task_digest"},
    "TaskApp": {
        *("__init__", "check", "default", "environment", "environment_class"),
        *("load", "loaded", "problem", "status", "summary"),
    },
    "TaskAppError": {"of"},
    "EnvClient": {"__init__"},
    "SyncEnvClient": {"__init__"},
    "ChatModel": {"__init__"},
    "Report": {"__init__", "add"},
    "Criterion": {"allows", "range_text", "derived_keys", "read"},
    "Rubric": {"derived_keys", "read"},
    "RubricBundle": {"derived_keys", "read"},
}


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith(("taskapps", "rubrics", "server"))


def parameters(function):
    bare = [
        each.replace(
            annotation=each.empty, default=each.empty if each.default is each.empty else ...
        )
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls")
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def members(name, cls):
    """Those that it does not have from another class."""
    found = {*vars(cls), *inspect.get_annotations(cls)} - {"model_config", "model_post_init"}
    if issubclass(cls, BaseModel):
        found |= cls.model_fields.keys()
    elif dataclasses.is_dataclass(cls) and "__init__" not in INTERNAL.get(cls.__name__, ()):
        found -= {field.name for field in dataclasses.fields(cls)}  # its call shows them
    for member in sorted(found - INTERNAL.get(cls.__name__, set())):
        value = inspect.getattr_static(cls, member, None)
        value = getattr(value, "__func__", value)
        if member == "__init__":
            yield f"{name}{parameters(value)}"
        elif not member.startswith("_"):
            yield f"{name}.{member}{parameters(value) if inspect.isfunction(value) else ''}"


def python_names():
    seen = set()
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path + (parameters(thing) if inspect.isfunction(thing) else "")
            if inspect.isclass(thing) and is_ours(thing) and thing not in seen:
                seen.add(thing)
                yield from members(path, thing)


def commands(command, path="taskapps"):
    if hasattr(command, "commands"):
        for name, each in sorted(command.commands.items()):
            yield from commands(each, f"{path} {name}")
        return
    for parameter in command.params:
        for spelling in (*parameter.opts, *parameter.secondary_opts):
            yield f"{path} {spelling if spelling.startswith('-') else spelling.upper()}"


def surface():
    paths = create_app().openapi()["paths"]
    return [
        *python_names(),
        *(name + parameters(pkgutil.resolve_name(name)) for name in FUNCTIONS),
        *members("taskapps.TaskAppClient.env", EnvClient),
        *members("taskapps.SyncTaskAppClient.env", SyncEnvClient),
        *commands(typer.main.get_command(build_cli())),
        *sorted(f"{method.upper()} {path}" for path in paths for method in paths[path]),
        *(PREFIX + name.upper() for name in Settings.model_fields),
    ]


def test_the_public_surface_is_the_one_listed():
    today, listed = set(surface()), set(LISTED.read_text().splitlines())
    assert not listed - today, "users rely on these"
    assert not today - listed, "list these, or keep them private"


if __name__ == "__main__":
    LISTED.write_text("\n".join(surface()) + "\n")
