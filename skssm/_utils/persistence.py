"""Fitted state: written whole or not at all, and stored with a format version."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from skssm._utils.callbacks import with_callbacks

FORMAT_VERSION = 1

Method = TypeVar("Method", bound=Callable[..., Any])


def fit_method(method: Method) -> Method:
    """Decorate `fit`: manage its callbacks, and undo it if it fails or is interrupted.

    The method must replace fitted arrays, never write into them.
    """
    managed = with_callbacks(method)

    @wraps(method)
    def all_or_nothing(estimator: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(estimator))
        try:
            return managed(estimator, *args, **kwargs)
        except BaseException:
            estimator.__dict__ = before
            raise

    return cast(Method, all_or_nothing)


class FormatVersionMixin:
    """Stamp stored estimators with the format version. List it before BaseEstimator."""

    def __getstate__(self) -> dict[str, Any]:
        state = cast(dict[str, Any], super().__getstate__())
        return {**state, "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {version}, by a "
                f"newer skssm; this one reads up to {FORMAT_VERSION}. Upgrade skssm."
            )
        vars(self).update(state)
