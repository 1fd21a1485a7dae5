"""The parametric bootstrap: simulate from the fitted model, and fit again."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from skssm._utils.parallel import Workers
from skssm.switching._constraints import Constraints
from skssm.switching._em import Schedule
from skssm.switching._fitting import StandardFit
from skssm.switching._inference import Smoother, row_outputs
from skssm.switching._moments import expected_durations, stationary_moments
from skssm.switching._parameters import Parameters, spectral_radius, start_distribution
from skssm.switching._restarts import advance
from skssm.switching._rows import Rows
from skssm.switching._simulation import Simulator


class Design(NamedTuple):
    """The fitted model, and how each replicate is fitted and described."""

    parameters: Parameters
    constraints: Constraints
    schedule: Schedule
    max_lag: int


class Replicate(NamedTuple):
    quantities: dict[str, NDArray]
    converged: bool


def identified_quantities(parameters: Parameters, max_lag: int) -> dict[str, NDArray]:
    """What does not depend on the arbitrary basis of a hidden state."""
    quantities = {
        "transmat": parameters.transmat,
        "expected_durations": expected_durations(parameters.transmat),
        "stationary_proba": start_distribution(parameters.transmat),
        "spectral_radius": spectral_radius(parameters.ar_coefs),
        **stationary_moments(parameters, max_lag),
    }
    if parameters.model == "var":
        for name in ("intercepts", "ar_coefs", "state_covariances"):
            quantities[name] = getattr(parameters, name)
    return quantities


def _simulate_like(
    rows: Rows, parameters: Parameters, rng: np.random.Generator
) -> tuple[Rows, NDArray]:
    """New rows with the same sequences, gaps, first lags and labelled places."""
    simulator, skipped = Simulator(parameters, rng), parameters.sizes.n_conditioned
    missing = np.isnan(rows.values)
    values = rows.values.copy()
    regimes = np.full(len(rows), -1)
    for start, end in pairwise(rows.bounds):
        first = start + skipped
        if first < end:
            lags = values[start:first]
            if skipped:
                lags = np.where(missing[start:first], parameters.initial_means[0], lags)
            values[first:end], regimes[first:end] = simulator.draw(end - first, lags)
    if not (np.abs(values[~missing]) < 1e120).all():
        raise FloatingPointError("the simulated series overflows")
    values[missing] = np.nan
    known = None if rows.known is None else np.where(rows.known >= 0, regimes, -1)
    return replace(rows, values=values, known=known), regimes


def _matched(
    rows: Rows, regimes: NDArray, fitted: Parameters, smoother: Smoother
) -> Parameters:
    """Give each fitted regime the number of the simulated one whose rows it took."""
    everything = (0, len(rows.bounds) - 1)
    proba = row_outputs(rows, everything, fitted, smoother, "proba")[1]
    overlap = (regimes == np.arange(proba.shape[1])[:, None]) @ proba
    return fitted.permuted(linear_sum_assignment(overlap, maximize=True)[1])


def _replicate(rows: Rows, design: Design, rng: np.random.Generator) -> Replicate | str:
    """One replicate, or what went wrong."""
    parameters, constraints, schedule, max_lag = design
    try:
        rows, regimes = _simulate_like(rows, parameters, rng)
    except FloatingPointError as error:
        return str(error)
    fit = StandardFit(rows, constraints, schedule)
    run = advance(
        fit.rows, fit.problem, fit.start_from(parameters), schedule.max_iter, np.inf
    )
    if isinstance(run, str):
        return run
    fitted = run.best.parameters
    if not fit.pins_regimes:
        fitted = _matched(fit.rows, regimes, fitted, Smoother(schedule.lookahead))
    return Replicate(
        identified_quantities(fit.restored(fitted), max_lag), run.converged
    )


def resample(
    workers: Workers, generators: list[np.random.Generator], step: Callable[[], bool]
) -> tuple[dict[str, NDArray], str]:
    """Stack one replicate per generator, and describe any trouble.

    The workers hold the rows and the `Design`.
    """
    results, failures = [], []
    for result in workers.map(_replicate, [(rng,) for rng in generators]):
        if isinstance(result, str):
            failures.append(result)
        else:
            results.append(result)
        step()
    if len(results) < 2:
        raise ValueError(f"The bootstrap's replicates failed: {failures[0]}.")
    stacks = {
        name: np.stack([result.quantities[name] for result in results])
        for name in results[0].quantities
    }
    counts = {
        "failed and are left out": len(failures),
        "did not converge within max_iter": sum(not r.converged for r in results),
        "have a regime that is not stationary, whose moments are left out": (
            np.isnan(stacks["mean"]).any(axis=(1, 2)).sum()
        ),
    }
    notes = "; ".join(f"{count} {what}" for what, count in counts.items() if count)
    return stacks, notes and f"Of {len(generators)} bootstrap replicates, {notes}."
