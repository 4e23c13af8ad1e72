"""Machine code that was slow to make, kept for later processes. Any file may be lost or damaged."""

import contextlib
import hashlib
import os
import stat
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import platformdirs

_LEAST_SECONDS, _MOST_BYTES = 0.1, 128 << 20
_SUFFIX = ".autobatch"


def cached(recipe: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives. `recipe` must hold everything on which that depends."""
    folder = os.environ.get("AUTOBATCH_CACHE", platformdirs.user_cache_dir("autobatch"))
    if not folder:
        return make()
    path = Path(folder, hashlib.sha256(recipe.encode()).hexdigest() + _SUFFIX)
    with contextlib.suppress(OSError):
        if image := _read(path):
            return image
    began, image = time.thread_time(), make()
    if time.thread_time() - began >= _LEAST_SECONDS:
        with contextlib.suppress(OSError):
            _write(path, image)
            _trim(path.parent)
    return image


def _seal(path: Path, image: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + image).digest()


def _read(path: Path) -> bytes | None:
    """Only a file that no other user could have written is trusted."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            return None
        seal, image = file.read(hashlib.sha256().digest_size), file.read()
    return image if seal == _seal(path, image) else None


def _write(path: Path, image: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(suffix=_SUFFIX, dir=path.parent, delete=False) as file:
        file.write(_seal(path, image) + image)
    os.replace(file.name, path)


def _trim(folder: Path) -> None:
    """Keep the newest files that fit."""
    room, found = _MOST_BYTES, {x: x.stat() for x in folder.glob(f"*{_SUFFIX}")}
    for path in sorted(found, key=lambda x: -found[x].st_mtime_ns):
        if (room := room - found[path].st_size) < 0:
            path.unlink(missing_ok=True)
