"""The model written out with dense matrices, and images for the tests."""

import numpy as np
from scipy.linalg import toeplitz
from scipy.ndimage import convolve
from scipy.special import softmax
from scipy.stats import multivariate_normal

from skssm.datasets import load_camera

NOISE = 0.2 * toeplitz(0.5 ** np.arange(9))
BLUR = np.outer([1, 2, 1], [1, 2, 1]) / 6
FACE = load_camera()[110:174, 190:254].astype(float)
SCENE = load_camera()[40:296, 130:386].astype(float)


def dense_log_joint(model, X):
    """Return log p(y, k, j), of shape (n, K, J)."""
    result = np.empty((len(X), *model.scales_.shape))
    for k, j in np.ndindex(model.scales_.shape):
        total = model.scales_[k, j] * model.covariances_[k] + model.noise_covariance_
        prior = model.weights_[k] * model.scale_weights_[k, j]
        density = multivariate_normal(model.location_, total)
        result[:, k, j] = np.log(prior) + density.logpdf(X)
    return result


def dense_posterior_mean(model, X):
    posterior = softmax(dense_log_joint(model, X), axis=(1, 2))
    result = np.tile(model.location_, (len(X), 1))
    for k, j in np.ndindex(model.scales_.shape):
        signal = model.scales_[k, j] * model.covariances_[k]
        gain = np.linalg.solve(signal + model.noise_covariance_, signal)
        result += posterior[:, k, j, None] * ((X - model.location_) @ gain)
    return result


def covariance_error(fitted, true):
    """Return the worst relative error over the true components' nearest matches."""
    errors = np.linalg.norm(fitted[:, None] - true, axis=(2, 3)).min(axis=0)
    return (errors / np.linalg.norm(true, axis=(1, 2))).max()


def white(shape, sigma=25, seed=0):
    return np.random.default_rng(seed).normal(0, sigma, shape)


def correlated(shape, sigma=25, seed=0):
    kernel = BLUR if len(shape) == 2 else BLUR[..., None]
    return convolve(white(shape, sigma, seed), kernel, mode="wrap")


def psnr(estimate, clean):
    return 10 * np.log10(255**2 / np.mean((np.asarray(estimate, float) - clean) ** 2))
