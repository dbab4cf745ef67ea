"""From the scores of criteria to the score of a rubric."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from rubrics.model import Rubric
from taskapps.jsontext import JsonObject


def score_outcome_against_rubric(outcome: Mapping[str, Any], rubric: Rubric | None) -> JsonObject:
    """`outcome` is `{id: score}`, which may sit under `criteria`. A missing score is 0."""
    nested = outcome.get("criteria")
    return _aggregate(nested if isinstance(nested, Mapping) else outcome, rubric)


def score_events_against_rubric(
    events: Iterable[Mapping[str, Any]], rubric: Rubric | None
) -> JsonObject:
    """Each event is `{criterion_id, score}`. The last score of a criterion counts."""
    scores = {
        str(event.get("criterion_id") or event.get("id") or event.get("criterion")): event["score"]
        for event in events
        if event.get("score") is not None
    }
    return _aggregate(scores, rubric)


def _aggregate(scores: Mapping[str, Any], rubric: Rubric | None) -> JsonObject:
    if rubric is None:
        return {"aggregation": "none", "score": None, "per_criterion": {}}
    rows = {
        each.id: {
            "score": _number(each.id, scores.get(each.id)),
            "weight": each.weight,
            "required": each.required,
        }
        for each in rubric.criteria
    }
    # With no base to inherit from, the default rule holds.
    rule = "weighted_sum" if rubric.aggregation == "inherit" else rubric.aggregation
    total = None
    if rule == "sum":
        total = math.fsum(row["score"] for row in rows.values())
    elif rule == "weighted_sum":
        weight = math.fsum(row["weight"] for row in rows.values())
        total = math.fsum(row["score"] * row["weight"] for row in rows.values()) / (weight or 1)
    return {"aggregation": rule, "score": total, "per_criterion": rows}


def _number(name: str, score: Any) -> float:
    try:
        number = 0.0 if score is None else float(score)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"The score of {name!r} must be a finite number, not {score!r:.64}.")
    return number
