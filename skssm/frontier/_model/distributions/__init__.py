"""The laws of inefficiency. A new one is a file like rayleigh.py, listed here."""

from skssm.frontier._model.distributions import rayleigh, standard
from skssm.frontier._model.distributions.base import Distribution, Shape

__all__ = ["DISTRIBUTIONS", "Distribution", "Shape"]

DISTRIBUTIONS: dict[str, Distribution] = {
    "half_normal": standard.HalfNormal(),
    "exponential": standard.Exponential(),
    "truncated_normal": standard.TruncatedNormal(),
    "rayleigh": rayleigh.Rayleigh(),
    "random_effects": standard.RandomEffects(),
    "normal": standard.Normal(),
}
