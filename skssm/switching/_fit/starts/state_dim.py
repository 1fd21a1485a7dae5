"""How large a hidden state the data ask for."""

from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import inverse_root
from skssm._utils.warn import warn
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.scaling import Scaling
from skssm.switching._fit.starts import subspace
from skssm.switching._fit.starts.features import whitened, winsorize_and_fill
from skssm.switching._fit.starts.pilot import pilot_proba
from skssm.switching._model.parameters import Sizes
from skssm.switching._model.rows import Rows

MAX_STATE_DIM = 8  # a fit's time grows with the cube of it
# With fewer values for each coefficient, a larger state predicts new rows worse. A
# small model is spared, since each trend that its state leaves out costs far more.
_VALUES_PER_COEF, _MIN_COEFS = 20, 300
# In nats per row. In a long series weaker directions stand out from chance too, but
# mostly as the trace of filled gaps and of mistaken regimes.
_MIN_GAIN = 0.02
# In nats per parameter. Chance gives the best canonical correlation about 1. A stricter
# rule drops real directions of short series, which costs more than a needless one.
_CORRELATION_COST = 2.0


def choose_state_dim(rows: Rows, constraints: Constraints) -> int:
    """Count the directions that the past predicts, or whose variance switches.

    A rough "var" tells the regimes. A direction counts if it gains more likelihood
    than chance would.
    """
    sizes, scaling = constraints.sizes, Scaling(rows, constraints)
    if sizes.n_channels == 1:
        return 1
    rows, lags = scaling.rows, sizes.order + 1
    values = winsorize_and_fill(rows, scaling.constraints.floor)
    values -= rows.inputs @ np.linalg.lstsq(rows.inputs, values)[0]
    usable = 1.0 * (rows.scored(0) & (rows.positions >= lags))[:, None]
    reduced = values @ subspace.leading_components(values, lags, 1)
    # Seen as one regime, the directions of all processes add up.
    overall = _count_directions(reduced, usable, lags, True)
    # The answer if there are too few rows to tell the regimes.
    count = overall if sizes.n_regimes == 1 else min(overall, 2)
    scores = subspace.predictable_scores(values, lags, min(overall, MAX_STATE_DIM))
    # Regimes may differ in a direction that is loud, though it has no memory.
    loud = reduced - scores @ np.linalg.lstsq(scores, reduced)[0]
    loud = whitened(loud, min(loud.shape[1] - scores.shape[1], 2))
    scores, has_own = np.hstack([scores, loud]), sizes.n_processes > 1
    for proba in pilot_proba(rows, scores, sizes, False) if sizes.n_regimes > 1 else ():
        count = -(-overall // sizes.n_processes)
        # Among few variables, a weak direction stands out more easily.
        for part in reduced, scores:
            count = max(count, _count_directions(part, proba * usable, lags, has_own))
    most = _largest_state_dim(sizes, rows.values.size - rows.missing.size)
    if count > most:
        warn(
            f"X shows {count} or more directions that a hidden state could explain, "
            f"and state_dim=None takes at most {most} for these rows and regimes. The "
            "rest count as white noise. Set state_dim, or use model='var'."
        )
    return min(max(count, 1), most)


def _largest_state_dim(sizes: Sizes, n_values: int) -> int:
    """The largest state whose lags and loadings the values can support; 2 or more."""
    dims = np.arange(3, MAX_STATE_DIM + 1)
    n_lags = sizes.n_regimes * sizes.order * dims**2
    n_loadings = sizes.n_processes * sizes.n_channels * dims
    allowed = max(n_values / _VALUES_PER_COEF, _MIN_COEFS)
    return 2 + int(np.count_nonzero(n_lags + n_loadings <= allowed))


def _count_directions(
    values: NDArray, weights: NDArray, lags: int, has_own_loadings: bool
) -> int:
    # A regime of few rows would show a perfect correlation in every direction.
    weights = weights[:, weights.sum(axis=0) > 2 * (lags + 1) * values.shape[1]]
    width, n_rows = values.shape[1], weights.sum(axis=0)
    if not n_rows.size:
        return 0
    covariances, explained = subspace.past_and_present(values, weights, lags)
    # Each further direction has fewer others to be told apart from.
    n_parameters = (1 + lags) * width - 1 - 2 * np.arange(width)
    least, pooled = n_parameters * _CORRELATION_COST / n_rows[:, None], covariances
    if not has_own_loadings:
        pooled, explained = (np.average(x, 0, n_rows) for x in (pooled, explained))
        n_parameters += (len(n_rows) - 1) * lags * width
        least = n_parameters * _CORRELATION_COST / n_rows.sum()
    squares, readers = subspace.canonical_correlations(pooled, explained)
    stands_out = -np.log1p(-squares) / 2 > np.maximum(least, _MIN_GAIN)
    predicted = np.broadcast_to(stands_out.cumprod(axis=-1).sum(axis=-1), n_rows.shape)
    readers = np.broadcast_to(readers, covariances.shape)
    counts = list(predicted)
    for j, k in permutations(range(len(n_rows)), 2):
        rest, pair = readers[j, :, predicted[j] :], [j, k]
        ratios = _switching_variances(rest.T @ covariances[pair] @ rest, n_rows[pair])
        counts.append(predicted[j] + ((ratios > 1) | (not has_own_loadings)).sum())
    return int(max(counts))


def _switching_variances(covariances: NDArray, n_rows: NDArray) -> NDArray:
    """The ratios of two regimes' variances, in the directions where they differ."""
    width, total = covariances.shape[1], n_rows.sum()
    whitener = inverse_root(covariances[1])[0] if width else covariances[1]
    ratios = np.linalg.eigvalsh(whitener @ covariances[0] @ whitener.T).clip(1e-12)
    share = n_rows[0] / total
    gains = (np.log(share * ratios + 1 - share) - share * np.log(ratios)) / 2
    # The regimes were chosen to differ, so this takes the Bayesian criterion's cost.
    return ratios[gains > max(width * np.log(total) / (2 * total), _MIN_GAIN)]
