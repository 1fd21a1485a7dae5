"""Starts from a fitted model, which merge, split or shift its regimes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.ndimage import uniform_filter1d

from skssm.switching._fit.problem import Problem
from skssm.switching._fit.run import Start
from skssm.switching._fit.starts.guess import label_transmat
from skssm.switching._model.inference import Smoother, infer
from skssm.switching._model.parameters import Parameters

# A lap of moves. Each has the ranks by use of the spare regime, and of its source.
_LAP = ("split", 0, -1), ("worst", 0, -1), ("split", 0, -2), ("split", 1, -1)
_LAP_OF_FEW_STAYS = *_LAP[:2], ("earlier", 0, -1), ("later", 0, -1)
# The shares of the rows that count as worst, by their mean over so many.
_WORST = (1 / 3, 15), (0.1, 1), (0.15, 5)
_SHIFTS = 0.05, 0.15, 0.02  # of the rows
_FEW_STAYS = 4  # in each regime
_MIN_SPLIT_ROWS = 8


def moves(
    problem: Problem, parameters: Parameters, turns: range, rng: np.random.Generator
) -> Iterator[Start]:
    """A move for each turn. In each lap the spare regime is the next least used."""
    features, n_rows = problem.features, len(problem.rows)
    inference = infer(problem.rows, parameters, Smoother(problem.schedule.lookahead), 0)
    labels = inference.proba.argmax(axis=1).astype(np.int16)  # less to send to a worker
    by_use = inference.proba.sum(axis=0).argsort()
    has_few_stays = np.count_nonzero(np.diff(labels)) <= _FEW_STAYS * len(by_use)
    for turn in turns:
        lap, place = divmod(turn, len(_LAP))
        move, spare, source = (_LAP_OF_FEW_STAYS if has_few_stays else _LAP)[place]
        spare, *others = np.roll(by_use, -lap - spare)
        source = others[source % len(others)]
        new, start = np.where(labels == spare, -1, labels), parameters
        is_split = (labels == source) & features.usable
        if move in ("earlier", "later"):  # small steps cannot move a rare switch
            shift = int(n_rows * _SHIFTS[lap % len(_SHIFTS)] + 1)
            shift *= 1 if move == "earlier" else -1
            new = labels.take(np.arange(n_rows) + shift, mode="clip")
        elif move == "split" and is_split.sum() >= _MIN_SPLIT_ROWS:
            # The spare regime takes the source's equations, and a part of its rows.
            recipe = problem.recipes[turn // 2 % len(problem.recipes)]
            halves = recipe(features.part(is_split, 2), rng)
            new[is_split] = np.where(halves, spare, source)
            order = np.arange(len(by_use))
            order[spare] = source
            slopes = parameters.transition_slopes
            start = replace(parameters.permuted(order), transition_slopes=slopes)
        else:  # it takes the rows that are explained worst
            share, width = _WORST[lap % len(_WORST)]
            means = uniform_filter1d(np.asarray(inference.chain.log_likelihoods), width)
            new[means <= np.quantile(means, share)] = spare
        transmat = label_transmat(new, problem.constraints)
        start = problem.constraints.tie(start, transmat=transmat)
        yield partial(Problem.relabelled, parameters=start, labels=new)
