"""The estimator's settings, checked against each other and against the data."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import diagonals, symmetric
from skssm._utils.validation import (
    as_numbers,
    check_choice,
    check_covariances,
    check_flag,
    check_integer,
    check_n_init,
    check_real,
)
from skssm.switching._fit.constraints import SHAREABLE, Constraints, reference_slopes
from skssm.switching._fit.problem import Schedule
from skssm.switching._input.parameters import check_probabilities
from skssm.switching._model.kinds import KINDS, POISSON, ModelKind
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.poisson import ROOT_VARIANCE
from skssm.switching._model.rows import Rows
from skssm.switching._model.transitions import with_duration

_HIDDEN_RADIUS = 1 - 1e-5  # stationary, yet close enough to a random walk for trends
_OF_THE_STATE = (
    "loadings",
    "ar_coefs",
    "state_covariances",
    "initial_means",
    "initial_covariances",
)
_NOISE_TYPES = "full", "diag", "spherical"
_NOT_FIXABLE = "transition_slopes", "initial_lag_covariances"
# Up to either size, the joint filter takes at most about twice the factored one's time.
_MAX_JOINT_REGIMES, _MAX_JOINT_STATE = 3, 12
_MAX_SHRINKAGE = 1e12  # beside more imagined rows, the real ones are rounding error
_MAX_DURATION = 1e12  # far beyond it, the chance of staying rounds to 1
_MIN_FLOOR = 1e-14  # a smaller relative variance is rounding error


def read_kind(
    model: Any, distribution: Any = "normal", duration: Any = None
) -> ModelKind:
    kind = KINDS[check_choice(model, "model", KINDS)]
    check_choice(distribution, "distribution", ("normal", "student_t", "poisson"))
    if distribution != "normal" and kind.has_hidden_state:
        needs = "model='var'" + (" and order=0" if distribution == "poisson" else "")
        raise ValueError(
            f"distribution={distribution!r} needs {needs}; got model={model!r}."
        )
    if duration is not None:
        duration = check_real(duration, "duration", 1, _MAX_DURATION, closed="right")
    return replace(POISSON if distribution == "poisson" else kind, duration=duration)


def _given_state_dim(estimator: Any) -> int | None:
    """The setting, or else the size that an array in `fixed` has."""
    if estimator.state_dim is not None:
        return check_integer(estimator.state_dim, "state_dim", 1)
    fixed = estimator.fixed if isinstance(estimator.fixed, Mapping) else {}
    for name in _OF_THE_STATE:
        if shape := as_numbers(fixed.get(name, 0), f"fixed[{name!r}]").shape:
            return shape[-1]
    return None


def leaves_state_dim_open(estimator: Any) -> bool:
    """Whether the data must choose. `read_sizes` then gives a provisional size."""
    is_hidden = read_kind(estimator.model).has_hidden_state
    return is_hidden and not _given_state_dim(estimator)


def read_sizes(estimator: Any, kind: ModelKind, rows: Rows) -> Sizes:
    n_channels = rows.values.shape[1]
    n_regimes = check_integer(estimator.n_components, "n_components", 1)
    order, dim = check_integer(estimator.order, "order", 0), n_channels
    student_t = estimator.distribution == "student_t"
    if kind.has_hidden_state:
        if order == 0:
            raise ValueError(
                f"order must be at least 1 in model={kind.name!r}. For a hidden Markov "
                "model without lags, use model='var' with order=0."
            )
        dim = _given_state_dim(estimator) or min(2, dim)
    n_exog, n_covariates = rows.inputs.shape[1] - 1, rows.covariates.shape[1]
    return Sizes(
        kind, n_regimes, order, dim, n_channels, n_exog, n_covariates, student_t
    )


def choose_filter(estimator: Any, sizes: Sizes) -> ModelKind:
    """The kind of a model of these sizes, with the filter that `collapse` asks for."""
    choice = check_choice(estimator.collapse, "collapse", ("auto", "joint", "factored"))
    is_factored = choice == "factored"
    if choice == "auto" and uses_lookahead(estimator):
        size = sizes.n_processes * sizes.order * sizes.state_dim
        is_factored = sizes.n_regimes > _MAX_JOINT_REGIMES and size > _MAX_JOINT_STATE
    return replace(sizes.kind, is_factored=is_factored and sizes.n_processes > 1)


def uses_lookahead(estimator: Any) -> bool:
    return check_choice(estimator.smoother, "smoother", ("lookahead", "kim")) != "kim"


def read_n_init(estimator: Any) -> int | None:
    """The number of starts, or None for "auto"."""
    if isinstance(estimator.n_init, str):
        check_choice(estimator.n_init, "n_init, unless a number,", ("auto",))
        return None
    return check_n_init(estimator.n_init)


def read_schedule(estimator: Any) -> Schedule:
    tol = estimator.tol
    if isinstance(tol, str):
        check_choice(tol, "tol, unless a number,", ("auto",))
        # With a hidden state and several regimes, smaller gains are below the error of
        # Kim's filter.
        is_hidden = read_kind(estimator.model).has_hidden_state
        tol = 1e-5 if is_hidden and estimator.n_components != 1 else 1e-6
    return Schedule(
        uses_lookahead(estimator),
        check_real(estimator.anneal, "anneal", 0, 1, closed="right"),
        check_integer(estimator.max_iter, "max_iter", 1),
        check_real(tol, "tol", 0),
        grows=isinstance(estimator.tol, str),
        stops_early=isinstance(estimator.n_init, str),
    )


def read_constraints(estimator: Any, sizes: Sizes) -> Constraints:
    """The constraints, with fixed values in the units of the data."""
    kind, shapes = sizes.kind, sizes.shapes()
    noise_type = check_choice(estimator.noise_type, "noise_type", _NOISE_TYPES)
    shared = read_shared(estimator.shared, [x for x in SHAREABLE if x in shapes])
    if kind.has_hidden_state and not kind.has_process_per_regime:
        shared |= {"loadings"}
    fixed = _read_fixed(estimator.fixed, sizes, estimator.fit_intercept)
    if kind.has_counts:
        _check_count_settings(estimator, sizes, shared)
        fixed["state_covariances"][:] = ROOT_VARIANCE * np.eye(sizes.n_channels)
        noise_type = "diag"
    if kind.duration and "transmat" in shared:
        raise ValueError(
            "duration asks for regimes that last, and shared='transmat' for regimes "
            "that are drawn afresh in every row. Drop one of them."
        )
    name = kind.noise_name
    fixed[name] = _agree_with_noise_type(fixed[name], name, noise_type)
    for name in shared - {"noise_covariance"}:
        if name != "loadings" or kind.has_process_per_regime:
            subject = f"{name} is shared, but fixed[{name!r}]"
            fixed[name] = _agreed(fixed[name], 0, subject)
    radius = estimator.max_spectral_radius
    if isinstance(radius, str):
        check_choice(radius, "max_spectral_radius, unless a number or None,", ("auto",))
        radius = _HIDDEN_RADIUS if kind.has_hidden_state else None
    elif radius is not None:
        radius = check_real(radius, "max_spectral_radius", 0, closed="neither")
    floor = max(check_real(estimator.reg_covar, "reg_covar", 0), _MIN_FLOOR)
    constraints = Constraints(
        _completed(fixed, sizes), shared, noise_type, floor, radius
    )
    if isinstance(shrinkage := estimator.shrinkage, str):
        check_choice(shrinkage, "shrinkage, unless a number,", ("auto",))
        is_var = not (kind.has_hidden_state or kind.has_counts)
        return replace(constraints, chooses_shrinkage=is_var)
    shrinkage = check_real(shrinkage, "shrinkage", 0, _MAX_SHRINKAGE)
    if shrinkage and kind.has_hidden_state:
        raise ValueError(
            f"shrinkage={shrinkage:g} needs model='var'; got model={kind.name!r}."
        )
    return replace(constraints, shrinkage=shrinkage)


def _check_count_settings(estimator: Any, sizes: Sizes, shared: frozenset[str]) -> None:
    """Refuse the settings that Poisson's law cannot serve."""
    is_unmet = {
        "order=0": sizes.order > 0,
        "exog_columns=None": sizes.n_exog > 0,
        "fit_intercept=True": not estimator.fit_intercept,
        "noise_type='full' or 'diag'": estimator.noise_type == "spherical",
        "at most 'transmat' in shared": bool(shared - {"transmat"}),
        "shrinkage='auto' or 0": estimator.shrinkage not in ("auto", 0),
    }
    if needs := [setting for setting in is_unmet if is_unmet[setting]]:
        raise ValueError(f"distribution='poisson' needs {' and '.join(needs)}.")


def plain_constraints(
    sizes: Sizes, shared: Iterable[str], fit_intercept: Any, floor: float
) -> Constraints:
    """Those of a model that fixes at most its intercepts, and may be explosive."""
    fixed = _read_fixed(None, sizes, fit_intercept)
    return Constraints(_completed(fixed, sizes), frozenset(shared), "full", floor, None)


def _completed(fixed: dict[str, NDArray], sizes: Sizes) -> Parameters:
    """Check the fixed probabilities, and fix the slopes that they leave no role."""
    for name in ("startprob", "transmat"):
        fixed[name] = check_probabilities(fixed[name], f"fixed[{name!r}]")
    if duration := sizes.kind.duration:
        fixed["transmat"] = with_duration(fixed["transmat"], duration)
    if sizes.n_covariates:
        fixed["transition_slopes"] = reference_slopes(
            fixed["transmat"], sizes.n_covariates
        )
    return Parameters.from_arrays(sizes.kind, fixed)


def read_shared(shared: Any, options: Collection[str]) -> frozenset[str]:
    if isinstance(shared, str) or not isinstance(shared, Iterable):
        shared = () if shared is None else (shared,)
    return frozenset(check_choice(x, "Each name in shared", options) for x in shared)


def _read_fixed(given: Any, sizes: Sizes, fit_intercept: Any) -> dict[str, NDArray]:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"fixed must be a dict of arrays, or None; got {given!r}.")
    shapes = sizes.shapes()
    fixed = {name: np.full(shape, np.nan) for name, shape in shapes.items()}
    options = [name for name in shapes if name not in _NOT_FIXABLE]
    if sizes.kind.has_counts:
        options = ["startprob", "transmat"]
    for name, value in (given or {}).items():
        shape = shapes[check_choice(name, "Each key of fixed", options)]
        label = f"fixed[{name!r}]"
        array = as_numbers(value, label)
        if array.shape not in (shape, shape[1:], ()):
            raise ValueError(
                f"{label} must have shape {shape}, with NaN where free; "
                f"got {array.shape}."
            )
        if np.isinf(array).any():
            raise ValueError(f"{label} must not contain infinity.")
        fixed[name][...] = array
        if "covariance" in name:
            definite = name == "state_covariances" and not sizes.kind.has_hidden_state
            fixed[name] = _mirrored(fixed[name], label, definite)
    if not check_flag(fit_intercept, "fit_intercept"):
        fixed["intercepts"] = np.nan_to_num(fixed["intercepts"])
    return fixed


def _mirrored(fixed: NDArray, label: str, definite: bool) -> NDArray:
    """Fix both of two mirrored entries of a covariance if one is fixed."""
    fixed = np.where(np.isnan(fixed), fixed.mT, fixed)
    if not np.allclose(fixed, fixed.mT, atol=0, equal_nan=True):
        raise ValueError(f"{label} must be symmetric.")
    if not np.isnan(fixed).any():
        return check_covariances(fixed, label, definite)
    is_zero = diagonals(fixed) == 0
    if (diagonals(fixed) < 0).any() or (definite and is_zero.any()):
        raise ValueError(f"{label} must be positive definite, with variances above 0.")
    # A variable without variance has no covariances either.
    is_zero = is_zero[..., None] | is_zero[..., None, :]
    return symmetric(np.where(is_zero & np.isnan(fixed), 0, fixed))


def _agreed(fixed: NDArray, axis: int, subject: str) -> NDArray:
    """Fix all of the entries along `axis`, which must be equal, if one is fixed."""
    highest = np.fmax.reduce(fixed, axis=axis, keepdims=True)
    if (fixed < highest).any():
        raise ValueError(f"{subject} gives it unequal values.")
    return np.broadcast_to(highest, fixed.shape)


def _agree_with_noise_type(fixed: NDArray, name: str, noise_type: str) -> NDArray:
    if noise_type == "full":
        return fixed
    on_diagonal = np.eye(fixed.shape[-1], dtype=bool)
    if np.nan_to_num(fixed[..., ~on_diagonal]).any():
        raise ValueError(
            f"noise_type={noise_type!r} has no covariances, but "
            f"fixed[{name!r}] sets some."
        )
    variances = diagonals(fixed)
    if noise_type == "spherical":
        subject = f"noise_type='spherical' has one variance, but fixed[{name!r}]"
        variances = _agreed(variances, -1, subject)
    return np.where(on_diagonal, variances[..., None], 0)
