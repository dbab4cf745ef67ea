"""Pokémon Red on PyBoy, played from the user's own ROM."""

from envs.pokemon.rom import read_rom
from taskapps import register_task_app, require_package


def _check() -> None:
    for package in ("pyboy", "PIL"):
        require_package(package, install="pip install '.[pokemon]'")
    read_rom()


app = register_task_app(
    "pokemon_red",
    "envs.pokemon.environment:PokemonRed",
    aliases=("pokemon_red_demo", "pokemon"),
    description="Pokémon Red on a Game Boy emulator, rewarded for the milestones of the story.",
    check=_check,
)
