from numpy.typing import NDArray

from skssm.frontier._selection.moves import Moves
from skssm.frontier._selection.stand_in import StandIn

class Chain:
    def __init__(self, stand_in: StandIn, moves: Moves) -> None: ...
    def run(
        self, starts: NDArray, seeds: NDArray, n_draws: int, n_steps: NDArray
    ) -> tuple[NDArray, NDArray]: ...
