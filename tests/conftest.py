import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.model import ScriptedModel

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would every command that a test interrupts.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public datasets and recorded cases, which is not part of the project."""
    folder = os.environ.get("TASKAPPS_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set TASKAPPS_TEST_DATA to the folder of test datasets")
    return Path(folder)


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted
