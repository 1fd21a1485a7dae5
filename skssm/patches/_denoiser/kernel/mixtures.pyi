from numpy.typing import NDArray

def read_halves(
    block: NDArray, means: NDArray, offsets: NDArray, corners: NDArray, scales: NDArray
) -> NDArray: ...
def add_halves(
    halves: NDArray, offsets: NDArray, corners: NDArray, sums: NDArray
) -> None: ...
def draw_labels(
    projections: NDArray,
    components: NDArray,
    gains: NDArray,
    priors: NDArray,
    phases: NDArray,
    n_draws: int,
) -> NDArray: ...
