from numpy.typing import NDArray

RUN_LENGTH: int

def window_sums(values: NDArray, taps: NDArray, step: int) -> NDArray: ...
def match(
    block: NDArray,
    offsets: NDArray,
    references: NDArray,
    origins: NDArray,
    runs: NDArray,
    excluded: NDArray,
    size: int,
) -> NDArray: ...
def add_filtered_groups(
    noisy: NDArray,
    guide: NDArray,
    offsets: NDArray,
    groups: NDArray,
    precision: NDArray | None,
    noise_variance: float,
    flat_variance: float,
    window: NDArray,
    sums: NDArray,
    weights: NDArray,
) -> None: ...
