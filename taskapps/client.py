"""A client for a task app's HTTP API, async and sync."""

import asyncio
import os
import random
import threading
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Coroutine,
    Iterator,
    Mapping,
    Sequence,
)
from typing import Annotated, Any, Self, TypeVar, cast
from urllib.parse import quote

import aiohttp
from pydantic import BaseModel, Field, TypeAdapter

from taskapps.contracts import (
    BatchLine,
    BatchRequest,
    ForkRequest,
    InfoResponse,
    InitializeRequest,
    InitializeResponse,
    RolloutJob,
    RolloutRequest,
    RolloutResponse,
    StepRequest,
    StepResponse,
    TaskInfo,
)
from taskapps.errors import TaskAppError
from taskapps.jsontext import JsonObject, dump_bytes, loads

Result = TypeVar("Result")
Body = BaseModel | Mapping[str, Any]

_BATCH_LINE: TypeAdapter[BatchLine] = TypeAdapter(Annotated[BatchLine, Field(discriminator="type")])


class TaskAppClient:
    """`async with TaskAppClient(url, key) as client`. Every failure raises TaskAppError.

    Args:
        base_url: The server, or one app of it (`.../apps/math`).
        api_key: By default `ENVIRONMENT_API_KEY`.
        timeout: Seconds to wait for one reply.
        retries: How often to try again when the server is unreachable or overloaded. Only
            requests that it has not begun are repeated.
    """

    def __init__(
        self, base_url: str, api_key: str | None = None, *, timeout: float = 3660, retries: int = 5
    ) -> None:
        self.base_url = base_url.strip().rstrip("/")
        self.env = EnvClient(self)
        key = (api_key or os.environ.get("ENVIRONMENT_API_KEY", "")).strip()
        # As a bearer token, because aiohttp keeps that from a redirect to another origin.
        self._headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
        self._timeout = aiohttp.ClientTimeout(total=timeout, sock_connect=10)
        self._retries = retries
        self._http: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._http:
            await self._http.close()
            self._http = None

    async def health(self) -> JsonObject:
        return dict(await self.request("GET", "/health"))

    async def info(self) -> InfoResponse:
        return InfoResponse.model_validate(await self.request("GET", "/info"))

    async def task_info(self, seeds: Sequence[int]) -> list[TaskInfo]:
        if not seeds:
            return []
        query = "&".join(f"seed={seed:d}" for seed in seeds)
        found = await self.request("GET", f"/task_info?{query}")
        return [TaskInfo.model_validate(each) for each in (found if len(seeds) > 1 else [found])]

    async def rollout(self, request: RolloutRequest | Mapping[str, Any]) -> RolloutResponse:
        return RolloutResponse.model_validate(await self.request("POST", "/rollout", request))

    async def batch(
        self, request: BatchRequest | Mapping[str, Any]
    ) -> AsyncGenerator[BatchLine, None]:
        """Results, failures and groups as they finish. Leaving early cancels the rest."""
        async with await self._open("POST", "/rollout/batch", request) as response:
            pending = bytearray()
            while chunk := await self._reading(response.content.readany()):
                pending += chunk
                if b"\n" not in chunk:
                    continue
                *lines, pending = pending.split(b"\n")
                for line in map(_BATCH_LINE.validate_json, lines):
                    if line.type == "end":
                        return
                    yield line
        raise TaskAppError("The batch broke off.", code="connection_lost", status=502)

    async def submit(self, request: RolloutRequest | Mapping[str, Any]) -> RolloutJob:
        """Start a rollout without waiting for it."""
        return RolloutJob.model_validate(await self.request("POST", "/rollout?wait=false", request))

    async def poll(self, job_id: str) -> RolloutJob:
        return RolloutJob.model_validate(await self.request("GET", f"/rollout/{quote(job_id)}"))

    async def cancel(self, job_id: str) -> RolloutJob:
        return RolloutJob.model_validate(await self.request("DELETE", f"/rollout/{quote(job_id)}"))

    async def request(self, method: str, path: str, body: Body | None = None) -> Any:
        """Any route, as plain JSON."""
        async with await self._open(method, path, body) as response:
            return _parse(await self._reading(response.read()), response.status)

    async def _open(self, method: str, path: str, body: Body | None) -> aiohttp.ClientResponse:
        """A successful response, with its body still to read."""
        attempt = 0
        while True:
            try:
                return await self._open_once(method, path, body)
            except TaskAppError as error:
                if error.code not in ("unreachable", "overloaded") or attempt >= self._retries:
                    raise
            await asyncio.sleep(min(0.25 * 2**attempt, 8) * random.uniform(1, 1.5))
            attempt += 1

    async def _open_once(self, method: str, path: str, body: Body | None) -> aiohttp.ClientResponse:
        if self._http is None:
            # Idle connections go before uvicorn's 5 s would cut them under a request.
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=3)
            self._http = aiohttp.ClientSession(connector=connector, timeout=self._timeout)
        fields = body.model_dump(exclude_unset=True) if isinstance(body, BaseModel) else body
        data = None if fields is None else dump_bytes(fields)
        response = await self._reading(
            self._http.request(
                method, self.base_url + path, data=data, headers=self._headers, max_redirects=50
            )
        )
        if response.status >= 400:
            async with response:
                raise error_from(await self._reading(response.read()), response.status)
        return response

    async def _reading(self, operation: Awaitable[Result]) -> Result:
        try:
            return await operation
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            message = f"No server answers at {self.base_url}. Is it running?"
            raise TaskAppError(message, code="unreachable", status=503) from None
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            message = f"{self.base_url!r} is not an http(s) URL, such as http://localhost:8001."
            raise TaskAppError(message, code="bad_url", status=400) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            message = f"The request to {self.base_url} broke off: {type(error).__name__}."
            raise TaskAppError(message, code="connection_lost", status=502) from None


class EnvClient:
    """`client.env`: play an episode step by step."""

    def __init__(self, client: TaskAppClient) -> None:
        self._client = client

    async def initialize(
        self, app: str, request: InitializeRequest | Mapping[str, Any] | None = None
    ) -> InitializeResponse:
        return InitializeResponse.model_validate(await self._post(app, "initialize", request or {}))

    async def step(self, app: str, request: StepRequest | Mapping[str, Any]) -> StepResponse:
        return StepResponse.model_validate(await self._post(app, "step", request))

    async def fork(self, app: str, request: ForkRequest | Mapping[str, Any]) -> InitializeResponse:
        return InitializeResponse.model_validate(await self._post(app, "fork", request))

    async def terminate(self, app: str, request: Mapping[str, Any]) -> None:
        await self._post(app, "terminate", request)

    async def _post(self, app: str, action: str, body: Body) -> Any:
        return await self._client.request("POST", f"/env/{quote(app, safe='')}/{action}", body)


class SyncTaskAppClient:
    """`TaskAppClient` for code with no event loop. Threads may share one."""

    def __init__(
        self, base_url: str, api_key: str | None = None, *, timeout: float = 3660, retries: int = 5
    ) -> None:
        self._client = TaskAppClient(base_url, api_key, timeout=timeout, retries=retries)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.env = SyncEnvClient(self._client.env, self._wait)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._loop.is_closed():
            self._wait(self._client.close())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def health(self) -> JsonObject:
        return self._wait(self._client.health())

    def info(self) -> InfoResponse:
        return self._wait(self._client.info())

    def task_info(self, seeds: Sequence[int]) -> list[TaskInfo]:
        return self._wait(self._client.task_info(seeds))

    def rollout(self, request: RolloutRequest | Mapping[str, Any]) -> RolloutResponse:
        return self._wait(self._client.rollout(request))

    def batch(self, request: BatchRequest | Mapping[str, Any]) -> Iterator[BatchLine]:
        lines = self._client.batch(request)

        async def next_line() -> BatchLine | None:
            return await anext(lines, None)

        try:
            while line := self._wait(next_line()):
                yield line
        finally:
            if not self._loop.is_closed():
                asyncio.run_coroutine_threadsafe(lines.aclose(), self._loop)

    def submit(self, request: RolloutRequest | Mapping[str, Any]) -> RolloutJob:
        return self._wait(self._client.submit(request))

    def poll(self, job_id: str) -> RolloutJob:
        return self._wait(self._client.poll(job_id))

    def cancel(self, job_id: str) -> RolloutJob:
        return self._wait(self._client.cancel(job_id))

    def request(self, method: str, path: str, body: Body | None = None) -> Any:
        return self._wait(self._client.request(method, path, body))

    def _wait(self, work: Coroutine[Any, Any, Result]) -> Result:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # on Ctrl-C, so that the server stops too


class SyncEnvClient:
    def __init__(self, env: EnvClient, wait: Callable[[Coroutine[Any, Any, Any]], Any]) -> None:
        self._env, self._wait = env, wait

    def initialize(
        self, app: str, request: InitializeRequest | Mapping[str, Any] | None = None
    ) -> InitializeResponse:
        return cast(InitializeResponse, self._wait(self._env.initialize(app, request)))

    def step(self, app: str, request: StepRequest | Mapping[str, Any]) -> StepResponse:
        return cast(StepResponse, self._wait(self._env.step(app, request)))

    def fork(self, app: str, request: ForkRequest | Mapping[str, Any]) -> InitializeResponse:
        return cast(InitializeResponse, self._wait(self._env.fork(app, request)))

    def terminate(self, app: str, request: Mapping[str, Any]) -> None:
        self._wait(self._env.terminate(app, request))


def _parse(content: bytes, status: int) -> Any:
    try:
        return loads(content)
    except ValueError:
        message = f"The server answered {status} with something that is not JSON."
        raise TaskAppError(
            message, code="bad_reply", status=status if status >= 400 else 502
        ) from None


def error_from(content: bytes, status: int) -> TaskAppError:
    body = _parse(content, status)
    detail = body.get("detail") if isinstance(body, dict) else None
    if isinstance(detail, dict) and isinstance(detail.get("error"), dict):
        details = dict(detail["error"])
        error = TaskAppError(
            str(details.pop("message", "")), code=details.pop("code", None), status=status
        )
        error.details = details
        return error
    if isinstance(detail, list) and all(isinstance(each, dict) for each in detail):
        problems = (
            f"{'.'.join(map(str, each.get('loc', ())[1:]))}: {each.get('msg')}" for each in detail
        )
        return TaskAppError("; ".join(problems), code="bad_request", status=status)
    return TaskAppError(f"The server answered {status}: {str(body)[:300]}", status=status)
