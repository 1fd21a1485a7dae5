from numpy.typing import NDArray

from skssm.frontier._selection.moves import Moves
from skssm.frontier._selection.surrogate import Surrogate

class GibbsChain:
    def __init__(self, surrogate: Surrogate, moves: Moves | None = None) -> None: ...
    def run(
        self, starts: NDArray, seeds: NDArray, n_draws: int, n_steps: NDArray
    ) -> tuple[NDArray, NDArray]: ...
    def log_squares(self, masks: NDArray) -> NDArray: ...
