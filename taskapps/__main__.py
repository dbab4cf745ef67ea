"""The `taskapps` command, which lives in `server.cli`."""

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

OUR_PACKAGES = ("server", "envs", "rubrics")


class OurPackagesFirst:
    """Users' projects have folders of these names, which may come first on the path."""

    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        if name in OUR_PACKAGES:
            return PathFinder.find_spec(name, [str(Path(__file__).parents[1])])
        return None


def _import_ours(module: str) -> Any:
    sys.meta_path.insert(0, OurPackagesFirst)
    return importlib.import_module(module)


def create_app() -> object:
    """For uvicorn's worker processes, which start with the user's own path."""
    return _import_ours("server.app").app


def main() -> None:
    _import_ours("server.cli.main").main()


if __name__ == "__main__":
    main()
