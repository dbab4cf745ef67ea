"""A scripted player that collects wood, places a table and makes a pickaxe. It knows the map."""

from collections import deque
from collections.abc import Callable

from crafter import constants

from envs.crafter import recipes
from envs.crafter.actions import ASKED_PER_CALL
from envs.crafter.game import DIRECTIONS, Game, Position
from envs.crafter.worldgen import MATERIAL_IDS

TABLE, PICKAXE = "place_table", "make_wood_pickaxe"


def next_actions(game: Game) -> list[str]:
    """Empty once it has the pickaxe, or when the world gives it no way to get one."""
    player = game.player
    if player.inventory["wood_pickaxe"]:
        return []
    if not recipes.unmet(game, PICKAXE):
        return [PICKAXE]
    table = recipes.RECIPES[TABLE]
    if player.inventory["wood"] < table.uses["wood"] + recipes.RECIPES[PICKAXE].uses["wood"]:
        return _go(game, lambda stand, material: material == "tree", then="do")
    return _go(
        game, lambda stand, material: material in table.ground and 0 not in stand, then=TABLE
    )


def _go(game: Game, wanted: Callable[[Position, str | None], bool], then: str) -> list[str]:
    """The first steps of the shortest way to face a wanted tile. A creature in the way is hit."""
    start = (game.position, game.player.facing)
    queue: deque[tuple[tuple[Position, Position], tuple[str, ...]]] = deque([(start, ())])
    seen = {start}
    while queue:
        ((x, y), (dx, dy)), moves = queue.popleft()
        if wanted((x, y), game.world[x + dx, y + dy][0]):
            return _allowing_for_creatures(game, moves, then)
        for way, (dx, dy) in DIRECTIONS.items():
            material = game.world[x + dx, y + dy][0]
            stand = (x + dx, y + dy) if material in constants.walkable else (x, y)
            if material != "lava" and (state := (stand, (dx, dy))) not in seen:
                seen.add(state)
                queue.append((state, (*moves, way)))
    return []


def _allowing_for_creatures(game: Game, moves: tuple[str, ...], then: str) -> list[str]:
    if game.ahead[1] and (not moves or DIRECTIONS[moves[0]] == game.player.facing):
        return ["do"]
    # One blocked step shifts the rest of a plan, so near lava it goes a step at a time.
    nearby = game.window(game.world.terrain, ASKED_PER_CALL, ASKED_PER_CALL)
    careful = MATERIAL_IDS["lava"] in nearby
    return [*(f"move_{way}" for way in moves), then][: 1 if careful else ASKED_PER_CALL]
