"""The names of the estimates."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._input.design import Design, term_names
from skssm.frontier._input.settings import Specification
from skssm.frontier._model.distributions import DISTRIBUTIONS
from skssm.frontier._model.parameters import error_columns
from skssm.frontier._model.sample import ROLES

_PREFIXES = dict(zip(ROLES, ("delta", "log_var_v", "log_var_u"), strict=True))


class Reported(NamedTuple):
    """All estimates: the intercept, the slopes and the error parameters."""

    names: NDArray
    # Which are parameters. A scale or mu with determinants gives way to their slopes.
    present: NDArray
    omitted: NDArray  # the redundant terms and determinants, which are held at zero


def reported_columns(design: Design, specification: Specification) -> dict[str, slice]:
    widths = {role: len(term_names(design, role)) for role in ROLES}
    is_serial = specification["serial_correlation"]
    return error_columns(specification["panel"], widths, is_serial)


def name_estimates(design: Design, specification: Specification) -> Reported:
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
    rows = [("intercept", specification["fit_intercept"], False)]
    for part in "frontier", *reported_columns(design, specification):
        if part in is_parameter:
            rows.append((part, is_parameter[part], False))
            continue
        names = term_names(design, part)
        if part in ROLES:
            rows.append((f"{_PREFIXES[part]}[intercept]", True, False))
            names = [f"{_PREFIXES[part]}[{name}]" for name in names]
        held = design.get("omitted", {}).get(part, ())
        rows += [(name, True, j in held) for j, name in enumerate(names)]
    labels, present, omitted = zip(*rows, strict=True)
    return Reported(np.array(labels, object), np.array(present), np.array(omitted))
