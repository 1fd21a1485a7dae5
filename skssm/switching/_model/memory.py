"""A bound on memory, so that what cannot fit is refused before it starts."""

import numpy as np

from skssm._utils.memory import check_memory
from skssm.switching._model.inference import split_rows
from skssm.switching._model.parameters import Sizes
from skssm.switching._model.rows import Rows, starts_of


def _state_sizes(rows: Rows, sizes: Sizes, is_fit: bool) -> tuple[float, float]:
    """How many numbers a regime's Gaussian takes: at most, and on average over rows.

    It covers the stacked lags of the hidden processes, or else a window's gaps.
    """
    if sizes.kind.has_hidden_state:
        size = sizes.n_blocks * (sizes.block_size + 1.0) ** 2
        # Only the gradient keeps the covariances between a block's processes.
        return size, size if is_fit else size * sizes.n_blocks / sizes.n_processes
    if not rows.missing.size:
        return 0.0, 0.0
    totals, span = starts_of(rows.gap_counts), min(sizes.order + 1, len(rows))
    squares = np.square(totals[span:] - totals[:-span] + 1.0)
    return squares.max(), squares.mean()


def check_fits_in_memory(
    rows: Rows, sizes: Sizes, keeps_states: bool, n_workers: int, n_runs: int = 0
) -> None:
    """Refuse passes over the rows, from `n_runs` starts, that are too large."""
    regimes, channels = float(sizes.n_regimes), float(sizes.n_channels)
    n_states, width = regimes, (sizes.order + 1.0) * sizes.state_dim + sizes.n_exog
    what = f"A model with {sizes.n_regimes} regimes, {sizes.order} lags and "
    if sizes.kind.expands_chain:
        n_states **= min(sizes.order + 1, 100 / np.log10(regimes + 1))  # no overflow
        width *= sizes.n_exog + 2
        what += f"an expanded chain of {n_states:,.0f} states"
        advice = "Lower order or n_components, or use form='intercept'."
    else:
        what += f"a state of dimension {sizes.state_dim}"
        advice = (
            "Lower n_components, order, state_dim or n_jobs, or cut the series into "
            "sequences with sequence_column."
        )
    largest, typical = _state_sizes(rows, sizes, is_fit=n_runs > 0)
    batches = split_rows(rows, sizes)
    longest = max(int(rows.bounds[end] - rows.bounds[first]) for first, end in batches)
    model = n_states * (width**2 + regimes) + channels**2
    per_row = 3 * channels + n_states * (4 + keeps_states * (regimes + typical))
    per_row += 2 * regimes**2 * (sizes.n_covariates > 0)
    one_pass = 4 * model + (n_states + 3) * (regimes + 3) * largest + longest * per_row
    size = one_pass * min(n_workers, len(batches) * max(n_runs, 1))
    if not sizes.kind.has_hidden_state:  # a start holds three copies of the lagged rows
        size += 3 * len(rows) * (sizes.order + 1) * channels * min(n_workers, n_runs)
    check_memory(
        8 * (size + 4 * n_runs * model + 2 * len(rows) * (channels + regimes)),
        f"{what}, on {len(rows):,} rows of {sizes.n_channels} channels,",
        advice,
    )
