"""Stochastic frontiers: one model by maximum likelihood, or an average over many."""

from skssm._utils.scoring import log_likelihood_scorer
from skssm.frontier._compare import compare
from skssm.frontier._elasticities import elasticities
from skssm.frontier._fit.boundaries import BoundaryWarning
from skssm.frontier._plot import EfficiencyDisplay, InclusionDisplay
from skssm.frontier._regressor import StochasticFrontierRegressor
from skssm.frontier._results.diagnostics import ResidualWarning
from skssm.frontier._selector import StochasticFrontierSelector
from skssm.frontier._translog import Translog
from skssm.frontier._translog_frontier import TranslogFrontier

__all__ = [
    "BoundaryWarning",
    "EfficiencyDisplay",
    "InclusionDisplay",
    "ResidualWarning",
    "StochasticFrontierRegressor",
    "StochasticFrontierSelector",
    "Translog",
    "TranslogFrontier",
    "compare",
    "elasticities",
    "log_likelihood_scorer",
]
