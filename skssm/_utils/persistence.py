"""Fitted state: shown to callbacks, written whole or not at all, and stored.

This is the only module that uses scikit-learn's experimental callbacks.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, ClassVar, TypeVar, cast

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin, with_callbacks

from skssm._utils.buffers import reusing_buffers
from skssm._utils.callbacks import Step, text_progress

FORMAT_VERSION = 3
ABSENT = object()  # what a migration returns for an attribute that this model lacks

Method = TypeVar("Method", bound=Callable[..., Any])


def fit_method(method: Method) -> Method:
    """Decorate `fit`: manage its callbacks and buffers, and undo it if it does not end.

    The method must replace fitted arrays, never write into them.
    """
    managed = with_callbacks(method)

    @wraps(method)
    def all_or_nothing(estimator: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(estimator))
        try:
            with reusing_buffers():
                return managed(estimator, *args, **kwargs)
        except BaseException:
            estimator.__dict__ = before
            raise

    return cast(Method, all_or_nothing)


@dataclass
class Deferred:
    """A result that few need, and that would slow `fit`. It is found at first use.

    Only private attributes hold one. A stored model has the result in its place, and
    so no training rows.
    """

    job: Callable[[], Any]

    @property
    def result(self) -> Any:
        found = self.job()
        self.job = lambda: found  # which lets go of the training rows
        return found

    def __reduce__(self) -> tuple:
        """Pickle and hash as the result, whether or not it has been used."""
        return copy, (self.result,)


class Estimator(CallbackSupportMixin, BaseEstimator):
    """The base of all our estimators, which upgrades those stored in older formats.

    A class says what each format added or changed::

        _added_in = {2: {"weight_column": None, "scale_": lambda old: old["sd_"]}}

    A constructor parameter gets the value under which the model behaves as it did.
    A fitted attribute, whose name ends in "_", is set on fitted models only. A
    function computes the value from the state upgraded so far. The tables of base
    classes apply first.
    """

    _added_in: ClassVar[dict[int, dict[str, Any]]] = {}

    @contextmanager
    def _progress(
        self, total: int | None, unit: str, X: Any = None, y: Any = None
    ) -> Iterator[Step]:
        """Yield a step that reports a fit to its callbacks, and to its `verbose` bar.

        Use it once in a method decorated with `fit_method`, and store the fitted
        attributes inside the block: callbacks may use the estimator when it ends.
        `total` bounds the number of steps, each of which is one `unit` of work.

        A step may be given ``store(estimator)``, which sets the fitted attributes of
        the best model so far. It runs, on a copy, only if a callback asks for them.
        """
        # ScoringMonitor scores nothing without a y.
        given = {"estimator": self, "X": X, "y": () if y is None else y}
        root = self._init_callback_context(max_subtasks=total)
        root.call_on_fit_task_begin(**given)

        def attributes(store: Callable[[Any], object]) -> dict[str, Any]:
            store(twin := copy(self))
            return {name: x for name, x in vars(twin).items() if name.endswith("_")}

        def step(store: Callable[[Any], object] | None = None) -> bool:
            advance_bar()
            task = root.subcontext(task_name=unit)
            task.call_on_fit_task_begin(**given)
            best = store and partial(attributes, store)
            return task.call_on_fit_task_end(**given, reconstruction_attributes=best)

        verbose = getattr(self, "verbose", 0)
        with text_progress(type(self).__name__, total, verbose) as advance_bar:
            yield step
        root.call_on_fit_task_end(**given, reconstruction_attributes={})

    def __getstate__(self) -> dict[str, Any]:
        return _storable(super().__getstate__()) | {"_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {version}, by a "
                f"newer skssm; this one reads up to {FORMAT_VERSION}. Upgrade skssm."
            )
        is_fitted = any(name.endswith("_") for name in state)
        for newer in range(version + 1, FORMAT_VERSION + 1):
            for base in reversed(type(self).__mro__):
                for name, new in vars(base).get("_added_in", {}).get(newer, {}).items():
                    if is_fitted or not name.endswith("_"):
                        state[name] = new(state) if callable(new) else copy(new)
        self.__dict__.update({k: v for k, v in state.items() if v is not ABSENT})


def _storable(value: Any) -> Any:
    """Turn what skops cannot store, such as ``X.columns[2:]``, into plain values."""
    value = value.result if isinstance(value, Deferred) else value
    if type(value) is dict:
        return {key: _storable(item) for key, item in value.items()}
    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        return value.tolist()
    return value.to_numpy() if isinstance(value, pd.Series | pd.DataFrame) else value
