from numpy.typing import NDArray

from skssm.switching._model.kernel.chain import Chain

N_LANES: int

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
    def smooth(self) -> NDArray: ...
    def reverse(self) -> tuple[NDArray, NDArray, NDArray]: ...
    def visible_moments(self) -> tuple[NDArray, NDArray]: ...
    def mix(self, means: NDArray, covariances: NDArray) -> None: ...
