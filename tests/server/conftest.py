import asyncio
import threading

import pytest

from tests.support.model import call
from tests.support.postgres import postgres_server
from tests.support.server import TOYS, Server


@pytest.fixture(scope="session")
def toys(tmp_path_factory):
    """One server of the toy environments, which gives up on a failing model quickly."""
    with Server(
        tmp_path_factory.mktemp("toys"),
        TASKAPPS_APPS=TOYS,
        TASKAPPS_INFERENCE_RETRY_S=2,
        TASKAPPS_MAX_BODY_BYTES=200_000,
        ENVIRONMENT_API_KEY_ALIASES=" second-key , third-key",
    ) as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """The location of a new database of each kind."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database()
    return str(tmp_path / "a folder ?#%" / "traces.db")


@pytest.fixture
def gate(model):
    """The model wins the counter's game, but only once this is set."""
    opened = threading.Event()

    async def held(_):
        while not opened.is_set():  # noqa: ASYNC110 (a thread sets it)
            await asyncio.sleep(0.02)
        return call("add", amount=10)

    model.script(held)
    yield opened
    opened.set()
