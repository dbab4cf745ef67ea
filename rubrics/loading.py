"""Rubrics from JSON, YAML, TOML and Python. Only for trusted input: a string may name a file."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rubrics.model import BadRubric, Rubric, RubricBundle
from taskapps.documents import read_document
from taskapps.errors import BadData
from taskapps.imports import import_file
from taskapps.jsontext import loads

Source = str | os.PathLike[str] | Mapping[str, Any] | Rubric


def load_rubric(source: Source | None, *, strict: bool = False) -> Rubric | None:
    """From a file's path, JSON or YAML text, or a dict. `strict` is `Rubric.check_strict`."""
    if source is None:
        return None
    data, name = _read(source)
    rubric = Rubric.read(data, name)
    if strict:
        rubric.check_strict(name)
    return rubric


def load_rubrics(source: Source | RubricBundle) -> RubricBundle:
    """An `outcome` and an `events` rubric under those keys. A lone rubric is the outcome's."""
    data, name = _read(source)
    if isinstance(data, RubricBundle):
        return data
    if isinstance(data, Mapping):
        keys = {str(key).strip().lower() for key in data}
        if keys & {"outcome", "events", "event"} and "criteria" not in keys:
            return RubricBundle.read(data, name)
    return RubricBundle(outcome=Rubric.read(data, name))


def _read(source: Source | RubricBundle) -> tuple[object, str]:
    if not isinstance(source, str | os.PathLike):
        return source, "rubric"
    if isinstance(source, str) and ("\n" in source.strip() or source.lstrip().startswith("{")):
        return _parse(source), "rubric text"
    path = Path(source)
    return _run(path) if path.suffix.lower() == ".py" else read_document(path), str(path)


def _parse(text: str) -> object:
    import yaml

    with suppress(ValueError):
        return loads(text)
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise BadRubric(f"rubric text: neither JSON nor YAML: {error}") from None


def _run(path: Path) -> object:
    try:
        module = import_file(path, "rubric")
    except BadData:
        raise
    except Exception as error:
        raise BadRubric(f"{path} raised {type(error).__name__}: {error}") from error
    for wanted in ("RUBRICS", "RUBRIC"):
        if wanted in vars(module):
            return vars(module)[wanted]
    raise BadRubric(f"{path} must set RUBRIC to a Rubric, or RUBRICS to a RubricBundle.")
