"""A model's parameters in the data's own units, and how they follow from theta."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.least_squares import LeastSquares
from skssm.frontier._model.sample import Sample

# The error parameters that every model reports, as zero where it has none. The
# determinants' constant and slopes follow them.
ERROR_NAMES = "sigma_v", "sigma_u", "mu", "eta"


class Parameters(NamedTuple):
    """The parameters of one or more models, one along each first axis."""

    coef: NDArray  # (models, 1 + terms), the intercept first
    errors: NDArray  # (models, 4 + determinant coefficients)

    def take(self, models: NDArray | slice) -> "Parameters":
        return Parameters(self.coef[models], self.errors[models])

    def error(self, name: str) -> NDArray:
        """Return one of ERROR_NAMES as a column, to broadcast against rows."""
        return self.errors[:, ERROR_NAMES.index(name), None]

    @property
    def determinant_coef(self) -> NDArray:
        return self.errors[:, len(ERROR_NAMES) :]


def count_reported_errors(n_determinants: int) -> int:
    return len(ERROR_NAMES) + n_determinants + (n_determinants > 0)


def original_units(
    theta: NDArray, fits: LeastSquares, sample: Sample, layout: dict[str, slice]
) -> tuple[NDArray, NDArray]:
    """Return the intercept, slopes and error parameters, and their Jacobian in theta.

    sigma_u and mu are those of the last period, at the mean of the determinants.
    """
    k = fits.subsets.shape[1]
    coef, coef_jacobian = _coefficients(theta[:, :k], fits, sample)
    unit = fits.scale * np.abs(sample.target_scaling.scale)
    errors, error_jacobian = _errors(theta, unit, sample, layout)
    padding = np.zeros((*coef.shape, theta.shape[1] - k))
    return (
        np.concatenate([coef, errors], axis=1),
        np.block([[coef_jacobian, padding], [error_jacobian]]),
    )


def _coefficients(
    change: NDArray, fits: LeastSquares, sample: Sample
) -> tuple[NDArray, NDArray]:
    n_models, k = change.shape
    first = int(sample.fit_intercept)
    slopes = fits.subsets[:, first:] - 1
    centre, scale = (part[slopes] for part in sample.term_scaling)
    mapping = np.zeros((n_models, 1 + k - first, k))
    mapping[:, 0, :first] = 1
    mapping[:, 0, first:] = -centre / scale
    mapping[:, 1:, first:] = np.eye(k - first) / scale[:, None]
    mapping *= sample.target_scaling.scale
    coef = np.vecdot(mapping, (fits.coef + fits.scale[:, None] * change)[:, None])
    coef[:, 0] += sample.target_scaling.centre
    return coef, mapping * fits.scale[:, None, None]


def _errors(
    theta: NDArray, unit: NDArray, sample: Sample, layout: dict[str, slice]
) -> tuple[NDArray, NDArray]:
    n_models, d = theta.shape
    n_reported = count_reported_errors(len(sample.determinants))
    values = np.zeros((n_models, n_reported))
    jacobian = np.zeros((n_models, n_reported, d))
    sigma_v, sigma_u, mu, eta = range(len(ERROR_NAMES))
    for row, name in (sigma_v, "noise"), (sigma_u, "scale"):
        if name in layout:
            at = layout[name].start
            values[:, row] = jacobian[:, row, at] = unit * np.exp(theta[:, at])

    if "location" in layout:
        driven, factor = _location(theta, unit, layout)
        values[:, mu], jacobian[:, mu] = driven[:, 0], factor[:, 0]
    elif sample.determinants.size:  # they drive log sigma_u^2
        driven = 2 * theta[:, layout["scale"]]
        driven[:, 0] += 2 * np.log(unit)
        factor = 2 * np.eye(d)[layout["scale"]]
    if sample.determinants.size:
        centre, scale = sample.determinant_scaling
        mapping = np.diag(np.r_[1, 1 / scale])
        mapping[0, 1:] = -centre / scale
        values[:, eta + 1 :] = driven @ mapping.T
        jacobian[:, eta + 1 :] = mapping @ factor

    if "decay" in layout:
        (mean_age,), (age_scale,) = sample.age_scaling
        values[:, eta], jacobian[:, eta, -1] = theta[:, -1] / age_scale, 1 / age_scale
        to_last_period = np.exp(-values[:, eta, None] * mean_age)
        values[:, sigma_u:eta] *= to_last_period
        jacobian[:, sigma_u:eta] *= to_last_period[:, None]
        jacobian[:, sigma_u:eta, -1] = -values[:, sigma_u:eta] * mean_age / age_scale
    return values, jacobian


def _location(
    theta: NDArray, unit: NDArray, layout: dict[str, slice]
) -> tuple[NDArray, NDArray]:
    """Return mu's coefficients on the standardised determinants, and the Jacobian."""
    at, where = layout["scale"].start, layout["location"]
    variance = np.exp(2 * theta[:, at, None])
    stretch = unit[:, None] * (1 + variance)
    jacobian = stretch[:, None] * np.eye(theta.shape[1])[where]
    jacobian[:, :, at] = 2 * unit[:, None] * variance * theta[:, where]
    return stretch * theta[:, where], jacobian
