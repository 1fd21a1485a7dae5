"""Work cut into pieces that fit in memory, or refused."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
# Python and its libraries already hold more, so no limit can be lower. Reading the
# limits would double the cost of a small call.
_ALWAYS_FITS = 2**25


def check_memory(n_bytes: float, what: str, advice: str) -> None:
    """Refuse `what` if it needs more memory than this process may have.

    Linux and macOS grant such allocations and kill the process once it uses them.
    Windows refuses them itself, with a MemoryError.
    """
    if n_bytes > _ALWAYS_FITS and sys.platform != "win32":
        limit, owner = min(_limits())
        if n_bytes > limit:
            raise ValueError(
                f"{what} needs about {n_bytes / 1e9:,.1f} GB of memory, and this "
                f"{owner} {limit / 1e9:,.1f} GB. {advice}"
            )


def _limits() -> Iterator[tuple[int, str]]:
    """Yield each limit on memory, in bytes, with the words that name it."""
    import resource  # Windows has no such module

    yield os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), "machine has"
    for limit in _group_limits():
        yield limit, "container or job may use"
    for kind in resource.RLIMIT_DATA, resource.RLIMIT_AS:
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            yield limit, "process's ulimit is"


def _group_limits() -> Iterator[int]:
    """Yield the limits of Linux's control groups, as containers and queues set them."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, path = line.split(":", 2)  # version 2 names no controller
        if controller in ("", "memory"):
            name = "memory.limit_in_bytes" if controller else "memory.max"
            group = Path(path.lstrip("/"))
            for folder in group, *group.parents:
                with suppress(OSError, ValueError):  # no such file, or "max"
                    yield int((_GROUPS / controller / folder / name).read_text())


def chunks(start: int, stop: int, size: int) -> list[slice]:
    """Cut a range of rows into pieces, so that temporaries stay small."""
    return [slice(row, min(row + size, stop)) for row in range(start, stop, size)]
