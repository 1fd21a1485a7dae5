from numpy.typing import NDArray

class Chain:
    proba: NDArray
    log_likelihoods: NDArray
    counts: NDArray
    transmats: NDArray
    firsts: NDArray
    ends: NDArray
    log_starts: NDArray
    last_log_proba: NDArray
    continues: bool
    smoothing: bool
    differentiates: bool
    def __init__(
        self,
        firsts: NDArray,
        ends: NDArray,
        log_starts: NDArray,
        transmats: NDArray,
        continues: bool,
        temperature: float,
        task: str,
        lookahead: bool,
        beta: float,
    ) -> None: ...
    def forward(self) -> None: ...
    def backward(self) -> None: ...
    def best_path(self) -> NDArray: ...

def stationary_distributions(transmats: NDArray) -> NDArray: ...
def walk_chain(
    transmats: NDArray, startprob: NDArray, uniforms: NDArray
) -> NDArray: ...
