"""Arrays that carry their exact first and second derivatives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Jet:
    """A value with its derivatives in a few named variables.

    Arithmetic applies the chain rule, so a density is written once, as a formula.
    Derivatives that are zero are left out, and the others broadcast against the
    value: what is the same for all rows is never computed row by row.

    Attributes
    ----------
    value : float or ndarray
    first : dict
        ``first[i]`` is the derivative in variable ``i``.
    second : dict
        ``second[i, j]``, for ``i <= j``, is the second derivative.
    """

    __slots__ = ("first", "second", "value")
    __array_ufunc__ = None  # makes ``array * jet`` call ``Jet.__rmul__``

    def __init__(
        self, value: Any, first: dict | None = None, second: dict | None = None
    ) -> None:
        self.value = value
        self.first: dict = first or {}
        self.second: dict = second or {}

    @classmethod
    def variable(cls, value: Any, name: str) -> "Jet":
        return cls(value, {name: 1.0})

    def alike(self, value: Any, name: str) -> "Jet":
        """Return a new variable, or a constant if this jet is one."""
        return Jet.variable(value, name) if self.first else Jet(value)

    def __add__(self, other: Any) -> "Jet":
        if not isinstance(other, Jet):
            return Jet(self.value + other, self.first, self.second)
        return compose((self, other), self.value + other.value, (1.0, 1.0), {})

    def __mul__(self, other: Any) -> "Jet":
        if not isinstance(other, Jet):
            return compose((self,), self.value * other, (other,), {})
        value, gradient = self.value * other.value, (other.value, self.value)
        return compose((self, other), value, gradient, {(0, 1): 1.0})

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Jet":
        return self * -1.0

    def __sub__(self, other: Any) -> "Jet":
        if not isinstance(other, Jet):
            return self + -other
        return compose((self, other), self.value - other.value, (1.0, -1.0), {})

    def through(self, value: Any, derivative: Any, curvature: Any) -> "Jet":
        """Apply a function whose value and two derivatives at this point are given."""
        return compose((self,), value, (derivative,), {(0, 0): curvature})

    def exp(self, rate: float = 1.0, factor: Any = 1.0) -> "Jet":
        """Return ``factor * exp(rate * self)``."""
        value = _product(factor, np.exp(_product(rate, self.value)))
        if not self.first:
            return Jet(value)
        derivative = _product(rate, value)
        return self.through(value, derivative, _product(rate, derivative))

    def log(self) -> "Jet":
        inverse = 1 / self.value
        return self.through(np.log(self.value), inverse, -inverse * inverse)

    def tanh(self) -> "Jet":
        value = np.tanh(self.value)
        return self.through(value, 1 - value**2, -2 * value * (1 - value**2))

    def take(self, positions: NDArray) -> "Jet":
        """Pick along the last axis, of the parts that do not broadcast along it."""

        def take(part: Any) -> Any:
            return part if np.shape(part)[-1:] in ((), (1,)) else part[..., positions]

        first, second = (
            {key: take(part) for key, part in parts.items()}
            for parts in (self.first, self.second)
        )
        return Jet(take(self.value), first, second)

    def clip(self, low: float, high: float) -> "Jet":
        clipped = np.clip(self.value, low, high)
        inside = clipped == self.value
        return self if inside.all() else compose((self,), clipped, (1.0 * inside,), {})


ZERO = Jet(0.0)


def compose(
    inputs: Sequence[Jet], value: Any, gradient: Sequence[Any], hessian: dict
) -> Jet:
    """Apply a function of several jets, given its value and derivatives in them.

    `hessian` maps positions ``(p, q)`` in `inputs`, with ``p <= q``, to derivatives.
    """
    first: dict = {}
    second: dict = {}
    for jet, derivative in zip(inputs, gradient, strict=True):
        is_one = type(derivative) is float and derivative == 1
        for total, parts in (first, jet.first), (second, jet.second):
            for key, part in parts.items():
                term = part if is_one else _product(derivative, part)
                total[key] = total[key] + term if key in total else term
    for (p, q), curvature in hessian.items():
        for i, left in inputs[p].first.items():
            weighted = _product(curvature, left)
            for j, right in inputs[q].first.items():
                if p == q and i > j:
                    continue
                term, key = _product(weighted, right), (i, j) if i < j else (j, i)
                if p != q and i == j:  # it stands for the mirrored entry (q, p) too
                    term = term + term
                second[key] = second[key] + term if key in second else term
    return Jet(value, first, second)


def log_hypot(log_a: Jet, log_b: Jet) -> Jet:
    """Return log sqrt(a^2 + b^2)."""
    a2, b2 = np.exp(2 * log_a.value), np.exp(2 * log_b.value)
    total = a2 + b2
    shares = a2 / total, b2 / total
    curvature = 2 * shares[0] * shares[1]
    hessian = {(0, 0): curvature, (0, 1): -curvature, (1, 1): curvature}
    return compose((log_a, log_b), np.log(total) / 2, shares, hessian)


def _product(a: Any, b: Any) -> Any:
    """Multiply, but spare the many factors that are a plain 1.0."""
    if type(b) is float and b == 1:
        return a
    return b if type(a) is float and a == 1 else a * b
