"""Several runs, spread over workers in short rounds."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from skssm._utils.parallel import Workers
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.problem import Problem
from skssm.switching._fit.run import PATIENCE, Run, Start, advance
from skssm.switching._fit.starts.numbering import count_pairs
from skssm.switching._model.inference import Smoother, infer
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows

# A task returns after this long, so that progress shows and Ctrl-C finds threads idle.
# A run resumes exactly, so the result does not depend on it.
_ROUND_SECONDS = 0.25
# A run that this many steps at its present pace would not bring to the lead is pruned.
# Runs do pause and then rise again, so a much lower value drops winners.
_LOOK_AHEAD = 100
_MIN_LEAD = 100  # times `tol`; a smaller lead is not worth a second slow finish
# More starts raise the number that go on, or good ones would be ranked out too early.
_STARTS_PER_SURVIVOR = 3
# Runs are at one maximum if they differ by less than `tol` or this many nats per row,
# and by less than this share of the rows in each regime.
_SAME_VALUE, _SAME_OCCUPANCY = 1e-3, 5e-3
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
    overlap = count_pairs(proba.argmax(axis=1), other.argmax(axis=1), proba.shape[1])
    return overlap[linear_sum_assignment(overlap, maximize=True)].sum() / len(proba)


def _smoothed_proba(
    rows: Rows, batch: tuple[int, int], parameters: Parameters, smoother: Smoother
) -> NDArray:
    return infer(rows.part(*batch), parameters, smoother, 0).proba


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
        self._n_raced = 0
        self.stopped = False

    def add(self, starts: Sequence[Start], families: Sequence[int] = ()) -> None:
        """Give more starts their steps of EM.

        Starts from one guess of the regimes form a family, named by any one's number.
        """
        due = dict(enumerate(starts, self.n_starts))
        known = dict(enumerate(self._families))
        self._families += [known.get(number, number) for number in families or due]
        self._advance(due, self._limit(self.problem.n_em_steps))

    def change_constraints(self, constraints: Constraints) -> None:
        """Begin again from the best runs, under other constraints."""
        problem = type(self.problem)(self.rows, constraints, self.problem.schedule)
        best = self._best(self.ranked(), problem.n_finished)
        starts = [constraints.tie(self.runs[k].parameters) for k in best]
        self.problem, self.runs = problem, {}
        self.add(starts, [self._families[k] for k in best])

    @property
    def n_starts(self) -> int:
        return len(self._families)

    @property
    def leader(self) -> Run:
        return self.runs[self.ranked()[0]]

    def race(self) -> None:
        """Run the starts that are new since the last race, until the leader is done.

        The number that may go on falls in proportion to their iterations.
        """
        problem, first = self.problem, self._n_raced
        max_iter = problem.schedule.max_iter
        n_new, self._n_raced = self.n_starts - first, self.n_starts
        n_survivors = max(problem.n_survivors, n_new // _STARTS_PER_SURVIVOR)
        n_trial = until = self._limit(problem.n_trial_steps)
        while True:
            count = max(round(n_survivors * n_trial / until), problem.n_finished)
            due = self._unfinished(self._contenders(first, count), max_iter)
            if not due:
                return
            # One that fails or degenerates makes room for the next in line.
            if due := self._unfinished(due, until):
                self._advance(due, until)
            else:
                until = min(until + PATIENCE, max_iter)

    def best_runs(self) -> list[Run]:
        """The winner, the runs that were finished, and at least one to compare with.

        That is of another family than the winner, whose relatives tend to agree.
        """
        ranked = self.ranked()
        best = self._best(ranked, max(self.problem.n_finished, 2))
        return [self.runs[k] for k in ranked if k in best or self.runs[k].finished]

    def is_same(self, run: Run, other: Run) -> bool:
        """Whether two runs are at one maximum."""
        n_rows = self.problem.n_scored
        moved = np.abs(np.sort(run.occupancy) - np.sort(other.occupancy)).max()
        slack = max(_SAME_VALUE * n_rows, self.problem.tol)
        return abs(run.value - other.value) < slack and moved < _SAME_OCCUPANCY * n_rows

    def n_agreeing(self) -> int:
        """How many runs are at the leader's maximum; none unless that is sound."""
        if not self.runs or self._marks[self.ranked()[0]][0]:
            return 0
        leader = self.leader
        return sum(self.is_same(leader, run) for run in self.runs.values())

    def _best(self, ranked: list[int], count: int) -> list[int]:
        """The first runs and, if they are of one family, the first of another."""
        families = self._families
        others = [k for k in ranked if families[k] != families[ranked[0]]]
        best = ranked[:count]
        if count > 1 and others and others[0] not in best:
            best.append(others[0])  # one run from another labelling, to judge agreement
        return best

    def ranked(self) -> list[int]:
        """Sound runs first, then by likelihood; ties go to the earlier start."""
        top = max((self._marks[number][1] for number in self.runs), default=0)

        def key(number: int) -> tuple[int, int, int]:
            n_faults, value = self._marks[number]
            return n_faults, int((top - value) / self.problem.n_scored / _TIE), number

        return sorted(self.runs, key=key)

    def proba(self, runs: list[Run]) -> Iterator[NDArray]:
        """The regimes' smoothed probabilities under each run's parameters."""
        batches = self.problem.batches
        smoother = Smoother(self.problem.schedule.lookahead)
        tasks = [(batch, run.parameters, smoother) for run in runs for batch in batches]
        parts = self.workers.map(_smoothed_proba, tasks)
        return (np.concatenate(list(islice(parts, len(batches)))) for _ in runs)

    def _contenders(self, first: int, count: int) -> list[int]:
        """The leader, and the best runs from number `first` on that could pass it."""
        ranked = self.ranked()
        if not ranked:
            return []
        least, top = self._marks[ranked[0]]
        bar = top + _MIN_LEAD * self.problem.schedule.tol * self.problem.n_scored
        contenders = ranked[:1]
        for number in [k for k in ranked if k >= first][:count]:
            n_faults, value = self._marks[number]
            reach = value + _LOOK_AHEAD * self.runs[number].pace
            if number != ranked[0] and n_faults == least and reach > bar:
                contenders.append(number)
        return contenders

    def _record(self, number: int, run: Run) -> None:
        problem, parameters = self.problem, run.parameters
        faults = problem.spurious_regimes(parameters, run.occupancy)
        faults |= problem.twin_regimes(parameters)
        value = run.value - problem.penalty(parameters)
        self.runs[number], self._marks[number] = run, (faults.sum(), value)

    def _limit(self, n_steps: int) -> int:
        schedule = self.problem.schedule
        return min(schedule.n_annealed + n_steps, schedule.max_iter)

    def _unfinished(self, numbers: Iterable[int], until: int) -> dict[int, Run]:
        return {
            number: run
            for number in numbers
            if (run := self.runs.get(number)) and run.is_due(until) and not self.stopped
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
