"""The number of parameters that are free and identified."""

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import diagonals
from skssm.switching._fit.constraints import Constraints
from skssm.switching._model.parameters import Parameters


def count_parameters(parameters: Parameters, constraints: Constraints) -> int:
    """Count the free entries, less the changes of the state's basis that they allow.

    The initial distributions follow from the rest, and count for nothing.
    """

    def free(name: str) -> NDArray:
        mask = constraints.free(name)
        if name == "noise_covariance":
            return mask[None]
        return mask[:1] if name in constraints.shared else mask

    rows = free("transmat")
    has_mass = np.nansum(constraints.fixed.transmat, axis=1)[: len(rows)] < 1
    count = (np.maximum(rows.sum(axis=1) - 1, 0) * has_mass).sum()
    count += free("ar_coefs").sum() + free("intercepts").sum()
    noise = free(parameters.kind.noise_name)
    if constraints.noise_type == "spherical":
        count += diagonals(noise).any(axis=1).sum()
    else:
        count += np.tril(noise).sum()
    if parameters.kind.has_hidden_state:
        count += free("loadings").sum() + np.tril(free("state_covariances")).sum()
        count -= _free_changes_of_basis(parameters, constraints)
    return int(count)


def _free_changes_of_basis(parameters: Parameters, constraints: Constraints) -> int:
    """The dimension of the small maps x -> (I + E) x that break no constraint."""
    sizes = parameters.sizes
    count = sizes.n_processes * sizes.state_dim**2
    names = [
        name
        for name in ("ar_coefs", "state_covariances", "loadings")
        if not constraints.free(name).all()
        or (name in constraints.shared and sizes.n_processes > 1)
    ]
    if not names:
        return count
    E = np.eye(count).reshape(count, sizes.n_processes, sizes.state_dim, -1)
    A, Q, C = parameters.ar_coefs, parameters.state_covariances, parameters.loadings
    changes = {
        "ar_coefs": E[:, :, None] @ A - A @ E[:, :, None],
        "state_covariances": E @ Q + Q @ E.mT,
        "loadings": -C @ E,
    }
    breaches = [changes[name][:, ~constraints.free(name)] for name in names]
    for name in constraints.shared.intersection(names):
        breaches.append(np.diff(changes[name], axis=1).reshape(count, -1))
    stacked = np.hstack(breaches)
    norms = np.linalg.norm(stacked, axis=0)
    return count - np.linalg.matrix_rank(
        stacked / np.where(norms > 0, norms, 1), tol=1e-8
    )
