"""The prior under which models are compared, and parameters are drawn."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.cut_normal import LOG_ROOT_TWO_PI
from skssm.frontier._model.design_matrices import Evaluation
from skssm.frontier._model.layout import Layout
from skssm.frontier._model.least_squares import NOISE_FLOOR, LeastSquares, matvec


class Prior(NamedTuple):
    """A normal density of theta, flat in the intercept and in log sigma_v."""

    mean: NDArray
    hessian: NDArray  # minus the precision
    log_constant: NDArray

    def __call__(self, theta: NDArray, models: NDArray) -> Evaluation:
        offset, hessian = theta - self.mean[models], self.hessian[models]
        gradient = matvec(hessian, offset)
        value = self.log_constant[models] + np.vecdot(offset, gradient) / 2
        return Evaluation(value, gradient, hessian)


def unit_free_prior(fits: LeastSquares, layout: Layout) -> Prior:
    """Return a prior that no shift or change of units can alter.

    Slopes are N(0, var(y) cov(X)^-1). The logarithm of each scale over sigma_v, and all
    further error parameters, are N(0, 1). The intercept has density one in the units of
    y. Without one, the frontier's mean is N(0, mean(y^2)) instead, so that a column of
    ones gives the slopes the same prior as an intercept does.
    """
    sample, (n_models, k) = layout.sample, fits.coef.shape
    slopes = slice(int(sample.fit_intercept), k)
    mean = np.zeros((n_models, layout.size))
    mean[:, slopes] = -fits.coef[:, slopes] / fits.scale[:, None]
    contrasts = np.eye(layout.n_errors)[1:]
    contrasts[layout.is_log_scale[1:], 0] = -1
    precision = np.zeros((n_models, layout.size, layout.size))
    means = sample.gram[0, fits.subsets[:, slopes]]  # zero beside an intercept
    level = means[:, :, None] * means[:, None]
    variance = max(1 - sample.cross[0] ** 2, NOISE_FLOOR)
    gram = (fits.gram[:, slopes, slopes] - level) / variance + level
    precision[:, slopes, slopes] = gram * fits.scale[:, None, None] ** 2
    precision[:, k:, k:] = contrasts.T @ contrasts
    log_constant = (
        np.linalg.slogdet(gram)[1] / 2
        + k * np.log(fits.scale)
        + sample.fit_intercept * np.log(abs(sample.target_scale))
        - (gram.shape[1] + len(contrasts)) * LOG_ROOT_TWO_PI
    )
    return Prior(mean, -precision, log_constant)
