from numpy.typing import NDArray

from skssm.switching._model.rows import Patterns

class Channels:
    def __init__(
        self,
        values: NDArray,
        inputs: NDArray,
        patterns: Patterns,
        design: NDArray,
        noise: NDArray,
    ) -> None: ...
    def reduce(self, roots: NDArray, scores: NDArray, offsets: NDArray) -> None: ...
    def complete(self, first: NDArray, second: NDArray) -> tuple[NDArray, ...]: ...
