"""Filtering and smoothing for any model, in batches of sequences."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.switching._model import transitions
from skssm.switching._model.hamilton import Hamilton, HamiltonInference
from skssm.switching._model.kinds import Dynamics, Observations, Poisson, Var
from skssm.switching._model.latent import LatentInference
from skssm.switching._model.parameters import ModelKind, Parameters, Sizes
from skssm.switching._model.poisson import PoissonInference
from skssm.switching._model.rows import Rows
from skssm.switching._model.statistics import Statistics
from skssm.switching._model.transitions import Carry, Mode
from skssm.switching._model.var import VarInference

_BATCH_WORK = 4e6  # multiplications that dwarf the fixed cost of a batch
_MAX_BATCHES = 64

Inference = LatentInference | VarInference  # a filter that has run over some rows

# Each is called with the rows, the parameters, the chain, the number of last rows whose
# states it keeps, and the carry.
_FILTERS: dict[type[ModelKind], Callable[..., Inference]] = {
    Observations: LatentInference,
    Dynamics: LatentInference,
    Var: VarInference,
    Hamilton: HamiltonInference,
    Poisson: PoissonInference,
}


class Smoother(NamedTuple):
    """Which smoother, and at which inverse temperature."""

    lookahead: bool
    beta: float = 1.0


def _filter(
    rows: Rows, parameters: Parameters, carry: Carry | None, n_kept: int, mode: Mode
) -> Inference:
    with np.errstate(all="ignore"):  # callers check the likelihood
        chain = transitions.make_chain(rows, parameters, carry, mode)
        return _FILTERS[type(parameters.kind)](rows, parameters, chain, n_kept, carry)


def infer(
    rows: Rows,
    parameters: Parameters,
    smoother: Smoother | None,
    n_kept: int | None = None,
    carry: Carry | None = None,
    sums_only: bool = False,
) -> Inference:
    """Smooth the rows, or with no smoother filter them, keeping the last states.

    By default a filter keeps none and a smoother all. A smoother that keeps none gives
    only the regimes' probabilities, and is faster. `Inference.statistics` needs
    `sums_only`, which spoils single rows' likelihoods.
    """
    if smoother is None:
        return _filter(rows, parameters, carry, n_kept or 0, Mode("filter"))
    task = "expect" if sums_only else "smooth"
    n_kept = len(rows) if sums_only or n_kept != 0 else 0
    inference = _filter(rows, parameters, carry, n_kept, Mode(task, *smoother))
    if n_kept:
        inference.smooth()
    else:
        inference.chain.backward()
    return inference


def decode(rows: Rows, parameters: Parameters, carry: Carry | None) -> Inference:
    """Filter along the best path into each state, for `Inference.path`."""
    return _filter(rows, parameters, carry, 0, Mode("decode"))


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
    inference = _filter(rows, parameters, None, len(rows), Mode("differentiate"))
    with np.errstate(all="ignore"):
        partials, chain = inference.gradient(diagonal), inference.chain
        partials["log_likelihood"] = np.asarray(chain.log_likelihoods).sum()
        return partials | transitions.gradient(chain, rows, parameters)


def pass_work(rows: Rows, sizes: Sizes) -> float:
    """Roughly how many multiplications a pass takes, with overheads counted as such."""
    regimes, order = sizes.n_regimes, sizes.order
    dim, channels = sizes.state_dim, sizes.n_channels
    if sizes.kind.has_hidden_state:
        per_pair = 300.0 + 4 * sizes.block_size * (order * dim) ** 2
        return len(rows) * (regimes**2 * per_pair + channels**2 / 4)
    work = len(rows) * regimes * (40 + (order + 1) * channels**2 / 4)
    if n_gaps := (order + 1) * rows.missing.size / len(rows):  # in a typical window
        n_pairs = regimes**2 if order else regimes
        per_pair = 300 * min(n_gaps, 1) + 4 * n_gaps * (channels + n_gaps * n_gaps)
        work += len(rows) * n_pairs * per_pair
    return work


def split_rows(rows: Rows, sizes: Sizes) -> list[tuple[int, int]]:
    """Cut the sequences into batches, alike for any number of workers."""
    if len(rows.bounds) == 2:
        return [(0, 1)]
    count = np.clip(pass_work(rows, sizes) / _BATCH_WORK, 1, _MAX_BATCHES)
    return rows.split(2 ** int(np.log2(count)))
