"""The law of an autoregression's lags before a sequence starts."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, gmres

from skssm._utils.linalg import correlations, diagonals, is_positive_definite, symmetric
from skssm.switching._model.hamilton import state_regimes
from skssm.switching._model.inference import infer
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows, starts_of
from skssm.switching._model.stationary import companion
from skssm.switching._model.transitions import (
    Carry,
    is_irreducible,
    reversed_moves,
    start_distribution,
)

# The training sequences refute the stationary law if it costs their first rows this
# many nats. Near a unit root that law swings with the last digits of the lags, and with
# many short sequences those swings would decide between orders.
_REFUTING_NATS = 5.0
# Up to this many unknowns, a direct solve is 10 to 20 times as fast as GMRES. The
# matrix of a larger system is not formed, as it grows with the channels' fourth power.
_MAX_DIRECT = 200


def presample(parameters: Parameters, is_stationary: bool) -> Carry | None:
    """The unknown lags before any sequence; None for a model that needs none.

    They have the stationary law given the first row's regime, if there is one and
    `is_stationary`. Otherwise they are all one draw from the initial distribution.
    """
    sizes = parameters.sizes
    if not sizes.n_conditioned:
        return None
    order, n_channels = sizes.order, sizes.n_channels
    moments = _stationary_lags(parameters) if is_stationary else None
    means, covariances = moments or (
        np.tile(parameters.initial_means, order),
        np.tile(parameters.initial_covariances, (order, order)),
    )
    if sizes.kind.expands_chain:
        # A source's newest regime is that of lag 1, and the inputs before are zero.
        regimes = state_regimes(sizes.n_regimes, order)
        means = parameters.intercepts[regimes[:, -2::-1], 0]
        covariances = covariances[regimes[:, 0]]
    lags = np.zeros((1, order, n_channels + sizes.n_exog + 1))
    lags[:, :, :n_channels] = np.nan
    lags[:, :, -1] = 1  # the intercept's input
    states = np.concatenate([covariances, means[:, None]], axis=1)
    return Carry(None, states[None], lags)


def starts_look_stationary(rows: Rows, parameters: Parameters) -> bool:
    """Whether the first rows of the sequences agree with the stationary law."""
    order = parameters.sizes.n_conditioned
    if not order:
        return True
    bounds = starts_of(np.minimum(np.diff(rows.bounds), order))
    rows = replace(rows.take(rows.positions < order, bounds), known=None)
    stationary, flat = (
        np.sum(infer(rows, parameters, None, carry=carry).chain.log_likelihoods)
        for carry in (presample(parameters, True), presample(parameters, False))
    )
    return bool(stationary > flat - _REFUTING_NATS)


def _stationary_lags(parameters: Parameters) -> tuple[NDArray, NDArray] | None:
    """Given a row's regime, the mean and covariance of its lags, oldest first."""
    sizes, transmat = parameters.sizes, parameters.transmat
    if sizes.kind.expands_chain:  # the deviations have no intercept
        parameters = replace(parameters, intercepts=0 * parameters.intercepts)
    elif sizes.n_exog:  # the law would depend on that of the earlier inputs
        return None
    back = np.eye(sizes.n_regimes)
    if is_irreducible(transmat):
        back = reversed_moves(start_distribution(transmat), transmat)
    scale = np.sqrt(diagonals(parameters.state_covariances).mean(axis=0))
    centre = parameters.initial_means.mean(axis=0) * (not sizes.kind.expands_chain)
    try:
        with np.errstate(all="ignore"):
            means, covariances = _solve(parameters.rescaled(centre, scale), back)
            if not is_positive_definite(correlations(covariances), -1e-7):
                return None  # the second moments grow without bound
    except np.linalg.LinAlgError:
        return None
    centre, scale = np.tile(centre, sizes.order), np.tile(scale, sizes.order)
    oldest_first = np.arange(len(scale)).reshape(sizes.order, -1)[::-1].ravel()
    covariances = covariances[:, oldest_first[:, None], oldest_first]
    return means[:, oldest_first] * scale + centre, covariances * np.outer(scale, scale)


def _solve(parameters: Parameters, back: NDArray) -> tuple[NDArray, NDArray]:
    """The moments that a step of each regime, mixed by `back`, leaves unchanged."""
    steps, n_channels = companion(parameters.ar_coefs), parameters.sizes.n_channels
    count, width, _ = steps.shape
    shifts, noises = np.zeros((count, width)), np.zeros(steps.shape)
    shifts[:, :n_channels] = parameters.intercepts
    noises[:, :n_channels, :n_channels] = parameters.state_covariances
    mixed = np.einsum("ji,iab->jaib", back, steps).reshape(count * width, -1)
    means = np.linalg.solve(np.eye(len(mixed)) - mixed, (back @ shifts).ravel())
    means = means.reshape(count, width)
    deviations = (steps @ means[:, :, None])[:, :, 0] + shifts - means[:, None]
    spreads = (deviations.mT * back[:, None]) @ deviations
    target = spreads.reshape(count, -1) + back @ noises.reshape(count, -1)

    def excess(flat: NDArray) -> NDArray:
        stepped = steps @ flat.reshape(-1, *steps.shape) @ steps.mT
        return flat - (back @ stepped.reshape(-1, *target.shape)).reshape(flat.shape)

    if target.size <= _MAX_DIRECT:
        solution = np.linalg.solve(excess(np.eye(target.size)).T, target.ravel())
    else:
        operator = LinearOperator((target.size, target.size), excess, dtype=float)
        solution, failed = gmres(operator, target.ravel(), rtol=1e-10, maxiter=10)
        if failed:
            raise np.linalg.LinAlgError("the moments do not settle")
    return means, symmetric(solution.reshape(steps.shape))
