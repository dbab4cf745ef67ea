"""A small environment with frames, achievements and rewards that a test can choose."""

import io

from PIL import Image

from taskapps import Environment, Frame, Observation, Outcome, Step, Task, register_task_app, tool

WORTH = {"apple": 1.0, "pear": 2.0, "thistle": -1.0, "nothing": 0.0}


class Orchard(Environment):
    """Pick fruit."""

    def reset(self, seed: int) -> Observation:
        self.seed, self.picked = seed, []
        return Observation(f"You are in orchard {seed}.")

    @tool
    def pick(self, fruit: str) -> Step:
        """Pick one."""
        self.picked.append(fruit)
        worth = WORTH.get(fruit, 0.0)
        text = f"Pick {len(self.picked)}: {fruit}."
        return Step(text, reward=worth, achievements=[fruit] if worth > 0 else [])

    def task(self) -> Task:
        return Task(f"orchard-{self.seed}", split="test" if self.seed % 2 else "train")

    def outcome(self) -> Outcome:
        return Outcome(len({"apple", "pear"}.intersection(self.picked)) / 2)

    def render(self, size: int | None) -> Frame:
        """Red is the seed, and green ten times the turn."""
        colour = (self.seed % 256, 10 * len(self.picked) % 256, 0)
        Image.new("RGB", (8, 8), colour).save(png := io.BytesIO(), "PNG")
        return Frame(png.getvalue())


register_task_app("orchard", Orchard)
