"""Covariances that hold whatever the noise does within a firm.

The plain sandwich is too small with few firms, as the fit draws each firm's residuals
toward zero. Bell and McCaffrey (2002) undo that: a firm's score is multiplied by
``(I - B)^(-1/2)``, where B, its leverage, is its share of the information.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import correlations
from skssm.frontier._fit.newton import Optimum
from skssm.frontier._model.firms import FirmTerms
from skssm.frontier._model.likelihood import Likelihood
from skssm.frontier._model.sample import Runs, Sample, weighted

# Beyond this leverage, as for a dummy of one firm, the residuals are fitted away and
# show nothing. The model's own variance stands in for theirs.
_MAX_LEVERAGE = 0.99
# A firm with less leverage in all is corrected by that total, to within 0.6%.
_LOW_LEVERAGE = 0.25
_NEGLIGIBLE = 1e-12  # an eigenvalue of a matrix with a unit diagonal


class Expansion(NamedTuple):
    """A stack of likelihoods about their maxima."""

    likelihood: Likelihood
    optimum: Optimum
    inverse: NDArray  # of minus the Hessian; this and the next are from `invert`
    response: NDArray
    jacobian: NDArray  # of the reported values in theta


@np.errstate(all="ignore")
def bias_reduced_sandwich(expansion: Expansion) -> tuple[NDArray, NDArray, NDArray]:
    """Return the covariances of the reported values of a stack's only model.

    They are the inverse Hessian and the sandwich, clustered by entity. The degrees of
    freedom of the sandwich's variances come third.
    """
    likelihood, optimum, (inverse,), (response,), (jacobian,) = expansion
    sample, k = likelihood.layout.sample, likelihood.layout.n_terms
    entities = sample.entities
    firms, design = likelihood.firm_terms(optimum.theta, np.arange(1))
    (scores,) = likelihood.scores(firms, design)
    # Once the total information is the identity, an entity's own is its leverage B.
    factors = _information_factors(firms, design.matrices["residual"][0], sample)
    whitener, root = _whiten(factors @ factors.T)
    factors = whitener @ factors
    leverage = _diagonalize(factors, entities)
    capped = leverage.clip(max=_MAX_LEVERAGE)
    # (I - B)^(-1/2) lengthens a score along each of B's axes, and leaves the rest.
    white = whitener @ scores[:k]
    growth = (1 / np.sqrt(1 - capped) - 1) / leverage.clip(_NEGLIGIBLE)
    along = np.einsum("kr,kr->r", factors, white.repeat(entities.sizes, axis=1))
    corrected = root @ (white + entities.sum(factors * (growth * along)))

    # An estimate moves with the coefficients at given errors, and with the errors'
    # parameters, in which every entity is taken to have the same leverage.
    block = inverse[:k, :k] - response @ inverse[k:, :k]
    by_block = jacobian[:, :k] @ block
    by_errors = (jacobian[:, :k] @ response + jacobian[:, k:]) @ inverse[k:]
    influence = by_errors @ scores / np.sqrt(1 - 1 / len(entities.sizes))
    influence += by_block @ corrected
    nominal, robust = jacobian @ inverse @ jacobian.T, influence @ influence.T

    # How the model spreads each variance over the axes, for the degrees of freedom.
    shares = by_block @ root @ factors
    shares *= weighted(shares, sample.weights)
    of_block = np.vecdot(by_block, jacobian[:, :k]) / np.diag(nominal)
    scale = np.nan_to_num(of_block / shares.sum(axis=1))
    if (lost := leverage > capped).any():
        # The model's variance, raised by as much as the other entities' variance is.
        seen = 1 - (leverage.clip(max=1) - capped) / (1 - capped)
        weights = weighted(np.ones(sample.n_rows), sample.weights)
        expected = np.square(factors).sum(axis=0) @ (weights * seen)
        excess = max(1, np.sum(corrected * (block @ corrected)) / max(expected, 1))
        axes = whitener.T @ factors[:, lost]
        information = np.vecdot(axes.T @ -optimum.hessian[0, :k, :k], axes.T)
        variances = excess * (weights * (1 - seen))[lost] / information
        robust += jacobian[:, :k] @ (axes * variances) @ axes.T @ jacobian[:, :k].T
        shares *= seen
    even = 1 - np.nan_to_num(of_block)
    return nominal, robust, _satterthwaite(shares, scale, even, capped, entities)


def _information_factors(firms: FirmTerms, terms: NDArray, sample: Sample) -> NDArray:
    """Return Z, (terms, rows), such that a firm's Z Z' is about its information.

    As in generalized least squares, a firm's draw takes away part of its mean.
    """
    curvature = -firms.rows.second["residual", "residual"] * np.ones(sample.n_rows)
    curvature = weighted(curvature[0].clip(_NEGLIGIBLE), sample.weights)
    runs = sample.firms
    if not runs.are_single:
        removed = 1 - np.sqrt(1 - np.clip(firms.absorbed, 0, 1)).ravel()
        means = runs.sum(terms * curvature) * (removed / runs.sum(curvature))
        terms = terms - means.repeat(runs.sizes, axis=1)
    return terms * np.sqrt(curvature)


def _diagonalize(factors: NDArray, entities: Runs) -> NDArray:
    """Turn an entity's columns into its leverage's axes, in place. Return its values.

    An entity of low leverage keeps its columns, and each gets the leverage's trace.
    """
    traces = entities.sum(np.einsum("kr,kr->r", factors, factors))
    leverage = traces.repeat(entities.sizes)
    high = (traces > _LOW_LEVERAGE) & (entities.sizes > 1)
    if not high.any():
        return leverage
    steps = np.arange(entities.sizes[high].max())
    inside = steps < entities.sizes[high, None]
    rows = (entities.starts[high, None] + steps) * inside
    blocks = factors.T[rows] * inside[..., None]  # (entities, rows, terms), padded
    if len(steps) <= len(factors):  # the smaller of the two eigenproblems
        axes = np.linalg.eigh(blocks @ blocks.mT)[1].mT @ blocks
    else:
        values, vectors = np.linalg.eigh(blocks.mT @ blocks)
        axes = vectors.mT * np.sqrt(values.clip(0))[..., None]
    blocks[:] = 0
    blocks[:, : axes.shape[1]] = axes[:, ::-1]
    factors[:, rows[inside]] = blocks[inside].T
    leverage[rows[inside]] = np.vecdot(blocks, blocks)[inside]
    return leverage


def _satterthwaite(
    shares: NDArray, scale: NDArray, even: NDArray, leverage: NDArray, entities: Runs
) -> NDArray:
    """Return the degrees of freedom, ``tr(M)^2 / tr(M^2)``, of each variance.

    M is the covariance of the entities' influences. `shares` (values, rows) times
    `scale` splits a variance among the axes, and `even` of it falls on all entities
    alike. The squares off M's diagonal are averaged: exact for one coefficient.
    """
    n, scale, even = len(entities.sizes), scale[:, None], even[:, None]
    diagonal = entities.sum(shares) * scale + even / n
    shares *= leverage
    shrunk = entities.sum(shares) * scale + even / n**2
    squares = np.square(diagonal)
    raised = squares * diagonal / (diagonal - shrunk + _NEGLIGIBLE / n)
    others = raised.sum(axis=1, keepdims=True) - raised
    others /= diagonal.sum(axis=1, keepdims=True) + _NEGLIGIBLE - diagonal
    return np.fmax(1 / (squares.sum(axis=1) + np.vecdot(shrunk, others)), 1)


def design_effect(nominal: NDArray, robust: NDArray, values: NDArray) -> float:
    """Return how many times over the likelihood counts the evidence on these values."""
    whitener, _ = _whiten(nominal[np.ix_(values, values)])
    ratios = np.vecdot(whitener @ robust[np.ix_(values, values)], whitener)
    return max(1.0, float(ratios.sum()) / max(len(ratios), 1))


def wider_covariance(first: NDArray, second: NDArray) -> NDArray:
    """Give each value its larger variance, and correlations from the wider shape."""
    whitener, root = _whiten(first + second)
    excess, axes = np.linalg.eigh(whitener @ (first - second) @ whitener.T)
    wider = second + (root @ axes * excess.clip(0)) @ (root @ axes).T
    errors = np.sqrt(np.abs(np.maximum(np.diag(first), np.diag(second))))
    return correlations(wider) * np.outer(errors, errors)


def _whiten(covariance: NDArray) -> tuple[NDArray, NDArray]:
    """Return W and R with W C W' = I and R R' = C, where C has any variance."""
    unit = np.sqrt(np.abs(np.diag(covariance)))[:, None]
    values, vectors = np.linalg.eigh(correlations(covariance))
    kept = values > _NEGLIGIBLE
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
    whitener = (vectors / roots / np.where(unit > 0, unit, np.inf)).T
    return whitener, unit * vectors * roots
