"""Each environment here has one fault, named by its app, for `taskapps check` to find."""

import random
import time

from taskapps import Environment, Frame, Observation, Step, ToolCall, register_task_app, tool


class Sound(Environment):
    """Walk."""

    max_turns = 4

    def reset(self, seed):
        self.chance, self.path = random.Random(seed), []
        return Observation("Start.")

    @tool
    def walk(self, steps: int):
        """Walk on."""
        self.path.append(steps)
        return self.result()

    def result(self):
        return Step(f"{self.path} {self.chance.random()}")


class UsesTheClock(Sound):
    def result(self):
        return Step(str(time.time_ns()))


class WalksASet(Sound):
    def result(self):
        return Step(" ".join({"north", "south", "east", "west", "up", "down", "in", "out"}))


class KeepsAClassList(Sound):
    seen = []  # noqa: RUF012 (the fault)

    def result(self):
        self.seen.append(1)
        return Step(str(len(self.seen)))


class SeedsTheGlobalGenerator(Sound):
    def reset(self, seed):
        random.seed(seed)
        return super().reset(seed)

    def result(self):
        return Step(str(random.random()))


class DrawsWithItsGenerator(Sound):
    def render(self, size):
        return Frame(b"\x89PNG\r\n\x1a\n" + self.chance.randbytes(32))


class ForgetsItsGenerator(Sound):
    def snapshot(self):
        return list(self.path)

    def restore(self, snapshot):
        self.path = list(snapshot)


class SharesItsSnapshot(Sound):
    def snapshot(self):
        return self.path, self.chance

    def restore(self, snapshot):
        self.path, self.chance = snapshot


class ShowsAnObject(Sound):
    def result(self):
        return Step("Here.", data={"where": object()})


class PaysInfinity(Sound):
    def result(self):
        return Step("Here.", reward=float("inf"))


class SleepsOnTheLoop(Sound):
    max_turns = 1

    async def walk(self, steps: int):
        """Walk slowly."""
        time.sleep(0.25)  # noqa: ASYNC251 (the fault)
        return self.result()


class CannotBeWon(Sound):
    def result(self):
        return Step("Lost.", done=True)

    def baseline(self):
        return ToolCall("walk", {"steps": 1})


class Raises(Sound):
    def result(self):
        return Step(str(1 / 0))


class PaysEveryStep(Sound):
    max_turns = 6

    def result(self):
        return Step("Paid.", reward=1)


class PaysTheIdle(Sound):
    def on_invalid(self, error):
        return Step("Rested.", reward=0.1)


for environment in (Sound, *Sound.__subclasses__()):
    register_task_app(environment.__name__, environment)
