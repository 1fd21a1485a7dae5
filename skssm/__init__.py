"""scikit-learn estimators for regimes, noisy image patches and stochastic frontiers."""

from skssm import datasets
from skssm._utils.scoring import log_likelihood_scorer
from skssm.frontier import StochasticFrontierRegressor, StochasticFrontierSelector
from skssm.patches import (
    GSMPatchCovariance,
    ImageDenoiser,
    deconvolve_image,
    denoise_image,
)
from skssm.switching import MarkovSwitchingRegressor, SwitchingStateSpace

__version__ = "0.6.0"

__all__ = [
    "GSMPatchCovariance",
    "ImageDenoiser",
    "MarkovSwitchingRegressor",
    "StochasticFrontierRegressor",
    "StochasticFrontierSelector",
    "SwitchingStateSpace",
    "__version__",
    "datasets",
    "deconvolve_image",
    "denoise_image",
    "log_likelihood_scorer",
]
