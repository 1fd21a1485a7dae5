"""Starts from a fitted model, which merge, split or shift its regimes."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from skssm.switching._fit.problem import Problem
from skssm.switching._fit.run import Move
from skssm.switching._model.inference import Smoother, infer
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows

_WORST_SHARE, _WORST_WIDTH = 1 / 3, 15  # of the rows, by their mean over so many
_MIN_SPLIT_ROWS = 8


def moves(
    rows: Rows,
    problem: Problem,
    parameters: Parameters,
    turns: range,
    rng: np.random.Generator,
) -> list[Move]:
    """A move for each turn. One regime gives up its rows, and gets others."""
    inference = infer(rows, parameters, Smoother(problem.schedule.lookahead))
    terms = np.asarray(inference.chain.log_likelihoods)
    labels, by_use = (
        inference.proba.argmax(axis=1),
        inference.proba.sum(axis=0).argsort(),
    )
    features, count, found = problem.features(rows), len(by_use), []
    for turn in turns:
        kind = turn % 4
        if count == 2 and kind in (0, 2):
            kind = 4 + kind // 2
        order = by_use if turn < 2 else rng.permutation(count)
        spare, source = order[0], order[-1]
        new, start = np.where(labels == spare, -1, labels), parameters
        if kind in (0, 2):
            is_split = (labels == source) & features.usable
            if is_split.sum() < _MIN_SPLIT_ROWS:
                continue
            recipe = problem.recipes[rng.integers(len(problem.recipes)) if turn else 0]
            halves = recipe(features.part(is_split, 2), rng)
            new[is_split] = np.where(halves, spare, source)
            start = _with_copy(parameters, spare, source)
        elif kind == 1:
            share, width = _WORST_SHARE, _WORST_WIDTH
            if turn > 1:
                share, width = share * rng.uniform(0.1, 1), rng.integers(1, width)
            means = uniform_filter1d(terms, width)
            new[means <= np.quantile(means, share)] = spare
        elif kind in (3, 5):
            width = max(int(len(rows) * rng.uniform(0.03, 0.2)), 1)
            switches = np.flatnonzero(np.diff(labels))
            at = rng.choice(switches) if switches.size else rng.integers(len(rows) - 1)
            new = labels.copy()
            if rng.random() < 0.5:
                new[at : at + width] = labels[at]
            else:
                new[max(at - width, 0) : at + 1] = labels[at + 1]
        else:
            width = rng.integers(1, 10)
            blocks = np.repeat(rng.random(len(rows)) < 0.4, width)[: len(rows)]
            new = np.where(
                blocks,
                np.repeat(rng.integers(count, size=len(rows)), width)[: len(rows)],
                labels,
            )
        transmat = problem.label_transmat(new)
        found.append(Move(problem.constraints.tie(start, transmat=transmat), new))
    return found


def _with_copy(parameters: Parameters, target: int, source: int) -> Parameters:
    """Give one regime the equations of another."""
    order = np.arange(parameters.sizes.n_regimes)
    order[target] = source
    slopes = parameters.transition_slopes
    return replace(parameters.permuted(order), transition_slopes=slopes)
