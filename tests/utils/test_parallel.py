import operator
import threading
import warnings

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from skssm._utils.parallel import Workers, one_blas_thread


def blas_threads():
    return {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"}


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


def test_no_limit_or_filter_outlives_a_failing_call():
    with threadpool_limits(2):
        before = blas_threads(), list(warnings.filters)
        with pytest.raises(ZeroDivisionError), Workers(2) as workers:
            assert list(workers.map(blas_threads, [()] * 4)) == [{1}] * 4
            list(workers.map(operator.truediv, [(1, 1), (1, 0), (1, 1)]))
        assert (blas_threads(), warnings.filters) == before


def test_overlapping_limits_may_end_in_any_order():
    with threadpool_limits(2):
        before = blas_threads()
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before
