"""The names of the estimates."""

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._input.design import Design, term_names
from skssm.frontier._input.settings import Specification
from skssm.frontier._model.distributions import DISTRIBUTIONS
from skssm.frontier._model.parameters import error_columns
from skssm.frontier._model.sample import ROLES

_PREFIXES = dict(zip(ROLES, ("delta", "log_var_v", "log_var_u"), strict=True))


def reported_columns(design: Design, specification: Specification) -> dict[str, slice]:
    widths = {role: len(term_names(design, role)) for role in ROLES}
    return error_columns(
        specification["panel"], widths, specification["serial_correlation"]
    )


def name_estimates(
    design: Design, specification: Specification
) -> tuple[NDArray, NDArray]:
    """Return which of the estimates are a model's parameters, and the names of all.

    A scale or mu that has determinants gives way to their coefficients.
    """
    law, panel = DISTRIBUTIONS[specification["distribution"]], specification["panel"]
    scale_varies = design["scale_determinants" if law.has_location else "determinants"]
    is_parameter = {
        "sigma_v": not design["noise_determinants"],
        "sigma_u": law.has_scale and not scale_varies,
        "mu": law.has_location and not design["determinants"],
        "eta": design["period_unit"] is not None,
        "rho": True,
        "sigma_w": panel != "true_fixed",
        "sigma_h": panel == "four_component",
    }
    rows = [("intercept", specification["fit_intercept"])]
    rows += [(name, True) for name in term_names(design, "frontier")]
    for name in reported_columns(design, specification):
        if name in ROLES:
            terms = ["intercept", *term_names(design, name)]
            rows += [(f"{_PREFIXES[name]}[{term}]", True) for term in terms]
        else:
            rows.append((name, is_parameter[name]))
    names, present = zip(*rows, strict=True)
    return np.array(present, dtype=bool), np.array(names, dtype=object)


def omitted_estimates(design: Design, specification: Specification) -> NDArray:
    """Mark, among all estimates, the redundant terms and determinants held at zero."""
    k = 1 + len(term_names(design, "frontier"))
    columns = reported_columns(design, specification)
    marked = np.zeros(k + max(where.stop for where in columns.values()), dtype=bool)
    for role, omitted in design["omitted"].items():
        constant = 0 if role == "frontier" else k + columns[role].start
        marked[constant + 1 :][omitted] = True
    return marked
