"""Routes for a caller that plays an episode itself."""

from typing import Annotated

from fastapi import Body, FastAPI, Path, Request, Response
from pydantic import BaseModel

from server.rollouts import stepping
from server.routes.support import add_route, app_of, json_response, service_of
from taskapps.contracts import (
    InitializeRequest,
    InitializeResponse,
    StepRequest,
    StepResponse,
    TerminateRequest,
)

AppName = Annotated[str, Path(description="An app's name or alias.")]


class Ok(BaseModel):
    ok: bool


def add_routes(app: FastAPI, prefix: str) -> None:
    base = prefix + "/env/{name}"
    add_route(app, "POST", f"{base}/step", step, StepResponse, (400, 409, 500, 503))
    add_route(app, "POST", f"{base}/initialize", initialize, InitializeResponse, (500, 503))
    add_route(app, "POST", f"{base}/terminate", terminate, Ok, (500, 503))


async def initialize(
    request: Request, name: AppName, body: Annotated[InitializeRequest | None, Body()] = None
) -> Response:
    """Start an episode."""
    app, body = app_of(request, name), body or InitializeRequest()
    return json_response(await stepping.initialize(service_of(request), app, body))


async def step(request: Request, name: AppName, body: StepRequest) -> Response:
    """Play one turn. A bad tool call costs the turn and is answered with an observation."""
    return json_response(await stepping.step(service_of(request), app_of(request, name), body))


async def terminate(
    request: Request, name: AppName, body: Annotated[TerminateRequest | None, Body()] = None
) -> Response:
    """End an episode with what it has earned. An unknown `env_id` is no error."""
    app = app_of(request, name)
    if body and body.env_id:
        await stepping.terminate(service_of(request), app, body.env_id)
    return json_response({"ok": True})
