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
    varies: bool
    smoothing: bool
    differentiates: bool
    def __init__(
        self,
        firsts: NDArray,
        ends: NDArray,
        log_starts: NDArray,
        transmats: NDArray,
        n_rows: int,
        continues: bool = ...,
        smoothing: bool = ...,
        lookahead: bool = ...,
        beta: float = ...,
        viterbi: bool = ...,
        sums_only: bool = ...,
        differentiates: bool = ...,
        temperature: float = ...,
    ) -> None: ...
    def filter_all(self, log_densities: NDArray) -> None: ...
    def smooth_all(self) -> None: ...
    def best_path(self) -> NDArray: ...

def logistic_transmats(
    transmat: NDArray, slopes: NDArray, covariates: NDArray
) -> NDArray: ...
def stationary_distributions(transmats: NDArray) -> NDArray: ...
def walk_chain(
    transmats: NDArray, startprob: NDArray, uniforms: NDArray
) -> NDArray: ...
