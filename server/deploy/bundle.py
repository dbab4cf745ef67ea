"""The user's files that travel with a deployment: plugins, what lies beside them, and data.

A replica works in a copy of the user's working folder that holds only these, so relative paths
mean the same there. What lay outside that folder goes under `_outside`.
"""

import io
import os
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath

from taskapps.errors import BadData

MAX_FILES = 10_000

_OUTSIDE = PurePosixPath("_outside")
_LEFT_OUT_FOLDERS = {"__pycache__", "node_modules"}
_LEFT_OUT_ENDINGS = (".env", ".pem", ".key", ".pyc", ".db-wal", ".db-shm")


def absolute(path: str | Path) -> Path:
    """Links are not followed: a dataset's format is told by the name that the user gave."""
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


def files_under(folder: Path, private: Collection[Path] = ()) -> Iterator[Path]:
    """Without hidden files, virtual environments, caches, and what may hold keys."""
    for parent, folders, names in os.walk(folder, onerror=_refuse_unreadable, followlinks=True):
        here = Path(parent)
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".")
            and name not in _LEFT_OUT_FOLDERS
            and here / name not in private
            and not (here / name / "pyvenv.cfg").exists()
            and not here.resolve().is_relative_to((here / name).resolve())  # a link back up
        )
        for name in sorted(names):
            is_left_out = name.startswith(".") or name.lower().endswith(_LEFT_OUT_ENDINGS)
            if not is_left_out and here / name not in private and (here / name).is_file():
                yield here / name


def _refuse_unreadable(error: OSError) -> None:
    raise BadData(f"Cannot read {error.filename}: {error.strerror}.")


def zipped(files: Mapping[str, Path | bytes]) -> bytes:
    """The same files give the same bytes, whatever their dates, so that build caches hit."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in files.items():
            try:
                content = source if isinstance(source, bytes) else source.read_bytes()
            except OSError as error:
                _refuse_unreadable(error)
            entry = zipfile.ZipInfo(name)
            is_program = isinstance(source, Path) and source.stat().st_mode & 0o100
            entry.external_attr = (0o100755 if is_program else 0o100644) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def unzip(content: bytes, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for entry in archive.infolist():
            Path(archive.extract(entry, folder)).chmod(entry.external_attr >> 16 & 0o777)


class Bundle:
    def __init__(self, max_bytes: int, private: Collection[Path] = ()) -> None:
        self.files: dict[str, Path] = {}
        """By their path in the replica's working folder."""
        self.size = 0
        self._max_bytes = max_bytes
        self.private = private
        self._roots: dict[Path, PurePosixPath] = {Path.cwd(): PurePosixPath()}

    def add(self, path: Path) -> None:
        """A file that is named is always taken. A folder's are chosen by `files_under`."""
        if not path.exists():
            raise BadData(f"{path} does not exist, so it cannot be sent.")
        if not self._places(path):
            self._roots[path] = _OUTSIDE / str(len(self._roots)) / path.name
        place = self._places(path)[0]
        for file in files_under(path, self.private) if path.is_dir() else [path]:
            if (name := str(place / file.relative_to(path).as_posix())) not in self.files:
                self.files[name] = file
                self.size += file.stat().st_size
            if len(self.files) > MAX_FILES or self.size > self._max_bytes:
                raise BadData(
                    f"With {path}, over {MAX_FILES:,} files or {self._max_bytes // 2**20} MiB "
                    "would be sent. Give the plugin a folder of its own, and keep large data "
                    "where the replicas can read it."
                )

    def place_of(self, path: Path) -> str | None:
        """Where a replica finds this file or folder, if it is sent."""
        for place in self._places(path):
            if any(PurePosixPath(name).is_relative_to(place) for name in self.files):
                return str(place)
        return None

    def _places(self, path: Path) -> list[PurePosixPath]:
        """Several where one folder that is sent holds another; the working folder's is first."""
        return [
            place / path.relative_to(root).as_posix()
            for root, place in self._roots.items()
            if path.is_relative_to(root)
        ]
