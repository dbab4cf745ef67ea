"""Small environments that show one behaviour of the server each."""

import asyncio
import base64
import os
import random
import time
from pathlib import Path

from taskapps import (
    Environment,
    Frame,
    InvalidCall,
    Observation,
    Options,
    Outcome,
    Step,
    Task,
    Unavailable,
    register_task_app,
    tool,
)

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAIAAAABCAAAAADRSSBWAAAAC0lEQVR4nGNg+A8AAQIBAEK+vGgAAAAASUVORK5CYII="
)


class CounterOptions(Options):
    goal: int = 10
    limit: int | None = None
    closed_marker: str | None = None


class Counter(Environment):
    """Count up to the goal."""

    options: CounterOptions

    def reset(self, seed):
        if seed == 13:
            raise RuntimeError("unlucky")
        self.total, self.max_turns = seed, self.options.limit
        return Observation(f"At {self.total}.")

    @tool
    def add(self, amount: int):
        """Add to the count."""
        if amount < 0:
            raise InvalidCall("Only upwards.")
        self.total += amount
        return Step(
            f"At {self.total}.",
            reward=amount,
            done=self.total >= self.options.goal,
            achievements=["even"] if self.total % 2 == 0 else [],
        )

    @tool(offered=False)
    def misbehave(self, how: str):
        if how == "raise":
            raise ValueError("broken on purpose")
        if how == "be busy":
            raise Unavailable("The simulator is busy.")
        if how == "sleep":
            time.sleep(1)
        return {"nan": Step("?", reward=float("nan")), "none": None}.get(how, Step("Slept."))

    def render(self, size):
        return Frame(PNG + bytes([self.total % 256]))

    def outcome(self):
        return Outcome(float("nan") if self.total == 666 else None)

    def task(self):
        return Task("count", hidden=os.environ.get("COUNTER_SECRET", ""))

    def close(self):
        if self.options.closed_marker:
            Path(self.options.closed_marker).touch()


class Dice(Environment):
    """Roll."""

    deterministic = False

    async def reset(self, seed):
        return Observation("Roll.")

    @tool
    async def roll(self):
        await asyncio.sleep(0)
        return Step(str(random.random()))

    @tool
    async def stop(self):
        return Step("Stopped.", done=True)


def lacks_a_simulator():
    raise Unavailable("The simulator is missing. Install it.")


register_task_app("counter", Counter, aliases=["Tally"], default=True)
register_task_app("dice", Dice)
register_task_app("lacking", Dice, check=lacks_a_simulator)
register_task_app("unimportable", "no_such_module:Thing")
