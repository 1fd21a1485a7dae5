"""All that only stored models need: what each format added, and its fallbacks."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skssm._utils.warn import warn
from skssm.frontier._fit.boundaries import BoundaryWarning
from skssm.frontier._fit.posterior import (
    MAX_DRAWS,
    covariance_root,
    normal_deviates,
    resample,
)
from skssm.frontier._input.settings import read_specification
from skssm.frontier._results.null_law import outline_design
from skssm.frontier._results.tables import name_estimates

Additions = dict[int, dict[str, Any]]


def _parameter_names(state: dict) -> NDArray:
    names, present, _ = name_estimates(state["design_"], state["specification_"])
    return names[present]


def _null_design(state: dict) -> dict | None:
    """Outline a stored cross-section. The sizes of a panel's firms were not kept."""
    n_determinants = len(state["determinant_names_"][1:])
    if state["design_"]["entity"] is not None and not n_determinants:
        return None
    return outline_design(
        np.ones(state["n_samples_"], dtype=int),
        np.empty((len(state["coef_"]), 0)),
        {"determinants": n_determinants} if n_determinants else {},
    )


BASE: Additions = {
    2: {
        "panel": "persistent",
        "noise_determinants": None,
        "scale_determinants": None,
        "terms": None,
        "weight_column": None,
        "log_target": True,
        "specification_": lambda old: read_specification(
            SimpleNamespace(**old, serial_correlation=False)
        ),
        "design_": lambda old: (
            old["design_"]
            | {"noise_determinants": [], "scale_determinants": [], "weight": None}
            | dict.fromkeys(("is_too_large", "fits_better_logged", "target_moments"))
            | {"fingerprints": None}
        ),
        "n_observations_": lambda old: old["n_samples_"],
        "sigma_w_": 0.0,
        "sigma_h_": 0.0,
        "noise_determinant_coef_": np.empty(0),
        "noise_determinant_names_": np.empty(0, object),
        "scale_determinant_coef_": np.empty(0),
        "scale_determinant_names_": np.empty(0, object),
        "draws_": None,
    },
    3: {
        "serial_correlation": False,
        "specification_": lambda old: (
            old["specification_"]
            | {"serial_correlation": False, "standard_errors": "hessian"}
        ),
        "design_": lambda old: (
            old["design_"] | {"clock": None, "omitted": {}, "residual_range": None}
        ),
        "rho_": 0.0,
        "design_effect_": 1.0,
        "residual_notes_": [],
        "_serial_fit_": None,
    },
}
REGRESSOR: Additions = {
    2: {
        "null_design_": _null_design,
        "parameter_names_": _parameter_names,
        "null_log_likelihood_": lambda old: old["least_squares_log_likelihood_"],
    },
    3: {
        "covariances_": lambda old: {"hessian": old["covariance_"]},
        "degrees_of_freedom_": lambda old: np.full(len(old["covariance_"]), np.inf),
    },
}
SELECTOR: Additions = {
    2: {
        "requires": None,
        "inclusion_tol": 0.01,
        "random_state": 0,
        "inclusion_std_errors_": lambda old: 0 * old["inclusion_probabilities_"],
        # Format 1 kept no covariances, and no errors of single models.
        "coef_covariance_": lambda old: np.where(
            np.eye(len(old["coef_"])), old["coef_se_"] ** 2, np.nan
        ),
        "models_": lambda old: old["models_"] | {"best_std_error": np.nan},
    },
    3: {
        "search": lambda old: "sampler" if old["search"] == "window" else old["search"],
        "_maxima_": None,
    },
}
TRANSLOG: Additions = {
    2: {
        "numeraire": None,
        "prices": None,
        "trend": False,
        "prices_": lambda old: np.zeros_like(old["logged_"]),
        "numeraire_": None,
        "trend_": None,
    },
    3: {"numeraire_slope_": None},
}


def draws_from_covariance(model: Any) -> dict[str, NDArray]:
    """Return normal draws for a model of format 1, which stored no posterior."""
    if not model.sigma_u_:
        warn(
            "This model was stored with sigma_u = 0 and without draws of its "
            "parameters, so its intervals have no width. Fit it again.",
            BoundaryWarning,
        )
    names = model._reported().names.tolist()
    known = getattr(model, "best_estimator_", model).covariance()
    covariance = known.reindex(index=names, columns=names, fill_value=0).to_numpy()
    # On the scale of correlations, the units of the parameters cost no digits.
    scale = np.sqrt(np.abs(np.diag(covariance)))
    unit = np.where(scale > 0, scale, 1.0)
    root = covariance_root(covariance / unit / unit[:, None]) * scale
    steps = normal_deviates(MAX_DRAWS, len(root)) @ root

    models = model._weighted_models()
    picks = np.repeat(*resample(models["weight"], MAX_DRAWS))
    coef, errors = models["coef"][picks], models["errors"][picks]
    k = coef.shape[1]
    errors = errors + steps[:, k:] * (errors != 0)
    errors[:, :2] = np.abs(errors[:, :2])  # sigma_v and sigma_u
    weights = np.full(MAX_DRAWS, 1 / MAX_DRAWS)
    return {"weight": weights, "coef": coef + steps[:, :k], "errors": errors}
