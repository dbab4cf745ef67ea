"""Serve one of synth-ai 0.2.19's example apps. Run by its own Python: `APP --port PORT`."""

import importlib
import sys

import uvicorn
from synth_ai.task.apps import registry
from synth_ai.task.server import create_task_app

MODULES = {
    "math": "examples.task_apps.math.math_single_step",
    "crafter": "examples.task_apps.crafter.task_app.grpo_crafter",
}


def forget_the_bundled_crafter():
    """Importing synth_ai loads a second Crafter app, whose names and modules shadow this one's."""
    registry.clear()
    sys.path = [folder for folder in sys.path if "warming_up_to_rl" not in folder]
    for module in list(sys.modules):
        if module.split(".")[0] == "synth_envs_hosted":
            del sys.modules[module]


if __name__ == "__main__":
    app, _, port = sys.argv[1:]
    if app == "crafter":
        forget_the_bundled_crafter()
    config = importlib.import_module(MODULES[app]).build_config()
    uvicorn.run(create_task_app(config), port=int(port), log_level="warning")
