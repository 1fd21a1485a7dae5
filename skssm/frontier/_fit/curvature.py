"""The linear algebra of Newton's method, for stacks of small problems.

Each is concave in its first block, which is eliminated. The few other parameters get
the absolute values of their eigenvalues, so that steps lead away from saddle points.
"""

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.least_squares import matvec

_FLAT = 1e-12  # the least curvature, which keeps a step finite
_ON_BOUND = 1e-9  # a parameter with less room than this cannot move
# The longest step in an error parameter near zero; most are logarithms.
_MAX_STEP = 0.7
# The most that one step may move the residuals, which start with unit mean square.
_MAX_SHIFT = 2.0


def invert(hessians: NDArray, free: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Invert minus the Hessians, with zeros for the parameters that are not `free`.

    `free` has a column for each parameter after the block. Returns the inverses, the
    log determinants, and the responses of the block's optimum to the rest.
    """
    k = hessians.shape[1] - free.shape[1]
    block = _positive_block(hessians, k)
    block_inverse = np.linalg.inv(block)
    response = block_inverse @ hessians[:, :k, k:]
    reduced = -hessians[:, k:, k:] - hessians[:, k:, :k] @ response
    corner, eigenvalues = _invert_free(reduced, free)
    follow = np.hstack([response, free[:, None] * np.eye(free.shape[1])])
    inverse = follow @ corner @ follow.mT
    inverse[:, :k, :k] += block_inverse
    log_determinant = np.linalg.slogdet(block)[1] + np.log(eigenvalues).sum(axis=1)
    return inverse, log_determinant, response


def bounded_steps(
    gradients: NDArray,
    hessians: NDArray,
    metrics: NDArray,
    at: NDArray,
    lower: NDArray,
    upper: NDArray,
) -> tuple[NDArray, NDArray, NDArray]:
    """Return Newton's steps, shortened to keep within the bounds and a safe length.

    Also returns the gains that the whole steps promise, and the responses of the
    block's optimum to the rest. `metrics` measure the length of a step in the block,
    and the rest are `at` a point between their bounds.
    """
    k, above, below = metrics.shape[1], upper - at, at - lower
    sides = np.concatenate([hessians[..., k:], gradients[..., None]], axis=-1)
    solved = np.linalg.solve(_positive_block(hessians, k), sides[:, :k])
    reduced = sides[:, k:] + hessians[:, k:, :k] @ solved
    response, step, gradient = solved[..., :-1], solved[..., -1], reduced[..., -1]
    free = np.where(gradient > 0, above, below) > _ON_BOUND
    move = matvec(_invert_free(-reduced[..., :-1], free)[0], gradient)
    room = np.where(move > 0, above, below)
    move *= room > _ON_BOUND
    gains = (np.vecdot(step, gradients[:, :k]) + np.vecdot(gradient, move)) / 2

    reach = np.minimum(room, _MAX_STEP * np.maximum(1, np.abs(at) / 2))
    excess = np.abs(move) / np.maximum(reach, _ON_BOUND)
    move /= excess.max(axis=1, initial=1, keepdims=True)
    step += matvec(response, move)
    excess = np.sqrt(np.abs(np.vecdot(step, matvec(metrics, step)))) / _MAX_SHIFT
    steps = np.concatenate([step, move], axis=1) / np.maximum(excess, 1)[:, None]
    return steps, gains, response


def _positive_block(hessians: NDArray, k: int) -> NDArray:
    """Return minus the block, with a ridge that makes it positive definite."""
    block = -hessians[:, :k, :k]
    diagonal = np.einsum("pii->pi", block)  # a view
    ridge = _FLAT + 5e-16 * np.abs(diagonal).sum(axis=1, keepdims=True)
    diagonal += ridge
    # The exponential's block is singular when few residuals touch the frontier, and
    # rounding may then leave it indefinite.
    try:
        np.linalg.cholesky(block)
    except np.linalg.LinAlgError:
        diagonal -= 2 * np.linalg.eigvalsh(np.nan_to_num(block))[:, :1].clip(max=0)
    diagonal += ridge  # so that no pivot of another factorization rounds to zero
    return block


def _invert_free(reduced: NDArray, free: NDArray) -> tuple[NDArray, NDArray]:
    """Return the inverse in the free parameters, and the eigenvalues that it takes."""
    both = free[:, :, None] & free[:, None]
    reduced = np.where(both & np.isfinite(reduced), reduced, np.eye(free.shape[1]))
    values, axes = np.linalg.eigh(reduced)
    values = np.maximum(np.abs(values), _FLAT)
    return (axes / values[:, None]) @ axes.mT * both, values
