"""The laws under which u, given the residual, is a normal or a truncated normal."""

import numpy as np

from skssm.frontier._model import truncated_normal
from skssm.frontier._model.density import ZERO, Density
from skssm.frontier._model.distributions.base import Distribution, Shape, log_hypot
from skssm.frontier._model.jet import Jet
from skssm.frontier._model.sample import PANELS
from skssm.frontier._model.truncated_normal import LOG_ROOT_TWO_PI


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
    _, (mean,), (variance,) = truncated_normal.cumulants(np.array([mu]))
    return Shape(mu, mean, variance, (mean - mu) * (mean**2 - variance))


class HalfNormal(Distribution):
    panels = PANELS
    shapes = (_cut_normal_shape(0.0),)

    def density(self, log_noise: Jet, log_scale: Jet, mu: Jet) -> Density:
        log_total = log_hypot(log_noise, log_scale)
        uncut = _centered_normal(log_total)
        return uncut._replace(
            constant=uncut.constant + np.log(2),
            slope=(log_noise - log_scale + log_total).exp(-1, factor=-1),
        )


class TruncatedNormal(Distribution):
    has_location = True
    panels = "persistent", "true_random", "true_fixed"
    shapes = tuple(map(_cut_normal_shape, (0.0, -3.0, 1.5)))

    def density(self, log_noise: Jet, log_scale: Jet, mu: Jet) -> Density:
        log_total = log_hypot(log_noise, log_scale)
        uncut = _centered_normal(log_total)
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


def _centered_normal(log_sd: Jet) -> Density:
    return Density(-log_sd - LOG_ROOT_TWO_PI, ZERO, log_sd.exp(-2, factor=-0.5))
