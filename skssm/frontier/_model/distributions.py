"""The laws of inefficiency. A new one is a class here, listed in `DISTRIBUTIONS`.

A residual is ``m = v - u``, where the noise v is N(0, s^2) and u has scale
``sigma_u``. Each distribution gives the density of m in the form of `Density`.
Derivatives, panels, time decay, determinants, efficiencies and the searches all
follow from that formula.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from skssm.frontier._model.cut_normal import (
    CUT_NORMAL,
    LOG_ROOT_TWO_PI,
    SizeBiasedCutNormal,
)
from skssm.frontier._model.density import Density
from skssm.frontier._model.jet import ZERO, Jet, log_hypot
from skssm.frontier._model.kernel import cumulants
from skssm.frontier._model.sample import PANELS

_RAYLEIGH_MEAN = np.sqrt(np.pi / 2)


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


class Normal(Distribution):
    has_scale = one_sided = False
    shapes = (Shape(0.0, 0.0, 0.0, 0.0),)

    def density(self, log_noise: Jet, log_scale: Jet, mu: Jet) -> Density:
        return _centered_normal(log_noise)


class RandomEffects(Distribution):
    one_sided = False
    shapes = (Shape(0.0, 0.0, 1.0, 0.0),)

    def density(self, log_noise: Jet, log_scale: Jet, mu: Jet) -> Density:
        return _centered_normal(log_hypot(log_noise, log_scale))


class Exponential(Distribution):
    panels = PANELS
    shapes = (Shape(0.0, 1.0, 1.0, 2.0),)

    def density(self, log_noise: Jet, log_scale: Jet, mu: Jet) -> Density:
        log_ratio = log_noise - log_scale
        return Density(
            constant=log_ratio.exp(2, factor=0.5) - log_scale,
            linear=log_scale.exp(-1),
            quadratic=ZERO,
            slope=log_noise.exp(-1, factor=-1),
            offset=log_ratio.exp(factor=-1),
        )


def _cut_normal_shape(mu: float) -> Shape:
    _, mean, variance = map(float, cumulants(mu))
    return Shape(mu, mean, variance, (mean - mu) * (mean**2 - variance))


class HalfNormal(Distribution):
    panels = PANELS
    shapes = (_cut_normal_shape(0.0),)

    def density(self, log_noise: Jet, log_scale: Jet, mu: Jet) -> Density:
        log_total, shared = _with_slope(log_noise, log_scale)
        return shared._replace(constant=-log_total + (np.log(2) - LOG_ROOT_TWO_PI))


class Rayleigh(Distribution):
    """Its density is the half-normal's times u, and its mode is sigma_u."""

    law = SizeBiasedCutNormal()
    shapes = (Shape(0.0, _RAYLEIGH_MEAN, 2 - np.pi / 2, _RAYLEIGH_MEAN * (np.pi - 3)),)

    def density(self, log_noise: Jet, log_scale: Jet, mu: Jet) -> Density:
        log_total, shared = _with_slope(log_noise, log_scale)
        return shared._replace(constant=log_noise - log_total * 2.0, law=self.law)


class TruncatedNormal(Distribution):
    has_location = True
    panels = "persistent", "true_random", "true_fixed"
    shapes = tuple(map(_cut_normal_shape, (0.0, -3.0, 1.5)))

    def density(self, log_noise: Jet, log_scale: Jet, mu: Jet) -> Density:
        log_total, shared = _with_slope(log_noise, log_scale)
        offset = mu * (log_scale - log_noise + log_total).exp(-1)
        # -mu^2 / (2 total^2) and -log cdf(mu / sigma_u) are each huge on the way to
        # the exponential limit. Regrouped like this, no term is.
        cut = mu * log_scale.exp(-1)
        log_mills = cut.through(*cumulants(cut.value))
        constant = offset * offset * 0.5 - (log_mills + log_total)
        linear = mu * (shared.quadratic * 2.0)
        return shared._replace(constant=constant, linear=linear, offset=offset)

    def mean(self, log_scale: Jet, mu: Jet) -> Jet:
        cut = mu * log_scale.exp(-1)
        _, mean, variance = cumulants(cut.value)
        third = (mean - cut.value) * (mean**2 - variance)
        return log_scale.exp() * cut.through(mean, variance, third)


def _centered_normal(log_sd: Jet) -> Density:
    return Density(-log_sd - LOG_ROOT_TWO_PI, ZERO, log_sd.exp(-2, factor=-0.5))


def _with_slope(log_noise: Jet, log_scale: Jet) -> tuple[Jet, Density]:
    """Return log sqrt(s^2 + sigma_u^2), and what the laws made of a normal share."""
    log_total = log_hypot(log_noise, log_scale)
    slope = (log_noise - log_scale + log_total).exp(-1, factor=-1)
    return log_total, Density(ZERO, ZERO, log_total.exp(-2, factor=-0.5), slope)


DISTRIBUTIONS: dict[str, Distribution] = {
    "half_normal": HalfNormal(),
    "exponential": Exponential(),
    "truncated_normal": TruncatedNormal(),
    "rayleigh": Rayleigh(),
    "random_effects": RandomEffects(),
    "normal": Normal(),
}
