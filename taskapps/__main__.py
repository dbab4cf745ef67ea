"""The `taskapps` command, which lives in `server.cli`."""

import importlib
import sys
from pathlib import Path

# Common names in users' own projects, which may come first on the path (PYTHONPATH=., python -m).
OUR_PACKAGES = ("server", "envs", "rubrics")


def import_our_packages() -> None:
    sys.path.insert(0, str(Path(__file__).parents[1]))
    try:
        for name in OUR_PACKAGES:
            importlib.import_module(name)
    finally:
        del sys.path[0]


def create_app() -> object:
    """For uvicorn's worker processes, which start with the user's own path."""
    import_our_packages()
    return importlib.import_module("server.app").app


def main() -> None:
    import_our_packages()
    importlib.import_module("server.cli.main").main()


if __name__ == "__main__":
    main()
