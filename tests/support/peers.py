"""Other projects' packages, each installed apart in `.peers/<name>` by `make peers`."""

import subprocess

import pytest

from tests.support.server import ROOT, clean_environment


def peer_python(name):
    python = ROOT / ".peers" / name / "bin" / "python"
    if not python.exists():
        pytest.skip(f"run `make .peers/{name}` to install it")
    return python


def run_peer(name, *arguments, cwd, timeout=240, **variables):
    """Run a peer's Python offline, with `cwd` as its home. Fails the test if it fails."""
    offline = {"HOME": cwd, "HF_HUB_OFFLINE": 1, "HF_DATASETS_OFFLINE": 1, "PYTHONPATH": None}
    done = subprocess.run(
        [peer_python(name), "-W", "ignore", *map(str, arguments)],
        cwd=cwd,
        env=clean_environment(**offline | {"MATH_MODAL_DATASET_DIR": cwd} | variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def peer_file(name, relative_path):
    """A file of a peer's installed packages, such as one of its example scripts."""
    return next((peer_python(name).parents[1] / "lib").glob(f"*/site-packages/{relative_path}"))
