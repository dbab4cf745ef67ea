import sys
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosedError

from tests.server.openenv.clients import id_of, socket, stored
from tests.support.server import TOYS, Server


def test_a_shutdown_scores_nothing_and_the_next_server_goes_on(tmp_path):
    command = [Path(sys.executable).with_name("taskapps"), "serve", TOYS]
    with Server(tmp_path, command=command, TASKAPPS_MAX_BODY_BYTES=1000) as server:
        with socket(server) as player:
            env_id = id_of(player.reset(seed=0))
            player.step("add", amount=3)
            server.stop()
        assert stored(server, env_id) == ("open", None, None, 1)

        with socket(server.start()) as player:
            assert player.reset(env_id=env_id)["observation"]["text"] == "At 3."
            assert player.step("add", amount=7)["done"]
            with pytest.raises(ConnectionClosedError):  # too large to be read at all
                player.step("add", amount="9" * 100_000)
        assert stored(server, env_id) == ("completed", "terminated", 10, 2)
