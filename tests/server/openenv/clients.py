"""OpenEnv's frames on a bare WebSocket, and what the database holds afterwards."""

import json
from contextlib import contextmanager

from websockets.exceptions import ConnectionClosedOK
from websockets.sync.client import connect

TOKEN = "test-token-0123456789"


def url_with_token(server, app):
    return f"{server.url}/openenv/{app}/token/{TOKEN}"


class Socket:
    def __init__(self, connection):
        self.connection = connection

    def exchange(self, raw):
        self.connection.send(raw)
        return json.loads(self.connection.recv(120))

    def ask(self, kind, data=None, expect="observation"):
        reply = self.exchange(json.dumps({"type": kind, "data": data}))
        assert reply["type"] == expect, reply
        return reply["data"]

    def reset(self, **keywords):
        return self.ask("reset", keywords)

    def step(self, tool, **arguments):
        return self.ask("step", {"tool": tool, "args": arguments})

    def state(self):
        return self.ask("state", expect="state")

    def close(self):
        """Say goodbye, and wait until the server has hung up."""
        try:
            reply = self.exchange('{"type": "close"}')
        except ConnectionClosedOK:
            return
        raise AssertionError(f"close has no reply, but got {reply}")


@contextmanager
def socket(server, app="counter", *, path=None, keyed=True):
    url = f"ws://127.0.0.1:{server.port}{path or f'/openenv/{app}/ws'}"
    headers = {"X-API-Key": server.key} if keyed else {}
    with connect(url, additional_headers=headers, proxy=None, open_timeout=60) as connection:
        yield Socket(connection)


def stored(server, env_id, columns="status, stop_reason, reward, turns"):
    (row,) = server.query(f"SELECT {columns} FROM episodes WHERE id = ?", env_id)
    return tuple(row.values())


def id_of(result):
    return result["metadata"]["env_id"]
