"""Where an ascent begins: least squares, with its variance split among the errors."""

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._fit.objective import FrontierObjective
from skssm.frontier._model.distributions import DISTRIBUTIONS, Shape
from skssm.frontier._model.least_squares import LeastSquares
from skssm.frontier._model.sample import Sample, weighted

# Shares of the residual variance given to u. Outside this range, the likelihood is too
# flat in one of the log scales for a first step to be any good.
_FIRST_SHARES = 0.05, 0.9
_NO_SHARE = 1e-3  # where least squares is a local maximum
_PRIOR_SHARE = 0.1  # about what the prior gives u if the data do not
_FIRST_RHO = 0.95  # the likelihood flattens in artanh rho beyond this


def first_start(objective: FrontierObjective) -> NDArray:
    """Return theta at the moment estimates."""
    shape, sample = objective.layout.distribution.shapes[0], objective.layout.sample
    share = _moment_share(objective.fits, sample, shape)[objective.models].clip(0)
    if objective.prior is not None:
        share = np.hypot(share, _PRIOR_SHARE)
    # Beginning beside least squares spares the long creep toward it.
    beside = objective.null_peak > -np.inf
    share = np.where(beside, _NO_SHARE, share.clip(*_FIRST_SHARES))
    return start_at(objective, shape, share)


def _within_moment(residuals: NDArray, sample: Sample, order: int) -> NDArray:
    """Estimate the second or third moment of the rows' own errors, without bias."""
    firms, sizes = sample.firms, sample.firms.sizes
    within = firms.demean(residuals)
    counts = (sizes - 1.0) * ((sizes - 2) / sizes) ** (order - 2)
    powers = within if order == 2 else within * within
    total = np.vecdot(weighted(within, sample.weights), powers)
    return total / max(weighted(counts, sample.firm_weights).sum(), 1e-300)


def lag_correlation(residuals: NDArray, sample: Sample, within: bool) -> NDArray:
    """Return the correlation of an entity's successive rows; zero if independent.

    With `within`, each entity's own mean is removed first.
    """
    runs, follows = sample.entities, np.ones(sample.n_rows)
    follows[runs.starts] = 0
    bias = 0.0
    if within:  # which by itself makes the correlation -1 / (T - 1)
        residuals = runs.demean(residuals)
        bias = runs.repeat(1 / (runs.sizes - 1).clip(1))
    lagged = np.roll(residuals, 1, axis=-1)
    squares = (residuals**2 + lagged**2) / 2
    products = residuals * lagged + bias * squares
    return products @ follows / np.maximum(squares @ follows, 1e-300)


def _moment_share(fits: LeastSquares, sample: Sample, shape: Shape) -> NDArray:
    """Estimate u's share of the variance: from firm effects, or else from skew."""
    if sample.shares_inefficiency:
        return 1 - _within_moment(fits.residuals, sample, 2)
    skew = fits.skew
    if sample.panel != "persistent":
        second, third = (_within_moment(fits.residuals, sample, n) for n in (2, 3))
        skew = np.nan_to_num(third / second**1.5)
    return shape.variance * np.cbrt(skew.clip(max=0) / (shape.third or np.inf)) ** 2


def start_at(
    objective: FrontierObjective, shape: Shape, share: NDArray | float
) -> NDArray:
    """Return theta at which u has this shape, and this share of a row's own variance.

    A component that the objective holds at zero passes its variance to the others.
    """
    layout, fits, models = objective.layout, objective.fits, objective.models
    theta = np.zeros((len(models), layout.size))
    own, mean = _split_firm_variance(objective, theta)
    if "scale" in layout:
        held, level = objective.is_held("scale"), objective.limits("scale")[0]
        share = np.where(held & (level < 0), 0.0, share)
        spread = np.sqrt(share * own)
        sigma_u = spread / np.sqrt(shape.variance)
        theta[:, layout["scale"]] = np.log(sigma_u)
        mean_u = shape.mean * sigma_u
        if "location" in layout:
            # At the exponential limit, the location is minus the rate.
            exponential = held & (level > 0)
            location = shape.mu * sigma_u / (1 + sigma_u**2)
            theta[:, layout["location"]] = np.where(exponential, -1 / spread, location)
            mean_u = np.where(exponential, spread, mean_u)
        own, mean = own * (1 - share), mean + mean_u
    if "serial" in layout:
        rho = lag_correlation(fits.residuals, layout.sample, within="scale" in layout)
        rho = rho[models].clip(-_FIRST_RHO, _FIRST_RHO)
        theta[:, layout["serial"]] = np.arctanh(rho)
    theta[:, layout["noise"]] = np.log(own) / 2
    theta[:, : layout.n_terms] = fits.lift[models] * mean[:, None]
    return objective.clip(theta)


def _split_firm_variance(
    objective: FrontierObjective, theta: NDArray
) -> tuple[NDArray, NDArray]:
    """Fill in the firms' scales. Return the variance left to a row, and E[h]."""
    layout, mean = objective.layout, np.zeros(len(theta))
    if layout.panel == "persistent":
        return mean + 1, mean
    own = _within_moment(objective.fits.residuals, layout.sample, 2)[objective.models]
    if not (names := layout.blocks.keys() & {"effect", "persistent"}):
        return own, mean
    n_free = sum(~objective.is_held(name) for name in names)
    variance = np.maximum(1 - own, _FIRST_SHARES[0]) / np.maximum(n_free, 1)
    theta[:, layout["effect"]] = np.log(variance) / 2
    if "persistent" in layout:
        shape = DISTRIBUTIONS["half_normal"].shapes[0]
        sigma_h = np.sqrt(variance / shape.variance)
        theta[:, layout["persistent"]] = np.log(sigma_h)
        mean = shape.mean * sigma_h * ~objective.is_held("persistent")
    return np.where(n_free, own, 1.0), mean
