"""Fitted frontiers side by side, with likelihood-ratio tests where they nest."""

from collections.abc import Mapping
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from skssm.frontier._base import find_frontier
from skssm.frontier._fit.sandwich import design_effect
from skssm.frontier._model.distributions import DISTRIBUTIONS
from skssm.frontier._regressor import StochasticFrontierRegressor
from skssm.frontier._results.null_law import asymptotic_pvalue

# Statistics of the same data, summed in another order or other units, agree to this.
_SAME = 1e-8
# The scales, which a smaller model holds on their boundary at zero.
_COMPONENTS = "row_inefficiency", "firm_inefficiency", "firm_effect"


def compare(models: Mapping[Any, Any]) -> pd.DataFrame:
    """Tabulate fitted frontiers side by side, and test those that nest.

    One model nests in another if both were fitted to the same rows, without sampling
    weights, and the other has all its terms, determinants and error components. Terms
    are recognized by their values, whatever their names, origins and units.

    Parameters
    ----------
    models : dict
        From a name to a fitted regressor or selector, which may be wrapped as in
        :func:`elasticities`. A selector shows its averages, and has no likelihood to
        test.

    Returns
    -------
    table : DataFrame
        A column for each model, with NaN where a row does not apply. The rows are:

        - each parameter of the models' summaries, and under it its standard error,
          with the suffix ``_se``;
        - ``n_samples``, ``n_parameters``, and ``on_boundary`` (1 or 0);
        - ``log_likelihood``, ``aic`` and ``bic``. Under ``panel="true_fixed"`` these
          describe only the variation within firms, and cannot be ranked against the
          others, so they have rows of their own, with the prefix ``within_``;
        - for each model that nests in others, ``lr_statistic[name]``, ``lr_df[name]``
          and ``lr_p_value[name]``, in the columns of those others, after any
          ``lr_design_effect[name]``.

    Notes
    -----
    If the larger model has the sandwich, as a panel does by default, the statistic is
    divided by the design effect of the parameters that the smaller one lacks, and
    referred to an F law (Rao and Scott, 1984). That allows for correlated noise.

    Where the smaller model holds a scale at zero, the p-value is that of an equal
    mixture of chi-squares with ``lr_df`` and ``lr_df - 1`` degrees of freedom, which is
    conservative for several scales. Against a model without any inefficiency it is that
    of :meth:`~skssm.StochasticFrontierRegressor.inefficiency_test`. It is NaN if the
    two differ in more than that, or if either ended without noise: the chi-squares
    reject far too often there.

    Examples
    --------
    >>> from skssm import StochasticFrontierRegressor
    >>> from skssm.datasets import make_frontier
    >>> from skssm.frontier import compare
    >>> X, y = make_frontier(500, 3, n_informative=2, random_state=0)
    >>> small = StochasticFrontierRegressor().fit(X[:, :2], y)
    >>> large = StochasticFrontierRegressor().fit(X, y)
    >>> table = compare({"small": small, "large": large})
    >>> bool(table.loc["lr_p_value[small]", "large"] > 0.05)
    True
    """
    if not isinstance(models, Mapping) or not models:
        raise TypeError("compare needs a dict from names to fitted frontier models.")
    fitted = {
        name: find_frontier(model, f"The model {name!r}")[1]
        for name, model in models.items()
    }
    tests: dict[Any, dict[str, float]] = {name: {} for name in fitted}
    for small, large in permutations(fitted, 2):
        for key, value in _test(fitted[small], fitted[large]).items():
            tests[large][f"lr_{key}[{small}]"] = value

    terms, errors = zip(*map(_estimates, fitted.values()), strict=True)
    sections = terms, errors, map(_statistics, fitted.values()), tests.values()
    parts = (pd.DataFrame(list(rows), list(fitted), dtype=float) for rows in sections)
    return pd.concat([part.T for part in parts if not part.empty])


def _estimates(model: Any) -> tuple[dict[str, float], dict[str, float]]:
    """Return the rows of the frontier's coefficients, and those of the errors."""
    table = model.summary()
    n_coef = model.specification_["fit_intercept"] + len(model.coef_)
    names = [f"{name}{suffix}" for name in table.index for suffix in ("", "_se")]
    values = table[["estimate", "std_error"]].to_numpy().ravel()
    rows = list(zip(names, values, strict=True))
    return dict(rows[: 2 * n_coef]), dict(rows[2 * n_coef :])


def _statistics(model: Any) -> dict[str, float]:
    if not isinstance(model, StochasticFrontierRegressor):
        return {"n_samples": model.n_samples_}
    prefix = "within_" if model.specification_["panel"] == "true_fixed" else ""
    return {
        "n_samples": model.n_samples_,
        "n_parameters": model._n_parameters(),
        "on_boundary": model.boundary_ is not None,
        f"{prefix}log_likelihood": model.log_likelihood_,
        f"{prefix}aic": model.aic_,
        f"{prefix}bic": model.bic_,
    }


def _test(small: Any, large: Any) -> dict[str, float]:
    """Return the test of `small` within `large`, or nothing if it does not nest."""
    if not _share_data(small, large):
        return {}
    df = large._n_parameters() - small._n_parameters()
    inner, outer = _structure(small), _structure(large)
    if df <= 0 or not all(k in outer and _within(inner[k], outer[k]) for k in inner):
        return {}

    statistic = max(2 * (large.log_likelihood_ - small.log_likelihood_), 0.0)
    effect, freedom = _design_effect(small, large)
    if "side" in outer and "side" not in inner:
        is_null = np.isclose(small.log_likelihood_, large.null_log_likelihood_, 0, 1e-5)
        p_value = large.inefficiency_test().pvalue if is_null else np.nan
    elif {small.boundary_, large.boundary_} & {"no_noise", "exact_fit"}:
        p_value = np.nan
    elif statistic > 0 and (outer.keys() - inner.keys()).intersection(_COMPONENTS):
        p_value = asymptotic_pvalue(statistic / effect, df)
    elif np.isinf(freedom):
        p_value = chdtrc(df, statistic)
    else:
        # The design effect averages df ratios of variances, which are partly dependent.
        p_value = fdtrc(df, np.sqrt(df) * freedom, statistic / (effect * df))
    adjusted = {} if np.isinf(freedom) else {"design_effect": effect}
    return adjusted | {"statistic": statistic, "df": df, "p_value": p_value}


def _design_effect(
    small: StochasticFrontierRegressor, large: StochasticFrontierRegressor
) -> tuple[float, float]:
    """Return that of the parameters that `small` lacks, and its degrees of freedom."""
    first, names = int(large.specification_["fit_intercept"]), large.parameter_names_
    own, shared = (np.array(_prints(model)["frontier"]) for model in (large, small))
    is_new = ~(np.abs(np.subtract.outer(own, shared)) < _SAME).any(axis=1)
    terms = first + np.flatnonzero(~large._reported().omitted[1 : 1 + len(large.coef_)])
    # The constants of the errors are scales, of which the sandwich tells little.
    errors = [
        j
        for j in range(first + len(large.coef_), len(names))
        if names[j] not in small.parameter_names_
        and not names[j].startswith("sigma_")
        and not names[j].endswith("[intercept]")
    ]
    dropped, found = np.r_[terms[is_new], errors].astype(int), large.covariances_
    if "robust" not in found or not dropped.size:
        return 1.0, np.inf
    effect = design_effect(found["hessian"], found["robust"], dropped)
    return effect, large.degrees_of_freedom_[dropped].mean()


def _prints(model: Any) -> dict[str, list[float]]:
    """Return the fingerprints of the columns that the model does not omit."""
    omitted = model.design_["omitted"]
    return {
        role: np.delete(values, omitted.get(role, [])).tolist()
        for role, values in model.design_["fingerprints"].items()
    }


def _share_data(first: Any, second: Any) -> bool:
    """Tell whether two models have unweighted likelihoods of the same values."""
    for model in first, second:
        is_plain = model.design_["weight"] is None and model.design_["fingerprints"]
        if not (is_plain and isinstance(model, StochasticFrontierRegressor)):
            return False
    own, other = (
        [m.n_samples_, m.n_observations_, *m.design_["target_moments"]]
        for m in (first, second)
    )
    return np.allclose(own, other, _SAME, _SAME * own[-1])


def _structure(model: StochasticFrontierRegressor) -> dict[str, Any]:
    """List a model's parts: each is a word, or the fingerprints of its columns."""
    fitted, prints = model.specification_, _prints(model)
    name, panel = fitted["distribution"], fitted["panel"]
    law, firms = DISTRIBUTIONS[name], prints.get("entity")
    parts: dict[str, Any] = {
        "level": firms if panel == "true_fixed" else str(fitted["fit_intercept"]),
        "terms": prints["frontier"],
        "noise_determinants": prints.get("noise_determinants"),
        # Against a free model, the statistic would hold the constraints' cost too.
        "constraints": "monotonic" if "monotonic" in fitted else None,
        "decay": prints.get("decay"),
        "serial": firms if fitted["serial_correlation"] else None,
    }
    if name == "random_effects" or panel in ("true_random", "four_component"):
        parts["firm_effect"] = firms
    if law.one_sided:
        # The half-normal is the truncated normal with mu = 0.
        family = "half_normal" if law.has_location else name
        own, scale = prints.get("determinants"), prints.get("scale_determinants")
        parts["side"] = fitted["frontier"]
        parts["scale_determinants"] = scale if law.has_location else own
        parts["location"] = (own or []) if law.has_location else None
        if panel == "persistent" and firms and not (own or scale):
            parts["firm_inefficiency"], parts["firm_law"] = firms, family
        else:
            parts["row_inefficiency"] = family
        if panel == "four_component":
            parts["firm_inefficiency"], parts["firm_law"] = firms, "half_normal"
    return {key: part for key, part in parts.items() if part is not None}


def _within(inner: Any, outer: Any) -> bool:
    if isinstance(inner, str) or isinstance(outer, str):
        return inner == outer
    gaps = np.abs(np.subtract.outer(inner, outer))
    return bool((gaps < _SAME).any(axis=1).all())
