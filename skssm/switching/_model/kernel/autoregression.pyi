from numpy.typing import NDArray

from skssm.switching._model.kernel.chain import Chain

class Windows:
    has_gaps: bool
    def __init__(
        self,
        values: NDArray,
        inputs: NDArray,
        bounds: NDArray,
        order: int,
        lags: NDArray,
        gap_counts: NDArray,
    ) -> None: ...
    def to_array(self) -> NDArray: ...
    def moments(self, weights: NDArray) -> NDArray: ...

class ResidualLaw:
    df_gradient: float
    def __init__(self, df: float, constants: NDArray) -> None: ...

class Gaps:
    corrections: NDArray
    def __init__(
        self,
        chain: Chain,
        windows: Windows,
        noise: ResidualLaw,
        whiteners: NDArray,
        initial: NDArray,
        means: NDArray,
        variances: NDArray,
        final: NDArray,
        n_kept: int,
    ) -> None: ...
    def fill(
        self,
        rows: NDArray,
        gap_counts: NDArray,
        weights: NDArray,
        means: NDArray,
        covariances: NDArray,
        is_smoothed: bool,
    ) -> None: ...
    def predict(
        self,
        coefs: NDArray,
        priors: NDArray,
        means: NDArray,
        variances: NDArray,
        covariances: NDArray,
    ) -> None: ...

class VarPass:
    def __init__(
        self,
        chain: Chain,
        windows: Windows,
        noise: ResidualLaw,
        gaps: Gaps | None,
        whiteners: NDArray,
        rounded: NDArray | None,
        log_scales: NDArray,
        known: NDArray,
    ) -> None: ...
    def forward(self) -> None: ...
    def backward(self) -> None: ...
    def heavy_weights(self) -> tuple[NDArray, NDArray]: ...

def whiten(coefs: NDArray, covariances: NDArray) -> tuple[NDArray, NDArray]: ...
def autoregress(coefs: NDArray, regimes: NDArray, series: NDArray) -> None: ...
