"""keras-tuner searches over a model's settings. What needs Keras loads on first use."""

from rfzoo.experiments.search.ranges import RANGES, Range
from rfzoo.experiments.search.rows import search_rows
from rfzoo.lazy import on_first_use

_HOMES = {"ZooHyperModel": "hypermodel", "tune": "tuning"}
__all__ = ["RANGES", "Range", "ZooHyperModel", "search_rows", "tune"]
__getattr__ = on_first_use(__name__, _HOMES)
