"""What a request's `env.config` may set."""

from typing import Annotated

from pydantic import AliasChoices, AliasPath, Field, StringConstraints

from envs.pokemon.state_files import BOOT
from taskapps import Options

MAX_SCALE = 6

StateName = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, max_length=255)]


class PokemonOptions(Options):
    start_state: StateName = BOOT
    """The bedroom, or one of the operator's states."""
    optional_milestones: bool = False
    """Adds three milestones. The episode goes on until the player has left the lab."""
    long_game: bool = False
    """Adds the journey and the badges. The episode goes on until the eighth badge."""
    hints: bool = True
    """Tell the model how to reach its next goal in the opening, not only what it is."""
    image_scale: int = Field(1, ge=1, le=MAX_SCALE)
    """The picture is this many times 160×144 pixels."""
    max_turns: int | None = Field(
        None,
        ge=1,
        validation_alias=AliasChoices(
            "max_turns", AliasPath("env_params", "max_steps_per_episode")
        ),
    )
    """Truncate the episode after this many turns."""
