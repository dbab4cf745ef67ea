"""A whole environment. Host it with `taskapps serve examples/guess.py`."""

import random

from taskapps import Environment, Observation, Step, register_task_app, tool


class Guess(Environment):
    """Find my number from 1 to 100."""

    def reset(self, seed: int) -> Observation:
        self.secret = random.Random(seed).randint(1, 100)
        return Observation("Make a guess.")

    @tool
    def guess(self, number: int) -> Step:
        """Try a number."""
        if number == self.secret:
            return Step("Right.", reward=1.0, done=True)
        return Step("Higher." if number < self.secret else "Lower.")


register_task_app("guess", Guess)
