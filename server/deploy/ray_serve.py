"""The server as a Ray Serve application."""

import math
import os
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from server.deploy.bundle import unzip, zipped
from server.deploy.plan import DeployPlan
from taskapps.errors import Unavailable

# Ray reads these as it is imported. An instance of our own uses loopback and reports nothing.
_OWN_INSTANCE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


class Replica:
    """Its settings and files are arguments: a `runtime_env` would show keys in Ray's dashboard,
    and its uploads may be deleted once the command that deployed them has ended."""

    def __init__(self, variables: dict[str, str], files: bytes) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="taskapps-replica-")
        unzip(files, Path(self._folder.name))
        os.chdir(self._folder.name)
        os.environ.update(variables)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        from ray import serve

        from server.app import create_app

        app = create_app()
        app.add_middleware(_NameReplica, name=serve.get_replica_context().replica_id.unique_id)
        return app

    def __del__(self) -> None:
        self._folder.cleanup()


class _NameReplica:
    """Ray's logs and dashboard go by this name."""

    def __init__(self, app: ASGIApp, name: str) -> None:
        self._app, self._header = app, (b"x-replica", name.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_named(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), self._header]}
            await send(message)

        await self._app(scope, receive, send_named)


def application(plan: DeployPlan, **overrides: Any) -> Any:
    """What `serve.run` takes. `overrides` are further options of `serve.deployment`."""
    from ray import serve
    from ray.serve.config import BackpressureConfig

    options, settings = plan.options, plan.settings
    resources = {"num_cpus": options.cpu}
    if options.memory:
        resources["memory"] = options.memory * 2**20
    chosen: dict[str, Any] = {
        "name": "server",
        "ray_actor_options": resources,
        # Above all that the apps admit together, so that one busy app does not block the others.
        "max_ongoing_requests": (settings.max_running + settings.max_queued)
        * (len(plan.registry.apps) + 1),
        "max_queued_requests": max(settings.max_queued, 1),
        "backpressure_config": BackpressureConfig(status_code=503, retry_after_s=1),
        "graceful_shutdown_timeout_s": settings.inference_timeout_s + settings.drain_s,
        "logging_config": {"enable_access_log": False},
    }
    if options.most_replicas > options.replicas:
        chosen["autoscaling_config"] = {
            "min_replicas": options.replicas,
            "max_replicas": options.most_replicas,
            "target_ongoing_requests": options.target_requests,
        }
    else:
        chosen["num_replicas"] = options.replicas
    deployment = serve.deployment(serve.ingress()(Replica), **chosen | overrides)
    return deployment.bind(plan.variables_with_key(), zipped(plan.bundle.files))


def deploy(plan: DeployPlan, announce: Callable[[str], None]) -> None:
    """On a cluster, returns once the replicas run. An instance of our own runs until a signal."""
    options = plan.options
    if not options.address:
        for name, value in _OWN_INSTANCE.items():
            os.environ.setdefault(name, value)
    import ray
    from ray import serve

    bound = application(plan)
    # Ray puts our working folder first on its workers' path, where a `server` would hide ours.
    with tempfile.TemporaryDirectory() as empty, chdir(empty):
        try:
            _connect(plan)
            serve.start(http_options={"host": options.host, "port": options.port})
            serve.run(bound, name=options.name, route_prefix="/")
            announce(_url())
            if not options.address:
                _wait_for_signal()
                _drain(options.name)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise Unavailable(f"Ray did not deploy {options.name}: {error}") from None
        finally:
            ray.shutdown()


def _connect(plan: DeployPlan) -> None:
    import ray

    options = plan.options
    if options.address:
        ray.init(options.address)
    else:
        cpus = math.ceil(options.cpu * options.most_replicas)
        ray.init("local", num_cpus=cpus, include_dashboard=False)


def _url() -> str:
    """A cluster where Serve already runs keeps its own address, whatever we asked for."""
    from ray.serve.context import _get_global_client

    return str(_get_global_client().root_url)


def _wait_for_signal() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(3600)


def _drain(name: str) -> None:
    from ray import serve

    while name in serve.status().applications:
        with suppress(TimeoutError):  # it waits a minute, and a rollout in flight may take longer
            serve.delete(name)
