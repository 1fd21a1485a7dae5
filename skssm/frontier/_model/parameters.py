"""A model's parameters in the data's own units, and how they follow from theta."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.distributions import Distribution
from skssm.frontier._model.jet import Jet
from skssm.frontier._model.layout import Layout, Variables
from skssm.frontier._model.least_squares import LeastSquares, submatrices
from skssm.frontier._model.sample import ROLES, Encoded, Sample

SCALE_NAMES = {
    "noise": "sigma_v",
    "scale": "sigma_u",
    "effect": "sigma_w",
    "persistent": "sigma_h",
}
# A scale of zero is evaluated at this share of sigma_v, which changes a density by
# about its square.
_NO_SCALE = 1e-6
# New rows far from the sample would overflow beyond this logarithm of a factor.
_MAX_LOG_FACTOR = 50.0


class FrontierParameters(NamedTuple):
    """The parameters of one or more models, one along each first axis."""

    coef: NDArray  # (models, 1 + terms), the intercept first
    errors: NDArray  # (models, reported errors), laid out by `error_columns`

    def take(self, models: NDArray | slice) -> "FrontierParameters":
        return FrontierParameters(self.coef[models], self.errors[models])


def error_columns(
    panel: str, n_determinants: Mapping[str, int], is_serial: bool
) -> dict[str, slice]:
    """Return where each error parameter is reported. One that a model lacks is zero.

    Each role of determinants has a constant, and then its slopes.
    """
    widths = dict.fromkeys(("sigma_v", "sigma_u", "mu", "eta"), 1)
    if panel != "persistent":
        widths |= {"sigma_w": 1, "sigma_h": 1}
    if is_serial:
        widths["rho"] = 1
    widths |= {role: 1 + n for role in ROLES if (n := n_determinants.get(role))}
    columns, start = {}, 0
    for name, width in widths.items():
        columns[name] = slice(start, start := start + width)
    return columns


def reported_errors(sample: Sample) -> dict[str, slice]:
    widths = {role: len(sample.scalings[role].scale) for role in sample.determinants}
    return error_columns(sample.panel, widths, sample.is_serial)


def count_reported_errors(sample: Sample) -> int:
    return max(where.stop for where in reported_errors(sample).values())


def reported_places(sample: Sample, subsets: NDArray) -> NDArray:
    """Return where each model's values go among those of a model with all terms."""
    errors = len(sample.terms) + np.arange(count_reported_errors(sample))
    slopes = subsets[:, int(sample.fit_intercept) :]
    return np.c_[np.zeros(len(subsets), int), slopes, np.tile(errors, (len(slopes), 1))]


def residual_unit(fits: LeastSquares, sample: Sample) -> NDArray:
    """Return each model's unit of theta, in the units of y."""
    return fits.scale * np.abs(sample.target_scaling.scale)


def original_units(
    theta: NDArray, fits: LeastSquares, layout: Layout
) -> tuple[NDArray, NDArray]:
    """Return the intercept, slopes and error parameters, and their Jacobian in theta.

    The scales and mu are those of the last period, at the mean of the determinants.
    """
    k = layout.n_terms
    origin, mapping = _coefficient_map(fits, layout.sample)
    coef = origin + np.vecdot(mapping, theta[:, None, :k])
    unit = residual_unit(fits, layout.sample)
    errors = _errors(theta, unit, layout, derivatives=True)
    values = np.concatenate([coef, _values(errors, len(theta))], axis=1)
    jacobian = np.zeros((*values.shape, layout.size))
    jacobian[:, : coef.shape[1], :k] = mapping
    for row, jet in enumerate(errors, coef.shape[1]):
        for position, slope in jet.first.items():
            jacobian[:, row, int(position)] = slope
    return values, jacobian


def draws_in_original_units(
    theta: NDArray, fits: LeastSquares, layout: Layout
) -> NDArray:
    """Like `original_units`, for (models, draws, parameters) and without a Jacobian."""
    n_models, n_draws, _ = theta.shape
    origin, mapping = _coefficient_map(fits, layout.sample)
    coef = origin[:, None] + theta[..., : layout.n_terms] @ mapping.mT
    unit = residual_unit(fits, layout.sample).repeat(n_draws)
    errors = _errors(theta.reshape(len(unit), -1), unit, layout, derivatives=False)
    values = _values(errors, len(unit)).reshape(n_models, n_draws, -1)
    return np.concatenate([coef, values], axis=-1)


def _coefficient_map(fits: LeastSquares, sample: Sample) -> tuple[NDArray, NDArray]:
    """Return the intercept and slopes of least squares, and how theta moves them."""
    n_models, k = fits.coef.shape
    first = int(sample.fit_intercept)
    slopes = fits.subsets[:, first:] - 1
    center, scale = (part[slopes] for part in sample.term_scaling)
    mapping = np.zeros((n_models, 1 + k - first, k))
    mapping[:, 0, :first] = 1
    mapping[:, 0, first:] = -center / scale
    mapping[:, 1:, first:] = np.eye(k - first) / scale[:, None]
    if sample.basis is not None:
        mapping[..., first:] @= submatrices(sample.basis, slopes + 1)
    mapping *= sample.target_scaling.scale
    origin = np.vecdot(mapping, fits.coef[:, None])
    origin[:, 0] += sample.target_scaling.center
    return origin, mapping * fits.scale[:, None, None]


def _errors(
    theta: NDArray, unit: NDArray, layout: Layout, derivatives: bool
) -> list[Jet]:
    """Return the reported errors, as jets whose variables are positions in theta."""
    sample = layout.sample

    def at(position: int) -> Jet:
        value = theta[:, position]
        return Jet.variable(value, str(position)) if derivatives else Jet(value)

    found = {
        reported: [at(layout[name]).exp(factor=unit)]
        for name, reported in SCALE_NAMES.items()
        if name in layout
    }
    if "location" in layout:
        stretch = (at(layout["scale"]).exp(2) + 1.0) * unit
        found["mu"] = [at(layout["location"]) * stretch]
    if "decay" in layout:
        (mean_age,), (age_scale,) = sample.scalings["ages"]
        found["eta"] = [eta := at(layout["decay"]) * (1 / age_scale)]
        for name in found.keys() & {"sigma_u", "mu"}:
            found[name] = [found[name][0] * eta.exp(-mean_age)]
    if "serial" in layout:
        found["rho"] = [at(layout["serial"]).tanh()]
    for name, block in layout.blocks.items():
        if block.role is None:
            continue
        if name == "location":
            constant, factor = found["mu"][0], stretch
        else:  # the determinants drive the logarithm of a variance
            log_scale = at(layout["scale" if name == "spread" else name])
            constant, factor = (log_scale + np.log(unit)) * 2.0, Jet(2.0)
        center, scale = sample.scalings[block.role]
        slopes = [Jet(0.0)] * len(scale)
        kept = sample.kept.get(block.role, range(len(scale)))
        for position, j in enumerate(kept, block.slopes.start):
            slopes[j] = at(position) * factor * (1 / scale[j])
            constant -= slopes[j] * center[j]
        found[block.role] = [constant, *slopes]
    return [
        jet for name in reported_errors(sample) for jet in found.get(name, [Jet(0.0)])
    ]


def _values(jets: list[Jet], n_models: int) -> NDArray:
    values = np.empty((n_models, len(jets)))
    for j, jet in enumerate(jets):
        values[:, j] = jet.value
    return values


def split_errors(errors: NDArray, rows: Encoded, panel: str) -> dict[str, NDArray]:
    """Name the columns of `errors`, each of which broadcasts against the rows.

    Rows have periods only for models with AR(1) noise.
    """
    widths = {role: values.shape[1] for role, values in rows.determinants.items()}
    columns = error_columns(panel, widths, rows.periods is not None)
    return {name: errors[:, where] for name, where in columns.items()}


def row_variables(
    errors: dict[str, NDArray],
    rows: Encoded,
    distribution: Distribution,
    derivatives: bool = False,
) -> Variables:
    """Apply reported errors to rows, in units of the reported sigma_v.

    Derivatives are in the sums that the determinants form, and are named by role.
    """
    unit, limit = errors["sigma_v"], _MAX_LOG_FACTOR
    jets = {"mu": Jet(errors["mu"] / unit), "rho": Jet(errors.get("rho", 0.0))}
    for name, reported in SCALE_NAMES.items():
        if reported in errors:
            ratio = errors[reported] / unit
            jets[name] = Jet(np.log(np.where(ratio > 0, ratio, _NO_SCALE)))
    for role, values in rows.determinants.items():
        value = errors[role][:, :1] + errors[role][:, 1:] @ values.T
        index = Jet.variable(value, role) if derivatives else Jet(value)
        if role == "determinants" and distribution.has_location:
            jets["mu"] = index * (1 / unit)
        else:
            name = "noise" if role == "noise_determinants" else "scale"
            jets[name] = (index * 0.5 - np.log(unit)).clip(-limit, limit)
    if rows.ages is not None:
        jets["exposure"] = Jet(np.clip(errors["eta"] * rows.ages, -limit, limit))
    variables = Variables(**jets)
    if "determinants" in rows.determinants and not distribution.has_location:
        return variables.with_bounded_ratio()
    return variables
