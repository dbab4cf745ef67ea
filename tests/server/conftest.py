import pytest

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
