"""What the operator sets, read from the environment when it is used."""

import math
import os
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

from taskapps import BadData, Sampling, Unavailable

DATASET = "TASKAPPS_VERILOG_DATASET"
SANDBOX = "TASKAPPS_VERILOG_SANDBOX"
INSTALL = (
    "Run scripts/install-icarus.sh, or one of: apt-get install iverilog; "
    "brew install icarus-verilog; conda install -c conda-forge iverilog."
)
_INSTALLED_BY_SCRIPT = Path(__file__).parents[2] / ".tools" / "icarus" / "bin"


def find_icarus() -> tuple[str, str]:
    """`iverilog`, and the `vvp` beside it: another version's would refuse its output."""
    found = shutil.which("iverilog") or shutil.which("iverilog", path=_INSTALLED_BY_SCRIPT)
    if not found:
        raise Unavailable(f"Icarus Verilog is not installed. {INSTALL}")
    iverilog = Path(found).resolve()
    vvp = shutil.which("vvp", path=iverilog.parent) or shutil.which("vvp")
    if not vvp:
        raise Unavailable(f"Icarus Verilog is incomplete: vvp is missing. {INSTALL}")
    return str(iverilog), vvp


def dataset() -> str | None:
    return _text(DATASET) or None


def max_problems() -> int | None:
    return _count("VERILOG_MAX_INSTANCES", 10**9)


def sandbox() -> str:
    value = _text(SANDBOX).lower() or "auto"
    if value not in ("auto", "required", "off"):
        raise BadData(f"{SANDBOX} must be auto, required or off, not {value!r}.")
    return value


def cpu_seconds() -> int:
    return _count("TASKAPPS_VERILOG_CPU_SECONDS", 600) or 5


def parallel_jobs() -> int:
    return _count("TASKAPPS_VERILOG_JOBS", 1024) or _cores()


def default_turns() -> int:
    return _count("VERILOG_DEFAULT_MAX_STEPS", 1000) or 10


def sampling() -> Sampling:
    name = "VERILOG_DEFAULT_TEMPERATURE"
    try:
        temperature = float(_text(name) or 0.2)
    except ValueError:
        temperature = math.nan
    if not 0 <= temperature <= 2:
        raise BadData(f"{name} must be a number from 0 to 2, not {_text(name)!r}.")
    return Sampling(
        temperature,
        max_tokens=_count("VERILOG_DEFAULT_MAX_TOKENS", 10**6) or 768,
        model=_text("VERILOG_DEFAULT_MODEL") or None,
        inference_url=_text("VERILOG_INFERENCE_URL") or None,
    )


def check() -> None:
    """Raise now for any setting that is wrong, rather than in the middle of an episode."""
    for read in (max_problems, sandbox, cpu_seconds, parallel_jobs, default_turns, sampling):
        read()


def _text(name: str) -> str:
    return os.environ.get(name, "").strip()


def _count(name: str, most: int) -> int | None:
    if not (text := _text(name)):
        return None
    if not (text.isdecimal() and 1 <= int(text) <= most):
        raise BadData(f"{name} must be a whole number from 1 to {most:,}, not {text!r}.")
    return int(text)


@cache
def _cores() -> int:
    """Those that this process may use: a container's quota can be far below the host's count."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores or 1, math.ceil(int(quota) / int(period)))
    return cores or 1
