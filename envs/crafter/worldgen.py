"""The stock game's worlds, generated a whole map at a time.

Cells are numbered x * 64 + y, the order in which the stock generator visits them and so the order
in which they use up the world's random numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from crafter import constants
from numpy.typing import NDArray

from envs.crafter.noise import Field, Floats, Noise

SIDE = 64
START = (SIDE // 2, SIDE // 2)
CACHED_WORLDS = 4096  # about 5 kB each
MATERIAL_IDS: dict[str, int] = {name: id_ for id_, name in enumerate(constants.materials, 1)}
CREATURES = ("cow", "zombie", "skeleton")

Mask = NDArray[np.bool_]

_X, _Y = np.divmod(np.arange(SIDE * SIDE), SIDE)
_FROM_START = np.sqrt((_X - START[0]) ** 2 + (_Y - START[1]) ** 2)
_RELIEF = ("clearing", "lakes", "ponds", "ranges", "hills")


@dataclass(frozen=True, slots=True)
class Layout:
    """A world before its first step."""

    terrain: bytes
    """A material id for each cell."""
    creatures: bytes
    """For each creature, in order of creation: its index in CREATURES, x and y."""
    draws: int
    """How many uniform numbers it took. The game goes on from there."""


@cache
def fields() -> dict[str, Field]:
    def square(scale: int, z: int) -> Field:
        return Field(_X / scale, _Y / scale, z)

    return {
        "clearing": square(3, 8),
        "lakes": square(15, 3),
        "ponds": square(5, 3),
        "ranges": square(15, 0),
        "hills": square(5, 0),
        "caves": square(7, 6),
        "tunnels_across": Field(2 * _X / 3, _Y / 5 / 3, 7),
        "tunnels_down": Field(_X / 5 / 3, 2 * _Y / 3, 7),
        "coal": square(8, 1),
        "iron": square(6, 2),
        "lava": square(5, 6),
        "beaches": square(9, 4),
        "forests": square(7, 5),
    }


def start_random(random: np.random.RandomState, seed: int) -> int:
    """Seed `random` as the stock game does for its first episode. Returns the noise's seed."""
    random.seed(hash((seed, 1)) % (2**31 - 1))
    return int(random.randint(0, 2**31 - 1))


@lru_cache(CACHED_WORLDS)
def generate(seed: int) -> Layout:
    random = np.random.RandomState(np.random.MT19937(0))
    noise = Noise(start_random(random, seed))
    dice = _Dice(random)
    terrain, tunnels = _terrain(noise, dice)
    grass = terrain == MATERIAL_IDS["grass"]
    walkable = grass | (terrain == MATERIAL_IDS["path"]) | (terrain == MATERIAL_IDS["sand"])
    cells, kinds = dice.roll(
        [
            (grass & (_FROM_START > 3), 0.985),
            (walkable & (_FROM_START > 10), 0.993),
            (tunnels, 0.95),
        ]
    )
    creatures = np.stack([kinds, _X[cells], _Y[cells]], axis=1).astype(np.uint8)
    return Layout(terrain.tobytes(), creatures.tobytes(), dice.used)


def _terrain(noise: Noise, dice: "_Dice") -> tuple[NDArray[np.uint8], Mask]:
    def where(among: Mask, name: str, above: float) -> Mask:
        return noise.exceeds(fields()[name], above, among)

    clearing, wetness, height = _relief(noise)
    wild = clearing <= 0.5
    mountain = wild & (height > 0.15)
    peaks = mountain & (height > 0.3)
    caves = where(peaks, "caves", 0.15)
    tunnels = where(mountain & ~caves, "tunnels_across", 0.4)
    tunnels |= where(mountain & ~caves & ~tunnels, "tunnels_down", 0.4)
    rock = mountain & ~caves & ~tunnels
    lowland = wild & ~mountain
    sand = where(lowland & (wetness > 0.25) & (wetness <= 0.35), "beaches", -0.2)
    water = lowland & ~sand & (wetness > 0.3)

    terrain = np.full(SIDE * SIDE, MATERIAL_IDS["grass"], np.uint8)
    terrain[mountain] = MATERIAL_IDS["path"]
    terrain[rock] = MATERIAL_IDS["stone"]
    terrain[where(rock & peaks, "lava", 0.35)] = MATERIAL_IDS["lava"]
    terrain[sand] = MATERIAL_IDS["sand"]
    terrain[water] = MATERIAL_IDS["water"]
    scattered = {
        "coal": (where(rock, "coal", 0), 0.85),
        "iron": (where(rock, "iron", 0.4), 0.75),
        "diamond": (rock & (height > 0.18), 0.994),
        "tree": (where(lowland & ~sand & ~water, "forests", 0), 0.8),
    }
    cells, kinds = dice.roll(list(scattered.values()))
    terrain[cells] = np.array([MATERIAL_IDS[name] for name in scattered])[kinds]
    return terrain, tunnels


def _relief(noise: Noise) -> tuple[Floats, Floats, Floats]:
    """Clearing, wetness and height: each on the true side of every threshold of `_terrain`."""
    layers = [fields()[name] for name in _RELIEF]
    values = [noise.estimate(layer) for layer in layers]
    relief = _blend(*values)
    close = np.zeros(SIDE * SIDE, bool)
    thresholds = ((0.5,), (0.25, 0.3, 0.35), (0.15, 0.18, 0.3))
    for estimate, error, levels in zip(relief, _relief_errors(), thresholds, strict=True):
        for level in levels:
            close |= np.abs(estimate - level) <= error
    if not len(cells := np.flatnonzero(close)):
        return relief
    for layer, estimate in zip(layers, values, strict=True):
        estimate[cells] = noise.exact(layer, cells)
    return _blend(*values)


def _blend(
    clearing: Floats, lakes: Floats, ponds: Floats, ranges: Floats, hills: Floats
) -> tuple[Floats, Floats, Floats]:
    clearing = 1 / (1 + np.exp(-(4 - _FROM_START + 2 * clearing)))
    wetness = lakes + 0.15 * ponds + 0.1 - 2 * clearing
    height = (ranges + 0.3 * hills) / 1.3 - (4 * clearing + 0.3 * wetness)
    return clearing, wetness, height


@cache
def _relief_errors() -> tuple[Floats, Floats, Floats]:
    """The fields' errors, carried through `_blend`."""
    clearing, lakes, ponds, ranges, hills = (fields()[name].error for name in _RELIEF)
    # The logistic function's slope is under 1/4 and under exp(x), and noise stays under 1.
    clearing = 2 * clearing * np.minimum(0.25, np.exp(6 - _FROM_START))
    wetness = lakes + 0.15 * ponds + 2 * clearing
    return clearing, wetness, (ranges + 0.3 * hills) / 1.3 + 4 * clearing + 0.3 * wetness


class _Dice:
    """The world's random numbers, drawn in bulk and handed out as single draws would be."""

    def __init__(self, random: np.random.RandomState) -> None:
        self._random = random
        self._spare: Floats = np.empty(0)
        self.used = 0

    def roll(self, chances: Sequence[tuple[Mask, float]]) -> tuple[NDArray[np.intp], ...]:
        """The cells that win a chance, and which one.

        Cell by cell, each chance that is open there draws a number, until one beats its bar. A
        win spares the cell's other draws, so later cells get earlier numbers: only the few
        numbers that could beat any bar need looking at.
        """
        masks, bars = zip(*chances, strict=True)
        cells, kinds = np.divmod(np.flatnonzero(np.stack(masks, axis=1)), len(chances))
        total = len(cells)
        fresh = self._random.random_sample(max(0, total - len(self._spare)))
        numbers = np.concatenate([self._spare, fresh])
        high = np.flatnonzero(numbers > min(bars))
        cell_of, kind_of = cells.data, kinds.data  # memoryviews index faster than arrays
        wins, spared = [], 0
        for position, number in zip(high.tolist(), numbers[high].tolist(), strict=True):
            trial = position + spared
            if trial >= total:
                break
            if number > bars[kind_of[trial]]:
                wins.append(trial)
                while (later := position + spared + 1) < total and cell_of[later] == cell_of[trial]:
                    spared += 1
        self._spare = numbers[total - spared :]
        self.used += total - spared
        return cells[wins], kinds[wins]
