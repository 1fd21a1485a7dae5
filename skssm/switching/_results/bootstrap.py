"""The parametric bootstrap: simulate from the fitted model, and fit again."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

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
from skssm.switching._model import transitions
from skssm.switching._model.inference import Smoother
from skssm.switching._model.memory import check_fits_in_memory
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.responses import regime_moments
from skssm.switching._model.rows import Rows
from skssm.switching._model.simulation import Simulator
from skssm.switching._model.stationary import spectral_radius
from skssm.switching._results.intervals import Bootstrap
from skssm.switching._results.passes import Passes


def identified_quantities(
    parameters: Parameters, max_lag: int, centre: NDArray, exog_means: NDArray
) -> dict[str, NDArray]:
    """What does not depend on the arbitrary basis of a hidden state."""
    quantities = {
        "transmat": parameters.transmat,
        "expected_durations": transitions.expected_durations(parameters.transmat),
        "stationary_proba": transitions.start_distribution(parameters.transmat),
        "spectral_radius": spectral_radius(parameters.ar_coefs),
        **regime_moments(parameters, max_lag, exog_means),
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
        quantities["transition_coefs"] = transitions.logit_coefs(parameters, centre)
    if sizes.student_t:
        quantities["df"] = np.full(sizes.n_regimes, parameters.df)
    return {name: array.copy() for name, array in quantities.items()}


def _simulate_like(
    rows: Rows, parameters: Parameters, firsts: NDArray | None, rng: np.random.Generator
) -> tuple[Rows, NDArray]:
    """New rows with the same sequences, gaps, first lags and labelled places.

    `firsts` has the law of each sequence's first regime, if that is not the model's.
    """
    simulator, skipped = Simulator(parameters, rng), parameters.sizes.n_conditioned
    missing, values = np.isnan(rows.values), rows.values.copy()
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
    values[missing] = np.nan
    known = None if rows.known is None else np.where(rows.known >= 0, regimes, -1)
    return replace(rows, values=values, known=known), regimes


def _replicate(
    given: Rows,
    parameters: Parameters,
    firsts: NDArray | None,
    constraints: Constraints,
    schedule: Schedule,
    rng: np.random.Generator,
) -> tuple[Parameters, NDArray, bool] | str:
    """A new fit, its degenerate regimes and if it converged; or what went wrong."""
    rows, regimes = _simulate_like(given, parameters, firsts, rng)
    if not (np.abs(rows.values[~np.isnan(given.values)]) < 1e120).all():
        return "the simulated series overflows"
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
    degenerate = problem.degenerate_regimes(fitted, run.occupancy)[order]
    return fit.restored(fitted).permuted(order), degenerate, run.converged


def bootstrap(
    passes: Passes,
    constraints: Constraints,
    schedule: Schedule,
    describe: Callable[[Parameters], dict[str, NDArray]],
    random_state: Seed,
    n_resamples: int,
    verbose: int,
) -> Bootstrap:
    """Fit replicates of the series, `describe` them, and warn of those that fail."""
    series, parameters, firsts = passes.series, passes.parameters, None
    arrays = [*describe(parameters).values(), *parameters.arrays().values()]
    size = 3.0 * n_resamples * sum(array.nbytes for array in arrays)
    what = f"A bootstrap of {n_resamples:,} replicates"
    check_memory(size, what, "Lower n_resamples.")
    if not transitions.is_irreducible(parameters.transmat):
        # From a uniform start, half the replicates would lack their change point.
        proba = series.gather(passes.proba(Smoother(schedule.lookahead)))
        firsts = proba[series.rows.bounds[:-1]]
    shared = series.rows, parameters, firsts, constraints, schedule
    with (
        Workers(passes.model.n_jobs, *shared, prefer="processes") as workers,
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
    labels = {
        "input": series.columns.names(series.columns.exog),
        "term": ["intercept", *series.columns.names(series.columns.covariates)],
    }
    models = [(parameters, np.zeros(parameters.sizes.n_regimes, dtype=bool))]
    models += [result[:2] for result in results]
    found = Bootstrap({}, {}, series.channel_names, None, labels, models)
    found = found._derived(describe)
    _warn_of_losses(found.replicates, [result[2] for result in results], n_resamples)
    return found


def _warn_of_losses(draws: dict, converged: list[bool], n_resamples: int) -> None:
    has_few_rows = np.isnan(draws["spectral_radius"])
    is_unstable = np.isnan(draws["mean"][:, :, 0]) & ~has_few_rows
    counts = {
        "failed and are left out": n_resamples - len(converged),
        "did not converge within max_iter": converged.count(False),
        "have a regime with too few rows, whose estimates are left out": sum(
            has_few_rows.any(axis=1)
        ),
        "have a regime that is not stationary, whose moments are left out": sum(
            is_unstable.any(axis=1)
        ),
    }
    if notes := "; ".join(f"{n} {what}" for what, n in counts.items() if n):
        warn(f"Of {n_resamples} bootstrap replicates, {notes}.", ConvergenceWarning)
