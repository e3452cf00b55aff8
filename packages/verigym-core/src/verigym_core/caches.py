"""Where parsers keep the tables that take long to work out."""

import hashlib
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def cache_file(key: str) -> Path | None:
    """Where the tables that `key` decides are or can be kept: beside the code, or by the user.

    The key holds all that they depend on, such as a grammar and the version of its library.
    """
    digest = hashlib.sha256(key.encode()).hexdigest()[:16]
    name = f"grammar-{digest}.{sys.implementation.cache_tag}.tables"
    for folder in _cache_folders():
        with suppress(OSError):
            folder.mkdir(mode=0o755, parents=True, exist_ok=True)
            # The tables are a pickle, so nobody else may be able to put them there.
            shared = os.name == "posix" and folder.stat().st_mode & stat.S_IWOTH
            if not shared and ((folder / name).is_file() or os.access(folder, os.W_OK)):
                return folder / name
    return None


def _cache_folders() -> Iterator[Path]:
    yield Path(__file__).with_name("__pycache__")
    with suppress(RuntimeError, OSError):  # There may be no home folder.
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "verigym"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.name != "posix" or folder.stat().st_uid == os.getuid():
            yield folder
