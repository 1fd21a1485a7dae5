"""Work cut into pieces that fit in memory, or refused."""

import os
import sys


def check_memory(n_bytes: float, what: str, advice: str) -> None:
    """Refuse `what` if it needs more than the machine's physical memory.

    Linux and macOS grant such allocations and kill the process once it uses them.
    Windows refuses them itself, with a MemoryError.
    """
    if sys.platform != "win32":
        physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if n_bytes > physical:
            raise ValueError(
                f"{what} needs about {n_bytes / 1e9:,.1f} GB of memory, and this "
                f"machine has {physical / 1e9:,.1f} GB. {advice}"
            )


def chunks(start: int, stop: int, size: int) -> list[slice]:
    """Cut a range of rows into pieces, so that temporaries stay small."""
    return [slice(row, min(row + size, stop)) for row in range(start, stop, size)]
