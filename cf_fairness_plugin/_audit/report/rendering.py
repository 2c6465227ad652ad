"""Fill in templates, and draw plots for them."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any


def svg(plot: Callable[..., Any], height: float) -> str:
    """A plot as a data address. Its text stays text, so the browser's fonts draw any script.

    It is drawn in Matplotlib's default style, whatever the user's theme.
    """
    from matplotlib import style
    from matplotlib.figure import Figure

    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "audit"}
    with style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, picture = Figure((8.6, height), layout="constrained"), io.BytesIO()
        plot(ax=figure.subplots())
        figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()


def render(template: str, **values: Any) -> str:
    """A template filled in, with every value escaped."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cf_fairness_plugin._audit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(**values)
