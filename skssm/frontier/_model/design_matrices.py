"""The chain rule from the variables of rows and firms to theta."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.jet import Jet
from skssm.frontier._model.layout import Layout
from skssm.frontier._model.sample import weighted


class Evaluation(NamedTuple):
    value: NDArray  # (models,)
    gradient: NDArray  # (models, parameters)
    hessian: NDArray  # (models, parameters, parameters)


class DesignMatrices:
    """How each variable depends on theta: linearly, through a row's values.

    The variable "residual" loads on the terms. That is the wrong sign, which the
    likelihood mends once in the result, rather than in a copy of the terms. So does
    "lagged", the previous row's residual.
    """

    def __init__(self, layout: Layout, terms: NDArray, gram: NDArray) -> None:
        self.sample, self.size, self.gram = layout.sample, layout.size, gram
        self.where = {"residual": slice(0, layout.n_terms)}
        self.matrices: dict[str, NDArray] = {"residual": terms}
        if layout.sample.is_serial:
            self.where["lagged"] = self.where["residual"]
            self.matrices["lagged"] = np.roll(terms, 1, axis=-1)
        for name, block in layout.blocks.items():
            self.where[name] = block.where
            if block.matrix is not None:
                self.matrices[name] = block.matrix

    def add_variable(self, name: str, rows: Jet) -> None:
        """Take in a firm's sum of this jet, which depends on all of theta."""
        self.where[name], self.matrices[name] = slice(None), self.firm_gradients(rows)

    def add_total(self, jet: Jet, result: Evaluation, by_firm: bool = False) -> None:
        """Add the derivatives of a jet's weighted sum over the rows, or the firms."""
        sample = self.sample
        weights = sample.firm_weights if by_firm else sample.weights
        length = len(sample.firms.sizes) if by_firm else sample.n_rows
        for name, part in jet.first.items():
            total = self._sum(name, weighted(_full(part, length), weights)[:, None])
            result.gradient[:, self.where[name]] += total[:, 0]
        for (row, column), part in jet.second.items():
            if row == column == "residual" and np.shape(part)[-1] == 1:
                block = self.gram * (part * length)[..., None]
            else:
                block = self._cross(row, column, weighted(_full(part, length), weights))
            result.hessian[:, self.where[row], self.where[column]] += block
            if row != column:
                result.hessian[:, self.where[column], self.where[row]] += block.mT

    def firm_gradients(self, jet: Jet, by_firm: bool = False) -> NDArray:
        """Return the gradient of each firm's sum: (models, parameters, firms)."""
        firms = self.sample.firms
        length = len(firms.sizes) if by_firm else self.sample.n_rows
        gradients = np.zeros((len(self.gram), self.size, len(firms.sizes)))
        for name, part in jet.first.items():
            loaded = _full(part, length)[:, None]
            if name in self.matrices:
                loaded = loaded * self.matrices[name]
            gradients[:, self.where[name]] += loaded if by_firm else firms.sum(loaded)
        return gradients

    def _sum(self, name: str, values: NDArray) -> NDArray:
        """Sum over the last axis, which becomes a variable's parameters."""
        if name in self.matrices:
            return values @ self.matrices[name].mT
        return values.sum(axis=-1, keepdims=True)

    def _cross(self, row: str, column: str, part: NDArray) -> NDArray:
        part = part[:, None]
        if row not in self.matrices:
            return self._sum(column, part)
        if column not in self.matrices:
            return self._sum(row, part).mT
        left, right = self.matrices[row], self.matrices[column]
        if left.shape[-2] > right.shape[-2]:  # the smaller one is copied
            return self._cross(column, row, part[:, 0]).mT
        return (left * part) @ right.mT


def _full(part: NDArray | float, length: int) -> NDArray:
    """Write out a derivative that is the same in all rows: (models or 1, length)."""
    if not isinstance(part, np.ndarray) or part.ndim < 2:
        part = np.atleast_2d(part)
    return part if part.shape[1] == length else part.repeat(length, axis=1)
