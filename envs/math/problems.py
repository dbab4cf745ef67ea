"""A problem, and what every source of problems offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True)
class Problem:
    question: str
    gold: str
    solution: str
    family: str | None = None
    level: int | None = None
    id: str | None = None
    """The dataset's own, if it has one."""


class Problems(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Problem: ...


class Source(Protocol):
    name: str
    splits: Sequence[str]
    worked_out: bool
    """Its questions are calculations, so only a finished result answers them."""

    def select(self, split: str, family: str | None, level: int | None) -> Problems:
        """The problems that match, in a fixed order. There may be none."""

    def kinds(self) -> dict[str, list[int]]:
        """Each family, with its levels."""
