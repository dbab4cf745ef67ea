import crafter
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opensimplex import OpenSimplex, internals

from envs.crafter import noise, worldgen
from envs.crafter.game import Game
from tests.envs.crafter.stock import state_of

EVERY_CELL = np.arange(worldgen.SIDE**2)
FIELDS = list(worldgen.fields())


@pytest.mark.parametrize(
    "seed",
    [0, 1, -7, 2**70 + 5, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(2, 200))],
)
def test_a_seed_gives_the_stock_world(seed):
    stock = crafter.Env(seed=seed)
    stock.reset()
    assert state_of(Game(seed)) == state_of(stock)


@pytest.mark.parametrize(
    "seeds", [range(30), pytest.param(range(30, 3000), marks=pytest.mark.exhaustive)]
)
def test_wider_margins_change_no_world(seeds, monkeypatch):
    """If an estimate ever fell on the wrong side of a threshold, the library would now say so."""
    usual = [worldgen.generate(seed) for seed in seeds]
    for field in worldgen.fields().values():
        monkeypatch.setattr(field, "error", field.error + 3e-4)
    monkeypatch.setattr(worldgen, "_relief_errors", worldgen._relief_errors.__wrapped__)
    assert [worldgen.generate.__wrapped__(seed) for seed in seeds] == usual


@pytest.mark.parametrize("name", FIELDS)
def test_no_seed_can_push_an_estimate_past_its_error(name, monkeypatch):
    """The worst case at every cell: all vertices that the two sides disagree on pull one way."""
    field, used = worldgen.fields()[name], set()

    def record(perm, gradients, x, y, z, *offset):
        used.add((x % 256, y % 256, z % 256))
        return 0

    monkeypatch.setattr(internals, "_extrapolate3", record)
    library_noise = getattr(internals._noise3, "py_func", internals._noise3)
    vertices = np.stack(field.vertices, axis=1)[field.slots].tolist()
    lengths = np.linalg.norm(field.weights.reshape(len(vertices), -1, 4), axis=2)
    pulls = (lengths * noise._GRADIENT_LENGTH).tolist()
    for cell, point in enumerate(field.points.tolist()):
        used.clear()
        library_noise(*point, None, None)
        ours = dict(zip(map(tuple, vertices[cell]), pulls[cell], strict=True))
        left_out = sum(pull for vertex, pull in ours.items() if vertex not in used)
        assert left_out <= field.error[cell] - noise.ROUNDING / 2
        assert all(ours.get(vertex) is not None or _on_the_rim(point, vertex) for vertex in used)


def _on_the_rim(point, vertex):
    vertex = (np.array(vertex) + 128) % 256 - 128
    return np.sum((point - vertex - vertex.sum() / 3) ** 2) > 2 - 1e-9


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 2**31 - 1), st.sampled_from(FIELDS), st.integers(0, 15))
def test_estimates_are_within_their_error_of_the_library(seed, name, offset):
    field, cells, library = worldgen.fields()[name], EVERY_CELL[offset::17], OpenSimplex(seed)
    truth = [library.noise3(*point) for point in field.points[cells].tolist()]
    ours = noise.Noise(seed)
    assert ours.exact(field, cells) == truth
    assert (np.abs(ours.estimate(field, cells) - truth) <= field.error[cells]).all()


def test_a_cached_world_is_untouched_by_play():
    first = Game(11)
    fresh = state_of(first)
    first.world[30, 30] = "lava"
    for _ in range(30):
        first.advance("move_left")
    assert state_of(Game(11)) == fresh


def test_the_cache_is_bounded_and_small():
    layout = worldgen.generate(12)
    assert worldgen.generate(12) is layout
    size = len(layout.terrain) + len(layout.creatures)
    assert worldgen.generate.cache_info().maxsize * size < 20e6
