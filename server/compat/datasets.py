"""synth-ai's registry of datasets: a description and a loader for each."""

from collections.abc import Callable
from typing import Any, Self

from pydantic import BaseModel, model_validator

from taskapps.errors import BadRequest


class BadChoice(BadRequest, ValueError):
    """Apps catch it as a ValueError. If they do not, it is the caller's fault and no 500."""


class TaskDatasetSpec(BaseModel):
    id: str
    name: str
    version: str | None = None
    description: str | None = None
    splits: list[str] = []
    default_split: str | None = None
    cardinality: int | None = None

    @model_validator(mode="after")
    def _default_is_a_split(self) -> Self:
        if self.default_split and self.default_split not in self.splits:
            raise ValueError(f"default_split {self.default_split!r} is not among the splits.")
        return self


Loader = Callable[[TaskDatasetSpec], Any]


class TaskDatasetRegistry:
    def __init__(self) -> None:
        self._specs: dict[str, TaskDatasetSpec] = {}
        self._loaders: dict[str, Loader] = {}

    def register(self, spec: TaskDatasetSpec, loader: Loader, *, cache: bool = True) -> None:
        self._specs[spec.id] = spec
        self._loaders[spec.id] = _remembering(loader) if cache else loader

    def describe(self, dataset_id: str) -> TaskDatasetSpec:
        """Raises KeyError."""
        return self._specs[dataset_id]

    def get(self, spec: TaskDatasetSpec | str) -> Any:
        """What the loader gives. The fields that a spec states replace the registered ones."""
        stated = {"id": spec} if isinstance(spec, str) else spec.model_dump(exclude_unset=True)
        return self._loaders[stated["id"]](self._specs[stated["id"]].model_copy(update=stated))

    @staticmethod
    def ensure_split(spec: TaskDatasetSpec, split: str | None) -> str:
        chosen = split or spec.default_split
        if not spec.splits or chosen in spec.splits:
            return chosen or "default"
        message = f"split: {spec.id} has {', '.join(spec.splits)}. Name one of them."
        raise BadChoice(message, code="unknown_split")

    @staticmethod
    def normalise_seed(seed: Any, *, cardinality: int | None = None) -> int:
        try:
            number = abs(int(seed))
        except (TypeError, ValueError, OverflowError):
            raise BadChoice("seed: give an integer.") from None
        return number % cardinality if cardinality and cardinality > 0 else number

    def list(self) -> list[TaskDatasetSpec]:
        return [*self._specs.values()]


def _remembering(loader: Loader) -> Loader:
    loaded: dict[str, Any] = {}

    def load(spec: TaskDatasetSpec) -> Any:
        if (key := spec.model_dump_json()) not in loaded:
            loaded[key] = loader(spec)
        return loaded[key]

    return load
