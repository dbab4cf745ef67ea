"""The application: `uvicorn server.app:app`. Settings are read when it starts, not on import."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI

from server import startup
from server.keys import ApiKeys
from server.openenv import routes as openenv
from server.openenv.tokens import TokenExchange, check_tokens
from server.routes import about, episodes, proxy, rollouts, scores, viewer
from server.routes.declaring import APP_PREFIX
from server.routes.errors import install_error_handlers
from server.routes.gate import Gate
from server.routes.openapi import document
from server.service import open_service
from server.settings import Settings, load_env_files
from taskapps.registry import Registry


def create_app(settings: Settings | None = None, registry: Registry | None = None) -> FastAPI:
    """By default the settings come from the environment, and the apps from the settings."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with startup.plain_errors():
            load_env_files()
            chosen = settings or Settings.from_environment()
            app.state.keys = ApiKeys.load(chosen.home)
            check_tokens(chosen, app.state.keys)
            async with open_service(chosen, registry) as service:
                app.state.service, app.state.app_roots = service, service.registry.labels
                startup.prepare_process()
                startup.announce(service, app.state.keys)
                yield

    app = FastAPI(
        title="Taskapps",
        summary="Plays, scores and records episodes for reinforcement learning on LLM agents.",
        version=version("taskapps"),
        lifespan=lifespan,
    )
    for prefix in ("", APP_PREFIX):
        for routes in (rollouts, episodes, proxy, scores, about):
            routes.add_routes(app, prefix)
    viewer.add_routes(app)
    openenv.add_routes(app)
    install_error_handlers(app)
    app.add_middleware(Gate)
    app.add_middleware(TokenExchange)
    document(app)
    return app


app = create_app()
