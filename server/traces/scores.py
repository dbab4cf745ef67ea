"""Adding a judge's scores to a stored episode."""

from server.traces import schema
from server.traces.records import ScoreRecord, Trace
from server.traces.store import TraceStore
from taskapps.errors import Conflict, NotFound


async def store_scores(store: TraceStore, episode_id: str, scores: dict[str, float]) -> None:
    records = await store.find(schema.episodes.c.id == episode_id)
    if not records:
        raise NotFound(f"There is no episode {episode_id[:64]!r}.", code="unknown_episode")
    if records[0].status != "completed":
        message = f"Episode {episode_id} is {records[0].status}. Only a completed one is scored."
        raise Conflict(message, code="episode_not_completed")
    added = [ScoreRecord(name=name, value=value) for name, value in scores.items()]
    await store.append(Trace(records[0], scores=added))
