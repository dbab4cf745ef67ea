"""A task of one question and one answer: give a dataset and a scoring function."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from taskapps.environment import Environment
from taskapps.errors import BadData
from taskapps.jsontext import JsonObject
from taskapps.parsing import without_thinking
from taskapps.tools import tool
from taskapps.values import Observation, Step, Task, ToolCall


class QuestionTask(Environment):
    """Answer the question."""

    dataset: ClassVar[str | Sequence[JsonObject]] = ()
    """The rows; or a file, a folder or a hub id. A relative path starts beside the class."""

    max_turns = 1
    default_turns = 1
    plays_to_end = True
    max_calls_per_turn = 1

    _rows: ClassVar[Sequence[JsonObject]]

    def score(self, row: JsonObject, answer: str) -> float:
        """The reward. By default 1 for the solution, whatever its letter case and spacing."""
        if (solution := self.solution(row)) is None:
            raise BadData(
                f"A row has no `answer`. Add one, or give {type(self).__name__} a score()."
            )
        return float(answer.casefold().split() == solution.casefold().split())

    def question(self, row: JsonObject) -> str:
        if row.get("question") is None:
            raise BadData(
                f"A row has no `question`. Add one, or give {type(self).__name__} a question()."
            )
        return str(row["question"])

    def solution(self, row: JsonObject) -> str | None:
        """A right answer, if one is known. `taskapps check` makes sure that it scores."""
        return None if row.get("answer") is None else str(row["answer"])

    def choose_row(self, seed: int) -> JsonObject:
        return self._rows[seed % len(self._rows)]

    @classmethod
    def prepare(cls) -> None:
        if isinstance(cls.dataset, str):
            from taskapps.datasets import read_rows

            beside = Path(inspect.getfile(cls)).parent / cls.dataset
            cls._rows = [
                row.fields for row in read_rows(str(beside) if beside.exists() else cls.dataset)
            ]
        else:
            cls._rows = cls.dataset
        if not cls._rows and cls.choose_row is QuestionTask.choose_row:
            raise BadData(f"{cls.__name__}.dataset has no rows.")

    def reset(self, seed: int) -> Observation:
        self._seed, self._row = seed, self.choose_row(seed)
        return Observation(self.question(self._row))

    @tool
    def submit(self, answer: str) -> Step:
        """Give the final answer. There is one attempt."""
        reward = self.score(self._row, answer.strip())
        return Step(
            "Submitted.", reward=reward, done=True, info={"solution": self.solution(self._row)}
        )

    def text_instructions(self) -> str:
        return "Reply with the answer alone."

    def call_from_text(self, text: str) -> ToolCall:
        return ToolCall("submit", {"answer": without_thinking(text)})

    def baseline(self) -> ToolCall | None:
        solution = self.solution(self._row)
        return None if solution is None else ToolCall("submit", {"answer": solution})

    def task(self) -> Task:
        index = self._seed % len(self._rows) if self._rows else self._seed
        return Task(str(index), hidden=self.solution(self._row) or "")
