"""The joint density of a firm's residuals, which fitting and prediction share."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.density import ZERO, CutNormal, Density
from skssm.frontier._model.design_matrices import DesignMatrices
from skssm.frontier._model.distributions import Distribution
from skssm.frontier._model.jet import Jet, compose
from skssm.frontier._model.layout import Variables
from skssm.frontier._model.sample import Runs, weighted
from skssm.frontier._model.truncated_normal import LOG_ROOT_TWO_PI


class FirmTerms(NamedTuple):
    """The firms' log densities. Their derivatives are sums of three parts."""

    value: NDArray  # (models, firms)
    rows: Jet  # derivatives in each row's variables
    firms: Jet = ZERO  # derivatives in the variables that only a firm has
    coupling: NDArray | float = 0.0  # what rows add to the Hessian jointly, weighted
    # The share of the information on a firm's level that its own draw takes up.
    absorbed: NDArray | float = 0.0


class Inefficiency(NamedTuple):
    """`scale` times a variable of the `law` at `z`: (models, nodes, rows) each."""

    z: NDArray
    scale: NDArray
    law: CutNormal


class FirmPosterior(NamedTuple):
    """Each row's inefficiency given y, as a mixture over nodes.

    At a node, the "transient" and the "persistent" component are independent.
    """

    weights: NDArray | float  # (models, nodes, rows), summing to one over the nodes
    components: dict[str, Inefficiency]
    effect: NDArray | float = 0.0  # the firm's effect less its persistent inefficiency


class FirmDensity(Protocol):
    """Residuals are (models, rows), with each firm's rows together."""

    def log_densities(self, residuals: NDArray, variables: Variables) -> NDArray:
        """Return the log density of each firm's residuals: (models, firms)."""

    def terms(
        self, residuals: NDArray, variables: Variables, design: DesignMatrices
    ) -> FirmTerms:
        """Return the same with derivatives."""

    def posterior(
        self, residuals: NDArray, variables: Variables, levels: NDArray | None = None
    ) -> FirmPosterior:
        """Return the law of inefficiency given the residuals.

        Nodes that serve for means make too coarse a mixture for quantiles. With
        `levels` (models, nodes), the nodes are those quantiles of the firm's effect.
        """


def given(density: Density, m: NDArray, variance: NDArray) -> Inefficiency:
    """Return the law of u, given a residual whose noise has this variance."""
    assert density.slope is not None
    z = density.z(m)
    scale = np.broadcast_to(-density.slope.value * variance, z.shape)
    return Inefficiency(z, scale, density.law)


class OwnDraws(NamedTuple):
    """Each row has its own u, and is a firm of its own."""

    distribution: Distribution

    def log_densities(self, residuals: NDArray, variables: Variables) -> NDArray:
        return self._density(variables).at(residuals, derivatives=False).value

    def terms(
        self, residuals: NDArray, variables: Variables, design: DesignMatrices
    ) -> FirmTerms:
        jet = self._density(variables).at(residuals)
        return FirmTerms(jet.value, jet)

    def posterior(
        self, residuals: NDArray, variables: Variables, levels: NDArray | None = None
    ) -> FirmPosterior:
        if not self.distribution.one_sided:
            return FirmPosterior(1.0, {})
        variance = np.exp(2 * variables.noise.value)
        z, scale, law = given(self._density(variables), residuals, variance)
        u = Inefficiency(z[:, None], scale[:, None], law)
        return FirmPosterior(1.0, {"transient": u})

    def _density(self, variables: Variables) -> Density:
        return self.distribution.density(variables.noise, variables.scale, variables.mu)


class SharedDraw(NamedTuple):
    """A firm's rows share one u, of which row t gets ``h_t u``.

    Divide e and h by each row's sigma_v. Then u shows only in ``S = sum(h e)`` and
    ``H = sum(h^2)``: the mean residual S / H has noise of variance 1 / H.

    With `gaps`, the noise is AR(1). Taking ``rho^gap`` times the previous row off e and
    off h leaves independent innovations, and so the same form.
    """

    distribution: Distribution
    firms: Runs
    gaps: NDArray | None = None

    def log_densities(self, residuals: NDArray, variables: Variables) -> NDArray:
        e, h, noise = (part.value for part in self._rows(residuals, variables))
        density = self._density(Jet(self._sum(h * h)), variables)
        firm = density.at(self._sum(h * e), derivatives=False)
        return self._without_u(e, noise) + firm.value

    def terms(
        self, residuals: NDArray, variables: Variables, design: DesignMatrices
    ) -> FirmTerms:
        *jets, noise = self._rows(residuals, variables, derivatives=True)
        e, h = (jet.value for jet in jets)
        # The firm's jet calls S "residual" and H "weight".
        weight = Jet.variable(self._sum(h * h), "weight")
        firm = self._density(weight, variables).at(self._sum(h * e))
        absorbed = firm.second["residual", "residual"] * weight.value
        by_s = self.firms.repeat(firm.first.pop("residual"))
        by_h = self.firms.repeat(2 * firm.first.pop("weight"))
        # A row enters by -e^2 / 2, and by its parts of the two sums.
        gradient = by_s * h - e, by_s * e + by_h * h
        rows = compose(jets, 0.0, gradient, {(0, 0): -1.0, (0, 1): by_s, (1, 1): by_h})
        rows -= noise
        first_e, first_h = (Jet(0.0, jet.first) for jet in jets)
        gradients = {
            "residual": design.firm_gradients(first_e * h + first_h * e),
            "weight": 2 * design.firm_gradients(first_h * h),
        }
        coupling = np.zeros((len(residuals), design.size, design.size))
        for pair in [pair for pair in firm.second if gradients.keys() & pair]:
            left, right = pair if pair[1] in gradients else pair[::-1]
            part = weighted(firm.second.pop(pair), design.sample.firm_weights)
            part = part[:, None] / (1 + (left == right))
            if left in gradients:
                coupling += (gradients[left] * part) @ gradients[right].mT
            else:
                coupling[:, design.where[left]] += part @ gradients[right].mT
        value = self._without_u(e, noise.value) + firm.value
        return FirmTerms(value, rows, firm, coupling + coupling.mT, absorbed)

    def posterior(
        self, residuals: NDArray, variables: Variables, levels: NDArray | None = None
    ) -> FirmPosterior:
        if not self.distribution.one_sided:
            return FirmPosterior(1.0, {})
        e, h, _ = (part.value for part in self._rows(residuals, variables))
        density = self._density(Jet(self._sum(h * h)), variables)
        z, scale, law = given(density, self._sum(h * e), np.ones(1))
        z, scale = (part.repeat(self.firms.sizes, axis=1) for part in (z, scale))
        scale *= np.exp(variables.exposure.value)
        u = Inefficiency(z[:, None], scale[:, None], law)
        return FirmPosterior(1.0, {"persistent": u})

    def _rows(
        self, residuals: NDArray, variables: Variables, derivatives: bool = False
    ) -> tuple[Jet, Jet, Jet]:
        """Return e and h over the innovation's standard deviation, and its log."""
        e = Jet(residuals, {"residual": 1.0} if derivatives else None)
        h, noise = variables.exposure.exp(), variables.noise
        if self.gaps is not None:
            previous = np.arange(-1, len(self.gaps) - 1)
            lagged = Jet(residuals[:, previous], {"lagged": 1.0} if derivatives else {})
            gaps, places = np.unique(self.gaps, return_inverse=True)
            carry = _power(variables.rho, gaps) * (gaps > 0)
            noise += (((-carry * carry) + 1.0).log() * 0.5).take(places)
            carry = carry.take(places)
            e, h = e - carry * lagged, h - carry * h.take(previous)
        precision = noise.exp(-1)
        return e * precision, h * precision, noise

    def _without_u(self, e: NDArray, log_noise: NDArray) -> NDArray:
        """Return each firm's log density if its u were zero."""
        return -self._sum(e * e) / 2 - self._sum(log_noise + LOG_ROOT_TWO_PI)

    def _sum(self, rows: NDArray) -> NDArray:
        return rows * self.firms.sizes if rows.shape[1] == 1 else self.firms.sum(rows)

    def _density(self, weight: Jet, variables: Variables) -> Density:
        """Return, as a function of S, the ratio of the density to that at u = 0."""
        log_noise = weight.log() * -0.5
        mean = self.distribution.density(log_noise, variables.scale, variables.mu)
        variance = log_noise.exp(2)
        return mean._replace(
            constant=mean.constant + log_noise + LOG_ROOT_TWO_PI,
            linear=mean.linear * variance,
            quadratic=(mean.quadratic * variance + 0.5) * variance,
            slope=mean.slope and mean.slope * variance,
        )


def _power(base: Jet, n: NDArray) -> Jet:
    """Raise to whole powers, which a negative base allows."""
    value, first, second = (base.value ** (n - k).clip(0) for k in range(3))
    return base.through(value, n * first, n * (n - 1) * second)
