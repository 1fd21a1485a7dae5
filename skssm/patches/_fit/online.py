"""Online EM, in which the fitted mixture stands for all earlier batches."""

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import correlations
from skssm.patches._fit.em import EM, Pace
from skssm.patches._fit.m_step import expected_statistics, m_step
from skssm.patches._fit.start import draw_start
from skssm.patches._model.mixture import Mixture

# Online EM converges for any decay in (0.5, 1]; a low one forgets the start sooner.
_RATE_DECAY = 0.6
# Rows per component and feature that a start needs, and that each update remembers.
# With fewer, covariances come out near singular and never claim another row.
_ROWS_TO_START, _ROWS_TO_REMEMBER = 3, 20
_MAX_FIRST_ITERATIONS = 10


def rows_to_start(n_components: int, n_features: int) -> int:
    """Return how many rows it takes to tell the components apart."""
    return _ROWS_TO_START * n_components * n_features


def surrogate_rows(
    covariance: NDArray, n_rows: int, centred: bool, rng: np.random.Generator
) -> NDArray:
    """Draw rows whose mean outer product is ``covariance``, as far as its rank allows.

    Unless the origin is known (``centred``), they also sum to zero.
    """
    units = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(correlations(covariance))
    rank = min(n_rows if centred else n_rows - 1, len(units))
    roots = (np.sqrt(n_rows * np.maximum(values, 0)) * vectors).T[::-1][:rank] * units
    draws = rng.normal(size=(n_rows, rank))
    return np.linalg.qr(draws if centred else draws - draws.mean(axis=0)).Q @ roots


def first_mixture(
    em: EM, n_components: int, scales: NDArray, rng: np.random.Generator
) -> Mixture:
    """Fit the first rows, the less closely the fewer they are.

    Too few to start from give every component the same covariance, their own.
    """
    supply = len(em.patches) // rows_to_start(n_components, em.patches.shape[1])
    if supply == 0:
        one = draw_start(em.patches, 1, scales, rng)
        weights, *rest = (a.repeat(n_components, axis=0) for a in vars(one).values())
        return Mixture(weights / n_components, *rest)
    pace = Pace(min(4 * (supply - 1), _MAX_FIRST_ITERATIONS))
    return em.run(draw_start(em.patches, n_components, scales, rng), pace).mixture


def next_mixture(em: EM, mixture: Mixture, n_before: int) -> tuple[Mixture, float]:
    """Move towards one more batch; also return its mean log-likelihood before that.

    The mixture's own expected statistics stand for the ``n_before`` earlier rows, so
    nothing but the parameters needs keeping (Cappé and Moulines' online EM).
    """
    statistics, n_rows = em.statistics(mixture), len(em.patches)
    rate = (n_rows / (n_rows + n_before)) ** _RATE_DECAY
    least = min(n_before, _ROWS_TO_REMEMBER * mixture.variances.size)
    remembered = max(n_rows * (1 - rate) / rate, least)
    # One row, spread over all scales, lets those that fell idle claim later rows.
    counts = remembered * mixture.weights + 1 / mixture.weights.size
    updated = m_step(mixture, statistics + expected_statistics(mixture, counts))
    return updated, statistics.log_likelihood / n_rows
