"""The parametric bootstrap: simulate from the fitted model, and fit again."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from sklearn.exceptions import ConvergenceWarning

from skssm._utils.callbacks import text_progress
from skssm._utils.memory import check_memory
from skssm._utils.parallel import Workers
from skssm._utils.validation import Seed, spawn_generators
from skssm._utils.warn import warn
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.problem import Problem, Schedule
from skssm.switching._fit.run import advance
from skssm.switching._fit.scaling import Scaling
from skssm.switching._input.series import Series
from skssm.switching._model.memory import check_fits_in_memory
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.responses import regime_moments
from skssm.switching._model.rows import Rows
from skssm.switching._model.simulation import Simulator
from skssm.switching._model.stationary import spectral_radius
from skssm.switching._model.transitions import (
    expected_durations,
    logit_coefs,
    start_distribution,
)
from skssm.switching._results.intervals import Bootstrap

# These are informative even for a regime that a replicate hardly visits.
_OF_THE_CHAIN = {
    "transmat",
    "expected_durations",
    "stationary_proba",
    "transition_coefs",
    "df",
}


class BootstrapDesign(NamedTuple):
    """The fitted model, and how each replicate is fitted and described."""

    parameters: Parameters
    first_regimes: NDArray | None  # probabilities for each sequence, if not the model's
    constraints: Constraints
    schedule: Schedule
    max_lag: int
    centre: NDArray  # of the covariates
    exog_means: NDArray


class Replicate(NamedTuple):
    quantities: dict[str, NDArray]
    converged: bool
    parameters: Parameters
    degenerate: NDArray  # by regime


def identified_quantities(
    parameters: Parameters, design: BootstrapDesign
) -> dict[str, NDArray]:
    """What does not depend on the arbitrary basis of a hidden state."""
    quantities = {
        "transmat": parameters.transmat,
        "expected_durations": expected_durations(parameters.transmat),
        "stationary_proba": start_distribution(parameters.transmat),
        "spectral_radius": spectral_radius(parameters.ar_coefs),
        **regime_moments(parameters, design.max_lag, design.exog_means),
    }
    if parameters.kind.has_counts:
        quantities["rates"] = parameters.intercepts
    elif not parameters.kind.has_hidden_state:
        for name in ("intercepts", "ar_coefs", "state_covariances"):
            quantities[name] = getattr(parameters, name)
    sizes = parameters.sizes
    if sizes.n_exog:
        quantities["exog_coefs"] = parameters.exog_coefs
    if sizes.n_covariates:
        quantities["transition_coefs"] = logit_coefs(parameters, design.centre)
    if sizes.student_t:
        quantities["df"] = np.full(sizes.n_regimes, parameters.df)
    return {name: array.copy() for name, array in quantities.items()}


def _simulate_like(
    rows: Rows, design: BootstrapDesign, rng: np.random.Generator
) -> tuple[Rows, NDArray]:
    """New rows with the same sequences, gaps, first lags and labelled places."""
    parameters = design.parameters
    simulator, skipped = Simulator(parameters, rng), parameters.sizes.n_conditioned
    missing, firsts = np.isnan(rows.values), design.first_regimes
    values = rows.values.copy()
    regimes = np.full(len(rows), -1)
    for number, (start, end) in enumerate(pairwise(rows.bounds)):
        first = start + skipped
        if first < end:
            lags = values[start:first]
            if skipped:
                lags = np.where(missing[start:first], parameters.initial_means[0], lags)
            drawn = simulator.draw(
                rows.inputs[first:end],
                rows.covariates[first:end],
                None if firsts is None else firsts[number],
                lags,
            )
            values[first:end], regimes[first:end] = drawn
    if not (np.abs(values[~missing]) < 1e120).all():
        raise FloatingPointError("the simulated series overflows")
    values[missing] = np.nan
    known = None if rows.known is None else np.where(rows.known >= 0, regimes, -1)
    return replace(rows, values=values, known=known), regimes


def _replicate(
    rows: Rows, design: BootstrapDesign, rng: np.random.Generator
) -> Replicate | str:
    """One replicate, or what went wrong."""
    parameters, _, constraints, schedule, *_ = design
    try:
        rows, regimes = _simulate_like(rows, design, rng)
    except FloatingPointError as error:
        return str(error)
    is_joint = bool(parameters.initial_lag_covariances.any())
    fit = Scaling(rows, replace(constraints, has_joint_lags=is_joint))
    problem = Problem(fit.rows, fit.constraints, schedule)
    run = advance(problem, fit.start_from(parameters), schedule.max_iter)
    if isinstance(run, str):
        return run
    fitted, order = run.parameters, np.arange(len(parameters.transmat))
    if not problem.is_numbered:  # each simulated regime takes the one that has its rows
        overlap = (regimes == order[:, None]) @ problem.proba(fitted)
        order = linear_sum_assignment(overlap, maximize=True)[1]
    restored = fit.restored(fitted).permuted(order)
    quantities = identified_quantities(restored, design)
    degenerate = problem.degenerate_regimes(fitted, run.occupancy)[order]
    for name in quantities.keys() - _OF_THE_CHAIN:
        quantities[name][degenerate] = np.nan
    return Replicate(quantities, run.converged, restored, degenerate)


def _warn_of_losses(results: list[Replicate], n_resamples: int) -> None:
    quantities = [result.quantities for result in results]
    counts = {
        "failed and are left out": n_resamples - len(results),
        "did not converge within max_iter": sum(not r.converged for r in results),
        "have a regime with too few rows, whose estimates are left out": sum(
            result.degenerate.any() for result in results
        ),
        "have a regime that is not stationary, whose moments are left out": sum(
            (np.isnan(x["mean"][:, 0]) & np.isfinite(x["spectral_radius"])).any()
            for x in quantities
        ),
    }
    if notes := "; ".join(f"{n} {what}" for what, n in counts.items() if n):
        warn(f"Of {n_resamples} bootstrap replicates, {notes}.", ConvergenceWarning)


def bootstrap(
    series: Series,
    design: BootstrapDesign,
    random_state: Seed,
    n_resamples: int,
    n_jobs: int | None,
    verbose: int,
) -> Bootstrap:
    """Fit replicates of the series, and warn of those that fail."""
    parameters, columns = design.parameters, series.columns
    estimates = identified_quantities(parameters, design)
    arrays = [*estimates.values(), *parameters.arrays().values()]
    size = 2.0 * n_resamples * sum(array.nbytes for array in arrays)
    what = f"A bootstrap of {n_resamples:,} replicates"
    check_memory(size, what, "Lower n_resamples.")
    with (
        Workers(n_jobs, series.rows, design, prefer="processes") as workers,
        text_progress("bootstrap", n_resamples, verbose) as step,
    ):
        check_fits_in_memory(series.rows, parameters.sizes, True, workers.n_local)
        outcomes, generators = [], spawn_generators(random_state, n_resamples)
        for outcome in workers.map(_replicate, zip(generators)):
            outcomes.append(outcome)
            step()
    results = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    if len(results) < 2:
        failure = next(outcome for outcome in outcomes if isinstance(outcome, str))
        raise ValueError(f"The bootstrap's replicates failed: {failure}.")
    _warn_of_losses(results, n_resamples)
    stacks = {
        name: np.stack([result.quantities[name] for result in results])
        for name in estimates
    }
    labels = {
        "exog_coefs": columns.names(columns.exog),
        "transition_coefs": ["intercept", *columns.names(columns.covariates)],
    }
    models = [(parameters, np.zeros(parameters.sizes.n_regimes, dtype=bool))]
    models += [(result.parameters, result.degenerate) for result in results]
    return Bootstrap(estimates, stacks, series.channel_names, None, labels, models)
