"""Saved audits: versioned JSON, with a checksum."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import stat
import tempfile
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from cf_fairness_adapters.errors import InputError, plain
from cf_fairness_plugin._audit.record import FORMAT_VERSION, AuditInfo, Record
from cf_fairness_plugin._audit.saved.frames import read_frame, write_frame
from cf_fairness_plugin._audit.saved.migration import migrated

FORMAT = "cf-fairness-audit"

_TABLES = [field.name for field in fields(Record) if field.name != "info"]
_COUNTS = {field.name for field in fields(AuditInfo) if field.type in ("int", "int | None")}
_UNREADABLE = AttributeError, LookupError, TypeError, ValueError, NotImplementedError
_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


class ReadOnlyError(InputError, PermissionError):
    """A path that the user gave is a file that may not be written."""


def save(record: Record, path: str | os.PathLike[str]) -> None:
    """Write a record, once it is known to read back."""
    tables = {name: write_frame(getattr(record, name)) for name in _TABLES}
    audit = {"info": {k: plain(v) for k, v in asdict(record.info).items()}, "tables": tables}
    try:
        content = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "sha256": _checksum(audit),
            "audit": audit,
        }
        text = json.dumps(content, allow_nan=False, separators=(",", ":"))
        _record(json.loads(text)["audit"], FORMAT_VERSION)
    except _UNREADABLE as error:
        raise InputError(
            f"The audit holds a type that cannot be saved and read back ({error}), so nothing was "
            "written. Turn the table's index or that column into text before the audit."
        ) from error
    write_atomically(path, text + "\n")


def load(path: str | os.PathLike[str]) -> Record:
    """Read a record, or say what is wrong with the file."""
    _check_path(path)
    name = f"path={os.fspath(path)!r}"
    again = "Restore the file, or run the audit and save it again."
    try:
        content = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is damaged: it is not valid JSON ({error}). {again}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{name} is not a saved audit. Give a file written by Audit.save.")
    if isinstance(version := content.get("version"), int) and version > FORMAT_VERSION:
        raise InputError(
            f"{name} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade cf-fairness-plugin."
        )
    audit: Any = content.get("audit")
    if version not in range(1, FORMAT_VERSION + 1) or content.get("sha256") != _checksum(audit):
        raise InputError(f"{name} is damaged: it has changed since it was saved. {again}")
    try:
        return _record(audit, version)
    except _UNREADABLE as error:
        raise InputError(f"{name} is damaged: {error!r}. {again}") from error


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    """Replace the file in one step, so that a failure leaves the old one whole."""
    _check_path(path)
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


def _check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path={path!r} cannot be used. Give the name of a file.")


def _record(audit: Any, version: Any) -> Record:
    info: dict[str, Any] = dict(audit["info"])
    # A tool that reformats JSON may write 1 as 1.0.
    info.update({name: int(info[name]) for name in _COUNTS if info.get(name) is not None})
    tables = {name: read_frame(table) for name, table in audit["tables"].items()}
    if version < FORMAT_VERSION:
        return migrated(info, tables, version)
    return Record(info=AuditInfo(**info), **tables)


def _checksum(audit: Any) -> str:
    """A digest of the content alone. A tool that reformats JSON may also write 1.0 as 1."""
    canonical = json.loads(json.dumps(audit), parse_int=float)
    return hashlib.sha256(json.dumps(canonical, sort_keys=True).encode()).hexdigest()
