"""A third party's apps: one with rubrics, and one with none."""

from rubrics import Criterion, Rubric, RubricBundle
from taskapps import Environment, Observation, Step, register_task_app, tool


class Bare(Environment):
    """Add up to ten."""

    def reset(self, seed: int) -> Observation:
        self.total = 0
        return Observation("Begin.")

    @tool
    def add(self, number: int) -> Step:
        """Add a number."""
        self.total += number
        text, data = f"The total is {self.total}.", {"total": self.total}
        return Step(text, reward=number, done=self.total >= 10, data=data)


def brief(episode):
    episode.turns[0].observation.clear()  # which must not reach the trace
    return 1 / (len(episode.turns) - episode.seed)


class Adding(Bare):
    rubrics = RubricBundle(
        outcome=Rubric(
            version="7",
            criteria=[
                Criterion(id="brief", description="Few turns.", weight=3, function=brief),
                Criterion(id="style", description="It is neat."),
            ],
        ),
        events=Rubric(version="7", criteria=[Criterion(id="bold", description="A big step.")]),
    )


register_task_app("adding", Adding)
register_task_app("bare", Bare)
