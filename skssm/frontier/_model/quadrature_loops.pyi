from numpy.typing import NDArray

def integrate(
    factors: NDArray, sizes: NDArray, nodes: NDArray, weights: NDArray, n_pieces: int
) -> tuple[NDArray, NDArray, NDArray]: ...
def differentiate(
    factors: NDArray,
    sizes: NDArray,
    nodes: NDArray,
    weights: NDArray,
    n_pieces: int,
    changes: NDArray,
    loadings: NDArray,
    owners: NDArray,
    firm_weights: NDArray,
) -> tuple[NDArray, NDArray, NDArray]: ...
