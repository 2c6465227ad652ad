"""The plot of SHAP context."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._audit.shap_tables import draw_score_gaps
from cf_fairness_plugin._core import plotting as style
from cf_fairness_plugin._core.checks import check_whole
from cf_fairness_plugin._shap.result import ShapContext

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def score_gap(context: ShapContext, *, features: int = 12, ax: Axes | None = None) -> Axes:
    """The features that carry the score gap between groups, with their share of the burden.

    Parameters
    ----------
    context
        What `shap_context` returned.
    features
        How many to show.
    ax
        The axes to draw on, or new ones.
    """
    style.check_result("context", context, ShapContext, "cfp.shap_context(audit)")
    check_whole("features", features, 1)
    if context.score_gaps.empty:
        raise InputError("context has no gap. Give shap_context a result with two groups.")
    return draw_score_gaps(context, features, ax=ax)
