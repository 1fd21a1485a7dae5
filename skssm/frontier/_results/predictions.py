"""What weighted models say about rows. A single model is a mixture of one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm._utils.memory import chunks
from skssm.frontier._model.distributions import DISTRIBUTIONS, Distribution
from skssm.frontier._model.firms import FirmDensity, FirmPosterior
from skssm.frontier._model.jet import Jet
from skssm.frontier._model.layout import SCALE_NAMES, Variables
from skssm.frontier._model.likelihood import CHUNK_VALUES, density_class
from skssm.frontier._model.quadrature import NODES
from skssm.frontier._model.sample import Encoded, Runs, drives_u

COMPONENTS = "overall", "transient", "persistent"
# The mean of a half-normal of scale one.
_MEAN_H = DISTRIBUTIONS["half_normal"].shapes[0].mean
# A scale of zero is evaluated at this share of sigma_v, which changes a density by
# about its square.
_NO_SCALE = 1e-6
# New rows far from the sample would overflow beyond this logarithm of a factor.
_MAX_LOG_FACTOR = 50.0


class Firms(NamedTuple):
    """Some whole firms, with each one's rows together."""

    positions: NDArray  # of their rows in the call
    rows: Encoded
    y: NDArray
    runs: Runs


@dataclass(frozen=True)
class Ensemble:
    """Models of one specification, with weights that sum to one."""

    weights: NDArray
    coef: NDArray  # (models, 1 + terms), the intercept first
    errors: dict[str, NDArray]  # (models, width) each, as `error_columns` names them
    distribution: Distribution
    panel: str
    sign: float  # 1 for a production frontier, -1 for a cost frontier
    log_target: bool

    def mean_inefficiency(self, rows: Encoded) -> NDArray:
        """Return each row's expected inefficiency, before y is seen."""
        total = np.zeros(len(rows.terms))
        by_row = rows.determinants or rows.ages is not None
        for _, part in self.parts(len(total) if by_row else 1):
            total += part.weights @ part._mean_u(rows, derivatives=False).value
        if "sigma_h" in self.errors:
            total += _MEAN_H * self.weights @ self.errors["sigma_h"]
        return total

    def marginal_effects(self, rows: Encoded) -> dict[str, NDArray]:
        """Return the derivatives of E[u], by role: (rows, determinants)."""
        roles = [role for role in rows.determinants if drives_u([role])]
        effects = {role: np.zeros(rows.determinants[role].shape) for role in roles}
        for _, part in self.parts(len(rows.terms)):
            for role, slopes in part._mean_u(rows, derivatives=True).first.items():
                if role in effects:
                    coef = part.errors[role][:, 1:]
                    effects[role] += (slopes.T * part.weights) @ coef
        return effects

    def log_likelihoods(self, rows: Encoded, y: NDArray) -> NDArray:
        """Return each row's equal share of the log density of its firm's y."""
        result = np.empty(len(y))
        for firms in self.firms(rows, y, self._n_nodes):
            sizes = firms.runs.sizes
            counts = sizes - (self.panel == "true_fixed")
            total = np.full(len(sizes), -np.inf)
            for _, part in self.parts(self._n_nodes * len(firms.y)):
                variables = part._variables(firms.rows)
                if drives_u(rows.determinants):
                    variables = variables.with_bounded_cut()
                values = part._density(firms, variables).log_densities()
                values -= counts * np.log(part.errors["sigma_v"])
                values += np.log(part.weights[:, None])
                total = np.logaddexp(total, np.logaddexp.reduce(values))
            result[firms.positions] = (total / sizes).repeat(sizes)
        return result

    def efficiency(
        self, rows: Encoded, y: NDArray, method: str, component: str
    ) -> NDArray:
        """Return E[exp(-u) | y], or the efficiency at E[u | y], model by model."""
        result = np.zeros(len(y))
        for firms in self.firms(rows, y, self._n_nodes):
            for _, part in self.parts(self._n_nodes * len(firms.y)):
                weights, components, _ = part.posterior(firms, component)
                if not (laws := components.values()):
                    values = np.ones((len(part.weights), 1))
                elif method == "battese_coelli" and self.log_target:
                    logs = sum(u.law.log_laplace(u.z, u.scale) for u in laws)
                    values = np.sum(weights * np.exp(logs), axis=0)
                else:
                    means = sum(u.scale * u.law.moments(u.z)[0] for u in laws)
                    values = self.efficiency_at(np.sum(weights * means, axis=0))
                result[firms.positions] += part.weights @ values
        return as_share(result)

    def efficiency_at(self, shortfall: NDArray) -> NDArray:
        """Turn u, or in levels its share of the frontier, into an efficiency."""
        if self.log_target:
            return np.exp(-shortfall)
        return np.maximum(1 - shortfall, 0) if self.sign > 0 else 1 / (1 + shortfall)

    def posterior(
        self, firms: Firms, component: str, levels: NDArray | None = None
    ) -> FirmPosterior:
        """Return the law of a component, in the units that `efficiency_at` takes."""
        if self.panel == "persistent" and not self.distribution.one_sided:
            return FirmPosterior(1.0, {})
        density = self._density(firms, self._variables(firms.rows))
        posterior, unit = density.posterior(levels), self.errors["sigma_v"]
        if not self.log_target:
            above = self.sign * (_firm_effect(posterior) - density.residuals.value)
            frontier = firms.y + unit * above
            # A drawn frontier may dip below zero, and then leaves no efficiency.
            unit = unit / np.maximum(frontier, 1e-6 * unit)
        components = {
            name: u._replace(scale=u.scale * unit)
            for name, u in posterior.components.items()
            if component in (name, "overall")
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

    def parts(self, width: int) -> Iterator[tuple[NDArray, "Ensemble"]]:
        """Cut the models into groups, for arrays with `width` values for each.

        Yields their positions too. A group's models have the same scales at zero, and
        its distribution and panel lack those.
        """
        has_u = self.errors["sigma_u"][:, 0] > 0
        has_h = self.errors["sigma_h"][:, 0] > 0 if "sigma_h" in self.errors else False
        for u, h in product((True, False), repeat=2):
            alike = np.flatnonzero((has_u == u) & (has_h == h))
            lost_h = self.panel == "four_component" and not h
            for chunk in chunks(0, len(alike), max(1, CHUNK_VALUES // width)):
                models = alike[chunk]
                part = replace(
                    self,
                    weights=self.weights[models],
                    coef=self.coef[models],
                    errors={name: own[models] for name, own in self.errors.items()},
                    distribution=self.distribution if u else DISTRIBUTIONS["normal"],
                    panel="true_random" if lost_h else self.panel,
                )
                yield models, part

    @property
    def _n_nodes(self) -> int:
        return 1 if self.panel == "persistent" else 2 * NODES

    def _density(self, firms: Firms, variables: Variables) -> FirmDensity:
        """Return the firms' density, in units of each sigma_v."""
        _, rows, y, runs = firms
        frontier = self.coef[:, :1] + self.coef[:, 1:] @ rows.terms.T
        m = (y - frontier) * (self.sign / self.errors["sigma_v"])
        kind = density_class(self.panel, rows.firms(self.panel) is rows.entities)
        gaps = runs.gaps(rows.periods) if "rho" in self.errors else None
        return kind(self.distribution, self.panel, runs, gaps, Jet(m), variables)

    def _mean_u(self, rows: Encoded, derivatives: bool) -> Jet:
        variables = self._variables(rows, derivatives)
        factor = np.exp(variables.exposure.value) * self.errors["sigma_v"]
        return self.distribution.mean(variables.scale, variables.mu) * factor

    def _variables(self, rows: Encoded, derivatives: bool = False) -> Variables:
        """Apply the errors' parameters to rows, in units of each sigma_v.

        Derivatives are in the sums that the determinants form, and are named by role.
        """
        errors, unit, limit = self.errors, self.errors["sigma_v"], _MAX_LOG_FACTOR
        jets = {"mu": Jet(errors["mu"] / unit), "rho": Jet(errors.get("rho", 0.0))}
        for name, reported in SCALE_NAMES.items():
            if reported in errors:
                ratio = errors[reported] / unit
                jets[name] = Jet(np.log(np.where(ratio > 0, ratio, _NO_SCALE)))
        for role, values in rows.determinants.items():
            value = errors[role][:, :1] + errors[role][:, 1:] @ values.T
            index = Jet.variable(value, role) if derivatives else Jet(value)
            if role == "determinants" and self.distribution.has_location:
                jets["mu"] = index * (1 / unit)
            else:
                name = "noise" if role == "noise_determinants" else "scale"
                jets[name] = (index * 0.5 - np.log(unit)).clip(-limit, limit)
        if rows.ages is not None:
            jets["exposure"] = Jet(np.clip(errors["eta"] * rows.ages, -limit, limit))
        if "determinants" in rows.determinants and not self.distribution.has_location:
            return Variables(**jets).with_bounded_ratio()
        return Variables(**jets)


def _firm_effect(posterior: FirmPosterior) -> NDArray:
    """Return the expected w, which moves a firm's own frontier: (models, rows)."""
    effect = posterior.effect
    if np.ndim(effect) and (h := posterior.components.get("persistent")):
        effect = effect + h.scale * h.law.moments(h.z)[0]
    return np.sum(np.atleast_1d(posterior.weights * effect), axis=0)


def as_share(values: NDArray) -> NDArray:
    """Keep rounding and underflow from leaving (0, 1]."""
    return np.clip(values, np.finfo(float).tiny, 1.0)
