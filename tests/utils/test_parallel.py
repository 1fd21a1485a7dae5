import itertools
import operator
import os
import threading
import time
import warnings
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial

import joblib
import pytest
from threadpoolctl import threadpool_info

from skssm._utils import parallel
from skssm._utils.parallel import Workers, one_blas_thread


def blas_threads():
    return {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"}


has_limits = pytest.mark.skipif(
    not blas_threads(),
    reason="threadpoolctl cannot limit this BLAS, such as Accelerate",
)


@pytest.mark.parametrize("backend", ["sequential", "threading", "loky"])
def test_results_come_in_order_round_after_round(backend):
    with joblib.parallel_config(backend), Workers(2, 100) as workers:
        for count in (0, 1, 7):
            results = workers.map(operator.sub, ((i,) for i in range(count)))
            assert list(results) == [100 - i for i in range(count)]


def test_n_jobs_may_come_from_the_joblib_configuration():
    with joblib.parallel_config(n_jobs=2), Workers(None) as workers:
        threads = set(workers.map(threading.get_ident, [()] * 4))
    assert threading.get_ident() not in threads


def test_a_round_may_be_abandoned():
    with Workers(2, 1) as workers:
        for _ in range(2):
            assert next(workers.map(operator.add, [(i,) for i in range(50)])) == 1


@has_limits
def test_no_limit_or_filter_outlives_a_failing_call(two_blas_threads):
    before = blas_threads(), list(warnings.filters)
    with pytest.raises(ZeroDivisionError), Workers(2) as workers:
        assert list(workers.map(blas_threads, [()] * 4)) == [{1}] * 4
        list(workers.map(operator.truediv, [(1, 1), (1, 0), (1, 1)]))
    assert (blas_threads(), warnings.filters) == before


@has_limits
def test_serial_work_limits_nothing(two_blas_threads):
    with Workers(None) as workers:
        assert list(workers.map(blas_threads, [()] * 2)) == [blas_threads()] * 2
    assert blas_threads() == {2}


@has_limits
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_limits_of_two_threads_may_end_in_any_order(order, two_blas_threads):
    limits = [one_blas_thread(), one_blas_thread()]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        threads = first, second
        for thread, limit in zip(threads, limits, strict=True):
            thread.submit(limit.__enter__).result()
            assert thread.submit(blas_threads).result() == {1}
        for k in order:
            threads[k].submit(limits[k].__exit__, None, None, None).result()
        assert blas_threads() == {2}


def test_work_goes_on_where_no_blas_can_be_limited(monkeypatch):
    without = parallel._controller().select(user_api="none of them")
    monkeypatch.setattr(parallel, "_controller", lambda: without)
    with Workers(2, 100) as workers:
        assert list(workers.map(operator.sub, [(1,), (2,)])) == [99, 98]


@has_limits
def test_workers_are_limited_where_limits_are_per_thread(monkeypatch):
    library = parallel._controller().select(user_api="blas").lib_controllers[0]
    local = threading.local()
    monkeypatch.setattr(library, "get_num_threads", lambda: getattr(local, "n", 4))
    monkeypatch.setattr(library, "set_num_threads", partial(setattr, local, "n"))
    with Workers(2) as workers:
        assert list(workers.map(library.get_num_threads, [()] * 4)) == [1] * 4
    assert library.get_num_threads() == 4


def test_a_preference_for_processes_yields_to_required_shared_memory():
    with (
        joblib.parallel_config(require="sharedmem"),
        Workers(2, prefer="processes") as workers,
    ):
        assert set(workers.map(os.getpid, [()] * 4)) == {os.getpid()}


def test_running_threads_stop_once_their_caller_has_left():
    started, ended = threading.Barrier(3), threading.Barrier(3)

    def endless():
        started.wait(30)
        try:
            with Workers(1) as inner:
                for _ in inner.map(time.sleep, itertools.repeat((0.01,), 6000)):
                    pass
        except CancelledError:
            ended.wait(30)

    with pytest.raises(KeyboardInterrupt), Workers(2) as workers:
        workers.map(endless, [(), ()])
        started.wait(30)
        raise KeyboardInterrupt
    assert ended.wait(30) in range(3)
