"""The pool of NumPy buffers."""

import ctypes
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name
from numpy.testing import assert_array_equal

from skssm._utils.buffers import reusing_buffers


def test_freed_memory_is_reused_and_zeroed_on_request():
    @reusing_buffers()
    def work():
        address = np.ones(90_000).ctypes.data
        zeros, other = np.zeros(60_000), np.ones(60_000)
        return address, zeros, other

    address, zeros, other = work()
    assert zeros.ctypes.data == address != other.ctypes.data
    assert not zeros.any()


def test_only_the_call_itself_is_affected_even_if_it_fails():
    before = get_handler_name()

    @reusing_buffers()
    def work():
        assert get_handler_name() == reusing_buffers()(get_handler_name)() == "skssm"
        assert threads.submit(get_handler_name).result() == before
        raise KeyError

    with ThreadPoolExecutor(1) as threads:
        threads.submit(int).result()
        with pytest.raises(KeyError):
            work()
    assert get_handler_name() == before


def test_arrays_keep_their_values_through_churn_and_outlive_the_call():
    @reusing_buffers()
    def work(seed):
        rng, kept = np.random.default_rng(seed), {}
        for value in range(1500):
            kept[rng.integers(300)] = np.full(int(2 ** rng.uniform(0, 17)), value)
        return list(kept.values())

    with ThreadPoolExecutor(2) as threads:
        for arrays in threads.map(work, range(2)):
            assert all(np.ptp(array) == 0 for array in arrays)
    last = arrays.pop()
    values = last.copy()
    last.resize(len(last) + 10**5, refcheck=False)
    assert_array_equal(last, np.pad(values, (0, 10**5)))


def test_the_pool_is_bounded_and_emptied():
    def in_use():
        info = mallinfo2()
        return (info.fields[4] + info.fields[7]) / 2**20  # mapped and heap megabytes

    class Info(ctypes.Structure):
        _fields_ = (("fields", ctypes.c_size_t * 10),)

    if platform.libc_ver()[0] != "glibc" or not hasattr(ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("needs glibc's count of allocated memory")
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Info
    before = in_use()
    with reusing_buffers():
        survivor = np.ones(2**12)
        arrays = [np.empty(2**20) for _ in range(25)]
        del arrays
        assert 50 < in_use() - before < 90
    assert in_use() - before < 5
    assert survivor.all()
