"""Turn the rules that link features into functions of encoded rows."""

from __future__ import annotations

from collections.abc import Mapping

from cf_fairness_plugin._core.arrays import FloatArray
from cf_fairness_plugin._core.space import FeatureSpace
from cf_fairness_plugin._inputs.codec import Codec
from cf_fairness_plugin._inputs.rules import Rules


def with_joint_rules(
    space: FeatureSpace, codec: Codec, rules: Rules, tables: Mapping[str, FloatArray]
) -> FeatureSpace:
    return space
