"""Averages over the models that a search has fitted."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, softmax
from sklearn.utils import Bunch

from skssm._utils.linalg import correlations
from skssm.frontier._fit.estimate import fit_models, needs_sandwich
from skssm.frontier._fit.objective import Settings
from skssm.frontier._fit.posterior import resample
from skssm.frontier._model.sample import Sample
from skssm.frontier._selection.search import Search

# The models that share this last part of the weight change no prediction visibly.
NEGLIGIBLE_WEIGHT = 1e-7
# The slopes' covariance within models is averaged over a sample of about this many.
_COVARIANCE_MODELS = 128


def rank(search: Search) -> Bunch:
    """Join the fits, best first, and add their `weight`, `columns` and `terms`.

    `path` has the places of the greedy path's models, and `inflation` the factors by
    which the sandwich has multiplied the standard errors.
    """
    if not (batches := search.batches):
        raise ValueError("Every model diverged. Rescale y and X toward 1.")
    joined = {key: np.concatenate([b[key] for b in batches]) for key in batches[0]}
    subsets = np.array(list(search.scores), dtype=object)[joined["visit"]]
    scores = np.array(list(search.scores.values()))[joined["visit"]]
    # Among models that tie, as with duplicated columns, rounding must not choose.
    order = np.argsort(subsets)
    order = order[np.argsort(np.round(scores.max() - scores[order], 6), kind="stable")]
    fits = Bunch(**{key: values[order] for key, values in joined.items()})
    ranked, fits.weight = subsets[order].tolist(), softmax(scores[order])
    if search.weights is not None:
        fits.weight = np.array([search.weights.get(subset, 0.0) for subset in ranked])
    fits.columns, fits.terms = search.space.columns(ranked), search.space.terms(ranked)
    fits.path = [ranked.index(s) for s in search.path if s in ranked]
    # A sandwich for each model would cost several times its fit. So all take their
    # inflation from the best model or, for its other terms, from the widest.
    fits.inflation = np.ones(fits.estimates.shape[1])
    if needs_sandwich(search.sample, search.settings):
        best = np.flatnonzero(fits.terms[0])
        fits.inflation *= search.inflated(best, best)[0]
    fits.std_errors *= fits.inflation
    return fits


def average(fits: Bunch) -> NDArray:
    """Return each parameter's mean, standard error, and probability of being positive.

    A parameter is zero in the models without it. The standard error counts the spread
    between models as well as within them.
    """
    # At these limits the parameters of u are arbitrary and huge, so that the slightest
    # weight there would swamp their average.
    finite = fits.weight * ~np.isin(fits.boundary, ("exponential", "separation"))
    of_u = finite / finite.sum() if finite.sum() > 0.5 else fits.weight
    result = np.empty((3, fits.std_errors.shape[1]))
    for j in range(result.shape[1]):
        value, error = fits.estimates[:, j], fits.std_errors[:, j]
        weights = of_u if j > fits.terms.shape[1] else fits.weight  # after sigma_v
        mean = weights @ value
        variance = weights @ (error**2 + (value - mean) ** 2)
        uncertain, positive = error > 0, 1.0 * (value > 0)
        positive[uncertain] = ndtr(value[uncertain] / error[uncertain])
        result[:, j] = mean, np.sqrt(variance), min(weights @ positive, 1.0)
    return result


def slope_covariance(search: Search, fits: Bunch, std_errors: NDArray) -> NDArray:
    """Add the spread between the models to the covariance within them.

    For the second, a sample of the models is fitted again. The result has the
    correlations that this gives, and the `std_errors` of all the models.
    """
    few = _thinned(fits.weight, _COVARIANCE_MODELS)
    chosen = np.flatnonzero(few > NEGLIGIBLE_WEIGHT)
    tasks = (
        (subsets, few[chosen[batch]], search.settings)
        for batch, subsets in search.plan(fits.terms[chosen])
    )
    within = reduce(np.add, search.workers.map(_sum_covariances, tasks))
    within *= np.outer(fits.inflation, fits.inflation)
    slopes, errors = slice(1, 1 + len(std_errors)), np.nan_to_num(std_errors)
    deviations = fits.estimates[:, slopes] - fits.weight @ fits.estimates[:, slopes]
    covariance = within[slopes, slopes] + (deviations.T * fits.weight) @ deviations
    covariance = correlations(covariance) * np.outer(errors, errors)
    np.fill_diagonal(covariance, errors**2)
    return covariance


def _sum_covariances(
    sample: Sample, subsets: NDArray, weights: NDArray, settings: Settings
) -> NDArray:
    return fit_models(sample, subsets, settings).covariance(weights)


def _thinned(weights: NDArray, count: int) -> NDArray:
    """Move the weight to about `count` models. Heavier ones than 1 / count keep theirs.

    The rest is shared equally by a systematic sample of the others.
    """
    if np.count_nonzero(weights) <= count:
        return weights
    is_heavy = weights >= 1 / count
    result, light = is_heavy * weights, ~is_heavy * weights
    picks, counts = resample(light, max(count - is_heavy.sum(), 1))
    result[picks] += counts / counts.sum() * light.sum()
    return result
