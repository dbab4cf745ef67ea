"""The game against the package's own, step by step."""

import itertools

import numpy as np
import pytest

from envs.crafter import frames
from envs.crafter.game import ACHIEVEMENTS, ACTIONS, Game
from tests.envs.crafter import stock
from tests.envs.crafter.stock import StockWithOneSort, state_of


def sampled(default, total):
    exhaustive = (pytest.param(n, marks=pytest.mark.exhaustive) for n in range(default, total))
    return [*range(default), *exhaustive]


def play_both(seed, actions, before_step=None):
    """Compares state, frame and ending after every step, and yields our game."""
    ours, theirs = Game(seed), StockWithOneSort(seed=seed)
    assert np.array_equal(frames.pixels(ours, 64), theirs.reset())
    for action in actions:
        if before_step:
            before_step(ours)
            before_step(theirs)
        ours.advance(action)
        frame, _, done, info = theirs.step(ACTIONS.index(action))
        assert state_of(ours) == state_of(theirs), f"step {ours.steps}"
        assert np.array_equal(frames.pixels(ours, 64), frame), f"step {ours.steps}"
        assert np.array_equal(ours.semantic_map(), info["semantic"])
        assert ours.dead == done
        yield ours


@pytest.mark.parametrize("seed", sampled(2, 20))
def test_a_whole_episode_through_a_night_matches_stock(seed):
    *_, game = play_both(seed, stock.life_past_dawn(seed))
    assert game.dead
    assert game.steps > stock.FIRST_DAWN


def met_while_pampered(seed, steps):
    met = set()
    for game in play_both(seed, itertools.islice(stock.wander(seed), steps), stock.pamper):
        met |= {type(obj).__name__ for obj in game.world.objects}
    return met | {name for name, count in game.player.achievements.items() if count}


@pytest.mark.exhaustive
def test_a_long_rich_episode_matches_stock():
    met = met_while_pampered(6, 600)
    assert {"Plant", "Arrow", "place_furnace", "collect_stone", "wake_up"} <= met


@pytest.mark.exhaustive
@pytest.mark.timeout(900)
def test_long_episodes_that_reach_every_rule_match_stock():
    met = set().union(*(met_while_pampered(seed, 1500) for seed in range(20, 32)))
    assert {*ACHIEVEMENTS, "Arrow"} <= met


def test_a_daytime_frame_is_the_stock_frame_at_any_size():
    theirs = StockWithOneSort(seed=5)
    theirs.reset()
    for size in (frames.MIN_SIZE, 100, 256):
        assert np.array_equal(frames.pixels(Game(5), size), theirs.render((size, size)))
