"""Markov-switching state-space models."""

from skssm.switching._estimator import SwitchingStateSpace
from skssm.switching._input.outliers import OutlierWarning
from skssm.switching._plot import ConnectivityDisplay, RegimeDisplay
from skssm.switching._results.forecast import Forecast
from skssm.switching._results.intervals import Bootstrap
from skssm.switching._results.records import (
    Posterior,
    RegimeMoments,
    SufficientStatistics,
)

__all__ = [
    "Bootstrap",
    "ConnectivityDisplay",
    "Forecast",
    "OutlierWarning",
    "Posterior",
    "RegimeDisplay",
    "RegimeMoments",
    "SufficientStatistics",
    "SwitchingStateSpace",
]
