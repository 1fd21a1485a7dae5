"""A parallel map over any joblib backend, which leaves the process as it was."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from itertools import chain, islice
from typing import Any, Literal, TypeVar

# scikit-learn's own Parallel swaps the process's warning filters in every task, and
# threads then race to restore them.
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import BACKENDS, get_active_backend
from threadpoolctl import ThreadpoolController

from skssm._utils.buffers import reusing_buffers

Result = TypeVar("Result")

_LOCAL_BACKENDS = [BACKENDS.get(n) for n in ("threading", "loky", "multiprocessing")]

_controller = cache(ThreadpoolController)
_limit_lock = threading.Lock()
_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS at one thread, be its limit the process's or this thread's.

    A library that is at one already is left alone. That limit may be another
    thread's, and restoring it after that thread has lifted it would make it last.
    """
    with ExitStack() as stack:
        with _limit_lock:
            libraries = _controller().select(user_api="blas").lib_controllers
            if paths := [blas.filepath for blas in libraries if blas.num_threads != 1]:
                stack.enter_context(
                    _controller().select(filepath=paths).limit(limits=1)
                )
        yield


class Workers(ExitStack):
    """Workers that keep the same large data through many rounds of tasks.

    ::

        with Workers(n_jobs, X) as workers:
            for _ in range(max_iter):
                total = sum(workers.map(e_step, [(rows, model) for rows in chunks]))

    calls ``e_step(X, rows, model)``. Tasks that run side by side get one BLAS thread
    each. Serial work changes no limit.

    Parameters
    ----------
    n_jobs : int or None
        As in joblib. Code that already runs inside a task should pass 1, because
        under Dask None means the whole cluster.
    *shared
        Leading arguments of every task: arrays, or records of arrays. They reach
        each worker once, and may be read-only there.
    prefer : {"threads", "processes"}
        The backend to use unless the caller has chosen or required one.

    Attributes
    ----------
    n_workers : int
        How many tasks run at once.
    n_local : int
        How many tasks' memory this machine must hold. A cluster's workers have their
        own, so they count as one.
    """

    def __init__(
        self,
        n_jobs: int | None,
        *shared: Any,
        prefer: Literal["threads", "processes"] = "threads",
    ) -> None:
        super().__init__()
        if n_jobs is not None and (type(n_jobs) is float or n_jobs == 0):
            raise ValueError(f"n_jobs must be None or a non-zero integer: {n_jobs}.")
        self.n_workers: int = 1 if n_jobs == 1 else effective_n_jobs(n_jobs)
        self.n_local = 1
        if self.n_workers > 1:
            # Processes are joblib's default, and to ask for them is an error where
            # the user requires shared memory.
            hint = {"prefer": prefer} if prefer == "threads" else {}
            self._backend = get_active_backend(**hint)[0]
            if type(self._backend) in _LOCAL_BACKENDS:
                self.n_local = self.n_workers
        self._shared = shared
        self._parallel: Parallel | None = None
        self._results: Iterable[Any] = ()

    def map(
        self, function: Callable[..., Result], tasks: Iterable[tuple]
    ) -> Iterator[Result]:
        """Yield ``function(*shared, *task)`` for each task, in order, as they finish.

        `function` must be importable, and should return its warnings, not issue them.
        """
        tasks = iter(tasks)
        head = list(islice(tasks, min(2, self.n_workers)))
        tasks = chain(head, tasks)
        if len(head) < 2:
            return (_run(function, task, *self._shared) for task in tasks)
        # joblib would mix the leftovers of an abandoned round into the next one.
        deque(self._results, maxlen=0)
        if self._parallel is None:
            self._parallel = self._start()
        self._results = self._parallel(
            delayed(_run_in_worker)(self._event, function, task, *self._sent)
            for task in tasks
        )
        return iter(self._results)

    def _start(self) -> Parallel:
        backend, self._sent, self._event = self._backend, list(self._shared), None
        if hasattr(backend, "client"):
            backend = _report_dead_workers(backend)
            if self._sent:  # Dask alone would send the data again in every round
                scatter = backend.client.scatter
                self._sent = scatter(self._sent, broadcast=True, hash=False)
        elif getattr(backend, "uses_threads", False):
            self._event = threading.Event()
            # Or the first task to end would lift a process-wide limit for the rest.
            self.enter_context(one_blas_thread())
        parallel = Parallel(
            n_jobs=self.n_workers,
            backend=backend,
            return_as="generator" if backend.supports_return_generator else "list",
        )
        self.enter_context(parallel)
        self.callback(self._cancel)
        return parallel

    def _cancel(self) -> None:
        if self._event is not None:
            self._event.set()
        if isinstance(self._results, Generator):
            with suppress(CancelledError):  # joblib would warn on a plain close()
                self._results.throw(CancelledError())


def _run(function: Callable[..., Result], task: tuple, *shared: Any) -> Result:
    # No one can kill a thread, so its tasks end here once the caller has left.
    event = _cancelled.get()
    if event is not None and event.is_set():
        raise CancelledError
    return function(*shared, *task)


def _run_in_worker(event: threading.Event | None, *call: Any) -> Any:
    token = _cancelled.set(event)
    try:
        with one_blas_thread(), reusing_buffers():
            return _run(*call)
    finally:
        _cancelled.reset(token)


def _report_dead_workers(dask: Any) -> Any:
    """Return a twin of joblib's Dask backend that raises when Dask gives up a task.

    The original notes the failure but never tells `Parallel`, which waits for ever.
    joblib has no public hook for this.
    """
    twin = type(dask)(client=dask.client, **dask.submit_kwargs)

    def submit(batch: Any, callback: Callable[..., Any]) -> Any:
        job = type(dask).submit(twin, batch, callback)
        job.add_done_callback(lambda _: job.exception() and callback(job.exception()))
        return job

    twin.submit = submit
    return twin
