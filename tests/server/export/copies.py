"""Large databases, cheaply: real episodes saved again under new ids."""

import asyncio
from dataclasses import replace

from server.traces.records import Trace, new_episode_id
from server.traces.schema import episodes
from server.traces.store import TraceStore


def copy_of(trace, **changes):
    name = new_episode_id()
    record = replace(trace.episode, **{"id": name, "run_id": name, "revision": 0, **changes})
    return Trace(record, trace.turns, trace.messages, trace.calls, trace.scores, trace.frames)


async def add_copies(database, count, choose=None):
    """`choose(originals, index)` gives a copy. By default each original is copied in turn."""
    choose = choose or (lambda originals, index: copy_of(originals[index % len(originals)]))
    async with await TraceStore.open(str(database)) as store:
        originals = await store.load_all(await store.find(episodes.c.run_id != episodes.c.id))
        for start in range(0, count, 1000):
            batch = range(start, min(count, start + 1000))
            await asyncio.gather(*(store.save(choose(originals, index)) for index in batch))
