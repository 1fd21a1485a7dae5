"""Where each parameter lies in theta, the vector that a fit works on.

Each model is measured from its own least-squares fit, in units of that fit's residual
scale. Theta holds the changes in the coefficients, and then those of these blocks that
the model has:

``noise``
    log sigma_v.
``scale``
    log sigma_u; under time decay, in the mean period.
``location``
    mu / (1 + sigma_u^2). The truncated normal has two limits, the exponential and
    a u without spread, and in these terms the ridge toward each is straight.
``decay``
    The decay rate, per standard deviation of the periods.
``serial``
    artanh rho, the correlation of a firm's noise in successive periods.
``effect``, ``persistent``
    log sigma_w and log sigma_h.
``spread``
    What the scale determinants add to log sigma_u. They are kept apart from ``scale``
    so that mu stays linear in its own determinants.

A block is a constant, and then the slopes of any standardized determinants.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.cut_normal import CUT_NORMAL
from skssm.frontier._model.distributions import Distribution
from skssm.frontier._model.jet import ZERO, Jet, log_hypot
from skssm.frontier._model.sample import Sample, drives_u

# The blocks that begin with the logarithm of a scale, and its name in the results.
SCALE_NAMES = {
    "noise": "sigma_v",
    "scale": "sigma_u",
    "effect": "sigma_w",
    "persistent": "sigma_h",
}
# The least noise, relative to the least-squares residuals. Below it the frontier is
# the envelope of the data, and Newton's method meets corners.
MIN_SIGMA_V = 1e-4
# Determinants can drive a row's sigma_u / sigma_v anywhere. Below this range the
# exponential density cancels, and the row has no inefficiency to speak of.
_ROW_LOG_RATIOS = np.log(1e-4), np.log(1e12)
# Likewise for mu / sigma_u, whose square a truncated normal adds and takes off again.
_MAX_CUT = 1e4


class Variables(NamedTuple):
    """What a firm's density depends on: (models, rows or 1) each."""

    noise: Jet  # log sigma_v
    scale: Jet = ZERO  # log sigma_u
    mu: Jet = ZERO
    exposure: Jet = ZERO  # the logarithm of the factor that time decay puts on u
    effect: Jet = ZERO  # log sigma_w
    persistent: Jet = ZERO  # log sigma_h
    rho: Jet = ZERO

    def with_bounded_ratio(self) -> "Variables":
        ratio = (self.scale - self.noise).clip(*_ROW_LOG_RATIOS)
        return self._replace(scale=self.noise + ratio)

    def with_bounded_cut(self) -> "Variables":
        """Keep a truncated normal's density from cancelling, at no loss to the model.

        A u without spread gets a trace of spread, and a vanished u a trace of size.
        """
        noise, scale, mu = self.noise, self.scale, self.mu
        cut = mu.value * np.exp(-scale.value)
        if cut.max() > _MAX_CUT:
            scale += (mu * scale.exp(-1, 1 / _MAX_CUT)).clip(1, np.inf).log()
        if cut.min() < -_MAX_CUT:
            log_factor = noise - scale - log_hypot(noise, scale)
            excess = (mu * log_factor.exp(factor=-1 / _MAX_CUT)).clip(1, np.inf)
            mu *= excess.log().exp(-1)
        return self._replace(scale=scale, mu=mu)


class ParameterBlock(NamedTuple):
    """The parameters of one variable."""

    where: slice  # in theta
    role: str | None  # of its determinants
    matrix: NDArray | None  # (parameters, rows); None for a constant alone
    slopes: slice  # the part of `where` after any constant


class Layout:
    """The blocks of the models that have `n_terms` coefficients.

    Under a distribution without u, they leave out all that concerns inefficiency.
    """

    def __init__(
        self, sample: Sample, distribution: Distribution, n_terms: int = 0
    ) -> None:
        self.sample, self.distribution, self.n_terms = sample, distribution, n_terms
        has_u, self.panel = distribution.has_scale, sample.panel
        if self.panel == "four_component" and not has_u:
            self.panel = "true_random"
        present = {
            "noise": True,
            "scale": has_u,
            "location": distribution.has_location,
            "decay": has_u and sample.ages is not None,
            "serial": sample.is_serial,
            "effect": self.panel in ("true_random", "four_component"),
            "persistent": self.panel == "four_component",
            "spread": has_u and "scale_determinants" in sample.determinants,
        }
        roles = {
            "noise": "noise_determinants",
            "location" if distribution.has_location else "scale": "determinants",
            "spread": "scale_determinants",
        }
        self.blocks: dict[str, ParameterBlock] = {}
        self.size = n_terms
        for name in filter(present.get, present):
            role = roles[name] if roles.get(name) in sample.determinants else None
            n_constants, matrix = int(name != "spread"), None
            if role is not None:
                ones = sample.terms[:n_constants]
                matrix = np.concatenate([ones, sample.determinants[role]])
            start = self.size
            self.size += 1 if matrix is None else len(matrix)
            where, slopes = (slice(start + n, self.size) for n in (0, n_constants))
            self.blocks[name] = ParameterBlock(where, role, matrix, slopes)
        # These two are about the parameters after the coefficients.
        self.n_errors = self.size - n_terms
        self.is_log_scale = np.zeros(self.n_errors, dtype=bool)
        self.is_log_scale[[self[n] - n_terms for n in SCALE_NAMES if n in self]] = True

    @property
    def is_plain(self) -> bool:
        """Whether a firm's density depends on its mean residual and its size alone."""
        return (
            self.blocks.keys() <= {"noise", "scale", "location"}
            and not any(block.role for block in self.blocks.values())
            and self.panel == "persistent"
            and self.distribution.law is CUT_NORMAL
        )

    def places(self, subsets: NDArray) -> NDArray:
        """Return where each model's theta goes in that of a model with all terms."""
        errors = len(self.sample.terms) + np.arange(self.n_errors)
        return np.hstack([subsets, np.tile(errors, (len(subsets), 1))])

    def __contains__(self, name: str) -> bool:
        return name in self.blocks

    def __getitem__(self, name: str) -> int:
        """Return the position of a block's constant."""
        return self.blocks[name].where.start

    def variables(self, theta: NDArray, derivatives: bool = True) -> Variables:
        """Return the variables, with their derivatives in each block's value."""
        jets = {}
        for name, (where, _, matrix, _) in self.blocks.items():
            value = theta[:, where] if matrix is None else theta[:, where] @ matrix
            jets[name] = Jet.variable(value, name) if derivatives else Jet(value)
        if "location" in jets:
            jets["mu"] = jets.pop("location") * (jets["scale"].exp(2) + 1.0)
        if "spread" in jets:
            jets["scale"] += jets.pop("spread")
        if "decay" in jets:
            jets["exposure"] = jets.pop("decay") * self.sample.ages
        if "serial" in jets:
            jets["rho"] = jets.pop("serial").tanh()
        if self.blocks["noise"].role:
            jets["noise"] = jets["noise"].clip(np.log(MIN_SIGMA_V), np.inf)
        variables = Variables(**jets)
        if "scale" in self and self.blocks["scale"].role:
            return variables.with_bounded_ratio()
        if "location" in self and drives_u(self.sample.determinants):
            return variables.with_bounded_cut()
        return variables
