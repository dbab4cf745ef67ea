"""Sets up a situation in a running episode, which play alone would take long to reach."""

from taskapps import ToolCall


def many(*actions):
    return ToolCall("interact_many", {"actions": list(actions)})


async def act(episode, *actions):
    return await episode.play([many(*actions)])


def stage(episode, tiles=None, at=None, **inventory):
    """An empty meadow with `tiles` by offset: material names, or classes of creature."""
    game = episode.environment.game
    world, player = game.world, game.player
    for creature in world.objects[1:]:
        world.remove(creature)
    world.terrain[:] = world._mat_ids["grass"]
    if at:
        world.move(player, player.pos * 0 + at)
    for offset, thing in (tiles or {}).items():
        if isinstance(thing, str):
            world[player.pos + offset] = thing
        else:
            chases = thing.__name__ in ("Zombie", "Skeleton")
            world.add(thing(world, player.pos + offset, *[player] * chases))
    player.inventory.update(inventory)
    player._last_health = player.health
    episode.environment.ledger.progress.inventory.update(inventory)
    return game
