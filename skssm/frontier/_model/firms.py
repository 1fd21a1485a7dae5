"""The joint density of a firm's residuals, which fitting and prediction share."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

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


@dataclass
class FirmDensity:
    """Here each row has its own u, and is a firm of its own. Subclasses link rows.

    Residuals are (models, rows), with each firm's rows together.
    """

    distribution: Distribution
    panel: str
    firms: Runs
    gaps: NDArray | None  # periods since a firm's previous row, if the noise is AR(1)
    residuals: Jet  # for `terms`, the variable "residual"
    variables: Variables

    def log_densities(self) -> NDArray:
        """Return the log density of each firm's residuals: (models, firms)."""
        return self.row_density.at(self.residuals).value

    def terms(self, design: DesignMatrices) -> FirmTerms:
        """Return the same with derivatives."""
        jet = self.row_density.at(self.residuals)
        return FirmTerms(jet.value, jet)

    def posterior(self, levels: NDArray | None = None) -> FirmPosterior:
        """Return the law of inefficiency given the residuals.

        Nodes that serve for means make too coarse a mixture for quantiles. With
        `levels` (models, nodes), the nodes are those quantiles of the firm's effect.
        """
        u = self.row_density.given(self.residuals.value[None], self.variables.noise)
        return FirmPosterior(1.0, {"transient": u})

    @cached_property
    def row_density(self) -> Density:
        """The density of one row's own errors."""
        noise, scale, mu, *_ = self.variables
        return self.distribution.density(noise, scale, mu)


@dataclass
class SharedDraw(FirmDensity):
    """A firm's rows share one u, of which row t gets ``h_t u``.

    Divide e and h by each row's sigma_v. Then u shows only in ``S = sum(h e)`` and
    ``H = sum(h^2)``: the mean residual S / H has noise of variance 1 / H.

    With `gaps`, the noise is AR(1). Taking ``rho^gap`` times the previous row off e and
    off h leaves independent innovations, and so the same form.
    """

    def __post_init__(self) -> None:
        """Divide e and h by the innovation's standard deviation, and sum them."""
        e, (noise, scale, mu, exposure, *_, rho) = self.residuals, self.variables
        h = exposure.exp()
        if self.gaps is not None:
            previous = np.arange(-1, len(self.gaps) - 1)
            lagged = e.alike(e.value[:, previous], "lagged")
            gaps, places = np.unique(self.gaps, return_inverse=True)
            carry = _power(rho, gaps) * (gaps > 0)
            noise += (((-carry * carry) + 1.0).log() * 0.5).take(places)
            carry = carry.take(places)
            e, h = e - carry * lagged, h - carry * h.take(previous)
        precision = noise.exp(-1)
        self.e, self.h, self.log_noise = e * precision, h * precision, noise
        S, H = (self.firms.sum(self.h.value * jet.value) for jet in (self.e, self.h))
        self.S, self.H = e.alike(S, "S"), e.alike(H, "H")
        # As a function of S, the ratio of the density to that at u = 0.
        log_noise = self.H.log() * -0.5
        mean = self.distribution.density(log_noise, scale, mu)
        variance = log_noise.exp(2)
        self.ratio = mean._replace(
            constant=mean.constant + log_noise + LOG_ROOT_TWO_PI,
            linear=mean.linear * variance,
            quadratic=(mean.quadratic * variance + 0.5) * variance,
            slope=ZERO if mean.slope is ZERO else mean.slope * variance,
        )

    def log_densities(self) -> NDArray:
        return self._without_u() + self.ratio.at(self.S).value

    def terms(self, design: DesignMatrices) -> FirmTerms:
        firm, e, h = self.ratio.at(self.S), self.e.value, self.h.value
        by_s = self.firms.repeat(firm.first.pop("S"))
        by_h = self.firms.repeat(2 * firm.first.pop("H"))
        # A row enters by -e^2 / 2, and by its parts of the two sums.
        gradient = by_s * h - e, by_s * e + by_h * h
        hessian = {(0, 0): -1.0, (0, 1): by_s, (1, 1): by_h}
        rows = compose((self.e, self.h), 0.0, gradient, hessian) - self.log_noise
        first_e, first_h = Jet(0.0, self.e.first), Jet(0.0, self.h.first)
        design.add_variable("S", first_e * h + first_h * e)
        design.add_variable("H", first_h * (2 * h))
        absorbed = firm.second["S", "S"] * self.H.value
        return FirmTerms(self._without_u() + firm.value, rows, firm, 0, absorbed)

    def posterior(self, levels: NDArray | None = None) -> FirmPosterior:
        z, scale, law = self.ratio.given(self.S.value[None], ZERO)
        z, scale = (part.repeat(self.firms.sizes, axis=-1) for part in (z, scale))
        u = Inefficiency(z, scale * np.exp(self.variables.exposure.value), law)
        return FirmPosterior(1.0, {"persistent": u})

    def _without_u(self) -> NDArray:
        """Return each firm's log density if its u were zero."""
        squares = self.firms.sum(self.e.value**2)
        return -squares / 2 - self.firms.sum(self.log_noise.value + LOG_ROOT_TWO_PI)


def _power(base: Jet, n: NDArray) -> Jet:
    """Raise to whole powers, which a negative base allows."""
    value, first, second = (base.value ** (n - k).clip(0) for k in range(3))
    return base.through(value, n * first, n * (n - 1) * second)
