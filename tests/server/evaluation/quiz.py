"""Small apps whose rewards a test can work out by hand."""

import random

from rubrics import Criterion, Rubric, RubricBundle
from taskapps import (
    Environment,
    Observation,
    Options,
    Step,
    Task,
    ToolCall,
    register_task_app,
    tool,
)


class QuizOptions(Options):
    prize: float = 1.0
    breaks_at: int | None = None


class Quiz(Environment):
    """Repeat the number."""

    options: QuizOptions
    execution = "inline"
    rubrics = RubricBundle(
        outcome=Rubric(version="1", criteria=[Criterion(id="neat", function=lambda episode: 0.25)])
    )

    def reset(self, seed):
        self.number, self.right = seed, False
        return Observation(str(seed))

    @tool
    def answer(self, number: int) -> Step:
        """Give the number."""
        if self.number == self.options.breaks_at:
            raise RuntimeError("the grader broke")
        self.right = number == self.number
        return Step("Done.", reward=self.options.prize * self.right, done=True)

    def task(self):
        difficulty = "hard" if self.number % 2 else "easy"
        return Task(f"q{self.number}", metadata={"difficulty": difficulty, "size": self.number})

    def baseline(self):
        return ToolCall("answer", {"number": self.number})

    @classmethod
    def figures(cls, details):
        return {"counted": len(details)}


class Walk(Environment):
    """Keep walking."""

    execution = "inline"
    rubrics = Quiz.rubrics

    def reset(self, seed):
        self.steps = 0
        return Observation("Go.")

    @tool
    def walk(self) -> Step:
        """Take a step."""
        self.steps += 1
        return Step(f"{self.steps} steps.", reward=0.5, data={"steps": self.steps})


class Dice(Walk):
    deterministic = False

    def reset(self, seed):
        super().reset(seed)
        return Observation(str(random.random()))


QUIZ = register_task_app("quiz", Quiz, aliases=["the-quiz"])
WALK = register_task_app("walk", Walk)
DICE = register_task_app("dice", Dice)
