from numpy.typing import NDArray

from skssm.switching._model.kernel.chain import Chain

class Windows:
    max_gaps: int
    def __init__(
        self,
        values: NDArray,
        inputs: NDArray,
        bounds: NDArray,
        order: int,
        lags: NDArray | None = None,
        is_complete: bool = True,
    ) -> None: ...
    def to_array(self) -> NDArray: ...
    def moments(
        self, weights: NDArray, is_diagonal: bool, is_rounded: bool = False
    ) -> NDArray: ...

class Densities:
    whiteners: NDArray
    df_gradient: float
    def __init__(
        self, chain: Chain, windows: Windows, coefs: NDArray, noises: NDArray, df: float
    ) -> None: ...
    def compute(self, rounded: NDArray | None = None) -> None: ...
    def weigh_complete(self) -> tuple[NDArray, NDArray]: ...

class Gaps:
    corrections: NDArray
    def __init__(
        self,
        law: Densities,
        initial: NDArray | None,
        means: NDArray,
        variances: NDArray,
        n_kept: int,
    ) -> None: ...
    def forward(self) -> None: ...
    def backward(self) -> None: ...
    def last_states(self, out: NDArray) -> None: ...
    def fill(
        self, rows: NDArray, weights: NDArray, means: NDArray, spreads: NDArray | None
    ) -> None: ...
    def predict(
        self, coefs: NDArray, priors: NDArray, means: NDArray, variances: NDArray
    ) -> NDArray: ...

def autoregress(coefs: NDArray, regimes: NDArray, series: NDArray) -> None: ...
def lyapunov(transitions: NDArray, noises: NDArray) -> NDArray: ...
