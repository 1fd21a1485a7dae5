"""Several runs, spread over workers in short rounds."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skssm._utils.parallel import Workers
from skssm.switching._fit.problem import Problem
from skssm.switching._fit.run import PATIENCE, Run, Start, advance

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


class Stopped(Exception):
    """A callback has ended the fit."""


class Restarts(Workers):
    """Workers that give every start a few steps, and run ever fewer ever longer.

    `step` is called once for each iteration, and raises `Stopped` by returning True.
    Starts from one guess of the regimes have the same entry in `families`.
    """

    def __init__(
        self, problem: Problem, n_jobs: int | None, step: Callable = lambda: False
    ) -> None:
        super().__init__(n_jobs, problem)
        self.problem, self.step = problem, step
        self.runs: dict[int, Run] = {}
        self.families: list[Hashable] = []
        self.failures: list[str] = []
        self._n_raced, self.stopped = 0, False

    def add(self, starts: Sequence[Start], families: Sequence[Hashable] = ()) -> None:
        """Give more starts their steps of EM."""
        due = dict(enumerate(starts, len(self.families)))
        self.families += families or due
        self._advance(due, self.problem.schedule.limit(self.problem.n_em_steps))

    def race(self, starts: Sequence[Start], families: Sequence[Hashable] = ()) -> None:
        """Add starts, and run all since the last race until the leader is done.

        The number that may go on falls in proportion to their iterations.
        """
        self.add(starts, families)
        problem, max_iter = self.problem, self.problem.schedule.max_iter
        first, self._n_raced = self._n_raced, len(self.families)
        n_new = self._n_raced - first
        n_survivors = max(problem.n_survivors, n_new // _STARTS_PER_SURVIVOR)
        n_trial = until = problem.schedule.limit(problem.n_trial_steps)
        while self.runs:
            count = max(round(n_survivors * n_trial / until), problem.n_finished)
            contenders = self._contenders(first, count)
            # One that fails or degenerates makes room for the next in line.
            if due := self._unfinished(contenders, until):
                self._advance(due, until)
            elif self._unfinished(contenders, max_iter):
                until = min(until + PATIENCE, max_iter)
            else:
                return

    def ranked(self) -> list[int]:
        """Sound runs first, then by merit; ties go to the earlier start."""
        top = max((run.merit for run in self.runs.values()), default=0)

        def key(number: int) -> tuple[int, int, int]:
            run = self.runs[number]
            lag = int((top - run.merit) / self.problem.n_scored / _TIE)
            return run.n_faults, lag, number

        return sorted(self.runs, key=key)

    @property
    def leader(self) -> Run:
        return self.runs[self.ranked()[0]]

    def best_runs(self) -> list[Run]:
        """The first two runs, those that were finished, and one of another family.

        That is there to judge agreement, as the winner's relatives tend to agree.
        """
        ranked, families = self.ranked(), self.families
        others = [k for k in ranked if families[k] != families[ranked[0]]]
        best = ranked[: max(self.problem.n_finished, 2)] + others[:1]
        return [self.runs[k] for k in ranked if k in best or self.runs[k].finished]

    def is_same(self, run: Run, other: Run) -> bool:
        """Whether two runs are at one maximum."""
        n_rows = self.problem.n_scored
        slack = max(_SAME_VALUE * n_rows, self.problem.tol)
        is_near = abs(run.value - other.value) < slack
        return is_near and _rows_apart(run, other) < _SAME_OCCUPANCY * n_rows

    def n_agreeing(self) -> int:
        """How many runs are at the leader's maximum; none unless that is sound."""
        if not self.runs or (leader := self.leader).n_faults:
            return 0
        return sum(self.is_same(leader, run) for run in self.runs.values())

    def proba(self, runs: list[Run]) -> list[NDArray]:
        """The regimes' smoothed probabilities under each run's parameters."""
        return self._share(Problem.proba, [(run.parameters,) for run in runs])

    def _contenders(self, first: int, count: int) -> list[int]:
        """The leader, and the best runs from number `first` on that could pass it.

        Without a hidden state, runs with the leader's regimes end as it does. One of
        them still goes on, to show that, unless the rows are ample. With a hidden state
        it is so of a move that has come back to them, if the rows are many.
        """
        problem, ranked = self.problem, self.ranked()
        leader, contenders = self.runs[ranked[0]], ranked[:1]
        bar = leader.merit + _MIN_LEAD * problem.schedule.tol * problem.n_scored
        for number in [k for k in ranked if k >= first][:count]:
            run = self.runs[number]
            if problem.sizes.kind.has_hidden_state:
                is_spare = first > 0 and problem.has_many_rows
                is_needless = is_spare and _rows_apart(leader, run) < 1
            else:
                is_spare = problem.is_ample or number not in ranked[:2]
                is_needless = is_spare and self.is_same(leader, run)
            can_pass = run.merit + _LOOK_AHEAD * run.pace > bar
            if can_pass and run.n_faults == leader.n_faults and not is_needless:
                contenders.append(number)
        return contenders

    def _unfinished(self, numbers: Iterable[int], until: int) -> dict[int, Run]:
        runs = self.runs
        return {k: runs[k] for k in numbers if k in runs and runs[k].is_due(until)}

    def _advance(self, due: Mapping[int, Run | Start], until: int) -> None:
        while due:
            # The first in line, as many as leave no worker idle while others finish.
            count = len(due) - len(due) % self.n_workers or len(due)
            turn = list(islice(due, count))
            tasks = [(due[number], until, _ROUND_SECONDS) for number in turn]
            for number, result in zip(turn, self._share(advance, tasks), strict=True):
                before = self.runs.pop(number, None)
                if isinstance(result, str):
                    self.failures.append(result)
                    continue
                self.runs[number] = result
                news = result.history[len(before.history) if before else 0 :]
                if any(self.step() for _ in news):
                    self.stopped = True
                    raise Stopped
            due = dict(islice(due.items(), count, None)) | self._unfinished(turn, until)

    def _share(self, function: Callable, tasks: list[tuple]) -> list[Any]:
        """Give the workers whole tasks or, with too few, parts of each pass."""
        if len(tasks) >= min(self.n_workers, len(self.problem.batches)):
            return list(self.map(function, tasks))
        self.problem.workers = self
        results = [function(self.problem, *task) for task in tasks]
        self.problem.workers = None
        return results


def _rows_apart(run: Run, other: Run) -> float:
    """By how many rows two runs' regimes differ in size, at most."""
    return np.abs(np.sort(run.occupancy) - np.sort(other.occupancy)).max()
