"""Intervals for efficiency: quantiles of a mixture over models, or drawn parameters."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from skssm._utils.buffers import reusing_buffers
from skssm.frontier._model.cut_normal import (
    CUT_NORMAL,
    LOG_ROOT_TWO_PI,
    Inefficiency,
    upper_quantile,
)
from skssm.frontier._model.sample import Encoded
from skssm.frontier._results.predictions import Ensemble, Firms, as_share

# Where a firm has an effect, this many quantiles of it are shared among the models.
# Without noise each is a step in the distribution function, which bounds the error.
_EFFECT_NODES = 1024
_FEW_EFFECT_NODES = 384  # enough where drawn parameters smooth those steps
_GOLDEN = (np.sqrt(5) - 1) / 2
# In standard deviations of u: a Newton step this short leaves an error of its square,
# and a bisection ends at the second number.
_NEWTON_TOL = 1e-4
_BISECTION_TOL = 1e-6
_MAX_STEPS = 60


@reusing_buffers()
def efficiency_interval(
    mixture: Ensemble,
    rows: Encoded,
    y: NDArray,
    level: float,
    component: str,
    few_nodes: bool = False,
) -> NDArray:
    """Return equal-tailed intervals of efficiency given y: (rows, 2)."""
    n_models = len(mixture.weights)
    total = _FEW_EFFECT_NODES if few_nodes else _EFFECT_NODES
    n_nodes = 1 if mixture.panel == "persistent" else -(-total // n_models)
    result = np.zeros((len(y), 2))
    one_draw = mixture.panel == "persistent" or component == "persistent"
    alike = one_draw and rows.ages is None and mixture.log_target  # within each firm
    groups = list(mixture.parts(1))
    for firms in mixture.firms(rows, y, n_models * n_nodes):
        kept = firms.runs.starts if alike else slice(None)
        if parts := _parts(groups, firms, component, n_nodes, kept):
            ends = _upper_quantiles(np.array([1 - level, 1 + level]) / 2, *parts).T
            result[firms.positions] = ends.repeat(firms.runs.sizes if alike else 1, 0)
    return as_share(mixture.efficiency_at(result))


def _parts(
    groups: list, firms: Firms, component: str, n_nodes: int, kept: NDArray | slice
) -> tuple[NDArray, Inefficiency, NDArray] | None:
    """Return weights with which a row's inefficiency is ``u + shift``, and those two.

    They are (parts, rows) each. The weight that is missing lies on zero.
    """
    found = []
    for models, group in groups:
        # Two coordinates of a lattice, which goes on from one model to the next.
        steps = models * n_nodes + np.arange(n_nodes)[:, None]
        offsets = (0.5 + models[:, None] * np.sqrt(2)) % 1
        levels = (np.arange(n_nodes) + offsets) / n_nodes
        components = group.posterior(firms, component, levels).components
        if not components:
            continue
        u, *others = (
            u._replace(z=u.z[..., kept], scale=u.scale[..., kept])
            for u in components.values()
        )
        shift = np.zeros(u.z.shape)
        if others:  # A sum has no closed form, so its narrower term is drawn.
            keep, own, other = u.scale >= others[0].scale, u[:2], others[0][:2]
            u = u._make([*np.where(keep, own, other), u.law])
            z, scale = np.where(keep, other, own)
            shift = scale * upper_quantile(z, (0.5 + steps[..., None] * _GOLDEN) % 1)
        arrays = (part.reshape(-1, u.z.shape[-1]) for part in (u.z, u.scale, shift))
        found.append((np.tile(group.weights, n_nodes) / n_nodes, *arrays))
    if not found:
        return None
    weights, z, scale, shift = map(np.concatenate, zip(*found, strict=True))
    return weights, Inefficiency(z, scale, u.law), shift


def _upper_quantiles(
    tails: NDArray, weights: NDArray, u: Inefficiency, shift: NDArray
) -> NDArray:
    """Return the values that inefficiency exceeds with these probabilities.

    They come from Newton's method within a shrinking bracket. It works on the probit
    scale, on which a normal law is a straight line.
    """
    z, scale, law = u
    if len(weights) == 1 and weights[0] == 1 and law is CUT_NORMAL:
        return shift + scale * upper_quantile(z, tails[:, None])
    means, variances = law.moments(z)
    means = shift + scale * means
    mean = weights @ means
    spread = np.sqrt(weights @ (scale**2 * variances + (means - mean) ** 2))
    log_mass, rate = law.log_mass(z)[0], 1 / scale

    def solve(tail: float) -> NDArray:
        target = ndtri(tail)
        low, high = np.zeros_like(mean), mean / tail  # by Markov's inequality
        # An exponential law has the lower tail that is closest to zero.
        x = np.maximum(mean - target * spread, -np.log(tail) * mean * (tail > 0.5))
        x = np.minimum(x, high)
        for _ in range(_MAX_STEPS):
            gap = (x - shift) * rate
            survivals, densities = law.tail(z, np.maximum(gap, 0), log_mass)
            survival = weights @ survivals
            density = weights @ (densities * rate * (gap >= 0))
            low, high = np.where(survival > tail, (x, high), (low, x))
            with np.errstate(all="ignore"):
                probit = ndtri(survival)
                slope = density * np.exp(probit**2 / 2 + LOG_ROOT_TWO_PI)
                newton = x + (probit - target) / slope
            inside = (low <= newton) & (newton <= high)
            before, x = x, np.where(inside, newton, (low + high) / 2)
            near = _NEWTON_TOL * np.minimum(spread, x)
            tol = np.where(inside, near, _BISECTION_TOL * spread)
            if np.all(np.abs(x - before) <= tol):
                break
        return x

    return np.array([solve(t) if weights.sum() > t else 0 * mean for t in tails])
