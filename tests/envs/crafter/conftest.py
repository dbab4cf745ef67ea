import pytest

from taskapps import Episode
from taskapps.registry import Registry


@pytest.fixture
async def start():
    """Starts episodes of Crafter: `await start(seed, option=...)`."""
    app, episodes = Registry.discover(["crafter"]).get("crafter"), []

    async def start(seed=3, **config):
        episodes.append(await Episode.start(app, seed, config))
        return episodes[-1]

    yield start
    for episode in episodes:
        await episode.close()
