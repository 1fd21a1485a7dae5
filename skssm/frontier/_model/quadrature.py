"""Panels in which each row has its own u, and a firm's rows share an effect c.

A firm's density is the integral of ``g(c) prod_t f(e_t - c)``, where f is the density
of a single row. Under true random effects g is normal. With four components, c is a
normal effect less half-normal persistent inefficiency. Under true fixed effects g is
the constant T, which gives the density of the deviations from the firm's mean.

So g has the form of a `Density` too, and the kernel treats it as one more row,
whose residual is zero.
"""

from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import roots_sh_legendre

from skssm.frontier._model.density import Density, DensityStatistics
from skssm.frontier._model.design_matrices import DesignMatrices
from skssm.frontier._model.distributions import DISTRIBUTIONS
from skssm.frontier._model.firms import FirmDensity, FirmPosterior, FirmTerms
from skssm.frontier._model.jet import ZERO, Jet
from skssm.frontier._model.quadrature_loops import integrate
from skssm.frontier._model.sample import weighted

# Gauss-Legendre nodes on each piece of the range. With 16, a log-likelihood can be off
# by 1e-5; with these, by 1e-7.
NODES = 24
# Interpolating between fewer nodes than this widens a posterior by over 0.1%.
_MAX_NODES = 128


@cache
def _rule(n_nodes: int) -> NDArray:
    return np.array(roots_sh_legendre(n_nodes))


class FirmEffects(FirmDensity):
    """The firm density of true random or fixed effects, or of four components."""

    def log_densities(self) -> NDArray:
        return self._integrate(NODES)[0]

    def terms(self, design: DesignMatrices) -> FirmTerms:
        """Average the derivatives given c, and add the covariance of the scores."""
        rows, effect, m = self.row_density, self._effect, self.residuals
        (n_models, n_rows), n_firms = m.value.shape, len(self.firms.sizes)
        parts = np.empty(design.size, dtype=np.intp)
        loadings = np.ones((n_models, design.size, n_rows + n_firms))
        for i, (name, where) in enumerate(design.where.items(), 1):
            parts[where] = i
            loadings[:, where, :n_rows] = design.matrices.get(name, 1)
        weights = weighted(np.ones(n_firms), design.sample.firm_weights)
        derivatives = list(design.where), loadings, parts, weights
        values, _, _, means, covariance = self._integrate(NODES, *derivatives)
        by_row = rows.differentiate(0, DensityStatistics(*means[..., :n_rows]), m)
        of_effect = DensityStatistics(*means[..., n_rows:])
        # The curvatures in c: of the effect's log density, and of the rows'.
        own = 2 * effect.quadratic.value - effect.slope.value**2 * of_effect.curvature
        total = self.firms.sum(by_row.second["residual", "residual"])
        by_firm = effect.differentiate(0, of_effect, ZERO)
        return FirmTerms(values, by_row, by_firm, covariance, total / (total + own))

    def posterior(self, levels: NDArray | None = None) -> FirmPosterior:
        n_nodes = 0 if levels is None else levels.shape[1]
        _, nodes, weights, *_ = self._integrate(min(max(n_nodes, NODES), _MAX_NODES))
        if levels is not None:
            nodes = _quantiles(nodes, weights, levels)
        c, components = self._by_row(nodes), {}
        if (rows := self.row_density).slope is not ZERO:
            m = self.residuals.value - c
            components["transient"] = rows.given(m, self.variables.noise)
        if self._effect.slope is not ZERO:
            components["persistent"] = self._effect.given(-c, self.variables.effect)
        shares = self._by_row(weights) if levels is None else 1 / len(c)
        return FirmPosterior(shares, components, c)

    @cached_property
    def _effect(self) -> Density:
        """g, as a function of minus c."""
        if self.panel == "true_fixed":
            return Density(Jet(np.log(self.firms.sizes)), ZERO, ZERO)
        log_scales = self.variables.effect, self.variables.persistent
        if self.panel == "true_random":
            return DISTRIBUTIONS["normal"].density(*log_scales, ZERO)
        effect = DISTRIBUTIONS["half_normal"].density(*log_scales, ZERO)
        return effect._replace(slope=-effect.slope)

    def _integrate(self, n_nodes: int, names: Sequence = (), *moves: NDArray) -> tuple:
        """Call the kernel, with the derivatives in these variables."""
        (n_models, n_rows), sizes = self.residuals.value.shape, self.firms.sizes
        table = np.zeros((n_models, n_rows + len(sizes), 1 + len(names), 6))
        self.row_density.table(self.residuals, names, table[:, :n_rows])
        self._effect.table(ZERO, names, table[:, n_rows:])
        # Each kind of inefficiency puts a cliff in the integrand, and needs a cut.
        n_pieces = 3 if self.panel == "four_component" else 2
        return integrate(table, sizes, _rule(n_nodes), n_pieces, *moves)

    def _by_row(self, values: NDArray) -> NDArray:
        """Turn (models, firms, nodes) into (nodes, models, rows)."""
        return np.moveaxis(values, -1, 0).repeat(self.firms.sizes, axis=-1)


def _quantiles(nodes: NDArray, weights: NDArray, levels: NDArray) -> NDArray:
    """Interpolate the distribution function, which halves each node's weight."""
    cumulative = np.cumsum(weights, axis=-1) - weights / 2
    levels = np.clip(levels[:, None], cumulative[..., :1], cumulative[..., -1:])
    # Raising each firm's function above the one before makes them a single curve.
    raised = 2.0 * np.arange(weights[..., 0].size).reshape(*weights.shape[:2], 1)
    return np.interp(levels + raised, (cumulative + raised).ravel(), nodes.ravel())
