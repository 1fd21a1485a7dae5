"""The law of the likelihood ratio when there is no inefficiency.

The usual mixture of chi-squares fails in two ways. With few rows for each term, a
frontier without noise often fits pure noise well. And determinants or a decay rate are
not identified without inefficiency, so that a fit can choose them to suit the noise.
The law depends on no coefficient, and little on the values of continuous columns, so
it is then simulated from an outline of the design, without the training rows.
"""

import json
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc
from sklearn.utils import Bunch

from skssm._utils.memory import chunks
from skssm.frontier._fit.estimate import Fits, fit_models
from skssm.frontier._fit.objective import Settings
from skssm.frontier._fit.start import lag_correlation
from skssm.frontier._model.distributions import DISTRIBUTIONS
from skssm.frontier._model.sample import Encoded, Sample, drives_u, make_sample

# With fewer rows than this, and so many more for each term, the asymptotic 5% test
# rejects over 7% of the time.
_ENOUGH_ROWS = 100
_ROWS_PER_TERM = 25
# A sample with enough rows is simulated at about this size, by which the law has
# settled, but with no fewer firms, or more periods, than the next.
_SIMULATED_ROWS = 400
_SIMULATED_PANEL = 20
# Terms with a lower kurtosis than this are simulated as uniform, not as normal.
_LIGHT_KURTOSIS = 2.7
# Simulation stops at this many larger statistics (Besag and Clifford, 1991), which
# leaves the p-value a relative error of 10%.
_EXCEEDANCES = 100
_BATCH = 100
_BATCH_VALUES = 2**23  # bounds the memory of a stack of fits
# Otherwise it stops after this much `_work`, about two seconds, within these batches.
# With fewer it needs fewer exceedances, as many as they hold at a p-value of 5%.
_WORK = 4200
_BATCHES = 1, 20
# Or at a p-value so small that no decision can turn on it.
_DECISIVE = 1e-5
# Fits this rough, and unchecked against nested models, are four times as fast and have
# nearly the same upper quantiles.
_MAX_ITER = 60
_TOL = 1e-3


def outline_sample(model: Fits) -> dict[str, Any] | None:
    """Return the outline of a model's design, or None if the chi-squares hold."""
    fits, sample = model.objective.fits, model.objective.layout.sample
    terms = sample.terms[1:]
    if len(used := fits.subsets[0, int(sample.fit_intercept) :]) < len(terms):
        terms = sample.terms[used]
    widths = {role: n for role, part in sample.determinants.items() if (n := len(part))}
    decays = sample.ages is not None
    design = outline_design(sample.firms.sizes, terms, widths, decays, sample.panel)
    if design and sample.is_serial:
        (rho,) = lag_correlation(fits.residuals, sample, within=False)
        # A coarse grid lets the fits of a study share their simulations.
        design["rho"] = float(np.tanh(np.round(4 * np.arctanh(0.99 * rho)) / 4))
    return design


def outline_design(
    sizes: NDArray,
    terms: NDArray,
    n_determinants: dict[str, int],
    decays: bool = False,
    panel: str = "persistent",
) -> dict[str, Any] | None:
    """Outline firms of these sizes. `terms` is (terms, rows), and may have no rows."""
    n_rows, n_terms, cells, light_tails = sizes.sum(), len(terms), [], True
    # A firm's effect, and the variance about it, leave it T - 2 rows to show a skew.
    useful = n_rows - 2 * len(sizes) * (panel != "persistent")
    width = n_terms + n_determinants.get("noise_determinants", 0)
    if is_large := bool(useful >= _ENOUGH_ROWS + _ROWS_PER_TERM * width):
        if not decays and not drives_u(n_determinants):
            return None
        sizes = np.minimum(sizes, _SIMULATED_PANEL)
        n_firms = min(
            len(sizes), max(_SIMULATED_PANEL, _SIMULATED_ROWS // sizes.mean())
        )
        sizes = sizes[((np.arange(n_firms) + 0.5) * len(sizes) / n_firms).astype(int)]
        n_terms = int(np.ceil(n_terms * sizes.sum() / n_rows))
    elif terms.size:
        # Dummies, and then terms without tails, let a frontier hug the data closest.
        is_high = terms == terms.max(axis=1, keepdims=True)
        two_valued = (is_high | (terms == terms.min(axis=1, keepdims=True))).all(axis=1)
        if two_valued.any():
            table = np.unique(is_high[two_valued].T, axis=0, return_counts=True)
            cells, n_terms = np.column_stack(table).tolist(), n_terms - two_valued.sum()
        if len(others := terms[~two_valued] ** 2):
            light_tails = np.mean(others * others) < _LIGHT_KURTOSIS
    return {
        # Pairs of a number of rows, and how many firms have it.
        "firms": np.column_stack(np.unique(sizes, return_counts=True)).tolist(),
        "cells": cells,  # each pattern of the two-valued terms, and its number of rows
        "n_continuous": int(n_terms),
        "light_tails": bool(light_tails),
        "determinants": [list(pair) for pair in n_determinants.items()],
        "decays": decays,
        "is_large": is_large,  # whether it has enough rows, and so was scaled down
    }


def asymptotic_pvalue(statistic: float, n_parameters: int) -> float:
    """Return the tail of Kodde and Palm's equal mixture of two chi-squares."""
    fewer = chdtrc(n_parameters - 1, statistic) if n_parameters > 1 else 0.0
    return float(fewer + chdtrc(n_parameters, statistic)) / 2


def pvalue(
    statistic: float, q: int, design: dict[str, Any] | None, **model: Any
) -> float:
    """Return the tail beyond a statistic, for q parameters of inefficiency.

    The model is a `distribution`, a `panel`, `fit_intercept`, and an `effect`: the
    standard deviation of the firms' effects, over that of the rows' errors.
    """
    if design is None:
        return asymptotic_pvalue(statistic, q)
    # In a large sample the simulated tail lies well below this one.
    if design["is_large"] and (bound := chdtrc(2 * q + 2, statistic)) < _DECISIVE:
        return float(bound)
    outline, simulated = json.dumps({"rho": None} | design | model), np.empty(0)
    for batch in count(1):
        statistics, cost = _simulate(outline, batch)
        simulated = np.sort(np.concatenate([simulated, statistics]))
        n_larger = np.sum(simulated >= statistic)
        share = (1 + n_larger) / (1 + len(simulated))
        if not n_larger:  # Go on along an exponential tail, as a chi-square's is.
            top = simulated[-len(simulated) // 10 :]
            share *= np.exp((top[-1] - statistic) / max(2, top.mean() - top[0]))
        affordable = np.clip(_WORK / cost, *_BATCHES)
        enough = _EXCEEDANCES * affordable / _BATCHES[1]
        if n_larger >= enough or share < _DECISIVE or batch >= affordable:
            break
    return float(share)


@lru_cache(maxsize=256)  # a study repeats the test on one design many times
def _simulate(text: str, seed: int) -> tuple[NDArray, float]:
    """Return a batch of statistics on a design of this outline, and its work."""
    outline, rng = Bunch(**json.loads(text)), np.random.default_rng(seed)
    sample = _make_design(outline, rng)
    law = DISTRIBUTIONS[outline.distribution]
    settings = Settings(law, "hessian", False, _MAX_ITER, _TOL, with_nested=False)
    terms = np.arange(0 if sample.fit_intercept else 1, len(sample.terms))
    errors, firms = rng.standard_normal((_BATCH, sample.n_rows)), sample.firms
    if (rho := outline.rho) is not None:
        for step in range(1, firms.sizes.max()):
            rows = firms.starts[firms.sizes > step] + step
            errors[:, rows] *= np.sqrt(1 - rho**2)
            errors[:, rows] += rho * errors[:, rows - 1]
    elif outline.panel == "true_fixed":
        errors = firms.demean(errors)
    elif outline.effect:
        effects = rng.normal(0, outline.effect, (_BATCH, len(firms.sizes)))
        errors += effects.repeat(firms.sizes, axis=1)
    statistics = np.empty(_BATCH)
    for chunk in chunks(0, _BATCH, max(1, _BATCH_VALUES // (30 * sample.terms.size))):
        subsets = np.tile(terms, (len(errors[chunk]), 1))
        fits = fit_models(sample, subsets, settings, target=errors[chunk])
        statistics[chunk] = 2 * (fits.log_likelihood - fits.null_log_likelihood)
    return statistics[np.isfinite(statistics)], _work(sample, law.has_location)


def _work(sample: Sample, has_location: bool) -> float:
    """Guess the time of a batch, in rows of the simplest model."""
    by_row = 3 if sample.varies_by_row else 1
    by_row = by_row if sample.panel == "persistent" else 18
    by_row *= 3 if has_location else 1
    return by_row * (sample.n_rows + 60) * (1 + (len(sample.terms) / 32) ** 2)


def _make_design(outline: Bunch, rng: np.random.Generator) -> Sample:
    sizes = np.repeat(*np.transpose(outline.firms))
    n_rows, entities = sizes.sum(), np.arange(len(sizes)).repeat(sizes)
    shape = n_rows, outline.n_continuous
    terms = rng.uniform(-1, 1, shape) if outline.light_tails else rng.normal(size=shape)
    if outline.cells:
        cells = np.array(outline.cells)
        dummies = cells[:, :-1].repeat(cells[:, -1], axis=0)
        terms = np.column_stack([terms, rng.permutation(dummies)])
    determinants = {
        role: rng.standard_normal((n_rows, n)) for role, n in outline.determinants
    }
    ages = np.cumsum(sizes)[entities] - np.arange(1.0, n_rows + 1)
    rows = Encoded(
        terms, determinants, entities, ages if outline.decays else None, -ages
    )
    y, serial = rng.standard_normal(n_rows), outline.rho is not None
    return make_sample(rows, y, 1, outline.fit_intercept, outline.panel, None, serial)
