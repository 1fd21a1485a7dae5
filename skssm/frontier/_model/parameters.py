"""A model's parameters in the data's own units, and how they follow from theta.

They are reported in one order for all models of a sample: the intercept, the slopes of
all terms, and the error parameters. One that a model lacks is zero.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.layout import SCALE_NAMES, Layout
from skssm.frontier._model.least_squares import LeastSquares
from skssm.frontier._model.sample import ROLES, Sample

# A function's imaginary part, after an imaginary step this short, is the step times its
# derivative: exact to rounding, as no difference is taken.
_COMPLEX_STEP = 2.0**-40


def error_columns(
    panel: str, n_determinants: Mapping[str, int], is_serial: bool
) -> dict[str, slice]:
    """Return where each of the error parameters is reported among them.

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
    widths = {role: len(sample.mappings[role]) - 1 for role in sample.determinants}
    return error_columns(sample.panel, widths, sample.is_serial)


def with_jacobian(
    theta: NDArray, fits: LeastSquares, layout: Layout
) -> tuple[NDArray, NDArray]:
    """Return each model's parameters, and their Jacobian in theta."""
    steps = 1j * _COMPLEX_STEP * np.eye(1 + layout.size, layout.size)  # the last is 0
    values = original_units(theta[:, None] + steps, fits, layout)
    return values[:, -1].real.copy(), values[:, :-1].imag.mT / _COMPLEX_STEP


def original_units(theta: NDArray, fits: LeastSquares, layout: Layout) -> NDArray:
    """Return the parameters at several values of theta: (models, values, parameters).

    The scales and mu are those of the last period, at the mean of the determinants.
    """
    sample, scale = layout.sample, fits.scale[:, None, None]
    coef = fits.coef[:, None] + scale * theta[..., : layout.n_terms]
    coef = coef @ (sample.mappings["frontier"].T[fits.subsets] * sample.target_scale)
    coef[..., 0] += sample.target_center
    found = _errors(theta, scale * abs(sample.target_scale), layout)
    errors = (
        found.get(name, np.zeros((*theta.shape[:2], where.stop - where.start)))
        for name, where in reported_errors(sample).items()
    )
    return np.concatenate([coef, *errors], axis=-1)


def _errors(theta: NDArray, unit: NDArray, layout: Layout) -> dict[str, NDArray]:
    """Return the error parameters that the model has. `unit` is that of its scales."""
    mappings = layout.sample.mappings
    blocks = {name: theta[..., block.where] for name, block in layout.blocks.items()}
    first = {name: values[..., :1] for name, values in blocks.items()}
    found = {SCALE_NAMES[n]: unit * np.exp(first[n]) for n in SCALE_NAMES if n in first}
    if "location" in layout:
        stretch = (1 + np.exp(2 * first["scale"])) * unit
        blocks["location"] = blocks["location"] * stretch
        found["mu"] = blocks["location"][..., :1]
    if "decay" in layout:
        at_last, found["eta"] = (first["decay"] * row[1] for row in mappings["ages"])
        for name in found.keys() & {"sigma_u", "mu"}:
            found[name] = found[name] * np.exp(at_last)
    if "serial" in layout:
        found["rho"] = np.tanh(first["serial"])
    if "spread" in layout:
        blocks["spread"] = np.concatenate([first["scale"], blocks["spread"]], axis=-1)
    for name, block in layout.blocks.items():
        if block.role:
            found[block.role] = values = blocks[name] @ mappings[block.role].T
            if name != "location":  # the determinants drive the logarithm of a variance
                values[..., :1] += np.log(unit)
                values *= 2
    return found
