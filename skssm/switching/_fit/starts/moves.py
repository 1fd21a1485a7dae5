"""Starts from a fitted model, which merge, split or shift its regimes."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from skssm.switching._fit.problem import Problem
from skssm.switching._fit.run import Move
from skssm.switching._model.inference import Smoother, infer
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows

# The shares of the rows that count as worst, by their mean over so many.
_WORST = (1 / 3, 15), (0.1, 1), (0.15, 5)
_SHIFTS = 0.05, 0.15, 0.02  # of the rows
_FEW_STAYS = 4  # in each regime
_MIN_SPLIT_ROWS = 8


def moves(
    rows: Rows,
    problem: Problem,
    parameters: Parameters,
    turns: range,
    rng: np.random.Generator,
) -> list[Move]:
    """A move for each turn, with each regime as the spare one, the least used first."""
    inference = infer(rows, parameters, Smoother(problem.schedule.lookahead), 0)
    labels, features = inference.proba.argmax(axis=1), problem.features(rows)
    by_use, found = inference.proba.sum(axis=0).argsort(), []
    has_few_stays = np.count_nonzero(np.diff(labels)) <= _FEW_STAYS * len(by_use)
    for turn in turns:
        lap, kind = divmod(turn, 4)
        spare, *others = np.roll(by_use, -lap - (kind == 3))
        source = others[-1 - (kind == 2) % len(others)]
        new, start = np.where(labels == spare, -1, labels), parameters
        is_split = (labels == source) & features.usable
        if kind > 1 and has_few_stays:
            # All switches come earlier or later. Small steps cannot move a rare one.
            shift = int(len(rows) * _SHIFTS[lap % len(_SHIFTS)] + 1) * (-1) ** kind
            new = labels.take(np.arange(len(rows)) + shift, mode="clip")
        elif kind != 1 and is_split.sum() >= _MIN_SPLIT_ROWS:
            # The spare regime takes a part of another, by one of the recipes.
            recipe = problem.recipes[turn // 2 % len(problem.recipes)]
            halves = recipe(features.part(is_split, 2), rng)
            new[is_split] = np.where(halves, spare, source)
            start = _with_copy(parameters, spare, source)
        else:
            # It takes the rows that are explained worst.
            share, width = _WORST[lap % len(_WORST)]
            means = uniform_filter1d(np.asarray(inference.chain.log_likelihoods), width)
            new[means <= np.quantile(means, share)] = spare
        transmat = problem.label_transmat(new)
        start = problem.constraints.tie(start, transmat=transmat)
        found.append(Move(start, new.astype(np.int16)))  # less to send to a worker
    return found


def _with_copy(parameters: Parameters, target: int, source: int) -> Parameters:
    """Give one regime the equations of another."""
    order = np.arange(parameters.sizes.n_regimes)
    order[target] = source
    slopes = parameters.transition_slopes
    return replace(parameters.permuted(order), transition_slopes=slopes)
