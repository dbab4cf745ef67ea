"""Chromium, and `taskapps view` in a process of its own."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.server import clean_environment

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        flags = [f"--disable-{name}" for name in _QUIET]
        with playwright.chromium.launch(executable_path=CHROMIUM, args=flags) as browser:
            yield browser


@contextmanager
def lone_viewer(database, home):
    """Gives the link that the command prints."""
    command = [Path(sys.executable).with_name("taskapps"), "view", database, "--port", "0"]
    environment = clean_environment(TASKAPPS_HOME=home)
    with subprocess.Popen(
        command, cwd=home, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            links = (re.search(r"http://\S+", line) for line in process.stdout)
            yield next(filter(None, links))[0]
        finally:
            process.terminate()
