"""The package's own game, as the reference, and ways to drive and compare both games."""

import copy
import itertools
import random
from functools import cache

import crafter
import numpy as np

from envs.crafter.game import ACTIONS, VITALS, Game

FIRST_DAWN = 273


class StockWithOneSort(crafter.Env):
    """Stock, except that a chunk's creatures are balanced in order of creation."""

    def _balance_chunk(self, chunk, objs):
        super()._balance_chunk(chunk, sorted(objs, key=self._world._objects.index))


def state_of(game):
    """Everything that either game holds, as plain values."""
    world = game._world
    _, key, position, *_ = world.random.get_state()
    return {
        "terrain": world._mat_map.tobytes(),
        "occupancy": world._obj_map.tobytes(),
        "objects": [(type(obj).__name__, _attributes(obj)) for obj in world.objects],
        "chunks": [
            (tuple(map(int, chunk)), sorted(obj.pos.tolist() for obj in members))
            for chunk, members in world.chunks.items()
        ],
        "daylight": float(world.daylight),
        "random": (key.tobytes(), position),
    }


def _attributes(obj):
    return {
        name: value.tolist() if isinstance(value, np.ndarray) else copy.copy(value)
        for name, value in vars(obj).items()
        if name not in ("world", "random", "player", "serial")
    }


def wander(seed):
    """Endless random actions, with runs of moves so that the player gets somewhere."""
    chance = random.Random(seed)
    while True:
        yield from [chance.choice(ACTIONS[1:5])] * chance.randint(1, 4)
        yield from ["do"] * chance.randint(0, 3)
        yield chance.choice(ACTIONS)


def until_death(seed, actions):
    game, played = Game(seed), []
    while not game.dead:
        played.append(next(actions))
        game.advance(played[-1])
    return played


@cache
def life_past_dawn(seed):
    """The actions of a whole episode that outlasts the first night, found by retrying."""
    chance = random.Random(seed)
    game, played, saves = Game(seed), [], []
    for setback in itertools.count():
        actions = wander(chance.random())
        while not game.dead:
            if len(played) % 20 == 0:
                saves.append(game.save())
            played.append(next(actions))
            game.advance(played[-1])
        if len(played) > FIRST_DAWN:
            return played
        keep = max(0, len(saves) - 2 - chance.randint(0, setback // 2))
        game = Game.load(saves[keep])
        del saves[keep:], played[keep * 20 :]
    raise AssertionError


def pamper(game):
    """Keeps the player alive and supplied and hurries plants, so that play reaches every rule."""
    inventory = game._player.inventory
    inventory.update({item: 8 for item in inventory if item not in VITALS}, health=9, drink=9)
    for obj in game._world.objects:
        if isinstance(obj, crafter.objects.Plant):
            obj.grown += 150
