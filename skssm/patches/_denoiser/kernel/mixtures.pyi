from numpy.typing import NDArray

def read_halves(
    block: NDArray, means: NDArray, offsets: NDArray, corners: NDArray
) -> NDArray: ...
def draw_labels(
    block: NDArray,
    means: NDArray,
    offsets: NDArray,
    corners: NDArray,
    directions: NDArray,
    n_even: int,
    components: NDArray,
    gains: NDArray,
    priors: NDArray,
    phases: NDArray,
    n_draws: int,
) -> NDArray: ...
def scatter_matrices(
    block: NDArray, means: NDArray, offsets: NDArray, corners: NDArray, votes: NDArray
) -> NDArray: ...
def add_filtered_patches(
    block: NDArray,
    means: NDArray,
    offsets: NDArray,
    corners: NDArray,
    votes: NDArray,
    filters: NDArray,
    label_weights: NDArray,
    sums: NDArray,
    weights: NDArray,
) -> None: ...
