from typing import final

from numpy.typing import ArrayLike, NDArray

from skssm.switching._model.kernel.chain import Chain
from skssm.switching._model.rows import Patterns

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
def solve_lyapunov(transitions: NDArray, sums: NDArray) -> None: ...
