"""Starts from a fitted model, which merge, split or shift its regimes."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from skssm.switching._fit.problem import Problem
from skssm.switching._fit.run import Move
from skssm.switching._model.inference import Smoother, infer
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows

_WORST_SHARE, _WORST_WIDTH = 1 / 3, 15  # of the rows, by their mean over so many
_MIN_SPLIT_ROWS = 8
_MAX_SHIFT = 0.2  # of the rows


def moves(
    rows: Rows,
    problem: Problem,
    parameters: Parameters,
    turns: range,
    rng: np.random.Generator,
) -> list[Move]:
    """A move for each turn, which mostly gives a spare regime other rows.

    The first two take the least used regime, and later ones any.
    """
    inference = infer(rows, parameters, Smoother(problem.schedule.lookahead))
    labels, features = inference.proba.argmax(axis=1), problem.features(rows)
    by_use, found = inference.proba.sum(axis=0).argsort(), []
    for turn in turns:
        spare, *_, source = by_use if turn < 2 else rng.permutation(by_use)
        new, start = np.where(labels == spare, -1, labels), parameters
        is_split = (labels == source) & features.usable
        if turn % 2 == 0 and is_split.sum() >= _MIN_SPLIT_ROWS:
            # It takes a part of another regime, by one of the recipes.
            recipe = problem.recipes[turn // 2 % len(problem.recipes)]
            halves = recipe(features.part(is_split, 2), rng)
            new[is_split] = np.where(halves, spare, source)
            start = _with_copy(parameters, spare, source)
        elif turn % 4 == 1:
            # It takes the rows that are explained worst.
            scale = 1 if turn == 1 else rng.uniform(0.1, 1)
            terms = np.asarray(inference.chain.log_likelihoods)
            means = uniform_filter1d(terms, round(scale * _WORST_WIDTH))
            new[means <= np.quantile(means, scale * _WORST_SHARE)] = spare
        else:
            new = _shifted(labels, rng)
        transmat = problem.label_transmat(new)
        found.append(Move(problem.constraints.tie(start, transmat=transmat), new))
    return found


def _shifted(labels: NDArray, rng: np.random.Generator) -> NDArray:
    """The labels with one switch moved, which small steps cannot do to a rare one."""
    switches = np.flatnonzero(np.diff(labels)) + 1
    row = rng.choice(switches) if switches.size else 1
    width, new = 1 + int(len(labels) * rng.uniform(0, _MAX_SHIFT)), labels.copy()
    if rng.random() < 0.5:
        new[row : row + width] = labels[row - 1]
    else:
        new[max(row - width, 0) : row] = labels[row]
    return new


def _with_copy(parameters: Parameters, target: int, source: int) -> Parameters:
    """Give one regime the equations of another."""
    order = np.arange(parameters.sizes.n_regimes)
    order[target] = source
    slopes = parameters.transition_slopes
    return replace(parameters.permuted(order), transition_slopes=slopes)
