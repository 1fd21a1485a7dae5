"""What a law of inefficiency must state.

A residual is ``m = v - u``, where the noise v is N(0, s^2) and u has scale
``sigma_u``. Each distribution gives the density of m in the form of `Density`.
Derivatives, panels, time decay, determinants, efficiencies and the searches all
follow from that formula.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from skssm.frontier._model.density import CUT_NORMAL, Density
from skssm.frontier._model.jet import Jet, compose


class Shape(NamedTuple):
    """Cumulants of u at ``sigma_u = 1`` and this ``mu``, from which a fit starts."""

    mu: float
    mean: float
    variance: float
    third: float


class Distribution(ABC):
    """The law of the firm's term u."""

    has_scale = True  # whether there is a u at all
    has_location = False  # whether it has a mu, which determinants then drive
    one_sided = True  # whether u >= 0, so that it is an inefficiency
    law = CUT_NORMAL  # of u given the residual
    panels: tuple[str, ...] = ("persistent",)  # those in which it can serve
    shapes: tuple[Shape, ...] = ()  # the first is always tried

    @abstractmethod
    def density(self, log_noise: Jet, log_scale: Jet, mu: Jet) -> Density:
        """Return the density of m, given log s, log sigma_u and mu."""

    def mean(self, log_scale: Jet, mu: Jet) -> Jet:
        """Return E[u]."""
        return log_scale.exp(factor=self.shapes[0].mean)


def log_hypot(log_a: Jet, log_b: Jet) -> Jet:
    """Return log sqrt(a^2 + b^2)."""
    a2, b2 = np.exp(2 * log_a.value), np.exp(2 * log_b.value)
    total = a2 + b2
    shares = a2 / total, b2 / total
    curvature = 2 * shares[0] * shares[1]
    hessian = {(0, 0): curvature, (0, 1): -curvature, (1, 1): curvature}
    return compose((log_a, log_b), np.log(total) / 2, shares, hessian)
