"""Fill in templates, and draw plots for them."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from cf_fairness_plugin._core.words import counted, listed, whole

if TYPE_CHECKING:
    import jinja2


def svg(plot: Callable[..., Any], height: float) -> str:
    """A plot as a data address. Its text stays text, so the browser's fonts draw any script.

    It is drawn in Matplotlib's default style, whatever the user's theme.
    """
    from matplotlib import style
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import TightLayoutEngine

    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "audit"}
    with style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, picture = Figure((8.6, height), dpi=72), io.BytesIO()
        canvas: Any = FigureCanvasSVG(figure)
        plot(ax=figure.subplots())
        # This measures the text once. `savefig` with a layout measures it twice and draws twice.
        TightLayoutEngine().execute(figure)
        canvas.print_svg(picture, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()


def render(template: str, **values: Any) -> str:
    """A template filled in, with every value escaped."""
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> jinja2.Environment:
    """One environment is kept, since it compiles each template only once."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cf_fairness_plugin._audit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(counted=counted, listed=listed, whole=whole)
    return environment
