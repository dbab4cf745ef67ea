"""Plays from power-on to the bedroom, with fast text and the first preset names.

It reads RAM and never writes it. Any change to a step, or to the frame counts, changes the game's
random numbers, and with them the outcome of every recorded route.
"""

from typing import NamedTuple

from envs.pokemon import ram as at
from envs.pokemon.emulator import Button, Emulator
from envs.pokemon.screen import COLUMNS, CURSOR, TILES
from taskapps import Unavailable

HOLD_FRAMES, RELEASE_FRAMES, FINAL_FRAMES = 4, 12, 60


class Byte(NamedTuple):
    address: int
    value: int
    mask: int = 0xFF


class BootStep(NamedTuple):
    goal: str
    button: Button | None
    most_presses: int
    until: tuple[Byte, ...]


def _tile(x: int, y: int, tile: int) -> Byte:
    return Byte(TILES.start + y * COLUMNS + x, tile)


_LETTER_N, _LETTER_T, _SPACE = 0x8D, 0x93, 0x7F
_CURSOR_ON_NEW = (_tile(1, 2, CURSOR), _tile(2, 2, _LETTER_N))  # NEW GAME, or NEW NAME
_SECOND_ENTRY = (Byte(at.MENU_CURSOR, 1),)
_MENU_CLOSED = (_tile(1, 4, _SPACE),)
_IN_CONTROL = (
    Byte(at.MAP, at.BEDROOM),
    Byte(at.X, 3),
    Byte(at.Y, 6),
    Byte(at.FACING, 4),
    Byte(at.IGNORED_BUTTONS, 0),
    Byte(at.MAP_SHOWN, 1),
)

STEPS = (
    BootStep("skip the title", "START", 300, (Byte(at.OPTIONS, 3),)),
    BootStep("see the main menu", None, 30, _CURSOR_ON_NEW),
    BootStep("point at OPTION", "DOWN", 10, _SECOND_ENTRY),
    BootStep("open the options", "A", 10, (_tile(1, 1, _LETTER_T),)),
    BootStep("choose fast text", "LEFT", 10, (Byte(at.OPTIONS, 1),)),
    BootStep("start a new game", "START", 40, (Byte(at.MAP, at.BEDROOM),)),
    BootStep("see the player's names", "B", 400, _CURSOR_ON_NEW),
    BootStep("point at the player's name", "DOWN", 10, _SECOND_ENTRY),
    BootStep("accept the player's name", "A", 10, _MENU_CLOSED),
    BootStep("see the rival's names", "B", 400, _CURSOR_ON_NEW),
    BootStep("point at the rival's name", "DOWN", 10, _SECOND_ENTRY),
    BootStep("accept the rival's name", "A", 10, _MENU_CLOSED),
    BootStep("finish the intro", "B", 400, (Byte(at.PLAY_FLAGS, 1, mask=1),)),
    BootStep("see the bedroom", None, 30, _IN_CONTROL),
)


def boot(rom: bytes) -> bytes:
    """The state in which the player first has control."""
    emulator = Emulator(rom)
    for step in STEPS:
        _play(emulator, step)
    # Two frames are drawn: an emulator's first is flawed, and a state includes the picture.
    emulator.run(FINAL_FRAMES - 1)
    emulator.run(1)
    return emulator.save()


def _play(emulator: Emulator, step: BootStep) -> None:
    presses = 0
    while any(emulator.ram[address] & mask != value for address, value, mask in step.until):
        if presses == step.most_presses:
            raise Unavailable(
                f"The ROM did not boot: it failed to {step.goal} in {presses} tries. "
                "Use the unmodified US English release of Pokémon Red or Blue."
            )
        presses += 1
        if step.button:
            emulator.hold(step.button, HOLD_FRAMES)
        else:
            emulator.run(HOLD_FRAMES, draw=False)
        emulator.run(RELEASE_FRAMES, draw=False)
