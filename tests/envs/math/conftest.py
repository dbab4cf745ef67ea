import json
import os

import pytest


@pytest.fixture(autouse=True)
def no_math_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("MATH_", "TASKAPPS_MATH_")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def shared_rows(shared_data):
    return lambda name: list(map(json.loads, (shared_data / name).read_bytes().splitlines()))
