"""Markov-switching state-space models."""

from skssm.switching._estimator import SwitchingStateSpace
from skssm.switching._forecast import Forecast
from skssm.switching._intervals import Bootstrap
from skssm.switching._plot import ConnectivityDisplay, RegimeDisplay
from skssm.switching._records import Posterior, RegimeMoments, SufficientStatistics

__all__ = [
    "Bootstrap",
    "ConnectivityDisplay",
    "Forecast",
    "Posterior",
    "RegimeDisplay",
    "RegimeMoments",
    "SufficientStatistics",
    "SwitchingStateSpace",
]
