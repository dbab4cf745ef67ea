"""Routes that have the server play an episode against a model."""

from fastapi import FastAPI, Request, Response

from server.rollouts.rollout import run_rollout
from server.routes.support import (
    add_route,
    app_of,
    json_response,
    service_of,
    unless_caller_leaves,
)
from taskapps.contracts import RolloutRequest, RolloutResponse


def add_routes(app: FastAPI, prefix: str) -> None:
    errors = (409, 500, 502, 503, 504)
    add_route(app, "POST", f"{prefix}/rollout", rollout, RolloutResponse, errors)


async def rollout(request: Request, body: RolloutRequest) -> Response:
    """Play one episode. A reply means that its trace is on disk; an error means no reward."""
    app = app_of(request, body.env.env_name)
    work = run_rollout(service_of(request), app, body, request.headers.get("host"))
    return json_response(await unless_caller_leaves(request, work))
