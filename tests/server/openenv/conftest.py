import pytest

from tests.server.openenv.clients import TOKEN
from tests.support.server import TOYS, Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(
        tmp_path_factory.mktemp("openenv"),
        arguments=["--access-log"],
        TASKAPPS_APPS=f"{TOYS},math,verilog,crafter",
        TASKAPPS_OPENENV_TOKENS=f"another-token-0123456789, {TOKEN}",
        TASKAPPS_MAX_BODY_BYTES=200_000,
        TASKAPPS_MAX_WEBSOCKETS=12,
    ) as started:
        yield started
