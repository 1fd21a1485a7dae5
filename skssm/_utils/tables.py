"""The statistics that estimators share: information criteria, and Wald tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit, stdtr, stdtrit

from skssm._utils.validation import check_level


def information_criteria(log_likelihood: Any, n_parameters: Any, n_rows: float) -> dict:
    return {
        "bic": n_parameters * float(np.log(n_rows)) - 2 * log_likelihood,
        "aic": n_parameters * 2 - 2 * log_likelihood,
    }


def wald_table(
    index: pd.Index,
    estimates: NDArray,
    errors: NDArray,
    scales: Sequence[str],
    level: float,
    freedom: NDArray | float = np.inf,
) -> pd.DataFrame:
    """Tabulate estimates with their standard errors, tests and intervals.

    An interval is symmetric on the estimate's scale, so that it stays within the
    parameter's range: "log" for a variance, "logit" for a probability, "atanh" for a
    correlation, and any other name for an unbounded parameter. The statistic has
    Student's law with `freedom` degrees of freedom, and by default the normal one.
    """
    quantile = stdtrit(freedom, (1 + check_level(level)) / 2)
    reach = quantile * errors * np.array([[-1], [1]])
    with np.errstate(all="ignore"):
        z = estimates / errors
        lower, upper = np.select(
            [np.array(scales) == name for name in ("log", "logit", "atanh")],
            [
                estimates * np.exp(reach / estimates),
                expit(logit(estimates) + reach / (estimates * (1 - estimates))),
                np.tanh(np.arctanh(estimates) + reach / (1 - estimates**2)),
            ],
            estimates + reach,
        )
    columns = {
        "estimate": estimates,
        "std_error": errors,
        "z": z,
        "p_value": 2 * stdtr(freedom, -np.abs(z)),
        "lower": lower,
        "upper": upper,
    }
    return pd.DataFrame(columns, index)
