"""An environment that can hang or crash, and so runs in worker processes."""

import ctypes
import os
import threading

from taskapps import Environment, InvalidCall, Observation, Outcome, Step, register_task_app, tool


class Risky(Environment):
    """Take a risk."""

    execution = "process"
    worker_timeout_s = 3

    def reset(self, seed):
        self.lock = threading.Lock()  # cannot be pickled, so it must stay in the worker
        self.count, self.max_turns = 0, 3
        return Observation("Ready.")

    @tool
    async def act(self, how: str):
        if how == "hang":
            while True:
                pass
        if how == "crash":
            ctypes.string_at(0)
        if how == "raise":
            raise KeyError("on purpose")
        if how == "refuse":
            raise InvalidCall("No.")
        self.count += 1
        return Step(f"{self.count}", reward=1, info={"pid": os.getpid()})

    def outcome(self):
        return Outcome(self.count / 10)

    def snapshot(self):
        return self.count

    def restore(self, snapshot):
        self.count = snapshot

    def extend_reply(self, reply, exchanges):
        reply["metrics"]["details"]["counted"] = self.count


register_task_app("risky", Risky)
