"""The parametric bootstrap: simulate from the fitted model, and fit again."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from skssm._utils.parallel import Workers
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.problem import Problem, Schedule
from skssm.switching._fit.run import advance
from skssm.switching._fit.scaling import Scaling
from skssm.switching._model.inference import Smoother, row_outputs
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows
from skssm.switching._model.simulation import Simulator
from skssm.switching._model.stationary import spectral_radius, stationary_moments
from skssm.switching._model.transitions import expected_durations, start_distribution

# These are informative even for a regime that a replicate hardly visits.
_OF_THE_CHAIN = {"transmat", "expected_durations", "stationary_proba"}


class Design(NamedTuple):
    """The fitted model, and how each replicate is fitted and described."""

    parameters: Parameters
    first_regimes: NDArray  # probabilities, for each sequence
    constraints: Constraints
    schedule: Schedule
    max_lag: int


class Replicate(NamedTuple):
    quantities: dict[str, NDArray]
    converged: bool
    is_degenerate: bool


def identified_quantities(parameters: Parameters, max_lag: int) -> dict[str, NDArray]:
    """What does not depend on the arbitrary basis of a hidden state."""
    quantities = {
        "transmat": parameters.transmat,
        "expected_durations": expected_durations(parameters.transmat),
        "stationary_proba": start_distribution(parameters.transmat),
        "spectral_radius": spectral_radius(parameters.ar_coefs),
        **stationary_moments(parameters, max_lag),
    }
    if not parameters.kind.has_hidden_state:
        for name in ("intercepts", "ar_coefs", "state_covariances"):
            quantities[name] = getattr(parameters, name)
    return quantities


def _simulate_like(
    rows: Rows, design: Design, rng: np.random.Generator
) -> tuple[Rows, NDArray]:
    """New rows with the same sequences, gaps, first lags and labelled places."""
    parameters = design.parameters
    simulator, skipped = Simulator(parameters, rng), parameters.sizes.n_conditioned
    missing = np.isnan(rows.values)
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
                rows.drivers[first:end],
                design.first_regimes[number],
                lags,
            )
            values[first:end], regimes[first:end] = drawn
    if not (np.abs(values[~missing]) < 1e120).all():
        raise FloatingPointError("the simulated series overflows")
    values[missing] = np.nan
    known = None if rows.known is None else np.where(rows.known >= 0, regimes, -1)
    return replace(rows, values=values, known=known), regimes


def _matched(
    rows: Rows, regimes: NDArray, fitted: Parameters, smoother: Smoother
) -> NDArray:
    """For each simulated regime, the fitted one that took its rows."""
    everything = (0, len(rows.bounds) - 1)
    proba = row_outputs(rows, everything, fitted, smoother, "proba")[1]
    overlap = (regimes == np.arange(proba.shape[1])[:, None]) @ proba
    return linear_sum_assignment(overlap, maximize=True)[1]


def _replicate(rows: Rows, design: Design, rng: np.random.Generator) -> Replicate | str:
    """One replicate, or what went wrong."""
    parameters, _, constraints, schedule, max_lag = design
    try:
        rows, regimes = _simulate_like(rows, design, rng)
    except FloatingPointError as error:
        return str(error)
    fit = Scaling(rows, constraints)
    problem = Problem(fit.rows, fit.constraints, schedule)
    run = advance(fit.rows, problem, fit.start_from(parameters), schedule.max_iter)
    if isinstance(run, str):
        return run
    fitted, order = run.parameters, np.arange(len(parameters.transmat))
    if not fit.pins_regimes:
        order = _matched(fit.rows, regimes, fitted, Smoother(schedule.lookahead))
    quantities = identified_quantities(fit.restored(fitted).permuted(order), max_lag)
    degenerate = problem.degenerate_regimes(fitted, run.occupancy)[order]
    for name in quantities.keys() - _OF_THE_CHAIN:
        quantities[name][degenerate] = np.nan
    return Replicate(quantities, run.converged, bool(degenerate.any()))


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
        "have a regime with too few rows, whose estimates are left out": sum(
            result.is_degenerate for result in results
        ),
        "have a regime that is not stationary, whose moments are left out": (
            (np.isnan(stacks["mean"][:, :, 0]) & np.isfinite(stacks["spectral_radius"]))
            .any(axis=1)
            .sum()
        ),
    }
    notes = "; ".join(f"{count} {what}" for what, count in counts.items() if count)
    return stacks, notes and f"Of {len(generators)} bootstrap replicates, {notes}."
