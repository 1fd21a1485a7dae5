"""Small real data sets, and a simulator for each family."""

from skssm.datasets._bundled import load_camera, load_macrodata, load_produc
from skssm.datasets._simulated import make_frontier, make_patches, make_switching

__all__ = [
    "load_camera",
    "load_macrodata",
    "load_produc",
    "make_frontier",
    "make_patches",
    "make_switching",
]
