"""Simulated patches from a mixture of Gaussian scale mixtures."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Bunch

from skssm._utils.validation import Seed, check_integer, spawn_generators
from skssm.patches._input.parameters import check_noise_covariance, check_scales


def make_patches(
    n_samples: int = 1000,
    n_features: int = 9,
    *,
    n_components: int = 3,
    scales: int | ArrayLike = 8,
    noise_covariance: float | ArrayLike | None = None,
    return_truth: bool = False,
    random_state: Seed = None,
) -> tuple[NDArray, NDArray] | tuple[NDArray, NDArray, Bunch]:
    """Draw heavy-tailed vectors from the model of `GSMPatchCovariance`.

    Each component has its own random orientation, and eigenvalues that fall by a
    factor of 100 and average 1. Components are equally likely, and so are scales.

    Parameters
    ----------
    n_samples : int, default=1000
        Number of rows.
    n_features : int, default=9
        Length of a flattened patch, d.
    n_components : int, default=3
        Number of components, K.
    scales : int or array-like of shape (J,), default=8
        The grid of scales or its size, as in :class:`~skssm.GSMPatchCovariance`.
    noise_covariance : float or array-like of shape (d, d), default=None
        Variance or covariance of the added noise. None adds none.
    return_truth : bool, default=False
        Whether to return the clean rows and the parameters too.
    random_state : int, RandomState or Generator, default=None
        Seed of the parameters and the draws.

    Returns
    -------
    X : ndarray of shape (n_samples, d)
        The noisy rows, with mean zero.
    components : ndarray of shape (n_samples,)
        The component of each row.
    truth : Bunch
        Only with `return_truth`: ``clean`` (n_samples, d), ``covariances``
        (K, d, d) and ``scales`` (J,), whose mean is 1.

    Examples
    --------
    >>> from skssm.datasets import make_patches
    >>> X, components = make_patches(500, noise_covariance=0.1, random_state=0)
    >>> X.shape
    (500, 9)
    """
    n = check_integer(n_samples, "n_samples", 1)
    d = check_integer(n_features, "n_features", 1)
    k = check_integer(n_components, "n_components", 1)
    grid, noise = check_scales(scales), check_noise_covariance(noise_covariance, d)
    grid = grid / grid.mean()
    (rng,) = spawn_generators(random_state, 1)

    spectrum = np.geomspace(100, 1, d)
    roots = np.linalg.qr(rng.normal(size=(k, d, d))).Q
    roots *= np.sqrt(spectrum / spectrum.mean())
    components = rng.integers(k, size=n)
    clean = rng.normal(size=(n, d)) * np.sqrt(rng.choice(grid, (n, 1)))
    for component, root in enumerate(roots):
        clean[components == component] = clean[components == component] @ root.T
    X = clean + rng.multivariate_normal(np.zeros(d), noise, n, check_valid="ignore")
    if not return_truth:
        return X, components
    return X, components, Bunch(clean=clean, covariances=roots @ roots.mT, scales=grid)
