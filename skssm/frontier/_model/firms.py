"""The joint density of a firm's residuals, which fitting and prediction share."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.cut_normal import LOG_ROOT_TWO_PI, Inefficiency
from skssm.frontier._model.density import Density
from skssm.frontier._model.design_matrices import DesignMatrices
from skssm.frontier._model.distributions import Distribution
from skssm.frontier._model.jet import ZERO, Jet, compose
from skssm.frontier._model.layout import Variables
from skssm.frontier._model.sample import Runs


class FirmTerms(NamedTuple):
    """The firms' log densities. Their derivatives are sums of three parts."""

    value: NDArray  # (models, firms)
    rows: Jet  # derivatives in each row's variables
    firms: Jet = ZERO  # derivatives in the variables that only a firm has
    coupling: NDArray | float = 0.0  # what rows add to the Hessian jointly, weighted
    # The share of the information on a firm's level that its own draw takes up.
    absorbed: NDArray | float = 0.0


class FirmPosterior(NamedTuple):
    """Each row's inefficiency given y, as a mixture over nodes.

    At a node, the "transient" and the "persistent" component are independent.
    """

    weights: NDArray | float  # (nodes, models, rows), summing to one over the nodes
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


class OwnDraws(NamedTuple):
    """Each row has its own u, and is a firm of its own."""

    distribution: Distribution

    def log_densities(self, residuals: NDArray, variables: Variables) -> NDArray:
        return self._density(variables).at(Jet(residuals)).value

    def terms(
        self, residuals: NDArray, variables: Variables, design: DesignMatrices
    ) -> FirmTerms:
        jet = self._density(variables).at(Jet.variable(residuals, "residual"))
        return FirmTerms(jet.value, jet)

    def posterior(
        self, residuals: NDArray, variables: Variables, levels: NDArray | None = None
    ) -> FirmPosterior:
        variance = np.exp(2 * variables.noise.value)
        u = self._density(variables).given(residuals[None], variance)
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
        density = self._density(Jet(self.firms.sum(h * h)), variables)
        firm = density.at(Jet(self.firms.sum(h * e)))
        return self._without_u(e, noise) + firm.value

    def terms(
        self, residuals: NDArray, variables: Variables, design: DesignMatrices
    ) -> FirmTerms:
        *jets, noise = self._rows(residuals, variables, derivatives=True)
        e, h = (jet.value for jet in jets)
        H = Jet.variable(self.firms.sum(h * h), "H")
        firm = self._density(H, variables).at(Jet.variable(self.firms.sum(h * e), "S"))
        by_s = self.firms.repeat(firm.first.pop("S"))
        by_h = self.firms.repeat(2 * firm.first.pop("H"))
        # A row enters by -e^2 / 2, and by its parts of the two sums.
        gradient = by_s * h - e, by_s * e + by_h * h
        rows = compose(jets, 0.0, gradient, {(0, 0): -1.0, (0, 1): by_s, (1, 1): by_h})
        first_e, first_h = (Jet(0.0, jet.first) for jet in jets)
        design.add_variable("S", first_e * h + first_h * e)
        design.add_variable("H", first_h * (2 * h))
        value = self._without_u(e, noise.value) + firm.value
        return FirmTerms(value, rows - noise, firm, 0, firm.second["S", "S"] * H.value)

    def posterior(
        self, residuals: NDArray, variables: Variables, levels: NDArray | None = None
    ) -> FirmPosterior:
        e, h, _ = (part.value for part in self._rows(residuals, variables))
        density = self._density(Jet(self.firms.sum(h * h)), variables)
        z, scale, law = density.given(self.firms.sum(h * e)[None], 1.0)
        z, scale = (part.repeat(self.firms.sizes, axis=-1) for part in (z, scale))
        u = Inefficiency(z, scale * np.exp(variables.exposure.value), law)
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
        return -self.firms.sum(e * e) / 2 - self.firms.sum(log_noise + LOG_ROOT_TWO_PI)

    def _density(self, weight: Jet, variables: Variables) -> Density:
        """Return, as a function of S, the ratio of the density to that at u = 0."""
        log_noise = weight.log() * -0.5
        mean = self.distribution.density(log_noise, variables.scale, variables.mu)
        variance = log_noise.exp(2)
        return mean._replace(
            constant=mean.constant + log_noise + LOG_ROOT_TWO_PI,
            linear=mean.linear * variance,
            quadratic=(mean.quadratic * variance + 0.5) * variance,
            slope=ZERO if mean.slope is ZERO else mean.slope * variance,
        )


def _power(base: Jet, n: NDArray) -> Jet:
    """Raise to whole powers, which a negative base allows."""
    value, first, second = (base.value ** (n - k).clip(0) for k in range(3))
    return base.through(value, n * first, n * (n - 1) * second)
