"""The variables that choose the problems and the rewards. They are read on each use."""

import math
import os
from functools import lru_cache

from envs.math.problems import Source
from taskapps import BadData

HUB_DEFAULT = "nlile/hendrycks-MATH-benchmark"
REWARDS = {
    "MATH_REWARD_POSITIVE": 1.0,
    "MATH_REWARD_NEGATIVE_NO_ANSWER": -0.5,
    "MATH_REWARD_NEGATIVE_NO_TOOL": -1.0,
}

_SPLIT_FILES = {
    split: f"MATH_DATASET_LOCAL_{split.upper()}_FILE" for split in ("train", "test", "validation")
}
_DATA_VARIABLES = (
    "TASKAPPS_MATH_DATASET",
    "TASKAPPS_MATH_SKIP_BAD_ROWS",
    "MATH_DATASET_LOCAL_DIR",
    "MATH_DATASET_NAME",
    "MATH_DATASET_CONFIG",
    *_SPLIT_FILES.values(),
)
_HELD_OUT = ("test", "validation")


def check() -> None:
    """Raise BadData for a bad setting or a bad row, before the first episode needs it."""
    for variable in REWARDS:
        reward(variable)
    default_split()


def reward(variable: str) -> float:
    text = _get(variable)
    try:
        value = float(text) if text else REWARDS[variable]
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise BadData(f"{variable} must be a number, such as {REWARDS[variable]}, not {text!r}.")
    return value


def source() -> Source:
    """Loaded once for each combination of settings."""
    return _load(tuple(map(_get, _DATA_VARIABLES)))


def find_split(name: str, problems: Source) -> str | None:
    """`validation` and `test` stand for each other, unless the data has both."""
    name = name.strip().lower()
    name = "validation" if name in ("val", "valid", "dev") else name
    choices = (name, *_HELD_OUT) if name in _HELD_OUT else (name,)
    return next((split for split in choices if split in problems.splits), None)


def default_split() -> str:
    problems, name = source(), _get("MATH_DATASET_DEFAULT_SPLIT")
    split = find_split(name, problems) if name else problems.splits[0]
    if split is None:
        raise BadData(
            f"MATH_DATASET_DEFAULT_SPLIT is {name!r}, but the splits are: "
            f"{', '.join(problems.splits)}."
        )
    return split


def _get(variable: str) -> str:
    return os.environ.get(variable, "").strip()


@lru_cache(maxsize=4)
def _load(values: tuple[str, ...]) -> Source:
    settings = dict(zip(_DATA_VARIABLES, values, strict=True))
    config = settings["MATH_DATASET_CONFIG"] or None
    files = {split: settings[name] for split, name in _SPLIT_FILES.items() if settings[name]}
    hub = settings["MATH_DATASET_NAME"] or (HUB_DEFAULT if config else "")
    sources = [(settings["MATH_DATASET_LOCAL_DIR"], None), (hub, config)]
    if settings["TASKAPPS_MATH_DATASET"]:
        files, sources = {}, [(settings["TASKAPPS_MATH_DATASET"], config)]
    sources = [(name, config) for name, config in sources if name]
    if not (files or sources):
        from envs.math.generator import Generated

        return Generated()
    from envs.math.dataset import Dataset

    skip = settings["TASKAPPS_MATH_SKIP_BAD_ROWS"].lower() in ("1", "true", "yes", "on")
    return Dataset(files, sources, skip_bad_rows=skip)
