"""Every benchmark, one after the other: `python -m benchmarks [NAME...]`."""

import os
import pkgutil
import platform
import subprocess
import sys

import benchmarks

NOT_BENCHMARKS = {"__main__", "harness", "peers"}


def main(names):
    known = [found.name for found in pkgutil.iter_modules(benchmarks.__path__)]
    known = [name for name in known if name not in NOT_BENCHMARKS]
    if unknown := [name for name in names if name not in known]:
        sys.exit(f"There is no benchmark {unknown[0]}. The benchmarks: {', '.join(known)}.")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores", flush=True)
    failed = []
    for name in names or known:
        print(f"\n{name} (load average {os.getloadavg()[0]:.1f})", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"Did not run to the end: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
