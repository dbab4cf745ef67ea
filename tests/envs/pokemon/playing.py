"""Shorthand for the tests: presses are written "UP RIGHT:30"."""

import io

from PIL import Image

from taskapps import ToolCall

WIN = "UP " * 8
LOSE = "UP " * 6 + "START"


def actions(presses):
    split = (press.partition(":") for press in presses.split())
    return [{"button": button, "frames": int(frames or 8)} for button, _, frames in split]


def sequence(presses):
    return [ToolCall("execute_sequence", {"actions": actions(presses)})]


def seen_by_game(observation):
    """What the tiny game reports of itself."""
    button, held, gap, saved = (item["quantity"] for item in observation["bag"])
    clock = observation["money"]
    return {"clock": clock, "button": button, "held": held, "gap": gap, "saved": saved}


def pixels(png):
    return Image.open(io.BytesIO(png))
