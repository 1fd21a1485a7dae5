"""Distributions of inefficiency. To add one, subclass and list it in DISTRIBUTIONS.

A firm's mean residual is ``m = v - u``, where the noise v is N(0, s^2) and u has
scale ``sigma_u``. Each distribution states the density of m in the form of `Density`.
Derivatives, panels, time decay, determinants, efficiencies and the searches all
follow from that formula.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from skssm.frontier._model import truncated_normal
from skssm.frontier._model.jet import Jet, compose
from skssm.frontier._model.truncated_normal import LOG_ROOT_TWO_PI

_ZERO = Jet(0.0)


class Density(NamedTuple):
    """``log f(m) = constant + linear m + quadratic m^2 + log cdf(slope m + offset)``.

    Given m, u is then normal, cut at zero, with scale ``-slope s^2`` and location
    ``slope m + offset`` times that scale. Without a slope there is no last term.
    """

    constant: Jet
    linear: Jet
    quadratic: Jet
    slope: Jet | None = None
    offset: Jet = _ZERO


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
        return _centred_normal(log_noise)


class RandomEffects(Distribution):
    one_sided = False
    shapes = (Shape(0.0, 0.0, 1.0, 0.0),)

    def density(self, log_noise: Jet, log_scale: Jet, mu: Jet) -> Density:
        return _centred_normal(_log_hypot(log_noise, log_scale))


class Exponential(Distribution):
    shapes = (Shape(0.0, 1.0, 1.0, 2.0),)

    def density(self, log_noise: Jet, log_scale: Jet, mu: Jet) -> Density:
        log_ratio = log_noise - log_scale
        return Density(
            constant=log_ratio.exp(2, factor=0.5) - log_scale,
            linear=log_scale.exp(-1),
            quadratic=_ZERO,
            slope=log_noise.exp(-1, factor=-1),
            offset=log_ratio.exp(factor=-1),
        )


def _cut_normal_shape(mu: float) -> Shape:
    _, (mean,), (variance,) = truncated_normal.cumulants(np.array([mu]))
    return Shape(mu, mean, variance, (mean - mu) * (mean**2 - variance))


class HalfNormal(Distribution):
    shapes = (_cut_normal_shape(0.0),)

    def density(self, log_noise: Jet, log_scale: Jet, mu: Jet) -> Density:
        log_total = _log_hypot(log_noise, log_scale)
        uncut = _centred_normal(log_total)
        return uncut._replace(
            constant=uncut.constant + np.log(2),
            slope=(log_noise - log_scale + log_total).exp(-1, factor=-1),
        )


class TruncatedNormal(Distribution):
    has_location = True
    shapes = tuple(map(_cut_normal_shape, (0.0, -3.0, 1.5)))

    def density(self, log_noise: Jet, log_scale: Jet, mu: Jet) -> Density:
        log_total = _log_hypot(log_noise, log_scale)
        uncut = _centred_normal(log_total)
        offset = mu * (log_scale - log_noise + log_total).exp(-1)
        # -mu^2 / (2 total^2) and -log cdf(mu / sigma_u) are each huge on the way to
        # the exponential limit. Regrouped like this, no term is.
        cut = mu * log_scale.exp(-1)
        log_mills = cut.through(*truncated_normal.cumulants(cut.value))
        return Density(
            constant=offset * offset * 0.5 - (log_mills + log_total),
            linear=mu * (uncut.quadratic * 2.0),
            quadratic=uncut.quadratic,
            slope=(log_noise - log_scale + log_total).exp(-1, factor=-1),
            offset=offset,
        )

    def mean(self, log_scale: Jet, mu: Jet) -> Jet:
        cut = mu * log_scale.exp(-1)
        _, mean, variance = truncated_normal.cumulants(cut.value)
        third = (mean - cut.value) * (mean**2 - variance)
        return log_scale.exp() * cut.through(mean, variance, third)


def _centred_normal(log_sd: Jet) -> Density:
    return Density(-log_sd - LOG_ROOT_TWO_PI, _ZERO, log_sd.exp(-2, factor=-0.5))


def _log_hypot(log_a: Jet, log_b: Jet) -> Jet:
    """Return log sqrt(a^2 + b^2)."""
    a2, b2 = np.exp(2 * log_a.value), np.exp(2 * log_b.value)
    total = a2 + b2
    shares = a2 / total, b2 / total
    bend = 2 * shares[0] * shares[1]
    hessian = {(0, 0): bend, (0, 1): -bend, (1, 1): bend}
    return compose((log_a, log_b), np.log(total) / 2, shares, hessian)


DISTRIBUTIONS: dict[str, Distribution] = {
    "half_normal": HalfNormal(),
    "exponential": Exponential(),
    "truncated_normal": TruncatedNormal(),
    "random_effects": RandomEffects(),
    "normal": Normal(),
}
