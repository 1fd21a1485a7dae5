"""The free parameters as one vector: for the optimizer, the count and the Hessian."""

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import floored
from skssm.switching._fit.constraints import Constraints, fill_rows
from skssm.switching._fit.gls import CovarianceRule
from skssm.switching._model.parameters import Parameters

# Beyond 200 the likelihood no longer tells t noise from Gaussian noise.
MIN_DF, MAX_DF = 1.0, 200.0
_UNBOUNDED = "transition_slopes", "ar_coefs", "loadings", "exog_coefs", "intercepts"
_MIN_LOG_ODDS = -30.0  # keeps every free switch possible


class Link:
    """The map from the optimizer's coordinates to one parameter's free entries.

    This one is the identity. `labels` is -1 where there is no coordinate, and equal
    where entries have one in common.
    """

    def __init__(self, fixed: NDArray, shared: NDArray | bool = False) -> None:
        self.free, self.base = np.isnan(fixed), np.nan_to_num(fixed)
        own = np.arange(fixed.size).reshape(fixed.shape)
        labels = np.where(shared, own[:1], own) if own.ndim else own
        self.labels = np.where(self.free, labels, -1)

    def entries(self, coordinates: NDArray) -> NDArray:
        return self.base + coordinates

    def coordinates(self, entries: NDArray) -> NDArray:
        return entries

    def gradient(self, coordinates: NDArray, partials: NDArray) -> NDArray:
        return partials


class Probabilities(Link):
    """Log odds against one free entry of the row: staying, if that is free."""

    def __init__(self, fixed: NDArray, shared: bool) -> None:
        super().__init__(fixed, shared)
        self._fixed = fixed
        rank = self.free * (1 + np.eye(len(fixed)) * (not shared))
        self.reference = np.arange(len(fixed)), rank.argmax(axis=1)
        self.labels[self.reference] = -1
        self.labels[self.base.sum(axis=1) >= 1] = -1

    def _weights(self, coordinates: NDArray) -> NDArray:
        log_odds = coordinates - coordinates.max(axis=1, keepdims=True)
        return np.exp(np.maximum(log_odds, _MIN_LOG_ODDS)) * self.free

    def entries(self, coordinates: NDArray) -> NDArray:
        return fill_rows(self._fixed, self._weights(coordinates))

    def coordinates(self, entries: NDArray) -> NDArray:
        logarithms = np.log(np.maximum(entries, 1e-300))
        return logarithms - logarithms[self.reference][:, None]

    def gradient(self, coordinates: NDArray, partials: NDArray) -> NDArray:
        """`partials` is by the logarithms of the probabilities."""
        weights = self._weights(coordinates)
        totals = (partials * self.free).sum(axis=1) / (weights.sum(axis=1) + 1e-300)
        return partials - weights * totals[:, None]


class Covariances(Link):
    """The floors plus L L', for triangular L.

    A maximum on a floor is then an ordinary one, with a zero on L's diagonal. Where
    fixed entries couple with free ones there is no such L, and the entries themselves
    are the coordinates.
    """

    def __init__(self, rule: CovarianceRule) -> None:
        super().__init__(rule.fixed, rule.shared)
        self.rule, self.has_root, free = rule, rule.has_root, self.free
        lower = np.tri(free.shape[1], dtype=bool)
        if rule.form == "spherical":
            self.labels = np.where(free, self.labels[:, :1, :1], -1)
        upper = -1 if self.has_root else self.labels.mT
        self.labels = np.where(lower, self.labels, upper)
        if self.has_root:
            self.base += np.diag(rule.floors) * free

    def entries(self, coordinates: NDArray) -> NDArray:
        if self.has_root:
            return self.base + coordinates @ coordinates.mT
        covariances = self.base + coordinates
        if not self.rule.allows(covariances):
            raise np.linalg.LinAlgError("a covariance is not positive definite")
        return covariances

    def coordinates(self, entries: NDArray) -> NDArray:
        if not self.has_root:
            return entries.reshape(self.base.shape)
        excess = entries - self.base + self.rule.padding
        return np.linalg.cholesky(floored(excess, 1e-6 * self.rule.floors))

    def gradient(self, coordinates: NDArray, partials: NDArray) -> NDArray:
        return 2 * partials @ coordinates if self.has_root else partials


class Rates(Link):
    """The floor plus a square, so that a maximum on the floor is an ordinary one."""

    def __init__(self, fixed: NDArray, floor: float | NDArray) -> None:
        super().__init__(fixed)
        self.base += floor

    def entries(self, coordinates: NDArray) -> NDArray:
        return self.base + coordinates**2

    def coordinates(self, entries: NDArray) -> NDArray:
        return np.sqrt(np.maximum(entries - self.base, 1e-6 * self.base))

    def gradient(self, coordinates: NDArray, partials: NDArray) -> NDArray:
        return 2 * coordinates * partials


class DegreesOfFreedom(Link):
    """An angle, whose squared sine takes 1 / df from one of its bounds to the other."""

    _SPAN = 1 / MIN_DF - 1 / MAX_DF

    def entries(self, coordinates: NDArray) -> NDArray:
        return np.array(1 / (1 / MAX_DF + self._SPAN * np.sin(coordinates) ** 2))

    def coordinates(self, entries: NDArray) -> NDArray:
        share = (1 / entries - 1 / MAX_DF) / self._SPAN
        return np.arcsin(np.sqrt(np.clip(share, 1e-12, 1 - 1e-12)))

    def gradient(self, coordinates: NDArray, partials: NDArray) -> NDArray:
        derivative = self._SPAN * np.sin(2 * coordinates)
        return -partials * self.entries(coordinates) ** 2 * derivative


class FreeParameters:
    """The map between parameters that obey the constraints and a vector.

    ``positions[name]`` has the place in the vector of each entry's coordinate, and
    `size` for an entry that has none. The bound on the roots is not built in.
    """

    def __init__(self, constraints: Constraints) -> None:
        self.constraints, fixed = constraints, constraints.fixed
        transitions = Probabilities(fixed.transmat, "transmat" in constraints.shared)
        self.blocks: dict[str, Link] = {"transmat": transitions} | {
            name: Link(getattr(fixed, name), constraints.is_shared(name))
            for name in _UNBOUNDED
            if constraints.free[name].any()
        }
        if fixed.kind.has_counts:
            self.blocks["intercepts"] = Rates(fixed.intercepts, constraints.floor)
        for name, rule in constraints.rules.items():
            self.blocks[name] = Covariances(rule)
        if constraints.free["df"]:
            self.blocks["df"] = DegreesOfFreedom(fixed.df)

        self.size, self.positions = 0, {}
        for name, block in self.blocks.items():
            used = np.zeros(block.labels.size + 1, dtype=bool)
            used[block.labels] = True
            self.positions[name] = np.array(self.size + used.cumsum()[block.labels] - 1)
            self.size += int(used[:-1].sum())
        for name, block in self.blocks.items():
            self.positions[name][block.labels < 0] = self.size
        self._flat = np.concatenate([p.ravel() for p in self.positions.values()])
        self.multiplicities = np.bincount(self._flat, minlength=self.size)[: self.size]

    def spread(self, vector: NDArray) -> dict[str, NDArray]:
        """The coordinates in the shapes of the parameters, with zeros elsewhere."""
        padded = np.concatenate([vector, [0.0]])
        return {name: padded[places] for name, places in self.positions.items()}

    def collect(self, arrays: dict[str, NDArray]) -> NDArray:
        """The transpose of `spread`: each coordinate's sum over its entries."""
        flat = np.concatenate([arrays[name].ravel() for name in self.blocks])
        return np.bincount(self._flat, flat, self.size)[: self.size]

    def pack(self, parameters: Parameters) -> NDArray:
        coordinates = {
            name: block.coordinates(getattr(parameters, name))
            for name, block in self.blocks.items()
        }
        return self.collect(coordinates) / self.multiplicities

    def unpack(self, vector: NDArray, template: Parameters) -> Parameters:
        """The parameters at `vector`; those that no fit moves are the `template`'s."""
        arrays = {
            name: self.blocks[name].entries(part).reshape(getattr(template, name).shape)
            for name, part in self.spread(vector).items()
        }
        return self.constraints.tie(template, **arrays)

    def gradient(
        self, vector: NDArray, parameters: Parameters, partials: dict[str, NDArray]
    ) -> NDArray:
        """The gradient at `vector`, from what `differentiate` gave for `parameters`."""
        partials = self.constraints.untie(parameters, partials)
        gradients = {
            name: self.blocks[name].gradient(part, partials[name])
            for name, part in self.spread(vector).items()
        }
        return self.collect(gradients)

    def at_bound(self, parameters: Parameters) -> bool:
        """Whether a covariance that has no root for coordinates lies on its floor."""
        return any(
            not rule.has_root and rule.is_near_floor(getattr(parameters, name))
            for name, rule in self.constraints.rules.items()
        )

    def count(self, parameters: Parameters) -> int:
        """The number of parameters that are free and identified.

        Each small map x -> (I + E) x of a hidden state that breaks no constraint takes
        one away.
        """
        sizes, constraints = parameters.sizes, self.constraints
        if not sizes.kind.has_hidden_state:
            return self.size
        n_maps = sizes.n_processes * sizes.state_dim**2
        names = {"ar_coefs", "state_covariances", "loadings"}
        tied = names & constraints.shared if sizes.n_processes > 1 else set()
        if not tied and all(constraints.free[name].all() for name in names):
            return self.size - n_maps  # the maps below take much memory
        E = np.eye(n_maps).reshape(n_maps, sizes.n_processes, sizes.state_dim, -1)
        A, Q, C = parameters.ar_coefs, parameters.state_covariances, parameters.loadings
        changes = {
            "ar_coefs": E[:, :, None] @ A - A @ E[:, :, None],
            "state_covariances": E @ Q + Q @ E.mT,
            "loadings": -C @ E,
        }
        breaches = [x[:, ~constraints.free[name]] for name, x in changes.items()]
        for name in tied:
            breaches.append(np.diff(changes[name], axis=1).reshape(n_maps, -1))
        stacked = np.hstack(breaches)
        stacked /= np.linalg.norm(stacked, axis=0) + 1e-300
        return self.size - n_maps + int(np.linalg.matrix_rank(stacked, tol=1e-8))
