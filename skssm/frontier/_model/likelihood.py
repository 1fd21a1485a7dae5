"""The log-likelihood of a stack of models, with exact derivatives.

Each model is measured from its own least-squares fit, in units of that fit's residual
scale. Its parameters ``theta`` are the changes in the coefficients, and then:

``noise``
    log sigma_v.
``scale``
    log sigma_u; under time decay, in the mean period.
``location``
    mu / (1 + sigma_u^2). The truncated normal has two limits, the exponential and
    a u without spread, and in these terms the ridge toward each is straight.
``decay``
    The decay rate, per standard deviation of the periods.

Determinants add their slopes to ``location`` if there is one, and else to ``scale``.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.distributions import Density, Distribution
from skssm.frontier._model.jet import Jet, compose
from skssm.frontier._model.least_squares import LeastSquares, submatrices, times
from skssm.frontier._model.sample import Runs, Sample, row_blocks
from skssm.frontier._model.truncated_normal import LOG_ROOT_TWO_PI, log_cdf

# Determinants can drive a row's sigma_u / sigma_v anywhere. Below this range the
# exponential density cancels, and the row has no inefficiency to speak of.
ROW_LOG_RATIOS = np.log(1e-4), np.log(1e12)


class Evaluation(NamedTuple):
    value: NDArray  # (models,)
    gradient: NDArray  # (models, parameters)
    hessian: NDArray  # (models, parameters, parameters)


class _FirmTerms(NamedTuple):
    """The firms' log densities, and their derivatives in the mean residual m."""

    total: Jet  # summed by group, with m held fixed
    slope: NDArray  # d/dm, by firm
    curvature: Any  # d2/dm2
    mixed: dict[str, NDArray]  # d2/dm d(variable)


def error_layout(
    sample: Sample, distribution: Distribution, n_terms: int = 0
) -> dict[str, slice]:
    """Return where each variable of the error model lies in theta."""
    widths = {"noise": 1}
    if distribution.has_scale:
        widths["scale"] = 1
    if distribution.has_location:
        widths["location"] = 1
    widths[list(widths)[-1]] += len(sample.determinants)
    if sample.ages is not None:
        widths["decay"] = 1
    layout, start = {}, n_terms
    for name, width in widths.items():
        layout[name] = slice(start, start + width)
        start += width
    return layout


def count_error_parameters(sample: Sample, distribution: Distribution) -> int:
    return max(where.stop for where in error_layout(sample, distribution).values())


def panel_constant(n_rows: Any, log_sigma_v: Jet, log_weight: Any) -> Jet:
    """Return the normalising terms of a firm's deviations from its mean residual."""
    return (log_sigma_v + LOG_ROOT_TWO_PI) * (1.0 - n_rows) - log_weight * 0.5


@dataclass(frozen=True)
class Likelihood:
    """A function of theta, for models with equally many terms."""

    sample: Sample
    distribution: Distribution
    layout: dict[str, slice]
    # Firm means, or the rows themselves under time decay, whose weights vary.
    terms: NDArray
    residuals: NDArray
    # The sum of squares, cross products and Gram matrix of what those means leave.
    within: tuple[NDArray, ...] = ()

    @classmethod
    def around(
        cls, fits: LeastSquares, sample: Sample, distribution: Distribution
    ) -> "Likelihood":
        layout = error_layout(sample, distribution, fits.subsets.shape[1])
        terms, residuals, firms = fits.terms, fits.residuals, sample.firms
        if sample.ages is not None:
            left, gram = residuals, fits.gram * sample.n_rows
        elif firms.are_single:
            return cls(sample, distribution, layout, terms, residuals)
        else:
            left = firms.demean(residuals)
            gram = submatrices(sample.within_gram, fits.subsets)
            terms = sample.firm_terms[fits.subsets]
            residuals = firms.sum(residuals) / firms.sizes
        within = np.vecdot(left, left), times(fits.terms, left), gram
        return cls(sample, distribution, layout, terms, residuals, within)

    @property
    def n_terms(self) -> int:
        return self.terms.shape[1]

    def take(self, models: NDArray) -> "Likelihood":
        return replace(
            self,
            terms=self.terms[models],
            residuals=self.residuals[models],
            within=tuple(part[models] for part in self.within),
        )

    def __call__(self, theta: NDArray) -> Evaluation:
        sample = self.sample
        by_firm = sample.ages is not None or sample.determinants.size
        groups = self._each_firm() if by_firm else sample.cohorts
        firm, terms, drift = self._firm_terms(theta, groups)
        result = self._assemble(theta, firm, terms)
        if drift is not None:
            decay, k = self.layout["decay"].start, self.n_terms
            result.hessian[:, :k, decay] -= times(self.terms, drift)
            result.hessian[:, decay, :k] = result.hessian[:, :k, decay]
        if self.within:
            self._add_within(theta, result)
        return result

    def scores(self, theta: NDArray, fits: LeastSquares) -> NDArray:
        """Return each firm's part of the gradient: (models, parameters, firms)."""
        firms, k = self.sample.firms, self.n_terms
        firm, terms, _ = self._firm_terms(theta, self._each_firm())
        scores = np.empty((*theta.shape, len(firms.sizes)))
        scores[:, :k] = -terms * firm.slope[:, None]
        for name, where in self.layout.items():
            scores[:, where] = self._loaded(name, firm.total.first[name])
        if self.within:
            left = fits.residuals - times(fits.terms.mT, theta[:, :k])
            if self.sample.ages is None:
                left = firms.demean(left)
            pull = left * np.exp(-2 * theta[:, k, None])
            scores[:, :k] += firms.sum(fits.terms * pull[:, None])
            scores[:, k] += firms.sum(left * pull)
        return scores

    def _each_firm(self) -> Runs:
        return Runs(np.ones_like(self.sample.firms.sizes))

    def variables(self, theta: NDArray) -> tuple[Jet, Jet, Jet]:
        """Return log sigma_v, log sigma_u and mu."""
        jets = dict.fromkeys(("noise", "scale", "location"), Jet(0.0))
        for name in jets.keys() & self.layout.keys():
            part = theta[:, self.layout[name]]
            jets[name] = Jet.variable(part[:, :1], name)
            if part.shape[1] > 1:
                jets[name] += part[:, 1:] @ self.sample.determinants
        noise, scale, location = jets.values()
        if self.distribution.has_location:
            location *= scale.exp(2) + 1.0
        elif self.sample.determinants.size:
            scale = noise + (scale - noise).clip(*ROW_LOG_RATIOS)
        return noise, scale, location

    def _firm_terms(
        self, theta: NDArray, groups: Runs
    ) -> tuple[_FirmTerms, NDArray, NDArray | None]:
        """Return the firms' densities, their mean terms, and those means' drift.

        The drift weighs each row's terms to give the part of the Hessian that comes
        from the means changing with the decay rate.
        """
        firms, ages = self.sample.firms, self.sample.ages
        residuals = self.residuals - times(self.terms.mT, theta[:, : self.n_terms])
        if ages is None:
            sizes = firms.sizes[groups.starts]
            density = self._density(theta, sizes, Jet(np.log(sizes)))
            return _sum_densities(density, residuals, groups), self.terms, None

        rate = Jet.variable(theta[:, self.layout["decay"]], "decay")
        exposure = (rate * ages).exp()
        log_weight = (rate * ages).exp(2).linear(firms.sum).log()
        share = exposure * log_weight.exp(-1).linear(firms.repeat)
        mean = (share * residuals).linear(firms.sum)
        density = self._density(theta, firms.sizes, log_weight)
        firm = _follow_mean(_sum_densities(density, mean.value, groups), mean)
        terms = firms.sum(self.terms * share.value[:, None])
        return firm, terms, firms.repeat(firm.slope) * share.first["decay"]

    def _density(self, theta: NDArray, sizes: NDArray, log_weight: Jet) -> Density:
        """Return the density of a firm, less the part that `_add_within` supplies."""
        log_sigma_v, log_scale, mu = self.variables(theta)
        if not self.within:
            return self.distribution.density(log_sigma_v, log_scale, mu)
        log_noise = log_sigma_v - log_weight * 0.5
        density = self.distribution.density(log_noise, log_scale, mu)
        constant = density.constant + panel_constant(sizes, log_sigma_v, log_weight)
        quadratic = density.quadratic
        if self.sample.ages is not None:  # `within` then holds the means' squares too
            quadratic += log_noise.exp(-2, factor=0.5)
        return density._replace(constant=constant, quadratic=quadratic)

    def _loaded(self, name: str, derivative: NDArray) -> NDArray:
        """Turn a derivative in a variable into those in its parameters, on axis 1."""
        derivative = derivative[:, None]
        if not self._is_driven(name):
            return derivative
        slopes = derivative * self.sample.determinants
        return np.concatenate([derivative, slopes], axis=1)

    def _summed(self, name: str, derivative: NDArray) -> NDArray:
        """Sum such a derivative over its last axis, which becomes the parameters."""
        total = derivative.sum(axis=-1, keepdims=True)
        if not self._is_driven(name):
            return total
        return np.concatenate([total, derivative @ self.sample.determinants.T], axis=-1)

    def _is_driven(self, name: str) -> bool:
        return self.layout[name].stop - self.layout[name].start > 1

    def _assemble(self, theta: NDArray, firm: _FirmTerms, terms: NDArray) -> Evaluation:
        k = self.n_terms
        gradient = np.empty_like(theta)
        hessian = np.zeros((*theta.shape, theta.shape[1]))
        gradient[:, :k] = -times(terms, firm.slope)
        hessian[:, :k, :k] = sum(
            (terms[..., block] * firm.curvature[:, None, block]) @ terms[..., block].mT
            for block in row_blocks(terms.shape[-1])
        )
        for name, where in self.layout.items():
            gradient[:, where] = self._summed(name, firm.total.first[name])
            hessian[:, where, :k] = -(self._loaded(name, firm.mixed[name]) @ terms.mT)
        hessian[:, :k, k:] = hessian[:, k:, :k].mT
        for (row, column), part in firm.total.second.items():
            block = self._summed(column, self._loaded(row, part))
            hessian[:, self.layout[row], self.layout[column]] = block
            hessian[:, self.layout[column], self.layout[row]] = block.mT
        return Evaluation(firm.total.value.sum(-1), gradient, hessian)

    def _add_within(self, theta: NDArray, result: Evaluation) -> None:
        """Add ``-squares / (2 sigma_v^2)`` for the rows' deviations within firms."""
        value, gradient, hessian = result
        squares, cross, gram = self.within
        k = self.n_terms
        precision = np.exp(-2 * theta[:, k])
        pull = cross - times(gram, theta[:, :k])
        squares = (squares - np.vecdot(theta[:, :k], cross + pull)) * precision
        pull *= precision[:, None]
        value -= squares / 2
        gradient[:, :k] += pull
        gradient[:, k] += squares
        hessian[:, :k, :k] -= gram * precision[:, None, None]
        hessian[:, :k, k] -= 2 * pull
        hessian[:, k, :k] -= 2 * pull
        hessian[:, k, k] -= 2 * squares


def _sum_densities(density: Density, m: NDArray, groups: Runs) -> _FirmTerms:
    """Evaluate a density whose coefficients are equal within groups of firms.

    Its derivatives in the error parameters then need only a few sums per group.
    """
    constant, linear, quadratic, slope, offset = density
    by_firm, add = groups.repeat, groups.sum
    total = constant * groups.sizes + linear * add(m) + quadratic * add(m * m)
    curvature = 2 * by_firm(quadratic.value)
    gradient = curvature * m + by_firm(linear.value)
    # d2/dm d(variable) sums each coefficient's derivative, times a factor and a basis.
    parts: list[tuple[Jet, Any, Any]] = [(quadratic, 2.0, m), (linear, 1.0, 1.0)]
    if slope is not None:
        a = by_firm(slope.value)
        value, ratio, bend = log_cdf(a * m + by_firm(offset.value))
        bend_m = bend * m
        total += compose(
            (slope, offset),
            add(value),
            (add(ratio * m), add(ratio)),
            {(0, 0): -add(bend_m * m), (0, 1): -add(bend_m), (1, 1): -add(bend)},
        )
        gradient += a * ratio
        curvature = curvature - a * a * bend
        parts += [(slope, 1.0, ratio - a * bend_m), (offset, -slope.value, bend)]
    mixed = {name: np.zeros_like(m) for name in total.first}
    for coefficient, factor, basis in parts:
        for name, derivative in coefficient.first.items():
            mixed[name] += by_firm(derivative * factor) * basis
    return _FirmTerms(total, gradient, curvature, mixed)


def _follow_mean(firm: _FirmTerms, mean: Jet) -> _FirmTerms:
    """Add what the decay rate does to the densities by moving the firms' means."""
    movement = compose((mean,), 0.0, (firm.slope,), {(0, 0): firm.curvature})
    interaction = Jet(0.0, firm.mixed) * Jet(0.0, mean.first)
    mixed = firm.mixed["decay"] + firm.curvature * mean.first["decay"]
    return firm._replace(
        total=firm.total + movement + interaction, mixed=firm.mixed | {"decay": mixed}
    )
