"""Time and memory measurements that all benchmarks share."""

import time
import tracemalloc

from threadpoolctl import threadpool_limits


def cpu_seconds(*jobs, repeat=3):
    """Return each job's least CPU time on one thread.

    The jobs take turns, so that a slow spell of the machine hits them alike.
    """
    best = [float("inf")] * len(jobs)
    with threadpool_limits(1):
        for _ in range(repeat):
            for index, job in enumerate(jobs):
                start = time.process_time()
                job()
                best[index] = min(best[index], time.process_time() - start)
    return best


def peak_megabytes(job):
    """Return the most memory that the job's arrays and objects take at one time."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
