from numpy.typing import NDArray

def fill_log_cdf(z: NDArray, out: NDArray) -> None: ...
def fill_cumulants(z: NDArray, out: NDArray) -> None: ...
def sum_firms(
    terms: NDArray,
    weights: NDArray,
    ends: NDArray,
    residuals: NDArray,
    models: NDArray,
    subsets: NDArray,
    theta: NDArray,
    coefficients: NDArray,
) -> tuple[NDArray, NDArray, NDArray]: ...
