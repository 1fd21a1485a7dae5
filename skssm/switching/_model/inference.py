"""Filtering and smoothing for any model, in batches of sequences."""

from collections.abc import Iterable
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.switching._model import transitions
from skssm.switching._model.kinds import Inference
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.rows import Rows
from skssm.switching._model.statistics import Statistics
from skssm.switching._model.transitions import Carry

_BATCH_WORK = 4e6  # multiplications that dwarf the fixed cost of a batch
_MAX_BATCHES = 64


class Smoother(NamedTuple):
    """Which smoother, and at which inverse temperature."""

    lookahead: bool
    beta: float = 1.0


def _filter(
    rows: Rows, parameters: Parameters, n_kept: int, carry: Carry | None, **mode: float
) -> Inference:
    with np.errstate(all="ignore"):  # callers check the likelihood
        chain = transitions.make_chain(rows, parameters, carry, **mode)
        return parameters.kind.infer(rows, parameters, chain, n_kept, carry)


def infer(
    rows: Rows,
    parameters: Parameters,
    smoother: Smoother | None,
    n_kept: int = 0,
    carry: Carry | None = None,
    sums_only: bool = False,
) -> Inference:
    """Smooth the rows, or with no smoother filter them, keeping the last states.

    `Inference.statistics` needs `sums_only`, which spoils single rows' likelihoods.
    """
    if smoother is None:
        return _filter(rows, parameters, n_kept, carry)
    mode = {"smoothing": True, "sums_only": sums_only, **smoother._asdict()}
    inference = _filter(rows, parameters, len(rows), carry, **mode)
    inference.smooth()
    return inference


def decode(rows: Rows, parameters: Parameters, carry: Carry | None) -> Inference:
    """Filter along the best path into each state, for `Inference.path`."""
    return _filter(rows, parameters, 0, carry, viterbi=True)


def expect(
    rows: Rows, parameters: Parameters, smoother: Smoother, diagonal: bool = False
) -> Statistics:
    """One E-step. For `diagonal` noise, sums of two channels' products may be wrong."""
    with np.errstate(all="ignore"):
        return infer(rows, parameters, smoother, sums_only=True).statistics(diagonal)


def differentiate(
    rows: Rows, parameters: Parameters, diagonal: bool = False
) -> dict[str, NDArray]:
    """The total "log_likelihood", and its derivatives by the parameters' names.

    For `diagonal` noise, those by its covariances may be wrong.
    """
    with np.errstate(all="ignore"):
        mode = {"smoothing": True, "lookahead": True, "sums_only": True}
        chain = transitions.make_chain(rows, parameters, None, **mode)
        partials = parameters.kind.gradient(rows, parameters, chain, diagonal)
        partials["log_likelihood"] = np.asarray(chain.log_likelihoods).sum()
        return partials | transitions.gradient(chain, rows, parameters)


def total(parts: Iterable[Statistics]) -> Statistics:
    return reduce(add, parts)


def split_rows(rows: Rows, sizes: Sizes) -> list[tuple[int, int]]:
    """Cut the sequences into batches, alike for any number of workers."""
    if len(rows.bounds) == 2:
        return [(0, 1)]
    regimes, order = sizes.n_regimes, sizes.order
    dim, channels = sizes.state_dim, sizes.n_channels
    if not sizes.kind.has_hidden_state:
        work = regimes * (40 + (order + 1) * channels**2 / 4)
    else:
        work = regimes**2 * (300 + 4 * sizes.n_processes * (order * dim) ** 3)
        work += channels**2 / 4
    count = np.clip(len(rows) * work / _BATCH_WORK, 1, _MAX_BATCHES)
    return rows.split(2 ** int(np.log2(count)))
