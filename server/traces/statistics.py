"""Figures over many episodes. The database does the sums, from the index `episodes_summary`."""

import math
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Integer, case, cast, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from server.traces.schema import episodes
from taskapps.jsontext import JsonObject

Conditions = Sequence[ColumnElement[bool]]

column = episodes.c
# An open episode's reward is only what it has so far.
SCORED = (column.status == "completed", column.reward.is_not(None))
_SUMMED = ("turns", "invalid_turns", "input_tokens", "output_tokens")


async def summarise(
    connection: AsyncConnection,
    conditions: Conditions,
    by: Sequence[str] = (),
    limit: int | None = None,
    offset: int = 0,
) -> list[JsonObject]:
    """A row for each group of the columns `by`, the most recently active first."""
    parts = _parts(conditions, by)
    part = parts.c
    keys = [part[name] for name in by]
    is_completed = part.status == "completed"

    def total(value: Any, condition: ColumnElement[bool] | None = None) -> Any:
        return func.sum(value if condition is None else case((condition, value)))

    counts = {
        "episodes": total(part.episodes),
        **{
            status: total(part.episodes, part.status == status)
            for status in ("completed", "open", "failed", "cancelled")
        },
        "scored": total(part.scored, is_completed),
        **{name: total(part[name]) for name in _SUMMED},
        "first_serial": func.min(part.first_serial),
        "last_serial": func.max(part.last_serial),
    }
    query = select(
        *keys,
        *(count.label(name) for name, count in counts.items()),
        total(part.reward, is_completed).label("reward"),
        total(part.squares, is_completed).label("squares"),
        func.min(case((is_completed, part.min_reward))).label("min_reward"),
        func.max(case((is_completed, part.max_reward))).label("max_reward"),
        func.max(part.last_at).label("last_at"),
    )
    query = query.group_by(*keys).order_by(func.max(part.last_serial).desc())
    groups = []
    for row in (await connection.execute(query.limit(limit).offset(offset))).mappings():
        group = {**row, **{name: int(row[name] or 0) for name in counts}}
        mean, deviation = _moments(group["scored"], group.pop("reward"), group.pop("squares"))
        groups.append(group | {"mean_reward": mean, "reward_sd": deviation})
    return groups


def _parts(conditions: Conditions, by: Sequence[str]) -> Any:
    """Grouped first as the index is ordered, which needs no sort whatever `by` is."""
    keys = [column[name] for name in dict.fromkeys(("experiment", "app", "model", "status", *by))]
    query = select(
        *keys,
        func.count().label("episodes"),
        func.count(column.reward).label("scored"),
        func.sum(column.reward).label("reward"),
        func.sum(column.reward * column.reward).label("squares"),
        func.min(column.reward).label("min_reward"),
        func.max(column.reward).label("max_reward"),
        *(func.sum(column[name]).label(name) for name in _SUMMED),
        func.min(column.serial).label("first_serial"),
        func.max(column.serial).label("last_serial"),
        func.max(column.created_at).label("last_at"),
    )
    return query.where(*conditions).group_by(*keys).subquery()


async def reward_curve(
    connection: AsyncConnection, conditions: Conditions, summary: JsonObject, points: int
) -> list[JsonObject]:
    """The mean reward of up to `points` stretches of episodes, in the order they were stored."""
    first, last = summary["first_serial"], summary["last_serial"]
    stretch = (column.serial - first) // ((last - first) // points + 1)
    # `+ 0`, or SQLite walks the table by its key and leaves the index unused.
    rows = _scored(stretch, [*conditions, column.serial + 0 <= last])
    reward = rows.c.reward
    query = select(func.count(), func.sum(reward), func.sum(reward * reward))
    curve, played = [], 0
    for count, total, squares in await connection.execute(
        query.group_by(rows.c.bucket).order_by(rows.c.bucket)
    ):
        played += count
        mean, deviation = _moments(count, total, squares)
        curve.append({"episode": played, "count": count, "mean": mean, "sd": deviation})
    return curve


async def reward_histogram(
    connection: AsyncConnection, conditions: Conditions, summary: JsonObject, bins: int = 20
) -> list[JsonObject]:
    """Counts in about `bins` bins of a round width, each centred on a multiple of it."""
    low, high = summary["min_reward"], summary["max_reward"]
    if low is None:
        return []
    width = _round_step(max(high / bins - low / bins, abs(high) * 1e-9) or 0.1)
    first, last = math.floor(low / width + 0.5), math.floor(high / width + 0.5)
    place = column.reward / width - (first - 0.5)
    # SQLite's cast cuts off the fraction, and PostgreSQL's rounds it.
    bucket = cast(place if connection.dialect.name == "sqlite" else func.floor(place), Integer)
    rows = _scored(bucket, [*conditions, column.reward.between(low, high)])
    reward = rows.c.reward
    query = select(rows.c.bucket, func.count(), func.min(reward), func.max(reward))
    found = {row[0]: row[1:] for row in await connection.execute(query.group_by(rows.c.bucket))}
    return [
        {"centre": (first + index) * width}
        | dict(zip(("count", "min", "max"), found.get(index, (0, None, None)), strict=True))
        for index in range(max([last - first, *found]) + 1)
    ]


def _scored(bucket: ColumnElement[Any], conditions: Conditions) -> Any:
    return select(bucket.label("bucket"), column.reward).where(*conditions, *SCORED).subquery()


def _round_step(at_least: float) -> float:
    power = 10.0 ** math.floor(math.log10(at_least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= at_least * 0.999)


def _moments(count: int, total: Any, squares: Any) -> tuple[float | None, float | None]:
    """The mean and the sample standard deviation."""
    if count < 2:
        return (total if count else None), None
    mean = total / count
    return mean, math.sqrt(max(0.0, (squares - mean * total) / (count - 1)))
