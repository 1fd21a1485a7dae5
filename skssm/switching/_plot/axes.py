"""Colours and channels, as all displays of this family draw them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from skssm._utils.frames import column_position
from skssm._utils.plotting import COLORS

_DEFAULT_CHANNELS = 4


def regime_colors(count: int) -> Sequence:
    from matplotlib import colormaps

    if count <= len(COLORS):
        return COLORS[:count]
    return list(colormaps["viridis"](np.linspace(0, 1, count)))


def channel_positions(names: list[str], channels: Any) -> list[int]:
    """The channels to draw, given by name or position; by default the first few."""
    if channels is None:
        return list(range(len(names)))[:_DEFAULT_CHANNELS]
    chosen = channels if pd.api.types.is_list_like(channels) else [channels]
    if not len(chosen):
        raise ValueError("channels must name at least one channel.")
    table = pd.DataFrame(columns=names)
    return [
        column_position(table, str(x) if str(x) in names else x, "channels")
        for x in chosen
    ]
