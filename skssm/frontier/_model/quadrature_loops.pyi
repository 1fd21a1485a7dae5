from numpy.typing import NDArray

def integrate(
    table: NDArray,
    sizes: NDArray,
    rule: NDArray,
    n_pieces: int,
    loadings: NDArray | None = None,
    parts: NDArray | None = None,
    firm_weights: NDArray | None = None,
) -> tuple[NDArray, NDArray, NDArray, NDArray, NDArray]: ...
