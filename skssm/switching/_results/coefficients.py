"""Standard errors from the curvature of the likelihood, and their table."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.linalg import diagonals, square_root, symmetric
from skssm._utils.memory import check_memory
from skssm._utils.tables import wald_table
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.free_parameters import MAX_DF, MIN_DF
from skssm.switching._fit.problem import Problem, Schedule
from skssm.switching._fit.scaling import Scaling
from skssm.switching._input.series import Series
from skssm.switching._model.inference import infer
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.stationary import spectral_radius
from skssm.switching._model.transitions import logit_coefs

METHODS = ("hessian", "robust")

# Derivatives are taken along directions of about one standard error, as those would be
# if the regimes were known. In these units the information is at most about 1.
_STEP = 3e-4
_NO_INFORMATION = 1e-6  # less is the error of the differences
# On the way to a bound at infinity the information fades, while Newton's step stays
# near 1. At an ordinary maximum that step is near 0.
_FADING_INFORMATION, _LONG_STEP = 0.05, 0.3
_STEEP = 0.5  # a gradient at which the maximum is half a standard error away
_AT_BOUND = 1.001  # a ratio to the bound of a variance or of `df`


class Entry(NamedTuple):
    """The labels of one free parameter, and the scale of its interval."""

    quantity: str
    regime: int | str  # "all" if all regimes share it
    channel: str  # whose equation it is in, if any
    term: str  # what it multiplies or belongs to, if anything
    scale: str = "linear"


class Errors(NamedTuple):
    """`covariance` is NaN for the entries that have no standard error."""

    entries: list[Entry]
    estimates: NDArray
    covariance: NDArray
    is_maximum: bool = True


def estimate_errors(
    series: Series,
    parameters: Parameters,
    constraints: Constraints,
    centre: NDArray,
    method: str,
    problem_type: type[Problem] = Problem,
) -> Errors:
    """Differentiate the fit's likelihood, imagined rows included, by its parameters.

    The delta method then gives the errors of the entries that users see. `centre` is
    what was taken from the covariates.
    """
    scaling = Scaling(series.rows, constraints)
    rows, fitted = scaling.rows, scaling.start_from(parameters)
    problem = problem_type(rows, scaling.constraints, Schedule(True, 1.0, 1, 0.0))
    vector = problem.vector
    size = 8.0 * vector.size * (10 * vector.size + 3 * len(rows) * (method == "robust"))
    what = f"The covariance of {vector.size:,} parameters"
    check_memory(size, what, "Use the bootstrap, or a smaller model.")
    masks = _free_entries(problem, constraints)

    def reported(model: Parameters) -> NDArray:
        arrays = vars(model)
        if "transition_coefs" in masks:
            arrays = arrays | {"transition_coefs": logit_coefs(model, centre)}
        return np.concatenate([arrays[name][mask] for name, mask in masks.items()])

    def evaluate(point: NDArray) -> NDArray:
        """The gradient, the reported entries and, if robust, each row's term."""
        model = vector.unpack(point, fitted)
        gradient = vector.gradient(point, model, problem.differentiate(model)[1])
        parts = [gradient, reported(scaling.restored(model))]
        if method == "robust":
            parts.append(np.asarray(infer(rows, model, None).chain.log_likelihoods))
        return np.concatenate(parts)

    estimates, entries = reported(parameters), _entries(masks, constraints, series)
    if not vector.size:
        return Errors(entries, estimates, np.empty((0, 0)))
    with np.errstate(all="ignore"):
        inverse = problem.preconditioner(fitted, problem.expect(fitted, 0))
        units = square_root(symmetric(np.array([*map(inverse, np.eye(vector.size))])))
        middle = evaluate(point := vector.pack(fitted))
        derivatives = np.full((vector.size, len(middle)), np.nan)
        with suppress(np.linalg.LinAlgError):  # a step has left the definite matrices
            for row, direction in zip(derivatives, units.T, strict=True):
                row[:] = (evaluate(point + _STEP * direction) - middle) / _STEP
        cuts = np.cumsum([vector.size, len(estimates)])
        hessian, jacobian, scores = np.split(derivatives, cuts, axis=1)
        covariance = _covariance(
            -symmetric(hessian @ units),
            middle[: vector.size] @ units,
            jacobian.T,
            scores @ scores.T if method == "robust" else None,
        )
    at_bound = _at_bounds(fitted, problem.constraints)
    is_level = np.abs(middle[: vector.size] @ units).max() < _STEEP
    is_maximum = bool(is_level or at_bound["ar_coefs"].any())
    held = [(at_bound.get(name, False) & mask)[mask] for name, mask in masks.items()]
    is_held = np.concatenate(held)
    covariance[is_held] = covariance[:, is_held] = np.nan
    # Each quantity's shared entries go last, which keeps the index sorted.
    numbers = np.repeat(np.arange(len(held)), [*map(len, held)])
    order = np.lexsort(np.array([[x.regime == "all" for x in entries], numbers]))
    entries, covariance = [entries[k] for k in order], covariance[np.ix_(order, order)]
    return Errors(entries, estimates[order], covariance, is_maximum)


def _covariance(
    information: NDArray, gradient: NDArray, jacobian: NDArray, meat: NDArray | None
) -> NDArray:
    """Hold the directions without a maximum fixed, and give NaN to what they move."""
    if not np.isfinite(information).all():
        return np.full((len(jacobian),) * 2, np.nan)
    values, axes = np.linalg.eigh(information)
    is_open = values < _NO_INFORMATION
    is_open |= (values < _FADING_INFORMATION) & (
        np.abs(gradient @ axes) > _LONG_STEP * values
    )
    loadings = jacobian @ axes
    kept = loadings[:, ~is_open]
    bread = (kept / values[~is_open]) @ axes[:, ~is_open].T
    covariance = bread @ (information if meat is None else meat) @ bread.T
    # An open direction has at least the variance of the faintest information.
    least = np.square(loadings[:, is_open]).sum(axis=1) / _FADING_INFORMATION
    has_none = ~(least < np.square(kept) @ (1 / values[~is_open]))
    covariance[has_none] = covariance[:, has_none] = np.nan
    return covariance


def _at_bounds(fitted: Parameters, constraints: Constraints) -> dict[str, NDArray]:
    floors = constraints.rules["state_covariances"].floors
    is_low = diagonals(fitted.state_covariances) < _AT_BOUND * floors
    is_inside = _AT_BOUND * MIN_DF < fitted.df < MAX_DF / _AT_BOUND
    is_held = (1 + 1e-6) * spectral_radius(fitted.ar_coefs) > constraints.radius_bounds
    is_rate = constraints.sizes.kind.has_counts
    return {
        "ar_coefs": is_held[:, None, None, None],
        "state_covariances": is_low[:, :, None] | is_low[:, None],
        "df": np.array(not is_inside),
        "intercepts": is_rate & (fitted.intercepts < _AT_BOUND * floors),
    }


def _free_entries(problem: Problem, constraints: Constraints) -> dict[str, NDArray]:
    """A mask of the entries to report, which are as many as the free parameters."""
    vector, masks = problem.vector, {}
    for name in ("intercepts", "exog_coefs", "ar_coefs", "state_covariances", "df"):
        if name in vector.positions:
            places = vector.positions[name]
            coordinates, firsts = np.unique(places, return_index=True)
            masks[name] = np.zeros(places.shape, dtype=bool)
            masks[name].flat[firsts[coordinates < vector.size]] = True
    # The last free probability of a row is what the others leave.
    free = constraints.free["transmat"]
    moves = free & (free[:, ::-1].cumsum(axis=1)[:, ::-1] > 1)
    moves &= (vector.positions["transmat"] < vector.size).any(axis=1, keepdims=True)
    moves[1:] &= "transmat" not in constraints.shared
    if not constraints.sizes.n_covariates:
        return masks | {"transmat": moves}
    slopes = constraints.free["transition_slopes"].copy()
    slopes[1:] &= "transmat" not in constraints.shared
    return masks | {"transition_coefs": np.dstack([moves, slopes])[:, :-1]}


def _entries(
    masks: dict[str, NDArray], constraints: Constraints, series: Series
) -> list[Entry]:
    """Label the entries with the user's names. A regressor's y goes without one."""
    columns = series.columns
    channels = series.channel_names if columns.channels else [""]
    exog = columns.names(columns.exog)
    covariates = ["intercept", *columns.names(columns.covariates)]

    def entry(name: str, place: list[int]) -> Entry:
        if name == "df":
            return Entry(name, "all", "", "", "log")
        is_shared = constraints.is_shared(name.replace("transition_coefs", "transmat"))
        column = place[-1] if name == "exog_coefs" else 0
        regime = "all" if is_shared[column] else place[0]
        match name, place[1:]:
            case "transmat", [to]:
                return Entry(name, regime, "", f"to {to}", "logit")
            case "transition_coefs", [to, k]:
                return Entry(name, regime, "", f"to {to}: {covariates[k]}")
            case "exog_coefs", [row, k]:
                return Entry(name, regime, channels[row], exog[k])
            case "ar_coefs", [lag, row, k]:
                source = f"{channels[k]} " if columns.channels else ""
                return Entry(name, regime, channels[row], f"{source}lag {lag + 1}")
            case "state_covariances", [row, k]:
                scale = "log" if row == k else "linear"
                return Entry(name, regime, channels[row], channels[k], scale)
        if constraints.sizes.kind.has_counts:
            return Entry("rates", regime, channels[place[1]], "", "log")
        return Entry(name, regime, channels[place[1]], "")

    return [entry(name, x) for name in masks for x in np.argwhere(masks[name]).tolist()]


def describe_missing(errors: Errors) -> list[str]:
    """Name the entries without a standard error, and say why."""
    if not errors.is_maximum:
        return [
            "The parameters do not maximize the likelihood of these rows, so the "
            "standard errors do not hold. They need a converged fit, and its own data."
        ]
    causes: dict[str, list[str]] = {}
    lacks = np.isnan(errors.covariance.diagonal())
    for k in np.flatnonzero(lacks):
        name, estimate = errors.entries[k].quantity, errors.estimates[k]
        if name == "transition_coefs":
            cause = (
                "the transition columns separate the moves that occur from those that "
                "do not, or one is constant, so the logit has no finite maximum"
            )
        elif name == "transmat" and min(estimate, 1 - estimate) < 0.01:
            cause = "a transition probability is at its bound of zero"
        elif name == "df":
            cause = f"df is {estimate:.3g}, and is kept from {MIN_DF:g} to {MAX_DF:g}"
        else:
            cause = (
                "the likelihood has no interior maximum in them, as when a bound "
                "holds, columns are collinear, two regimes are alike, or a regime has "
                "too few rows"
            )
        within = ", ".join(str(part) for part in errors.entries[k][1:4] if part != "")
        causes.setdefault(cause, []).append(f"{name}[{within}]")
    return [
        f"No standard error exists for {', '.join(names[:12])}"
        f"{', ...' if len(names) > 12 else ''}: {cause}."
        for cause, names in causes.items()
    ]


def coefficient_table(errors: Errors, n_regimes: int, level: float) -> pd.DataFrame:
    """The tests and intervals, indexed by quantity, regime, channel and term."""
    entries = pd.DataFrame(errors.entries, columns=Entry._fields, dtype=object)
    scales = entries.pop("scale").tolist()
    # Levels in their order of appearance keep the index sorted.
    levels = [pd.Index(column.unique(), object) for _, column in entries.items()]
    levels[1] = pd.Index([*range(n_regimes), "all"])
    codes = [
        x.get_indexer(entries[name]) for x, name in zip(levels, entries, strict=True)
    ]
    index = pd.MultiIndex(levels, codes, names=entries.columns)
    standard_errors = np.sqrt(errors.covariance.diagonal())
    return wald_table(index, errors.estimates, standard_errors, scales, level)
