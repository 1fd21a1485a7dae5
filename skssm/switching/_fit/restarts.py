"""Several runs, spread over workers in short rounds."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from skssm._utils.parallel import Workers
from skssm.switching._fit.problem import Problem
from skssm.switching._fit.run import PATIENCE, Run, Start, advance
from skssm.switching._model.inference import Smoother, infer
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows

# A task returns after this long, so that progress shows and Ctrl-C finds threads idle.
# A run resumes exactly, so the result does not depend on it.
_ROUND_SECONDS = 0.25
# A run that this many times its recent gain would not bring to the lead ends there.
# Runs do pause and then rise again, so a much lower value drops winners.
_LOOK_AHEAD = 10
_MIN_LEAD = 100  # times `tol`; a smaller lead is not worth a second slow finish
# More starts raise the numbers that go on, or good ones would be ranked out too early.
_STARTS_PER_SURVIVOR, _STARTS_PER_FINISHED = 3, 8
_TIE = 1e-9  # per row; closer likelihoods differ only by rounding


def _on_batches(
    rows: Rows, batches: list[tuple[int, int]], function: Callable, *arguments: Any
) -> list[Any]:
    return [function(rows.part(*batch), *arguments) for batch in batches]


def _in_workers(workers: Workers, problem: Problem, *call: Any) -> Iterable[Any]:
    count = min(workers.n_workers, len(problem.batches))
    tasks = [
        (share.tolist(), *call) for share in np.array_split(problem.batches, count)
    ]
    return chain.from_iterable(workers.map(_on_batches, tasks))


def agreement(proba: NDArray, other: NDArray) -> float:
    """The share of rows with the same likeliest regime, after matching regimes."""
    count = proba.shape[1]
    pairs = proba.argmax(axis=1) * count + other.argmax(axis=1)
    overlap = np.bincount(pairs, minlength=count**2).reshape(count, count)
    return overlap[linear_sum_assignment(overlap, maximize=True)].sum() / len(proba)


def _smoothed_proba(
    rows: Rows, batch: tuple[int, int], parameters: Parameters, smoother: Smoother
) -> NDArray:
    return infer(rows.part(*batch), parameters, smoother).proba


class Restarts:
    """Gives every start a few steps, and runs ever fewer of them ever longer.

    The workers hold the rows. `step` is called once for each iteration, and stops the
    fit by returning True.
    """

    def __init__(
        self,
        rows: Rows,
        problem: Problem,
        workers: Workers,
        step: Callable[[], bool] = lambda: False,
    ) -> None:
        self.rows, self.problem, self.workers, self.step = rows, problem, workers, step
        self.runs: dict[int, Run] = {}
        self._marks: dict[int, tuple[int, float]] = {}
        self.failures: list[str] = []
        self._families: list[int] = []
        self.stopped = False

    def add(self, starts: Sequence[Start], families: Sequence[int] = ()) -> None:
        """Give more starts their steps of EM.

        Starts from one guess of the regimes form a family, named by a start's number.
        """
        due = dict(enumerate(starts, self.n_starts))
        self._families += families or list(due)
        self._advance(due, self._limit(self.problem.n_em_steps))

    def change_problem(self, problem: Problem) -> None:
        """Begin again from the best runs, under other initial distributions."""
        best = self._best(problem.n_finished)
        starts = [problem.constraints.tie(self.runs[k].parameters) for k in best]
        self.problem, self.runs = problem, {}
        self.add(starts, [self._families[k] for k in best])

    @property
    def n_starts(self) -> int:
        return len(self._families)

    def finish(self) -> list[Run]:
        """Run the best starts to the end, and return them with the winner first.

        One is of another family than the winner, whose relatives tend to agree with it.
        """
        problem = self.problem
        until = self._limit(problem.n_trial_steps)
        count = max(problem.n_survivors, self.n_starts // _STARTS_PER_SURVIVOR)
        # One that fails or degenerates makes room for the next in line.
        while due := self._unfinished(self._best(count), until):
            self._advance(due, until)
        while due := self._unfinished(self._contenders(), problem.schedule.max_iter):
            length = min(len(run.history) for run in due.values()) + PATIENCE
            until = min(length, problem.schedule.max_iter)
            self._advance(self._unfinished(due, until), until)
        best = self._best(self._n_finished)
        return [
            self.runs[k] for k in self.ranked() if k in best or self.runs[k].finished
        ]

    @property
    def _n_finished(self) -> int:
        return max(self.problem.n_finished, self.n_starts // _STARTS_PER_FINISHED)

    def _best(self, count: int) -> list[int]:
        """The best runs and, if they are of one family, the best of another."""
        ranked, families = self.ranked(), self._families
        others = [k for k in ranked if families[k] != families[ranked[0]]]
        best = ranked[:count]
        if count > 1 and others and others[0] not in best:
            best.append(others[0])  # one run from another labelling, to judge agreement
        return best

    def ranked(self) -> list[int]:
        """Sound runs first, then by likelihood; ties go to the earlier start."""
        top = max((self._marks[number][1] for number in self.runs), default=0)

        def key(number: int) -> tuple[int, int, int]:
            n_degenerate, value = self._marks[number]
            return (
                n_degenerate,
                int((top - value) / self.problem.n_scored / _TIE),
                number,
            )

        return sorted(self.runs, key=key)

    def proba(self, run: Run) -> NDArray:
        """The smoothed probabilities of the regimes under a run's parameters."""
        smoother = Smoother(self.problem.schedule.lookahead)
        tasks = [(batch, run.parameters, smoother) for batch in self.problem.batches]
        return np.concatenate(list(self.workers.map(_smoothed_proba, tasks)))

    def _contenders(self) -> Iterator[int]:
        """The best runs that could still pass the leader, at their present pace."""
        best = self.ranked()[: self._n_finished]
        margin = _MIN_LEAD * self.problem.schedule.tol * self.problem.n_scored
        for number in best:
            n_degenerate, value = self._marks[number]
            least, top = self._marks[best[0]]
            reach = _LOOK_AHEAD * self.runs[number].recent_gain
            if number == best[0] or (
                n_degenerate == least and value + reach > top + margin
            ):
                yield number

    def _record(self, number: int, run: Run) -> None:
        degenerate = self.problem.degenerate_regimes(run.parameters, run.occupancy)
        value = run.log_likelihood - self.problem.penalty(run.parameters)
        self.runs[number], self._marks[number] = run, (degenerate.sum(), value)

    def _limit(self, n_steps: int) -> int:
        schedule = self.problem.schedule
        return min(schedule.n_annealed + n_steps, schedule.max_iter)

    def _unfinished(self, numbers: Iterable[int], until: int) -> dict[int, Run]:
        return {
            number: run
            for number in numbers
            if (run := self.runs.get(number))
            and not (self.stopped or run.finished or len(run.history) >= until)
        }

    def _advance(self, due: Mapping[int, Run | Start], until: int) -> None:
        while due and not self.stopped:
            # The first in line, as many as leave no worker idle while others finish.
            count = len(due) - len(due) % self.workers.n_workers or len(due)
            turn = dict(islice(due.items(), count))
            results = list(self._round(turn, until))  # `step` may need the workers
            for number, result in zip(turn, results, strict=True):
                before = self.runs.pop(number, None)
                if isinstance(result, str):
                    self.failures.append(result)
                    continue
                self._record(number, result)
                news = result.history[len(before.history) if before else 0 :]
                if any(self.step() for _ in news):
                    self.stopped = True
                    return
            waiting = {number: due[number] for number in due if number not in turn}
            due = waiting | self._unfinished(turn, until)

    def _round(self, due: dict[int, Run | Start], until: int) -> Iterator[Run | str]:
        """Give the workers whole runs or, with too few runs, parts of each pass."""
        rows, problem, workers = self.rows, self.problem, self.workers
        tasks = [(problem, run, until, _ROUND_SECONDS) for run in due.values()]
        if len(due) >= min(workers.n_workers, len(problem.batches)):
            return workers.map(advance, tasks)
        over_batches = partial(_in_workers, workers, problem)
        return (advance(rows, *task, over_batches) for task in tasks)
