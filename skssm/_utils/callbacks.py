"""A bar that shows the progress of a call."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Called in the caller's thread after each unit of work. True asks to stop early.
Step = Callable[..., bool]

_BAR_WIDTH = 30


@contextmanager
def text_progress(title: str, total: int | None, verbose: int) -> Iterator[Step]:
    """Yield a step that advances a bar on standard error, if `verbose`.

    `total` is an upper bound on the number of steps, or None if there is none.
    """
    done = 0

    def draw(end: str = "") -> None:
        if verbose:
            filled = _BAR_WIDTH * min(done, total) // total if total else 0
            bar = f"[{'#' * filled:{_BAR_WIDTH}}] {done}/{total or '?'}"
            print(f"\r{title} {bar}", end=end, file=sys.stderr, flush=True)

    def step(store: object = None) -> bool:
        nonlocal done
        done += 1
        draw()
        return False

    draw()
    try:
        yield step
        total = done
    finally:
        draw(end=" " * 8 + "\n")
