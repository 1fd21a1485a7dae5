"""Time and memory measurements that all benchmarks share."""

import time
import tracemalloc
from statistics import median

from threadpoolctl import threadpool_limits


def cpu_seconds(*jobs, repeat=3):
    """Return each job's median CPU time on one thread.

    The jobs take turns, so that a slow spell of the machine hits them alike.
    """
    times = [[] for _ in jobs]
    with threadpool_limits(1):
        for _ in range(repeat):
            for job, runs in zip(jobs, times, strict=True):
                start = time.process_time()
                job()
                runs.append(time.process_time() - start)
    return [median(runs) for runs in times]


def peak_megabytes(job):
    """Return the most memory that the job's arrays and objects take at one time."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
