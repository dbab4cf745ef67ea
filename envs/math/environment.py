"""The rules of the math app: one problem, one submission."""

from collections.abc import Sequence

from envs.math import settings
from envs.math.grader import boxed_submission, is_correct
from envs.math.options import MathOptions
from envs.math.rubrics import RUBRICS
from taskapps import (
    BadRequest,
    Environment,
    InvalidCall,
    JsonObject,
    Observation,
    Outcome,
    Sampling,
    Step,
    Task,
    ToolCall,
    tool,
    without_thinking,
)

_STATUS_OF = {
    "no_call": "missing_tool_call",
    "unknown_tool": "wrong_tool",
    "bad_arguments": "blank_answer",
}


class Math(Environment):
    """Solve the math problem. Give one final answer, exact and simplified."""

    options: MathOptions
    max_turns = 1
    default_turns = 1
    plays_to_end = True
    max_calls_per_turn = 1
    execution = "inline"
    sampling = Sampling(temperature=0.0, top_p=1.0, max_tokens=512)
    rubrics = RUBRICS

    @classmethod
    def prepare(cls) -> None:
        # mpmath builds its tables on first use, which must not hold up the event loop.
        is_correct(r"\frac{\pi}{4}", r"\arctan(\ln e)")
        is_correct(r"\sin 1", r"e^{1/3}")

    def reset(self, seed: int) -> Observation:
        options, source = self.options, settings.source()
        split = settings.find_split(options.split or settings.default_split(), source)
        if split is None:
            message = (
                f"There is no split {options.split!r}. The splits: {', '.join(source.splits)}."
            )
            raise BadRequest(f"env.config.split: {message}", code="unknown_split")
        problems = source.select(split, options.family, options.level)
        if not problems:
            kinds = "; ".join(f"{name} {levels}" for name, levels in source.kinds().items())
            raise BadRequest(
                f"env.config.family and level: no problem of {split} has family {options.family!r} "
                f"and level {options.level}. The families and levels: {kinds[:1000] or 'none'}.",
                code="bad_config",
            )
        self.split, self.worked_out = split, source.worked_out
        self.index = (seed if options.index is None else options.index) % len(problems)
        self.problem = problems[self.index]
        self.status: str | None = None
        return Observation(self.problem.question, self._observation())

    @tool
    def math_submit(self, answer: str, explanation: str | None = None) -> Step:
        """Submit the final answer. There is one attempt.

        Args:
            answer: The answer alone, in plain text or LaTeX.
            explanation: How you reached it. It is not graded.
        """
        if not answer.strip():
            return self._finish("blank_answer", "The answer is blank.")
        if is_correct(self.problem.gold, answer, self.problem.question, worked_out=self.worked_out):
            return self._finish("correct", "Correct.")
        return self._finish("incorrect", "Incorrect.")

    def on_invalid(self, error: InvalidCall) -> Step:
        return self._finish(_STATUS_OF[error.kind], f"No answer was submitted. {error}")

    def text_instructions(self) -> str:
        if self.options.bare_reply:
            return "Reply with the answer alone."
        return "End your reply with the final answer inside \\boxed{}."

    def call_from_text(self, text: str) -> ToolCall | None:
        reply = without_thinking(text)
        answer = boxed_submission(reply)
        if answer is None and self.options.bare_reply:
            answer = reply.strip()
        return None if answer is None else ToolCall("math_submit", {"answer": answer})

    def baseline(self) -> ToolCall:
        return ToolCall("math_submit", {"answer": self.problem.gold})

    def task(self) -> Task:
        problem = self.problem
        labels = {"family": problem.family, "level": problem.level, "index": self.index}
        metadata = {name: value for name, value in labels.items() if value is not None}
        name = problem.id or f"{self.split}-{self.index}"
        return Task(name, split=self.split, metadata=metadata, hidden=problem.gold)

    def outcome(self) -> Outcome:
        return Outcome(details={"status": self.status, "correct": self.status == "correct"})

    @classmethod
    def describe(cls) -> JsonObject:
        source = settings.source()
        return {
            "task": {"id": "math_single_step", "name": "Math"},
            "dataset": {
                "id": "math_single_step",
                "name": source.name,
                "version": "1.0.0",
                "splits": list(source.splits),
                "default_split": settings.default_split(),
                "sizes": {split: len(source.select(split, None, None)) for split in source.splits},
                "families": source.kinds(),
            },
            "observation": {"summary": "One math problem.", "keys": ["problem", "split", "index"]},
            "limits": {"max_turns": 1},
        }

    def describe_task(self) -> JsonObject:
        return {
            "observation": self._observation(),
            "dataset": {"split": self.split, "index": self.index},
        }

    @classmethod
    def figures(cls, details: Sequence[JsonObject]) -> dict[str, float]:
        if not details:
            return {}
        statuses = [episode.get("status") for episode in details]
        correct, incorrect = statuses.count("correct"), statuses.count("incorrect")
        return {
            "accuracy": correct / len(details),
            "answered": (correct + incorrect) / len(details),
        }

    def extend_reply(self, reply: JsonObject, exchanges: Sequence[JsonObject | None]) -> None:
        reply["trajectories"][0]["env_id"] = f"math::{self.split}::{self.index}"
        reply["metrics"]["events_score"] = reply["metrics"]["outcome_score"]

    def _observation(self) -> JsonObject:
        return {"problem": self.problem.question, "split": self.split, "index": self.index}

    def _finish(self, status: str, text: str) -> Step:
        self.status = status
        rewards = {
            "correct": self.options.reward_correct,
            "incorrect": 0.0,
            "blank_answer": self.options.reward_no_answer,
        }
        info = {
            "correct": status == "correct",
            "status": status,
            "expected_answer": self.problem.gold,
            "raw_solution": self.problem.solution,
        }
        reward = rewards.get(status, self.options.reward_no_tool)
        data = self._observation() | {"status": status}
        return Step(text, reward=reward, done=True, data=data, info=info)
