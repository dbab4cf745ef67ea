"""A user's folder: a plugin that needs its neighbours, among files that must not travel."""

PLUGIN = '''
import os
from pathlib import Path

from taskapps import Environment, Observation, Step, register_task_app, tool


class Riddle(Environment):
    """Say the word."""

    def reset(self, seed: int) -> Observation:
        return Observation(Path(os.environ["RIDDLE_FILE"]).read_text())

    @tool
    def say(self, word: str) -> Step:
        """Answer."""
        import riddle_prices

        is_right = word == Path(__file__).with_name("answer.txt").read_text()
        return Step("Heard.", reward=riddle_prices.RIGHT if is_right else 0.0, done=True)


register_task_app("riddle", Riddle)
'''
QUESTION = "What has keys and no locks?"
VENDOR_KEY = "sk-a-vendors-key-0123456789"


def write_project(parent):
    """Gives the working folder. `--include ../elsewhere` sends the riddle's text."""
    files = {
        "project/riddle.py": PLUGIN,
        "project/riddle_prices.py": "RIGHT = 0.75\n",
        "project/answer.txt": "piano",
        "project/server/__init__.py": "raise ImportError('the user has a `server` too')\n",
        "project/.env": f"OPENAI_API_KEY={VENDOR_KEY}\nRIDDLE_FILE={parent}/elsewhere/riddle.txt\n",
        "project/staging.env": "OTHER=1\n",
        "project/.git/config": "",
        "project/venv/pyvenv.cfg": "",
        "elsewhere/riddle.txt": QUESTION,
    }
    for name, text in files.items():
        (parent / name).parent.mkdir(parents=True, exist_ok=True)
        (parent / name).write_text(text)
    return parent / "project"
