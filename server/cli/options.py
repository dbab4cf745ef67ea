"""Options and set-up that commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from server.settings import Settings

DEFAULT_PORT = 8001

EnvFiles = Annotated[
    list[Path] | None, typer.Option("--env-file", help="Read settings from this file, then .env.")
]
TraceDb = Annotated[
    str | None,
    typer.Option("--trace-db", "--db", help="The trace database: a SQLite file or a URL."),
]
ApiKey = Annotated[
    str | None,
    typer.Option(help="The server's key. By default ENVIRONMENT_API_KEY or the generated one."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def load_settings(env_files: list[Path] | None = None, trace_db: str | None = None) -> "Settings":
    from server.settings import Settings, load_env_files

    load_env_files(env_files or ())
    settings = Settings.from_environment()
    return settings.model_copy(update={"db_url": trace_db}) if trace_db else settings
