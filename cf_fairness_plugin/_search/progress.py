"""The progress bar of long work."""

from __future__ import annotations

import sys
from typing import Any

from tqdm import tqdm

DELAY = 2
"""Seconds before a bar appears, so that quick calls show none."""


def progress_bar(task: str, total: int, unit: str, shown: bool) -> Any:
    """A bar for a terminal or a notebook, never a log. It redraws on `update(0)` too."""
    return tqdm(
        desc=task,
        total=total,
        unit=f" {unit}",
        disable=not (shown and _is_watched()),
        delay=DELAY,
        leave=False,
        miniters=0,
        # The rate since the start. A recent rate would count only the time since the last redraw.
        smoothing=0,
    )


def _is_watched() -> bool:
    """Whether standard error is a terminal, or belongs to a notebook."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or bool(getattr(sys.stderr, "isatty", bool)())
