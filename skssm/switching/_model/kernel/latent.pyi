from typing import final

from numpy.typing import NDArray

from skssm.switching._model.kernel.chain import Chain

N_LANES: int

@final
class LatentPass:
    def __init__(
        self,
        chain: Chain,
        coefs: NDArray,
        noises: NDArray,
        n_processes: int,
        n_blocks: int,
        reduced: tuple[NDArray, ...],
        tape: NDArray,
    ) -> None: ...
    def forward(
        self, initial: NDArray, final: NDArray, predictions: NDArray | None = None
    ) -> None: ...
    def smooth(self) -> list[NDArray]: ...
    def reverse(
        self, first_moments: NDArray, second_moments: NDArray
    ) -> list[NDArray]: ...
    def visible_moments(self, first: NDArray, second: NDArray) -> None: ...
    def mix(self, means: NDArray, covariances: NDArray) -> None: ...
