"""The denoiser's passes that learn a patch mixture from the block itself.

A stationary patch has the same law when it is turned by 180 degrees, so its even and
odd parts are uncorrelated. Each component is therefore held as two of half the size,
which halves every product: rows 2 k and 2 k + 1 of a `Mixture` make up component k.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.linalg import eigh
from numpy.typing import NDArray

from skssm._utils.memory import chunks
from skssm.patches._denoiser.kernel import mixtures as kernel
from skssm.patches._denoiser.patching import Patching
from skssm.patches._fit.m_step import MIN_COUNT, MixtureStatistics, sparse_m_step
from skssm.patches._fit.start import draw_seeds, scale_grid
from skssm.patches._model.mixture import Mixture

# The mixtures and choices learned from a block, by name, as plain values. A pass learns
# only what is missing from it, so that other images can reuse what is there.
Learned = dict[str, Any]

# Eigenvalue thresholds for noisy patches and for a guide's, in sampling errors.
_NOISY_CUT, _GUIDE_CUT = 3.3, 1.4
# Variance of the error that a guide is taken to have, relative to the noise.
_GUIDE_VARIANCE = 0.02
# An estimate averages the filters of this many draws from the patch's posterior.
_N_DRAWS = 4
# With fewer patches, a component's covariance is mostly sampling error.
_MIN_PATCHES_PER_COMPONENT = 150
_CANDIDATE_SEEDS = 512
_N_SCALES = 2
# Patches, and bytes of their projections, at a time, so that they stay in the cache.
_BATCH, _BATCH_BYTES = 2048, 2**20
# Share of the noise in a patch's mean that a wider mean takes for detail.
_MEAN_NOISE_SHARE = 0.7


@dataclass(frozen=True)
class MixturePass:
    """A mixture of patches with all channels, learned from batches of these sizes."""

    sides: tuple[int, int, int]  # for one, two and three channels
    n_components: int
    batches: tuple[int, ...]
    stride: int
    share: float = 0.0  # of the result
    reach: float = np.inf  # in sigmas: larger changes erase rare detail, and are undone


def mixture_pass(
    noisy: NDArray,
    guide: NDArray | None,
    patching: Patching,
    step: MixturePass,
    learned: Learned,
    rng: np.random.Generator,
) -> NDArray:
    """Fit a mixture to the patches, and average its estimates of the noisy ones.

    The first pass, the pilot, has only those to learn from. A ``guide`` tells many
    more components apart, but has lost detail. So it only classifies the patches, and
    the covariances still come from the noisy ones.
    """
    halves = Halves(noisy, patching)
    seen, name, n_scales, cut = halves, "pilot", _N_SCALES, _NOISY_CUT
    if guide is not None:
        seen = Halves(guide, patching, _GUIDE_VARIANCE)
        name, n_scales, cut = "classes", 1, _GUIDE_CUT
    if name not in learned:
        learned[name] = vars(_learn(seen, step, n_scales, cut, rng))
    mixture, means = Mixture(**learned[name]), seen.means.copy()
    corners = patching.corners(patching.lines(step.stride))
    votes = seen.votes(mixture, corners, np.full(len(corners), 0.5), _N_DRAWS)
    if guide is not None:
        if "guided" not in learned:
            start = _noise_alone(len(votes), halves)
            learned["guided"] = vars(halves.m_step(start, corners, votes, _NOISY_CUT))
        mixture = Mixture(**learned["guided"])
    elif len(means) > 1:  # the channels after the first are smooth far beyond a patch
        means[1:] -= _noise_in_means(means, patching)[1:]
    return halves.filtered(mixture, corners, votes, means)


class Halves:
    """The even and odd parts of a block's mean-free patches, and their noise.

    ``whitening`` and ``colouring``, (2, h, h), take the halves to unit noise and back,
    from the right. The noise has ``variance`` times its usual covariance.
    """

    def __init__(self, block: NDArray, patching: Patching, variance: float = 1) -> None:
        self.patching, self.means = patching, patching.means(block)
        pixels = np.arange(len(patching.offsets)).reshape(len(block), -1)
        area, count = patching.area, (patching.area + 1) // 2
        self.pairs = np.stack([pixels, pixels[:, ::-1]])[..., :count].reshape(2, -1)
        self.source = (block.ravel(), self.means, patching.offsets.take(self.pairs))
        centring = np.kron(np.eye(len(block)), np.eye(area) - 1 / area)
        first, second = centring[self.pairs]
        reading = np.stack([first + second, first - second])
        covariances = reading @ patching.noise_covariance @ reading.mT
        values, vectors = eigh(variance * covariances)
        # The means, and the odd part of a central pixel, are always zero.
        spreads = np.sqrt(np.where(values > 1e-9, values, 0))[:, None]
        # Symmetric roots are unique. Among equal eigenvalues the eigenvectors differ
        # between processors, and a mixture stored in their terms would not travel.
        self.whitening = vectors / np.where(spreads > 0, spreads, np.inf) @ vectors.mT
        self.colouring = vectors * spreads @ vectors.mT

    def read(self, corners: NDArray, scales: NDArray | int = 1) -> NDArray:
        """Return the patches at ``corners`` times their ``scales``, (2, n, h)."""
        scales = np.full(len(corners), scales, self.patching.dtype)
        return kernel.read_halves(*self.source, corners, scales)

    def votes(
        self, mixture: Mixture, corners: NDArray, phases: NDArray, n_draws: int
    ) -> NDArray:
        """Count each label, (K J, n), among draws from each patch's posterior."""
        dtype, signal = self.patching.dtype, _paired(mixture.signal)
        directions = _paired(mixture.bases) @ self.whitening.mT
        half, component, index = np.nonzero(_paired(mixture.variances).swapaxes(0, 1))
        directions = directions[component, half, index].astype(dtype)
        even, odd = directions[half == 0], directions[half == 1]
        kept = signal[component, half, :, index]
        gains = (kept / (1 + kept) / 2).astype(dtype, order="C")
        priors = np.log(mixture.weights[::2]) - np.log1p(signal).sum(axis=(1, 3)) / 2
        labels, votes = (component.copy(), gains, priors.astype(dtype)), []
        size = _BATCH_BYTES // (dtype.itemsize * (len(half) + self.pairs.size))
        for batch in chunks(0, len(corners), max(size, 128)):
            halves = self.read(corners[batch])
            projections = np.empty((len(half), halves.shape[1]), dtype)
            np.dot(even, halves[0].T, out=projections[: len(even)])
            np.dot(odd, halves[1].T, out=projections[len(even) :])
            drawn = kernel.draw_labels(projections, *labels, phases[batch], n_draws)
            votes.append(drawn)
        return np.hstack(votes)

    def m_step(
        self, mixture: Mixture, corners: NDArray, votes: NDArray, cut: float
    ) -> Mixture:
        """Refit ``mixture`` to the patches at ``corners``, given their votes."""
        n_scales, size = mixture.scales.shape[1], self.pairs.shape[1]
        n_draws = votes.sum(dtype=np.uint32) / len(corners)
        scatter = np.zeros((len(votes), 2, size, size))
        for label, members, counts in _members(votes):
            halves = self.read(corners[members], np.sqrt(counts, dtype=float))
            scatter[label] += halves.mT @ halves
        scatter = self.whitening.mT @ scatter @ (self.whitening / n_draws)
        scatter = scatter.reshape(-1, n_scales, 2, size, size).swapaxes(1, 2)
        scatter = scatter.reshape(-1, n_scales, size, size)
        counts = votes.sum(axis=1, dtype=np.uint32).reshape(-1, n_scales) / n_draws
        counts = counts.repeat(2, axis=0) + MIN_COUNT
        return sparse_m_step(mixture, MixtureStatistics(counts, scatter), cut)

    def filtered(
        self, mixture: Mixture, corners: NDArray, votes: NDArray, means: NDArray
    ) -> NDArray:
        """Average the patches' Wiener estimates, with ``means`` for their own.

        An estimate's weight falls with the noise that it keeps.
        """
        patching, dtype = self.patching, self.patching.dtype
        signal = _paired(mixture.signal).swapaxes(1, 2)  # (K, J, 2, h)
        gains, bases = signal / (1 + signal), _paired(mixture.bases)[:, None]
        # A pixel is half the sum of its parts, and a central one is added twice.
        shares = np.where(self.pairs[0] == self.pairs[1], 0.25, 0.5)
        synthesis = bases @ (self.colouring * shares * patching.window[self.pairs[0]])
        filters = (self.whitening @ bases.mT * gains[..., None, :]) @ synthesis
        filters = np.concatenate(filters, dtype=dtype)
        kept = np.square(gains).sum(axis=(2, 3), dtype=dtype).ravel()
        sums, weights = np.zeros(means.size, dtype), np.zeros_like(means[0])
        for label, members, counts in _members(votes):
            places, scales = corners[members], counts / (1 + kept[label])
            estimates = self.read(places, scales) @ filters[label]
            kernel.add_halves(estimates, self.source[-1], places, sums)
            weights[places] += scales
        totals = patching.spread(weights * means)
        return (totals + sums.reshape(totals.shape)) / patching.spread(weights)


def _members(votes: NDArray) -> Iterator[tuple[int, NDArray, NDArray]]:
    """Yield each label with batches of the patches that drew it, and how often."""
    for label, row in enumerate(votes):
        members = np.flatnonzero(row > 0)
        for batch in chunks(0, len(members), _BATCH):
            yield label, members[batch], row[members[batch]]


def _learn(
    halves: Halves,
    step: MixturePass,
    n_scales: int,
    cut: float,
    rng: np.random.Generator,
) -> Mixture:
    """Run stochastic EM: each iteration draws fresh patches, and one label for each."""
    everywhere = halves.patching.corners(halves.patching.lines())
    supported = 1 + len(everywhere) // _MIN_PATCHES_PER_COMPONENT
    n_components = min(step.n_components, supported)

    def draw(size: int) -> NDArray:
        # A stratified sample covers the block evenly, and reads memory in order.
        size = min(size, len(everywhere))
        spacing = len(everywhere) / size
        return everywhere[((np.arange(size) + rng.random(size)) * spacing).astype(int)]

    corners = draw(step.batches[0])
    # At first each component varies only along one patch.
    patches = np.hstack(halves.read(draw(_CANDIDATE_SEEDS)) @ halves.whitening)
    seeds = draw_seeds(patches, n_components, rng).reshape(2 * n_components, -1)
    lengths = np.linalg.norm(seeds, axis=1, keepdims=True)
    seeded = _noise_alone(n_components, halves)
    seeded.variances[:, 0] = 1
    seeded.bases[:, 0] = seeds / np.where(lengths > 0, lengths, 1)
    votes = halves.votes(seeded, corners, rng.random(len(corners)), 1)
    mixture = halves.m_step(_noise_alone(n_components, halves), corners, votes, cut)
    mixture = replace(
        mixture,
        weights=mixture.weights.repeat(n_scales, axis=1) / n_scales,
        scales=mixture.scales * scale_grid(n_scales),
    )
    for size in step.batches:
        corners = draw(size)
        votes = halves.votes(mixture, corners, rng.random(len(corners)), 1)
        mixture = halves.m_step(mixture, corners, votes, cut)
    return mixture


def _noise_in_means(means: NDArray, patching: Patching) -> NDArray:
    """Estimate it by a local Wiener filter on what a wider mean does not explain."""
    is_corner = np.zeros_like(means[0])
    is_corner[patching.corners(patching.lines())] = 1
    cover = patching.spread(is_corner)

    def smooth(values: NDArray) -> NDArray:
        return patching.means(patching.spread(values * is_corner) / cover)

    detail = means - smooth(smooth(means))
    blocks = patching.noise_covariance.reshape(2 * (len(means), patching.area))
    variances = np.diag(blocks.mean(axis=(1, 3))).astype(means.dtype)
    noise = _MEAN_NOISE_SHARE * variances[:, None]
    return detail * noise / np.maximum(smooth(detail**2), noise)


def _noise_alone(n_components: int, halves: Halves) -> Mixture:
    ones, size = np.ones((2 * n_components, 1)), halves.pairs.shape[1]
    bases = np.tile(np.eye(size), (len(ones), 1, 1))
    return Mixture(ones / len(ones), ones, np.zeros((len(ones), size)), bases)


def _paired(values: NDArray) -> NDArray:
    return values.reshape(-1, 2, *values.shape[1:])
