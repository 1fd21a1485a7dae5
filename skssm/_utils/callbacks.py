"""Progress reports. The only module that uses scikit-learn's experimental callbacks."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any

from sklearn.callback import CallbackSupportMixin, with_callbacks

__all__ = ["CallbackSupportMixin", "fit_progress", "text_progress", "with_callbacks"]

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


@contextmanager
def fit_progress(
    estimator: Any, total: int | None, unit: str, X: Any = None, y: Any = None
) -> Iterator[Step]:
    """Yield a step that reports a fit to its callbacks, and to its `verbose` bar.

    Use it once in a method decorated with `fit_method`, and store the fitted
    attributes inside the block: callbacks may use the estimator when it ends.
    `total` bounds the number of steps, each of which is one `unit` of work.

    A step may be given ``store(estimator)``, which sets the fitted attributes of the
    best model so far. It runs, on a copy, only if a callback asks for that model.
    """
    y = () if y is None else y  # ScoringMonitor scores nothing without a y
    root = estimator._init_callback_context(max_subtasks=total)
    root.call_on_fit_task_begin(estimator=estimator, X=X, y=y)
    verbose = getattr(estimator, "verbose", 0)
    with text_progress(type(estimator).__name__, total, verbose) as advance_bar:

        def step(store: Callable[[Any], object] | None = None) -> bool:
            advance_bar()
            task = root.subcontext(task_name=unit)
            task.call_on_fit_task_begin(estimator=estimator, X=X, y=y)
            attributes = store and partial(_fitted_attributes, estimator, store)
            return task.call_on_fit_task_end(
                estimator=estimator, X=X, y=y, reconstruction_attributes=attributes
            )

        yield step
    root.call_on_fit_task_end(
        estimator=estimator, X=X, y=y, reconstruction_attributes={}
    )


def _fitted_attributes(estimator: Any, store: Callable[[Any], object]) -> dict:
    store(twin := copy(estimator))
    return {name: value for name, value in vars(twin).items() if name.endswith("_")}
