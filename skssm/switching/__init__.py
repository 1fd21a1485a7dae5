"""Markov-switching state-space models."""

from skssm.switching._estimator import SwitchingStateSpace
from skssm.switching._input.outliers import OutlierWarning
from skssm.switching._plot.moments import (
    ConnectivityDisplay,
    ImpulseResponseDisplay,
    SpectrumDisplay,
)
from skssm.switching._plot.series import RegimeDisplay, ResidualDisplay
from skssm.switching._regressor import MarkovSwitchingRegressor
from skssm.switching._results.forecast import Forecast
from skssm.switching._results.intervals import Bootstrap
from skssm.switching._results.records import (
    ImpulseResponses,
    OneStep,
    Posterior,
    RegimeMoments,
    RegimeSpectra,
    SufficientStatistics,
)
from skssm.switching._results.stream import Stream

__all__ = [
    "Bootstrap",
    "ConnectivityDisplay",
    "Forecast",
    "ImpulseResponseDisplay",
    "ImpulseResponses",
    "MarkovSwitchingRegressor",
    "OneStep",
    "OutlierWarning",
    "Posterior",
    "RegimeDisplay",
    "RegimeMoments",
    "RegimeSpectra",
    "ResidualDisplay",
    "SpectrumDisplay",
    "Stream",
    "SufficientStatistics",
    "SwitchingStateSpace",
]
