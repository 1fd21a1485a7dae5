from typing import final

from numpy.typing import ArrayLike, NDArray

from skssm.switching._model.rows import Patterns, Rows
from skssm.switching._model.var import Windows

@final
class Chain:
    def __init__(
        self,
        startprob: NDArray,
        transmat: NDArray,
        n_rows: int,
        smoothing: bool,
        lookahead: bool,
        beta: float,
    ) -> None: ...
    @property
    def proba(self) -> ArrayLike: ...
    @property
    def counts(self) -> ArrayLike: ...
    @property
    def log_likelihoods(self) -> ArrayLike: ...

@final
class Channels:
    def __init__(
        self,
        patterns: Patterns,
        precision: NDArray,
        weighted_design: NDArray,
        weighted_rows: NDArray,
    ) -> None: ...
    def reduce(self, roots: NDArray, scores: NDArray, offsets: NDArray) -> None: ...
    def complete(
        self,
        proba: NDArray,
        states: NDArray,
        values: NDArray,
        cross: NDArray,
        spread: NDArray,
    ) -> None: ...

@final
class LatentPass:
    def __init__(
        self,
        chain: Chain,
        bounds: NDArray,
        coefs: NDArray,
        noises: NDArray,
        initial: NDArray,
        states: NDArray,
    ) -> None: ...
    @property
    def sum_next(self) -> ArrayLike: ...
    @property
    def sum_cross(self) -> ArrayLike: ...
    @property
    def sum_lag(self) -> ArrayLike: ...
    def forward(
        self, pattern_of_row: NDArray, roots: NDArray, scores: NDArray, offsets: NDArray
    ) -> None: ...
    def backward(self) -> None: ...

@final
class VarPass:
    def __init__(
        self,
        chain: Chain,
        rows: Rows,
        windows: Windows,
        whiteners: NDArray,
        means: NDArray,
        variances: NDArray,
        states: NDArray,
    ) -> None: ...
    @property
    def corrections(self) -> ArrayLike: ...
    def forward(self, log_densities: NDArray) -> None: ...
    def backward(self) -> None: ...

def walk_chain(thresholds: NDArray, uniforms: NDArray) -> NDArray: ...
def autoregress(coefs: NDArray, regimes: NDArray, series: NDArray) -> None: ...
def solve_lyapunov(transitions: NDArray, sums: NDArray) -> None: ...
