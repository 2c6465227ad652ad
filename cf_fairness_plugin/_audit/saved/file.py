"""Saved audits: versioned JSON, with a checksum."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from cf_fairness_adapters.errors import InputError, plain
from cf_fairness_plugin._audit.record import FORMAT_VERSION, AuditInfo, Record
from cf_fairness_plugin._audit.saved.frames import read_frame, write_frame
from cf_fairness_plugin._audit.saved.migration import migrated
from cf_fairness_plugin._core.files import check_path, write_atomically

FORMAT = "cf-fairness-audit"

_TABLES = [field.name for field in fields(Record) if field.name != "info"]
_COUNTS = {field.name for field in fields(AuditInfo) if field.type in ("int", "int | None")}
_UNREADABLE = AttributeError, LookupError, TypeError, ValueError, NotImplementedError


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
    check_path(path)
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
