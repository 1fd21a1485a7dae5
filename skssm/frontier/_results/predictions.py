"""What weighted models say about rows. A single model is a mixture of one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, logsumexp

from skssm.frontier._model import truncated_normal
from skssm.frontier._model.distributions import DISTRIBUTIONS, Density, Distribution
from skssm.frontier._model.jet import Jet
from skssm.frontier._model.layout import Parameters
from skssm.frontier._model.likelihood import ROW_LOG_RATIOS, panel_constant
from skssm.frontier._model.sample import Rows, Runs

# Models are taken in chunks of about this many (model, row) pairs.
_CHUNK = 2**17
# Keeps periods far from the sample from overflowing.
_MAX_LOG_EXPOSURE = 50.0


class _Law(NamedTuple):
    """Each row's u before y is seen, in units of `unit`: (models, rows or 1) each."""

    unit: NDArray
    log_noise: NDArray
    log_scale: Jet
    mu: Jet
    exposure: NDArray


class _Posterior(NamedTuple):
    """Given y, a row's u is ``scale`` times N(z, 1) cut at zero: (models, rows)."""

    z: NDArray
    scale: NDArray


class _Residuals:
    """The rows' residuals, reduced to what the firms' densities depend on."""

    def __init__(self, rows: Rows, y: NDArray, sign: float) -> None:
        self.rows, self.y, self.sign = rows, y, sign
        self.codes = rows.firms
        self.order = np.argsort(self.codes, kind="stable")
        self.firms = Runs(np.bincount(self.codes))

    def by_firm(self, values: NDArray) -> NDArray:
        return self.firms.sum(values[:, self.order])

    def reduce(
        self, models: Parameters, law: _Law, distribution: Distribution
    ) -> tuple[NDArray, NDArray, NDArray, Density]:
        """Return the residuals, and each firm's mean, weight and density."""
        frontier = models.coef[:, :1] + models.coef[:, 1:] @ self.rows.terms.T
        residuals = (self.y - frontier) * (self.sign / law.unit)
        if self.rows.ages is not None:
            weight = self.by_firm(law.exposure**2)
        else:
            weight = np.ones(1) if self.firms.are_single else self.firms.sizes
        mean = self.by_firm(law.exposure * residuals) / weight
        log_noise = Jet(law.log_noise - np.log(weight) / 2)
        density = distribution.density(log_noise, law.log_scale, law.mu)
        return residuals, mean, weight, density


@dataclass(frozen=True)
class Mixture:
    """Models of one kind, with weights that sum to one."""

    weights: NDArray
    models: Parameters
    distribution: Distribution
    sign: float  # 1 for a production frontier, -1 for a cost frontier

    def mean_inefficiency(self, rows: Rows) -> NDArray:
        """Return E[u] for each row, before y is seen."""
        total = np.zeros(len(rows.terms))
        for weights, _, law in self._chunks(rows, self._has_u):
            mean = self.distribution.mean(law.log_scale, law.mu).value
            total += weights @ (law.unit * law.exposure * mean)
        return total

    def marginal_effects(self, rows: Rows) -> NDArray:
        """Return the derivative of E[u] in each determinant: (rows, determinants)."""
        total = np.zeros(rows.determinants.shape)
        for weights, models, law in self._chunks(rows, self._has_u, derivative=True):
            slope = self.distribution.mean(law.log_scale, law.mu).first["index"]
            slopes = models.determinant_coef[:, 1:]
            total += (law.unit * slope).T @ (weights[:, None] * slopes)
        return total

    def log_likelihoods(self, rows: Rows, y: NDArray) -> NDArray:
        """Return each row's equal share of the log density of its firm's y."""
        data = _Residuals(rows, y, self.sign)
        sizes = data.firms.sizes
        total = np.full(len(sizes), -np.inf)
        kinds = (
            (self._has_u, self.distribution),
            (~self._has_u, DISTRIBUTIONS["normal"]),
        )
        for chosen, distribution in kinds:
            for weights, models, law in self._chunks(rows, chosen):
                values = _log_densities(data, models, law, distribution)
                total = np.logaddexp(total, logsumexp(values, 0, weights[:, None]))
        return (total / sizes)[data.codes]

    def efficiency(self, rows: Rows, y: NDArray, method: str) -> NDArray:
        """Return E[exp(-u) | y], or exp(-E[u | y]) for "jlms", model by model."""

        def of(u: _Posterior) -> NDArray:
            if method == "jlms":
                return np.exp(-u.scale * truncated_normal.cumulants(u.z)[1])
            return np.exp(truncated_normal.log_laplace(u.z, u.scale))

        efficient = self.weights[~self._has_u].sum()
        return _as_efficiency(efficient + self._average(rows, y, of, ()))

    def efficiency_interval(self, rows: Rows, y: NDArray, level: float) -> NDArray:
        """Return equal-tailed intervals of exp(-u) given y: (rows, 2)."""
        tails = np.array([[1 - level], [1 + level]]) / 2
        return _as_efficiency(np.exp(-self._upper_quantiles(rows, y, tails))).T

    def _upper_quantiles(self, rows: Rows, y: NDArray, tails: NDArray) -> NDArray:
        """Solve P(u > x | y) = tail by Newton's method within a shrinking bracket."""

        def guesses(u: _Posterior) -> NDArray:
            quantiles = [truncated_normal.upper_quantile(u.z, tail) for tail in tails]
            return u.scale * [*quantiles, truncated_normal.cumulants(u.z)[1]]

        def survival_and_density(u: _Posterior) -> NDArray:
            gap, log_mass = u.z - x[:, None] / u.scale, log_ndtr(u.z)
            log_density = -gap * gap / 2 - (log_mass + truncated_normal.LOG_ROOT_TWO_PI)
            return np.array(
                [np.exp(log_ndtr(gap) - log_mass), np.exp(log_density) / u.scale]
            )

        x, mean = np.split(self._average(rows, y, guesses, (3,)), [2])
        if len(self.weights) == 1:
            return x
        # Markov's inequality bounds the root; least-squares models put weight on 0.
        positive = self.weights[self._has_u].sum() > tails
        low, high, x = np.zeros_like(x), mean / tails * positive, x * positive
        for _ in range(100):
            survival, density = self._average(rows, y, survival_and_density, (2, 2))
            low, high = np.where(survival > tails, (x, high), (low, x))
            with np.errstate(all="ignore"):
                newton = x + np.log(survival / tails) * survival / density
            inside = (low <= newton) & (newton <= high)
            before, x = x, np.where(inside, newton, (low + high) / 2)
            if np.all(np.abs(x - before) <= np.where(inside, 1e-5, 1e-10) * mean):
                break
        return x

    def _average(
        self,
        rows: Rows,
        y: NDArray,
        statistic: Callable[[_Posterior], NDArray],
        shape: tuple[int, ...],
    ) -> NDArray:
        """Weigh a statistic, (*shape, models, rows), over the models that have a u."""
        data = _Residuals(rows, y, self.sign)
        total = np.zeros((*shape, len(y)))
        for weights, models, law in self._chunks(rows, self._has_u):
            _, mean, weight, density = data.reduce(models, law, self.distribution)
            assert density.slope is not None
            z = density.slope.value * mean + density.offset.value
            scale = -density.slope.value * np.exp(2 * law.log_noise) / weight * law.unit
            scale = np.broadcast_to(scale, z.shape)[:, data.codes] * law.exposure
            total += weights @ statistic(_Posterior(z[:, data.codes], scale))
        return total

    @property
    def _has_u(self) -> NDArray:
        return self.models.error("sigma_u")[:, 0] > 0

    def _chunks(
        self, rows: Rows, chosen: NDArray, derivative: bool = False
    ) -> Iterator[tuple[NDArray, Parameters, _Law]]:
        positions = np.flatnonzero(chosen)
        size = max(1, _CHUNK // len(rows.terms))
        for start in range(0, len(positions), size):
            chunk = positions[start : start + size]
            models = self.models.take(chunk)
            yield self.weights[chunk], models, self._law(models, rows, derivative)

    def _law(self, models: Parameters, rows: Rows, derivative: bool) -> _Law:
        """Apply determinants and decay. The derivative is in the determinants' sum."""
        sigma_v, sigma_u = models.error("sigma_v"), models.error("sigma_u")
        unit = np.hypot(sigma_v, sigma_u)
        log_scale = Jet(np.log(np.where(sigma_u > 0, sigma_u / unit, 1.0)))
        mu = Jet(models.error("mu") / unit)
        if rows.determinants.size:
            coef = models.determinant_coef
            value = coef[:, :1] + coef[:, 1:] @ rows.determinants.T
            index = Jet.variable(value, "index") if derivative else Jet(value)
            if self.distribution.has_location:
                mu = index * (1 / unit)
            else:
                log_ratio = (index * 0.5 - np.log(sigma_v)).clip(*ROW_LOG_RATIOS)
                log_scale = log_ratio + np.log(sigma_v / unit)
        ages = np.zeros(1) if rows.ages is None else rows.ages
        limit = _MAX_LOG_EXPOSURE
        exposure = np.exp(np.clip(models.error("eta") * ages, -limit, limit))
        return _Law(unit, np.log(sigma_v / unit), log_scale, mu, exposure)


def _log_densities(
    data: _Residuals, models: Parameters, law: _Law, distribution: Distribution
) -> NDArray:
    """Return the log density of each firm's y: (models, firms)."""
    residuals, mean, weight, density = data.reduce(models, law, distribution)
    constant, linear, quadratic, slope, offset = density
    sizes = data.firms.sizes
    constant += panel_constant(sizes, Jet(law.log_noise), np.log(weight))
    values = constant.value + (linear.value + quadratic.value * mean) * mean
    if slope is not None:
        values += log_ndtr(slope.value * mean + offset.value)
    squares = data.by_firm((residuals - law.exposure * mean[:, data.codes]) ** 2)
    return values - squares * np.exp(-2 * law.log_noise) / 2 - sizes * np.log(law.unit)


def _as_efficiency(values: NDArray) -> NDArray:
    """Keep rounding and underflow from leaving (0, 1]."""
    return np.clip(values, np.finfo(float).tiny, 1.0)
