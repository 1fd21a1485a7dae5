from numpy.typing import NDArray

def invert(hessians: NDArray, free: NDArray) -> tuple[NDArray, NDArray, NDArray]: ...
def bounded_steps(
    theta: NDArray,
    gradients: NDArray,
    hessians: NDArray,
    metrics: NDArray,
    lower: NDArray,
    upper: NDArray,
) -> tuple[NDArray, NDArray, NDArray]: ...
