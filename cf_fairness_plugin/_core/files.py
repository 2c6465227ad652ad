"""Write a file that the user names, safely."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
from pathlib import Path

from cf_fairness_adapters.errors import InputError

_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


class ReadOnlyError(InputError, PermissionError):
    """A path that the user gave is a file that may not be written."""


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    """Replace the file in one step, so that a failure leaves the old one whole."""
    check_path(path)
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir() or target.is_dir():
        raise InputError(f"path={os.fspath(path)!r} must name a file in a folder that exists.")
    # Replacing needs only the folder's permission, and an administrator passes any test of access.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & _WRITABLE):
        raise ReadOnlyError(
            f"path={os.fspath(path)!r} is a read-only file, so it was not replaced. "
            "Give another name, or make the file writable."
        )
    # A file of its own in a private folder gets the usual permissions, unlike a temporary file.
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".cfp-") as folder:
        draft = Path(folder, "draft")
        with draft.open("w", encoding="utf-8", newline="\n") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path={path!r} cannot be used. Give the name of a file.")
