"""Tables to try the plugin on: a synthetic one that is built in, and published ones."""

from cf_fairness_plugin.datasets._dataset import Dataset
from cf_fairness_plugin.datasets._lending import make_lending
from cf_fairness_plugin.datasets._published import load

__all__ = ["Dataset", "load", "make_lending"]
