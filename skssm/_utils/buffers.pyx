# cython: language_level=3, auto_pickle=False
"""Reusing the memory of NumPy's temporary arrays for the length of a call.

An allocator may hand every freed array back to the system, as glibc does in Dask's
workers. Each new temporary is then paged in afresh, which takes longer than the
arithmetic on it. NumPy's memory handlers are local to a context, so other threads, and
the caller afterwards, see no change. NumPy calls a handler with the GIL held, as its
own allocator needs that, so any thread may free an array.
"""

cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdlib cimport calloc, free
from libc.string cimport memset, strcmp, strcpy

from contextlib import contextmanager

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void* ctx
        void* (*malloc)(void*, size_t) noexcept nogil
        void* (*calloc)(void*, size_t, size_t) noexcept nogil
        void* (*realloc)(void*, void*, size_t) noexcept nogil
        void (*free)(void*, void*, size_t) noexcept nogil

    ctypedef struct PyDataMem_Handler:
        char name[127]
        unsigned char version
        PyDataMemAllocator allocator

    PyObject* PyDataMem_DefaultHandler
    object PyDataMem_GetHandler()
    object PyDataMem_SetHandler(object handler)

cdef extern from "Python.h":
    # A capsule's destructor must not count a reference to it.
    void* capsule_pointer "PyCapsule_GetPointer" (PyObject*, const char*)
    object new_capsule "PyCapsule_New" (
        void*, const char*, void (*)(PyObject*) noexcept
    )

cdef enum:
    # Each buffer begins with its capacity, in a header that keeps its alignment.
    HEADER = 64
    # In bytes. Smaller buffers cost few pages, and larger ones would hoard memory.
    MIN_SIZE = 1 << 14
    MAX_SIZE = 1 << 24
    MAX_BYTES = 1 << 26
    MAX_BUFFERS = 128


cdef struct Pool:
    PyDataMem_Handler handler
    bint is_open
    size_t n_bytes
    int n_buffers
    size_t* buffers[MAX_BUFFERS]  # the most recently freed last


# NumPy's own allocator caches small blocks, and asks for huge pages for large ones.
cdef PyDataMemAllocator usual = (
    <PyDataMem_Handler*> capsule_pointer(PyDataMem_DefaultHandler, "mem_handler")
).allocator


@contextmanager
def reusing_buffers():
    """Let new arrays take the memory of freed ones. Also serves as a decorator."""
    previous = PyDataMem_GetHandler()
    cdef void* current = capsule_pointer(<PyObject*> previous, "mem_handler")
    if strcmp((<PyDataMem_Handler*> current).name, "skssm") == 0:
        yield
        return
    cdef Pool* pool = <Pool*> calloc(1, sizeof(Pool))
    if pool == NULL:
        raise MemoryError
    strcpy(pool.handler.name, "skssm")
    pool.handler.version, pool.is_open = 1, True
    pool.handler.allocator = PyDataMemAllocator(
        pool, allocate, allocate_zeros, reallocate, release
    )
    # Each array keeps the capsule alive, and so the pool that is to release it.
    capsule = new_capsule(pool, "mem_handler", destroy)
    PyDataMem_SetHandler(capsule)
    try:
        yield
    finally:
        pool.is_open = False
        while pool.n_buffers:
            discard(take(pool, pool.n_buffers - 1))
        PyDataMem_SetHandler(previous)


cdef void* allocate(void* context, size_t size) noexcept nogil:
    cdef void* data = reuse(<Pool*> context, size)
    return data if data else with_header(usual.malloc(usual.ctx, size + HEADER), size)


cdef void* allocate_zeros(void* context, size_t count, size_t width) noexcept nogil:
    cdef size_t size = count * width
    cdef void* data = reuse(<Pool*> context, size)
    if data:
        return memset(data, 0, size)
    return with_header(usual.calloc(usual.ctx, size + HEADER, 1), size)


cdef void* reallocate(void* context, void* data, size_t size) noexcept nogil:
    cdef char* buffer = <char*> data - HEADER if data else NULL
    return with_header(usual.realloc(usual.ctx, buffer, size + HEADER), size)


cdef void release(void* context, void* data, size_t size) noexcept nogil:
    if data == NULL:
        return
    cdef Pool* pool = <Pool*> context
    cdef size_t* buffer = <size_t*> (<char*> data - HEADER)
    if not (pool.is_open and MIN_SIZE <= buffer[0] <= MAX_SIZE):
        discard(buffer)
        return
    while pool.n_buffers == MAX_BUFFERS or pool.n_bytes > MAX_BYTES:
        discard(take(pool, 0))
    pool.buffers[pool.n_buffers] = buffer
    pool.n_buffers += 1
    pool.n_bytes += buffer[0]


cdef void discard(size_t* buffer) noexcept nogil:
    usual.free(usual.ctx, buffer, buffer[0] + HEADER)


cdef void* reuse(Pool* pool, size_t size) noexcept nogil:
    """Return the data of the latest free buffer that would be at least half full."""
    cdef int index
    if MIN_SIZE <= size <= MAX_SIZE:
        for index in range(pool.n_buffers - 1, -1, -1):
            if size <= pool.buffers[index][0] <= 2 * size:
                return <char*> take(pool, index) + HEADER
    return NULL


cdef size_t* take(Pool* pool, int index) noexcept nogil:
    cdef size_t* buffer = pool.buffers[index]
    cdef int later
    pool.n_buffers -= 1
    pool.n_bytes -= buffer[0]
    for later in range(index, pool.n_buffers):
        pool.buffers[later] = pool.buffers[later + 1]
    return buffer


cdef void* with_header(void* buffer, size_t size) noexcept nogil:
    if buffer == NULL:
        return NULL
    (<size_t*> buffer)[0] = size
    return <char*> buffer + HEADER


cdef void destroy(PyObject* capsule) noexcept:
    free(capsule_pointer(capsule, "mem_handler"))
