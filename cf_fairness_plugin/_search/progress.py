"""The progress bar of long work."""

from __future__ import annotations

from typing import Any

from tqdm import tqdm

DELAY = 2


def progress_bar(task: str, total: int, unit: str, shown: bool) -> Any:
    """A bar that appears after `DELAY` seconds, and redraws on `update(0)` too."""
    return tqdm(
        desc=task,
        total=total,
        unit=f" {unit}",
        disable=not shown,
        delay=DELAY,
        leave=False,
        miniters=0,
    )
