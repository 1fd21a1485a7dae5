"""Several runs of EM, spread over workers in short rounds."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from time import perf_counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm._utils.parallel import Workers
from skssm.switching._fit.em import (
    ANNEALING_ITERATIONS,
    EStep,
    Problem,
    Run,
    Schedule,
    begin,
    iterate,
)
from skssm.switching._fit.start import candidate_starts
from skssm.switching._model.inference import Smoother, expect, expect_batches, total
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows
from skssm.switching._model.statistics import Statistics

_TRIAL_ITERATIONS = 12  # that every start gets
_FINALISTS = 2  # that are run to the end
# A task returns after this long, so that progress shows and Ctrl-C finds threads idle.
# A run resumes exactly, so the result does not depend on it.
_ROUND_SECONDS = 0.25


class Seed(NamedTuple):
    """A start that has yet to be made."""

    number: int
    rng: np.random.Generator


Start = Seed | Parameters


def seeds(
    rows: Rows, problem: Problem, generators: list[np.random.Generator]
) -> list[Start]:
    """One start per generator, unless the likelihood has nothing to choose between.

    That is so if the regimes are given, or if "var" has so few rows for each regime's
    own parameters that it fits any labelling exactly.
    """
    constraints = problem.constraints
    sizes = constraints.fixed.sizes
    n_regimes, order, n_channels = sizes.n_regimes, sizes.order, sizes.n_channels
    n_exact = n_channels * (
        order * ("ar_coefs" not in constraints.shared)
        + (constraints.noise_type == "full")
    )
    is_moot = (
        n_regimes == 1
        or (rows.known is not None and rows.known.min() >= 0)
        or (
            not sizes.kind.has_hidden_state
            and "state_covariances" not in constraints.shared
            and problem.n_scored <= n_regimes * n_exact
        )
    )
    return [Seed(*start) for start in enumerate(generators[: 1 if is_moot else None])]


def _local_e_step(rows: Rows, problem: Problem) -> EStep:
    parts = [rows.part(*batch) for batch in problem.batches]  # these cache their gaps
    return lambda *model: total(expect(part, *model) for part in parts)


def _spread_e_step(
    workers: Workers, problem: Problem, parameters: Parameters, smoother: Smoother
) -> Statistics:
    shares = np.array_split(
        problem.batches, min(workers.n_workers, len(problem.batches))
    )
    tasks = [(share.tolist(), parameters, smoother) for share in shares]
    return total(chain.from_iterable(workers.map(expect_batches, tasks)))


def advance(
    rows: Rows,
    problem: Problem,
    run: Run | Start,
    until: int,
    seconds: float,
    e_step: EStep | None = None,
) -> Run | str:
    """Iterate until convergence, iteration `until` or time; or say what went wrong."""
    deadline = perf_counter() + seconds
    e_step = e_step or _local_e_step(rows, problem)
    try:
        with np.errstate(all="ignore"):
            if not isinstance(run, Run):
                run = _begin(rows, problem, run, e_step)
            while not run.converged and len(run.history) < until:
                run = iterate(run, problem, e_step)
                if perf_counter() > deadline:
                    break
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        return str(error)
    return run


def _begin(rows: Rows, problem: Problem, start: Start, e_step: EStep) -> Run:
    if isinstance(start, Parameters):
        return begin(start, problem, e_step)
    whole = rows.part(0, len(rows.bounds) - 1)  # its caches must not travel with `rows`
    candidates = candidate_starts(whole, problem.constraints, *start)
    runs = (begin(candidate, problem, e_step) for candidate in candidates)
    return max(runs, key=lambda run: run.best.log_likelihood)


def degenerate_regimes(run: Run, problem: Problem) -> NDArray:
    """Which regimes hold next to no rows, or have lost a variance that others have.

    Such a regime buys an unbounded likelihood with repeated values or an outlier.
    """
    parameters, statistics = run.best
    starved = statistics.occupancy < parameters.sizes.order + 2.5
    if not parameters.kind.has_hidden_state:
        noises = parameters.state_covariances
        pooled = np.average(noises, axis=0, weights=statistics.occupancy)
        values = np.linalg.eigvalsh(np.concatenate([noises, pooled[None]]))
        n_lost = (values < 2 * problem.constraints.floor).sum(axis=1)
        is_free = problem.constraints.free("state_covariances").any(axis=(1, 2))
        starved |= (n_lost[:-1] > n_lost[-1]) & is_free
    return starved & (len(starved) > 1)


def _trial_iterations(schedule: Schedule) -> int:
    extra = ANNEALING_ITERATIONS if schedule.anneal < 1 else 0
    return min(_TRIAL_ITERATIONS + extra, schedule.max_iter)


class Restarts:
    """Gives every start a trial, and runs the best few to the end.

    `step` is called once for each iteration, and stops the fit by returning True.
    """

    def __init__(
        self, rows: Rows, problem: Problem, workers: Workers, step: Callable[[], bool]
    ) -> None:
        self.rows, self.problem, self.workers, self.step = rows, problem, workers, step
        self.runs: dict[int, Run] = {}
        self.failures: list[str] = []
        self.stopped = False

    def best(self, starts: list[Start]) -> Run:
        """The best run."""
        self._advance(dict(enumerate(starts)), _trial_iterations(self.problem.schedule))
        until = self.problem.schedule.max_iter
        # A finalist that fails or degenerates makes room for the next in line.
        while due := self._unfinished(self._ranked()[:_FINALISTS], until):
            self._advance(due, until)
        if not self.runs:
            raise ValueError(
                f"The fit broke down from every start: {self.failures[0]}. Look for "
                "extreme values in X or in fixed, or raise reg_covar."
            )
        return self.runs[self._ranked()[0]]

    def troubles(self, winner: Run, order: NDArray) -> Iterator[str]:
        """What to warn about, with the winner's regimes renumbered by `order`."""
        if self.failures:
            yield (
                f"{len(self.failures)} of {len(self.failures) + len(self.runs)} starts "
                f"broke down ({self.failures[0]}). The best of the others is kept."
            )
        if not (winner.converged or self.stopped):
            yield (
                f"The best start did not converge in {len(winner.history)} iterations. "
                "Raise max_iter or tol, or continue with warm_start=True."
            )
        degenerate = np.flatnonzero(degenerate_regimes(winner, self.problem)[order])
        if degenerate.size:
            yield (
                f"Regimes {degenerate.tolist()} hold too few distinct rows to be "
                "estimated. Lower n_components or, if `predict` shows that they hold "
                "outliers or repeated values, set those to NaN."
            )

    def _ranked(self) -> list[int]:
        """Sound runs first, then by likelihood; near ties go to the earlier start."""
        runs, problem = self.runs, self.problem
        top = max((run.best.log_likelihood for run in runs.values()), default=0)

        def key(number: int) -> tuple[int, int, int]:
            shortfall = (top - runs[number].best.log_likelihood) / problem.n_scored
            n_degenerate = degenerate_regimes(runs[number], problem).sum()
            return n_degenerate, int(shortfall / 1e-9), number

        return sorted(runs, key=key)

    def _unfinished(self, numbers: Iterable[int], until: int) -> dict[int, Run | Start]:
        return {
            number: run
            for number in numbers
            if (run := self.runs.get(number))
            and not (self.stopped or run.converged or len(run.history) >= until)
        }

    def _advance(self, due: dict[int, Run | Start], until: int) -> None:
        while due:
            turn = self._next_turn(due)
            for number, result in zip(turn, self._round(turn, until), strict=True):
                before = self.runs.pop(number, None)
                if isinstance(result, str):
                    self.failures.append(result)
                    continue
                self.runs[number] = result
                news = result.history[len(before.history) if before else 0 :]
                if any(self.step() for _ in news):
                    self.stopped = True
                    return
            waiting = {number: due[number] for number in due if number not in turn}
            due = waiting | self._unfinished(turn, until)

    def _next_turn(self, due: dict[int, Run | Start]) -> dict[int, Run | Start]:
        """The first in line, as many as leave no worker idle while others finish."""
        count = len(due) - len(due) % self.workers.n_workers or len(due)
        return dict(islice(due.items(), count))

    def _round(self, due: dict[int, Run | Start], until: int) -> Iterator[Run | str]:
        """Give the workers whole runs or, with too few runs, parts of each E-step."""
        rows, problem, workers = self.rows, self.problem, self.workers
        tasks = [(problem, run, until, _ROUND_SECONDS) for run in due.values()]
        if len(due) >= min(workers.n_workers, len(problem.batches)):
            return workers.map(advance, tasks)
        e_step = partial(_spread_e_step, workers, problem)
        return (advance(rows, *task, e_step) for task in tasks)
