"""Whether y is plainly in levels, which leaves no efficiencies or elasticities."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

# The most that the logarithm of an output can be, and its greatest standard deviation
# if it is never negative: the middle 95% of firms then span a factor of six million.
_MAX_LOG = 50.0
_MAX_LOG_SPREAD = 4.0
# With errors below this, exp(-u) is of use however large y is, as after a shift.
_HARMLESS_ERROR = 1.0
# The log-likelihood, per row and in total, that taking the logarithm of y must gain.
_GAIN_PER_ROW = 0.5
_TOTAL_GAIN = 15.0
# If the terms leave more of the variance than this, skewed errors can gain as much.
_MAX_UNEXPLAINED = 0.25
_ENOUGH_ROWS = 2000


def is_too_large(target: NDArray) -> bool:
    """Tell whether y is too large, or too spread out, for a logarithm."""
    wide = target.min() >= 0 and target.std() > _MAX_LOG_SPREAD
    return bool(wide or np.mean(np.abs(target) > _MAX_LOG) > 0.5)


def fits_better_logged(terms: NDArray, target: NDArray) -> bool:
    """Tell whether the terms explain log(y) far better than y, in whatever units.

    This is Box and Cox's comparison, with Laplace errors so that outliers count for
    less. Both regressions also get the terms' logarithms, in case those were forgotten.
    """
    # A y within a narrow range is all but linear in its logarithm.
    if target.min() <= 0 or target.max() < 3 * target.min():
        return False
    rows = np.argsort(target)[:: 1 + len(target) // _ENOUGH_ROWS]
    terms, target = terms[rows], target[rows] / target.max()
    design = np.c_[np.ones(len(rows)), terms, np.log(terms[:, terms.min(axis=0) > 0])]
    design /= np.abs(design).max(axis=0).clip(np.finfo(float).tiny)
    both = np.c_[target, logs := np.log(target)]
    coef, _, rank, _ = np.linalg.lstsq(design, both)
    errors = both - design @ coef
    plain, logged = np.abs(errors).mean(axis=0)
    gain = np.log(plain / logged) - logs.mean()
    return bool(
        gain > _GAIN_PER_ROW
        and gain * (len(rows) - rank) > _TOTAL_GAIN
        and errors[:, 1].var() < _MAX_UNEXPLAINED * logs.var()
    )


def check_logarithm(design: Mapping, error: float, claim: str, remedy: str) -> None:
    """Refuse the `claim` if y, whose errors are of about this size, is in levels."""
    evidence = "the terms explained log(y) far better than y"
    if design["is_too_large"] and error > _HARMLESS_ERROR:
        mean, spread = design["target_moments"]
        evidence = f"y had mean {mean:.4g} and standard deviation {spread:.4g}"
    elif not design["fits_better_logged"]:
        return
    raise ValueError(
        f"{claim} only if y is a natural logarithm, but {evidence} in fit. Fit "
        f"np.log(y){remedy}. If y is a logarithm after all, fit y - y.mean()."
    )
