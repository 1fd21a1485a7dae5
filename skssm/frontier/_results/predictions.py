"""What weighted models say about rows. A single model is a mixture of one."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm._utils.memory import chunks
from skssm.frontier._model.distributions import DISTRIBUTIONS, Distribution
from skssm.frontier._model.firms import FirmDensity, FirmPosterior
from skssm.frontier._model.layout import Variables
from skssm.frontier._model.likelihood import CHUNK_VALUES, firm_density
from skssm.frontier._model.parameters import (
    FrontierParameters,
    row_variables,
    split_errors,
)
from skssm.frontier._model.quadrature import NODES
from skssm.frontier._model.sample import Encoded, Runs, drives_u

COMPONENTS = {
    "overall": ("transient", "persistent"),
    "transient": ("transient",),
    "persistent": ("persistent",),
}
# The mean of a half-normal of scale one.
_MEAN_H = DISTRIBUTIONS["half_normal"].shapes[0].mean


class Firms(NamedTuple):
    """Some whole firms, with each one's rows together."""

    positions: NDArray  # of their rows in the call
    rows: Encoded
    y: NDArray
    runs: Runs


class ModelGroup(NamedTuple):
    """The models of a mixture that have the same components of inefficiency."""

    models: NDArray
    distribution: Distribution
    panel: str


class Evaluated(NamedTuple):
    """Models at some firms' rows, in units of each model's sigma_v."""

    weights: NDArray
    density: FirmDensity
    residuals: NDArray
    variables: Variables
    unit: NDArray  # (models, 1)
    frontier: NDArray  # (models, rows), in the units of y


@dataclass(frozen=True)
class Ensemble:
    """Models of one specification, with weights that sum to one."""

    weights: NDArray
    models: FrontierParameters
    distribution: Distribution
    panel: str
    sign: float  # 1 for a production frontier, -1 for a cost frontier
    log_target: bool

    def mean_inefficiency(self, rows: Encoded) -> NDArray:
        """Return each row's expected inefficiency, before y is seen."""
        errors = split_errors(self.models.errors, rows, self.panel)
        total = np.zeros(len(rows.terms))
        for models, variables in self._with_u(rows, derivatives=False):
            mean = self.distribution.mean(variables.scale, variables.mu).value
            mean = mean * np.exp(variables.exposure.value) * errors["sigma_v"][models]
            total += self.weights[models] @ mean
        if "sigma_h" in errors:
            total += _MEAN_H * self.weights @ errors["sigma_h"]
        return total

    def marginal_effects(self, rows: Encoded) -> dict[str, NDArray]:
        """Return the derivatives of E[u], by role: (rows, determinants)."""
        errors = split_errors(self.models.errors, rows, self.panel)
        roles = [role for role in rows.determinants if drives_u([role])]
        effects = {role: np.zeros(rows.determinants[role].shape) for role in roles}
        for models, variables in self._with_u(rows, derivatives=True):
            mean = self.distribution.mean(variables.scale, variables.mu)
            factor = self.weights[models, None] * errors["sigma_v"][models]
            for role, total in effects.items():
                total += (factor * mean.first[role]).T @ errors[role][models, 1:]
        return effects

    def log_likelihoods(self, rows: Encoded, y: NDArray) -> NDArray:
        """Return each row's equal share of the log density of its firm's y."""
        result = np.empty(len(y))
        for firms in self.firms(rows, y, self._n_nodes):
            sizes = firms.runs.sizes
            counts = sizes - (self.panel == "true_fixed")
            total = np.full(len(sizes), -np.inf)
            for at in self._in_chunks(firms):
                variables = at.variables
                if drives_u(rows.determinants):
                    variables = variables.with_bounded_cut()
                values = at.density.log_densities(at.residuals, variables)
                values += np.log(at.weights[:, None]) - counts * np.log(at.unit)
                total = np.logaddexp(total, np.logaddexp.reduce(values))
            result[firms.positions] = (total / sizes).repeat(sizes)
        return result

    def efficiency(
        self, rows: Encoded, y: NDArray, method: str, component: str
    ) -> NDArray:
        """Return E[exp(-u) | y], or the efficiency at E[u | y], model by model."""
        result = np.zeros(len(y))
        for firms in self.firms(rows, y, self._n_nodes):
            for at in self._in_chunks(firms):
                values = self._efficiency(at, method, component)
                result[firms.positions] += at.weights @ values
        return as_share(result)

    def _efficiency(self, at: Evaluated, method: str, component: str) -> NDArray:
        posterior = self.posterior(at, component)
        total = np.zeros((len(at.weights), 1, at.residuals.shape[1]))
        if not posterior.components:
            return total[:, 0] + 1
        if method == "battese_coelli" and self.log_target:
            for u in posterior.components.values():
                total = total + u.law.log_laplace(u.z, u.scale)
            return (posterior.weights * np.exp(total)).sum(axis=1)
        for u in posterior.components.values():
            total = total + u.scale * u.law.moments(u.z)[0]
        return self.efficiency_at((posterior.weights * total).sum(axis=1))

    def efficiency_at(self, shortfall: NDArray) -> NDArray:
        """Turn u, or in levels its share of the frontier, into an efficiency."""
        if self.log_target:
            return np.exp(-shortfall)
        return np.maximum(1 - shortfall, 0) if self.sign > 0 else 1 / (1 + shortfall)

    def posterior(
        self, at: Evaluated, component: str, levels: NDArray | None = None
    ) -> FirmPosterior:
        """Return the law of a component, in the units that `efficiency_at` takes."""
        posterior = at.density.posterior(at.residuals, at.variables, levels)
        unit = at.unit[:, None]
        if not self.log_target:
            frontier = at.frontier[:, None] + self.sign * unit * _firm_effect(posterior)
            # A drawn frontier may dip below zero, and then leaves no efficiency.
            unit = unit / np.maximum(frontier, 1e-6 * unit)
        components = {
            name: u._replace(scale=u.scale * unit)
            for name, u in posterior.components.items()
            if name in COMPONENTS[component]
        }
        return posterior._replace(components=components)

    def firms(self, rows: Encoded, y: NDArray, width: int) -> Iterator[Firms]:
        """Cut the rows into groups of whole firms, for arrays with `width` per row."""
        codes = rows.firms(self.panel)
        order, runs = rows.sorted_by(codes), Runs(np.bincount(codes))
        groups = runs.starts // max(1, CHUNK_VALUES // width)
        cuts = np.flatnonzero(np.diff(groups)) + 1
        for positions, sizes in zip(
            np.split(order, runs.starts[cuts]), np.split(runs.sizes, cuts), strict=True
        ):
            yield Firms(positions, rows.take(positions), y[positions], Runs(sizes))

    def groups(self, rows: Encoded) -> Iterator[ModelGroup]:
        """Sort the models by the scales that they have at zero."""
        errors = split_errors(self.models.errors, rows, self.panel)
        has_u = errors["sigma_u"][:, 0] > 0
        has_h = errors["sigma_h"][:, 0] > 0 if "sigma_h" in errors else False
        for u, h in product((True, False), repeat=2):
            if (models := np.flatnonzero((has_u == u) & (has_h == h))).size:
                lost_h = self.panel == "four_component" and not h
                yield ModelGroup(
                    models,
                    self.distribution if u else DISTRIBUTIONS["normal"],
                    "true_random" if lost_h else self.panel,
                )

    def evaluate(self, group: ModelGroup, firms: Firms) -> Evaluated:
        coef, errors = self.models.take(group.models)
        rows = firms.rows
        named = split_errors(errors, rows, self.panel)
        frontier = coef[:, :1] + coef[:, 1:] @ rows.terms.T
        shared = rows.firms(self.panel) is rows.entities
        gaps = None if rows.periods is None else firms.runs.gaps(rows.periods)
        density = firm_density(
            group.distribution, group.panel, firms.runs, shared, gaps
        )
        return Evaluated(
            weights=self.weights[group.models],
            density=density,
            residuals=(firms.y - frontier) * (self.sign / named["sigma_v"]),
            variables=row_variables(named, rows, group.distribution),
            unit=named["sigma_v"],
            frontier=frontier,
        )

    @property
    def _n_nodes(self) -> int:
        return 1 if self.panel == "persistent" else 2 * NODES

    def _in_chunks(self, firms: Firms) -> Iterator[Evaluated]:
        size = max(1, CHUNK_VALUES // (self._n_nodes * len(firms.y)))
        for group in self.groups(firms.rows):
            for chunk in chunks(0, len(group.models), size):
                yield self.evaluate(group._replace(models=group.models[chunk]), firms)

    def _with_u(
        self, rows: Encoded, derivatives: bool
    ) -> Iterator[tuple[NDArray, Variables]]:
        errors = split_errors(self.models.errors, rows, self.panel)
        models = np.flatnonzero(errors["sigma_u"][:, 0] > 0)
        by_row = rows.determinants or rows.ages is not None
        size = max(1, CHUNK_VALUES // (len(rows.terms) if by_row else 1))
        for chunk in chunks(0, len(models), size):
            part = {name: values[models[chunk]] for name, values in errors.items()}
            variables = row_variables(part, rows, self.distribution, derivatives)
            yield models[chunk], variables


def _firm_effect(posterior: FirmPosterior) -> NDArray:
    """Return the expected w, which moves a firm's own frontier: (models, 1, rows)."""
    effect = np.array(posterior.effect, ndmin=3)
    if np.ndim(posterior.effect) and (h := posterior.components.get("persistent")):
        effect = effect + h.scale * h.law.moments(h.z)[0]
    return (posterior.weights * effect).sum(axis=1, keepdims=True)


def as_share(values: NDArray) -> NDArray:
    """Keep rounding and underflow from leaving (0, 1]."""
    return np.clip(values, np.finfo(float).tiny, 1.0)
