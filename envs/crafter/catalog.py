"""What `/info` and `/task_info` say about the app and about each world."""

from collections import Counter

import numpy as np

from envs.crafter import actions
from envs.crafter.game import ACHIEVEMENTS, ACTIONS, MAX_STEPS, VIEW, Game
from envs.crafter.view import name_of
from envs.crafter.worldgen import MATERIAL_IDS, SIDE
from taskapps import JsonObject

SPLIT = "train"
TRAITS_WITHIN = 10


def describe_app() -> JsonObject:
    return {
        "task": {"id": "crafter_classic", "name": "Crafter"},
        "dataset": {
            "id": "crafter_classic_procedural",
            "name": "Crafter worlds, one for each seed",
            "splits": [SPLIT],
            "default_split": SPLIT,
        },
        "action_space": {"type": "discrete", "size": len(ACTIONS), "actions": list(ACTIONS)},
        "observation": {
            "summary": "What the last actions did, the player's state, and a map of the view.",
            "keys": ["text"],
        },
        "limits": {"max_game_steps": MAX_STEPS, "max_actions_per_call": actions.MAX_PER_CALL},
        "task_metadata": {"achievements": list(ACHIEVEMENTS)},
    }


def describe_world(game: Game, seed: int, difficulty: str) -> JsonObject:
    config = {"area": [SIDE, SIDE], "view": list(VIEW), "length": MAX_STEPS}
    return {
        "observation": {
            "seed": seed,
            "traits": _traits(game),
            "inventory": dict(game.player.inventory),
            "player_position": list(game.position),
        },
        "dataset": {"seed": seed, "difficulty": difficulty, "config": config},
    }


def _traits(game: Game) -> dict[str, int]:
    """What lies within a short walk of the player."""
    trees = np.argwhere(game.world.terrain == MATERIAL_IDS["tree"])
    creatures = Counter(
        name_of(None, creature)
        for dx, dy, creature in game.world.around(TRAITS_WITHIN, TRAITS_WITHIN)
        if abs(dx) + abs(dy) <= TRAITS_WITHIN
    )
    return {
        "trees": int((np.abs(trees - game.position).sum(axis=1) <= TRAITS_WITHIN).sum()),
        "cows": creatures["cow"],
        "hostiles": creatures["zombie"] + creatures["skeleton"],
    }
