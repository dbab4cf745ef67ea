"""What placing and making need, read from the game's own tables."""

from dataclasses import dataclass

from crafter import constants

from envs.crafter.game import Game


@dataclass(frozen=True, slots=True)
class Recipe:
    uses: dict[str, int]
    stations: tuple[str, ...] = ()
    """What must be on one of the eight tiles around the player."""
    ground: tuple[str, ...] = ()
    """What the faced tile may be."""


RECIPES: dict[str, Recipe] = {
    f"place_{name}": Recipe(rule["uses"], ground=tuple(rule["where"]))
    for name, rule in constants.place.items()
} | {
    f"make_{name}": Recipe(rule["uses"], stations=tuple(rule["nearby"]))
    for name, rule in constants.make.items()
}


def affordable(game: Game) -> list[str]:
    """The actions whose materials the player holds."""
    inventory = game.player.inventory
    actions = []
    for action, recipe in RECIPES.items():
        for item, count in recipe.uses.items():
            if inventory[item] < count:
                break
        else:
            actions.append(action)
    return actions


def unmet(game: Game, action: str) -> list[str]:
    """In words, what stops a `place_` or `make_` action. Empty when it would work."""
    recipe, inventory = RECIPES[action], game.player.inventory
    needs = [
        f"{count - inventory[item]} more {item}"
        for item, count in recipe.uses.items()
        if inventory[item] < count
    ]
    if recipe.stations:
        # The game looks at a slice of the map, which is empty on the top and left edges.
        if 0 in game.position:
            return [*needs, "a spot away from the world's edge"]
        nearby, _ = game.world.nearby(game.position, 1)
        needs += [f"a {name} next to you" for name in recipe.stations if name not in nearby]
    if recipe.ground:
        material, occupant = game.ahead
        if occupant or material not in recipe.ground:
            needs.append(f"free {'/'.join(recipe.ground)} ahead")
    return needs
