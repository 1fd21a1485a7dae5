"""Panels in which each row has its own u, and a firm's rows share an effect c.

A firm's density is the integral of ``g(c) prod_t f(e_t - c)``, where f is the density
of a single row. Under true random effects g is normal. With four components, c is a
normal effect less half-normal persistent inefficiency. Under true fixed effects g is
the constant T, which gives the density of the deviations from the firm's mean.

So g has the form of a `Density` too, and the kernel treats it as one more row.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import roots_sh_legendre

from skssm.frontier._model import quadrature_loops
from skssm.frontier._model.density import ZERO, Density, DensityStatistics
from skssm.frontier._model.design_matrices import DesignMatrices
from skssm.frontier._model.distributions import DISTRIBUTIONS, Distribution
from skssm.frontier._model.firms import FirmPosterior, FirmTerms, Inefficiency, given
from skssm.frontier._model.jet import Jet
from skssm.frontier._model.layout import Variables
from skssm.frontier._model.sample import Runs

# Gauss-Legendre nodes on each piece of the range. With 16, a log-likelihood can be off
# by 1e-5; with these, by 1e-7.
NODES = 24
# Interpolating between fewer nodes than this widens a posterior by over 0.1%.
_MAX_NODES = 128


@cache
def _rule(n_nodes: int) -> tuple[NDArray, NDArray]:
    return roots_sh_legendre(n_nodes)


class FirmEffects(NamedTuple):
    """The firm density of true random or fixed effects, or of four components."""

    distribution: Distribution
    panel: str
    firms: Runs
    n_nodes: int = NODES

    def log_densities(self, residuals: NDArray, variables: Variables) -> NDArray:
        densities = self._densities(variables)
        values, _, _ = self._integrate(residuals, densities, self.n_nodes)
        return values + self._constants(densities)

    def terms(
        self, residuals: NDArray, variables: Variables, design: DesignMatrices
    ) -> FirmTerms:
        """Average the derivatives given c, and add the covariance of the scores."""
        rows, effect = densities = self._densities(variables)
        (n_models, n_rows), sizes = residuals.shape, self.firms.sizes
        factors = self._factors(residuals, densities)
        changes = np.zeros((*factors.shape[:2], len(design.where), 4))
        owners = np.empty(design.size, dtype=np.intp)
        matrix = np.ones((n_models, design.size, factors.shape[1]))
        for i, (name, where) in enumerate(design.where.items()):
            owners[where] = i
            if name in design.matrices:
                matrix[:, where, :n_rows] = design.matrices[name]
            for density, part in zip(densities, self._parts, strict=True):
                for j, jet in enumerate(_coefficients(density)):
                    if name in jet.first:
                        changes[:, part, i, j] = jet.first[name]
        # But for a constant, moving the residual is like changing linear and offset.
        changes[:, :n_rows, 0, 0] = 2 * factors[:, :n_rows, 2]
        changes[:, :n_rows, 0, 3] = factors[:, :n_rows, 3]
        weights = design.sample.firm_weights
        values, statistics, covariance = quadrature_loops.differentiate(
            factors,
            sizes,
            *_rule(self.n_nodes),
            self._n_pieces,
            changes,
            matrix,
            owners,
            np.ones(len(sizes)) if weights is None else weights,
        )
        by_row = rows.derivatives(DensityStatistics(*statistics[..., :n_rows]))
        by_firm = effect.derivatives(DensityStatistics(*statistics[..., n_rows:]))
        # The curvatures in c: of the rows' log densities, and of the effect's own.
        own = by_firm.second["residual", "residual"]
        total = self.firms.sum(by_row.second["residual", "residual"] + 0 * residuals)
        values += self._constants(densities)
        by_firm = by_firm.without("residual")
        return FirmTerms(values, by_row, by_firm, covariance, total / (total + own))

    def posterior(
        self, residuals: NDArray, variables: Variables, levels: NDArray | None = None
    ) -> FirmPosterior:
        rows, effect = densities = self._densities(variables)
        weights: NDArray | float
        if levels is None:
            _, nodes, weights = self._integrate(residuals, densities, self.n_nodes)
            weights = self._by_row(weights)
        else:
            n_nodes = int(np.clip(levels.shape[1], self.n_nodes, _MAX_NODES))
            _, nodes, weights = self._integrate(residuals, densities, n_nodes)
            nodes, weights = _quantiles(nodes, weights, levels), 1 / levels.shape[1]
        c = self._by_row(nodes)
        components = {}
        if rows.slope is not None:
            components["transient"] = _given(
                rows, residuals[:, None] - c, variables.noise
            )
        if effect.slope is not None:
            components["persistent"] = _given(effect, c, variables.effect)
        return FirmPosterior(weights, components, c)

    @property
    def _n_pieces(self) -> int:
        """Each kind of inefficiency puts a cliff in the integrand, and needs a cut."""
        return 3 if self.panel == "four_component" else 2

    @property
    def _parts(self) -> tuple[slice, slice]:
        n_firms = len(self.firms.sizes)
        return slice(None, -n_firms), slice(-n_firms, None)

    def _densities(self, variables: Variables) -> tuple[Density, Density]:
        """Return f and g."""
        rows = self.distribution.density(variables.noise, variables.scale, variables.mu)
        if self.panel == "true_fixed":
            return rows, Density(Jet(np.log(self.firms.sizes)), ZERO, ZERO)
        law = "half_normal" if self.panel == "four_component" else "normal"
        effect, persistent = variables.effect, variables.persistent
        return rows, DISTRIBUTIONS[law].density(effect, persistent, ZERO)

    def _factors(self, residuals: NDArray, densities: tuple[Density, ...]) -> NDArray:
        """Return the residual and four coefficients of each row, then of each firm."""
        n_models, n_rows = residuals.shape
        factors = np.zeros((n_models, n_rows + len(self.firms.sizes), 5))
        factors[:, :n_rows, 0] = residuals
        for density, part in zip(densities, self._parts, strict=True):
            for j, jet in enumerate(_coefficients(density), 1):
                factors[:, part, j] = jet.value
        return factors

    def _constants(self, densities: tuple[Density, Density]) -> NDArray:
        rows, effect = (density.constant.value for density in densities)
        if rows.shape[1] == 1:
            return rows * self.firms.sizes + effect
        return self.firms.sum(rows) + effect

    def _integrate(
        self, residuals: NDArray, densities: tuple[Density, Density], n_nodes: int
    ) -> tuple[NDArray, NDArray, NDArray]:
        factors = self._factors(residuals, densities)
        return quadrature_loops.integrate(
            factors, self.firms.sizes, *_rule(n_nodes), self._n_pieces
        )

    def _by_row(self, values: NDArray) -> NDArray:
        """Turn (models, firms, nodes) into (models, nodes, rows)."""
        return values.mT.repeat(self.firms.sizes, axis=-1)


def _coefficients(density: Density) -> tuple[Jet, ...]:
    return density.linear, density.quadratic, density.slope or ZERO, density.offset


def _given(density: Density, m: NDArray, log_noise: Jet) -> Inefficiency:
    """Like `given`, with an axis of nodes in the middle."""
    z, scale, law = given(density, m.swapaxes(0, 1), np.exp(2 * log_noise.value))
    return Inefficiency(z.swapaxes(0, 1), scale.swapaxes(0, 1), law)


def _quantiles(nodes: NDArray, weights: NDArray, levels: NDArray) -> NDArray:
    """Interpolate the distribution function, which halves each node's weight."""
    cumulative = np.cumsum(weights, axis=-1) - weights / 2
    levels = np.clip(levels[:, None], cumulative[..., :1], cumulative[..., -1:])
    # Raising each firm's function above the one before makes them a single curve.
    raised = 2.0 * np.arange(weights[..., 0].size).reshape(*weights.shape[:2], 1)
    return np.interp(levels + raised, (cumulative + raised).ravel(), nodes.ravel())
