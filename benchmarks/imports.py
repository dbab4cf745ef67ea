"""How long `import taskapps` and `taskapps --help` take, beside an empty Python."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import report
from tests.support.server import clean_environment

PLUGIN = "from taskapps import Environment, Step, register_task_app, tool"


def median_s(*command):
    def once():
        started = time.perf_counter()
        subprocess.run(command, env=clean_environment(), stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(7))


def main():
    empty = median_s(sys.executable, "-c", "pass")
    for what, seconds in (
        ("import taskapps", median_s(sys.executable, "-c", "import taskapps")),
        ("import taskapps, with what a plugin uses", median_s(sys.executable, "-c", PLUGIN)),
        ("taskapps --help", median_s(Path(sys.executable).with_name("taskapps"), "--help")),
    ):
        report(what, f"{seconds:.2f} s; empty Python {empty:.2f} s", "0.5 s", seconds < 0.5)


if __name__ == "__main__":
    main()
