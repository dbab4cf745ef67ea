"""A press as the model asks for it, and the record of one that was played."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from envs.pokemon.emulator import Button

ONE_TILE_FRAMES = 8
MAX_FRAMES = 120
MAX_PRESSES = 20


def _any_case(button: Any) -> Any:
    return button.strip().upper() if isinstance(button, str) else button


def _frame_count(frames: Any) -> Any:
    if isinstance(frames, bool):
        raise ValueError(f"Input should be a number from 1 to {MAX_FRAMES}")
    return ONE_TILE_FRAMES if frames is None else frames


ButtonName = Annotated[Button, BeforeValidator(_any_case)]
Frames = Annotated[
    int,
    Field(ge=1, le=MAX_FRAMES, description="How long to hold the button. 8 walks one tile."),
    BeforeValidator(_frame_count),
]


class Press(BaseModel):
    button: ButtonName
    frames: Frames = ONE_TILE_FRAMES


Presses = Annotated[list[Press], Field(min_length=1, max_length=MAX_PRESSES)]


@dataclass(frozen=True, slots=True)
class Played:
    press: Press
    place: tuple[int, int, int]
    """The map, x and y afterwards."""
    dialogue: tuple[str, ...]
