"""Draws docs/images/viewer.png again: `python -m tests.server.viewer.screenshots`.

The episodes are real, and their players are scripts, as the names in the picture say.
"""

import math
import random
import sys
import tempfile
from pathlib import Path

from envs.math.generator import Generated
from tests.server.viewer.browser import chromium, lone_viewer
from tests.support.model import ScriptedModel, call, say
from tests.support.server import ROOT, Server, ok

EPISODES = 1500


def play_math(server, model):
    """A script that is right more and more often, as a model in training would be."""
    problems, dice = Generated().select("train", None, None), random.Random(1)
    for seed in range(EPISODES):
        skill = 0.15 + 0.72 / (1 + math.exp(4 - 9 * seed / EPISODES))
        answer = problems[seed].gold if dice.random() < skill else "0"
        is_lost = dice.random() > 0.85 + 0.2 * skill
        model.script(say("I am not sure.") if is_lost else call("math_submit", answer=answer))
        named = {"training_session_id": "Example run (scripted answers, no model)"}
        ok(server.rollout("math", model, seed=seed, policy={"model": "scripted"}, **named))


def main(folder):
    with tempfile.TemporaryDirectory() as home:
        with ScriptedModel() as model, Server(home, TASKAPPS_APPS="math") as server:
            play_math(server, model)
        with lone_viewer(server.database, home) as link, chromium() as browser:
            size = {"width": 1280, "height": 868}
            page = browser.new_page(viewport=size, device_scale_factor=1.5)
            page.goto(link)
            page.click("#runs tbody a")
            page.wait_for_selector(".chart .line", state="attached")
            page.wait_for_selector("#episodes tbody tr")
            page.mouse.move(0, 0)
            page.screenshot(path=folder / "viewer.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs/images")
