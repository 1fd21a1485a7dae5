"""Estimates of memory, so that what cannot fit is refused before it starts."""

from skssm._utils.memory import check_memory
from skssm.switching._model.inference import Output, split_rows
from skssm.switching._model.parameters import Sizes
from skssm.switching._model.rows import Rows
from skssm.switching._model.var import index_windows


def _pass_size(rows: Rows, sizes: Sizes, keeps_states: bool) -> float:
    """Roughly how many numbers one pass over a batch holds."""
    regimes, order, dim, channels = map(float, sizes[1:])
    per_row = 3 * channels + 4 * regimes + keeps_states * regimes**2
    if sizes.model == "var":
        windows = index_windows(rows, min(sizes.order, len(rows)), 1, len(rows))
        fixed = 4 * regimes * ((order + 1) * channels + 1) ** 2
        fixed += (regimes + 3) ** 2 * float(windows.sizes.max()) ** 2
        fixed += keeps_states * regimes * float(windows.state_starts[-1])
    else:
        width = order * dim
        states = sizes.n_processes * width * (width + 1) + 2 * dim**2
        per_row += regimes * (2 * dim + keeps_states * states)
        fixed = 7 * regimes * (sizes.n_processes * width + 1) ** 2
        fixed += (
            4 + 2 * regimes
        ) * channels**2 + 2 * regimes * dim**2 * _most_patterns(rows)
    return fixed + 8 * regimes**2 + len(rows) * per_row


def _most_patterns(rows: Rows) -> int:
    return min(len(rows), rows.cells.size + 1, 2 ** rows.values.shape[1])


def check_fits_in_memory(
    rows: Rows,
    sizes: Sizes,
    keeps_states: bool,
    n_workers: int,
    output: Output = "proba",
    n_runs: int = 0,
) -> None:
    """Refuse passes whose batches, `output` and runs of EM are too large together."""
    regimes, order, dim, channels = map(float, sizes[1:])
    batches = split_rows(rows, sizes)
    parts = [rows.part(*batch) for batch in batches] if len(batches) > 1 else [rows]
    size = max(_pass_size(part, sizes, keeps_states) for part in parts)
    size *= min(n_workers, len(batches) * max(n_runs, 1))
    size += 4 * n_runs * (regimes * ((order + 1) * dim) ** 2 + channels**2 + regimes**2)
    per_row = 2 * channels + 2 * regimes
    if output == "states":
        per_row += min(len(batches), 2) * sizes.n_processes * dim * (dim + 1)
    check_memory(
        8 * (size + len(rows) * per_row),
        f"A model with {sizes.n_regimes} regimes, {sizes.order} lags and a state of "
        f"dimension {sizes.state_dim}, on {len(rows):,} rows of {sizes.n_channels} "
        "channels,",
        "Lower n_components, order, state_dim or n_jobs, or cut the series into "
        "sequences with sequence_column.",
    )


def check_forecast_fits(sizes: Sizes, steps: int) -> None:
    _, regimes, order, dim, channels = sizes
    state = (order + 1) * channels if sizes.model == "var" else order * dim
    size = float(steps) * regimes * (sizes.n_processes * state**2 + 4 * channels**2 + 8)
    check_memory(8 * size, f"A forecast of {steps:,} steps", "Lower steps.")
