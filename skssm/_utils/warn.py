"""Warnings that point at the user's own line."""

import sys
import warnings
from itertools import count

# The packages through which a user's call reaches ours.
_LIBRARIES = {"skssm", "sklearn", "joblib", "contextlib"}


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the nearest caller outside skssm and the tools that wrap it."""
    frame = sys._getframe()
    for level in count(1):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _LIBRARIES or frame.f_back is None:
            return warnings.warn(message, category, stacklevel=level)
        frame = frame.f_back
