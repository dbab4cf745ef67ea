"""The operator's own start states: PyBoy state files in one folder, known by their names.

PyBoy trusts what it loads, so a damaged file can crash or hang it. Each file is first tried in
another process, which runs this module.
"""

import os
import subprocess
import sys
from pathlib import Path

from envs.pokemon import ram as at
from envs.pokemon.emulator import Emulator
from taskapps import BadData, BadRequest

VARIABLE = "TASKAPPS_POKEMON_STATES"
BOOT = "bedroom"
"""The name of the state that needs no file."""
MAX_STATE_BYTES = 2 << 20
TRIAL_FRAMES = 150
TRIAL_TIMEOUT_S = 20

_SUFFIX = ".state"
_REFUSED = 3
_NAMES_SHOWN = 20


def find_states() -> dict[str, Path]:
    """By name in lower case. A request picks from these, and so can name no other file."""
    setting = os.environ.get(VARIABLE, "").strip()
    if not setting:
        return {}
    folder = Path(setting).expanduser()
    try:
        paths = sorted(path for path in folder.iterdir() if path.suffix.lower() == _SUFFIX)
    except OSError as error:
        message = f"{VARIABLE} must name a folder of {_SUFFIX} files: {folder}: {error.strerror}."
        raise BadData(message) from None
    states: dict[str, Path] = {}
    for path in paths:
        name = path.stem.lower()
        if name == BOOT or name in states:
            raise BadData(f"{path}: there is already a start state {name!r}. Rename the file.")
        if not name.startswith("."):
            states[name] = path
    return states


def read_state_file(name: str, states: dict[str, Path], rom: bytes) -> bytes:
    if name not in states:
        known = ", ".join([BOOT, *states][:_NAMES_SHOWN])
        message = f"env.config.start_state: there is no start state {name!r}. Known: {known}."
        raise BadRequest(message, code="bad_config")
    try:
        with states[name].open("rb") as file:
            state = file.read(MAX_STATE_BYTES + 1)
    except OSError as error:
        problem = f"it cannot be read ({error.strerror})"
    else:
        too_large = len(state) > MAX_STATE_BYTES
        problem = f"it has over {MAX_STATE_BYTES:,} bytes" if too_large else _try_apart(rom, state)
    if problem:
        raise BadData(
            f"The start state {name!r} ({states[name].name}) is unusable: {problem}. "
            "Save it again with PyBoy's save_state, from this ROM, during play."
        )
    return state


def _try_apart(rom: bytes, state: bytes) -> str:
    """What is wrong with the state, if anything."""
    try:
        trial = subprocess.run(
            [sys.executable, "-P", "-m", __name__, str(len(rom))],
            input=rom + state,
            capture_output=True,
            timeout=TRIAL_TIMEOUT_S,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
    except subprocess.TimeoutExpired:
        return "it hangs the emulator"
    if trial.returncode == 0:
        return ""
    if trial.returncode < 0:
        return "it crashes the emulator"
    last_line = trial.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return last_line if trial.returncode == _REFUSED else f"its trial failed ({last_line})"


def _try_here(rom: bytes, state: bytes) -> str:
    emulator = Emulator(rom)
    try:
        emulator.load(state)
    except Exception as error:
        return f"PyBoy cannot load it ({error})"
    for _ in range(2):
        ram = emulator.ram
        if ram[at.PARTY_COUNT] > at.MAX_PARTY or ram[at.BAG_COUNT] > at.MAX_BAG:
            return "its memory is not that of this game"
        # At power-on the map id is that of Pallet Town, and in the intro that of the bedroom.
        if not ram[at.PLAY_FLAGS] & 1:
            return "no game is under way in it"
        emulator.run(TRIAL_FRAMES)
    return ""


if __name__ == "__main__":
    given, rom_bytes = sys.stdin.buffer.read(), int(sys.argv[1])
    if found := _try_here(given[:rom_bytes], given[rom_bytes:]):
        print(found, file=sys.stderr)
        sys.exit(_REFUSED)
