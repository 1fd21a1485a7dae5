from numpy.typing import NDArray

def log_cdf(z: NDArray | float) -> tuple[NDArray, NDArray, NDArray]: ...
def cumulants(z: NDArray | float) -> tuple[NDArray, NDArray, NDArray]: ...
def sum_firms(
    terms: NDArray,
    weights: NDArray,
    ends: NDArray,
    residuals: NDArray,
    models: NDArray,
    subsets: NDArray,
    theta: NDArray,
    table: NDArray,
) -> tuple[NDArray, NDArray, NDArray]: ...
