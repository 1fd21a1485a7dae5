"""A parallel map over any joblib backend."""

import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain, islice
from typing import Any, Literal, Self, TypeVar

from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")

_controller = cache(ThreadpoolController)
_lock = threading.Lock()
_limit = ExitStack()
_n_holders = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS at one thread.

    The limit belongs to the process, so overlapping holders are counted: the first
    sets it and the last lifts it, in whatever order their threads finish.
    """
    global _n_holders
    with _lock:
        if _n_holders == 0:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _n_holders += 1
    try:
        yield
    finally:
        with _lock:
            _n_holders -= 1
            if _n_holders == 0:
                _limit.close()


class Workers:
    """Workers that keep the same large data through many rounds of tasks.

    ::

        with Workers(n_jobs, X) as workers:
            for _ in range(max_iter):
                total = sum(workers.map(e_step, [(rows, model) for rows in chunks]))

    calls ``e_step(X, rows, model)``. Inside the block BLAS has one thread, here and
    in the workers: the matrices are small, and rounding then ignores `n_jobs`.

    Parameters
    ----------
    n_jobs : int or None
        As in joblib. Code that already runs inside a task should pass 1, because
        under Dask None means the whole cluster.
    *shared
        Leading arguments of every task: arrays, or records of arrays. They reach
        each worker once, and may be read-only there.
    prefer : {"threads", "processes"}
        The backend to use unless the caller has chosen one.
    """

    def __init__(
        self,
        n_jobs: int | None,
        *shared: Any,
        prefer: Literal["threads", "processes"] = "threads",
    ) -> None:
        if n_jobs is not None and (type(n_jobs) is float or n_jobs == 0):
            raise ValueError(f"n_jobs must be None or a non-zero integer: {n_jobs}.")
        self.n_workers: int = effective_n_jobs(n_jobs)
        self._shared = shared
        self._prefer = prefer
        self._parallel: Parallel | None = None
        self._results: Iterable[Any] = ()
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(one_blas_thread())
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def map(
        self, function: Callable[..., Result], tasks: Iterable[tuple]
    ) -> Iterator[Result]:
        """Yield ``function(*shared, *task)`` for each task, in order, as they finish.

        `function` must be importable, and should return its troubles, not warn.
        """
        tasks = iter(tasks)
        head = list(islice(tasks, min(2, self.n_workers)))
        tasks = chain(head, tasks)
        if len(head) < 2:
            return (function(*self._shared, *task) for task in tasks)
        # joblib would mix the leftovers of an abandoned round into the next one.
        deque(self._results, maxlen=0)
        if self._parallel is None:
            self._parallel = self._start()
        self._results = self._parallel(
            delayed(_run)(function, task, *self._sent) for task in tasks
        )
        return iter(self._results)

    def _start(self) -> Parallel:
        backend, _ = get_active_backend(prefer=self._prefer)
        self._sent = list(self._shared)
        if hasattr(backend, "client"):
            backend = _report_dead_workers(backend)
            if self._sent:  # Dask alone would send the data again in every round
                scatter = backend.client.scatter
                self._sent = scatter(self._sent, broadcast=True, hash=False)
        # scikit-learn's tasks swap the warning filters, and threads race to restore.
        self._stack.enter_context(warnings.catch_warnings())
        parallel = Parallel(
            n_jobs=self.n_workers,
            backend=backend,
            return_as="generator" if backend.supports_return_generator else "list",
        )
        self._stack.enter_context(parallel)
        self._stack.callback(self._cancel_unread)
        return parallel

    def _cancel_unread(self) -> None:
        if isinstance(self._results, Generator):
            with warnings.catch_warnings(action="ignore"):  # joblib counts them aloud
                self._results.close()


def _run(function: Callable[..., Result], task: tuple, *shared: Any) -> Result:
    with one_blas_thread():
        return function(*shared, *task)


def _report_dead_workers(dask: Any) -> Any:
    """Return a twin of joblib's Dask backend that raises when Dask gives up a task.

    The original notes the failure but never tells `Parallel`, which waits for ever.
    """
    twin = type(dask)(client=dask.client, **dask.submit_kwargs)

    def submit(batch: Any, callback: Callable[..., Any]) -> Any:
        job = type(dask).submit(twin, batch, callback)
        job.add_done_callback(lambda _: job.exception() and callback(job.exception()))
        return job

    twin.submit = submit
    return twin
