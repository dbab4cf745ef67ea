"""Replays a Dockerfile with no engine: its own commands, with the image's folders under a root.

Debian's Python stands in for the base image. Debian packages are not installed, only required.
An instruction that this does not know is an error.
"""

import json
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.support.server import clean_environment

BASE_PYTHON = Path("/usr/bin/python3")
_IMAGE_FOLDERS = re.compile(r"(?<![\w/.])/(opt|src|data)\b")


def instructions(text):
    joined = re.sub(r"\\\n", " ", re.sub(r"(?m)^\s*#.*\n", "", text))
    return [tuple(line.split(None, 1)) for line in joined.splitlines() if line.strip()]


def context_files(folder):
    """What .dockerignore lets through: the last line that matches a file or a parent decides."""
    rules = []
    for line in (folder / ".dockerignore").read_text().splitlines():
        if line and not line.startswith("#"):
            pattern = re.escape(line.removeprefix("!"))
            pattern = pattern.replace(r"\*\*/", "(.+/)?").replace(r"\*", "[^/]*")
            rules.append((re.compile(f"{pattern}(/.+)?"), line.startswith("!")))

    def is_sent(path):
        name = path.relative_to(folder).as_posix()
        return next((sent for rule, sent in reversed(rules) if rule.fullmatch(name)), True)

    tops = [path for path in folder.iterdir() if is_sent(path)]
    paths = (path for top in tops for path in (top, *top.rglob("*")))
    return sorted(path.relative_to(folder) for path in paths if path.is_file() and is_sent(path))


def require_debian_packages(command):
    words = shlex.split(re.search(r"apt-get install([^&]*)", command)[1])
    packages = [word for word in words if not word.startswith("-")]
    query = ["dpkg-query", "--status", *packages]
    if not shutil.which(query[0]) or subprocess.run(query, capture_output=True).returncode:
        pytest.skip(f"needs Debian, with {' '.join(packages)} installed")
    return packages


def run_in_image(command, **options):
    # The caller's own environment is kept for its package index.
    done = subprocess.run(command, shell=True, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout[-2000:]}{done.stderr[-4000:]}"


@dataclass
class Stage:
    root: Path
    variables: dict
    workdir: Path
    arguments: dict = field(default_factory=dict)
    packages: list = field(default_factory=list)
    settings: dict = field(default_factory=dict)
    """The text of USER, CMD and the like."""

    def rooted(self, text):
        return _IMAGE_FOLDERS.sub(lambda found: f"{self.root}{found[0]}", text)

    def command(self, name):
        return json.loads(self.settings[name][self.settings[name].index("[") :])


def build(project, scratch):
    """Gives the last stage. Each stage starts from an empty root, always at the same path."""
    context, root, base = scratch / "context", scratch / "root", scratch / "base"
    for name in context_files(project):
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(project / name, context / name)
    base.mkdir()
    (base / "python").symlink_to(BASE_PYTHON)
    stage = stage_name = None
    for verb, text in instructions((project / "Dockerfile").read_text()):
        if verb == "FROM":
            if stage:
                root.rename(scratch / f"stage-{stage_name}")
            root.mkdir()
            stage, stage_name = (
                Stage(root, {"PATH": f"{base}:/usr/bin:/bin"}, root),
                text.split()[-1],
            )
        else:
            _follow(stage, verb, text, scratch)
    return stage


def _follow(stage, verb, text, scratch):
    match verb:
        case "ARG" | "ENV":
            expanded = stage.rooted(text).replace("$PATH", stage.variables["PATH"])
            values = dict(word.split("=", 1) for word in shlex.split(expanded))
            (stage.arguments if verb == "ARG" else stage.variables).update(values)
        case "WORKDIR":
            stage.workdir = Path(stage.rooted(text))
            stage.workdir.mkdir(parents=True, exist_ok=True)
        case "COPY" if text.startswith("--from="):
            origin, source, target = text.removeprefix("--from=").split()
            source = scratch / f"stage-{origin}" / source.lstrip("/")
            shutil.copytree(source, stage.rooted(target), symlinks=True)
        case "COPY":
            *sources, target = stage.rooted(text).split()
            for source in (scratch / "context" / name for name in sources):
                if source.is_dir():
                    shutil.copytree(source, stage.workdir / target, dirs_exist_ok=True)
                else:
                    shutil.copy(source, stage.workdir / target)
        case "RUN" if text.startswith("apt-get"):
            stage.packages += require_debian_packages(text)
        case "RUN":
            variables = clean_environment(**stage.arguments | stage.variables, VIRTUAL_ENV=None)
            run_in_image(stage.rooted(text), cwd=stage.workdir, env=variables)
        case "USER" | "VOLUME" | "EXPOSE" | "HEALTHCHECK" | "ENTRYPOINT" | "CMD":
            stage.settings[verb] = text
        case _:
            raise AssertionError(f"the replay does not know {verb}")
