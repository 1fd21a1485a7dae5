"""The denoiser's passes that learn a patch mixture from the block itself."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from skssm.patches._denoiser.patching import Canvas, Patching
from skssm.patches._fit.em import chunks
from skssm.patches._fit.m_step import Moments, accumulate, sparse_m_step
from skssm.patches._fit.start import initial_mixture, scale_grid
from skssm.patches._model.mixture import Mixture, e_step, posterior_mean

# Eigenvalue thresholds for noisy patches and for a guide's, in sampling errors.
_NOISY_CUT, _GUIDE_CUT = 3.0, 1.0
# Variance of the error that a guide is taken to have, relative to the noise.
_GUIDE_VARIANCE = 0.02
# Components less probable than this are not worth their time.
_SKIP = 0.02
_LEAST_PATCHES_PER_COMPONENT = 150


def pilot_pass(
    noisy: NDArray,
    patching: Patching,
    n_components: int,
    batches: Sequence[int],
    stride: int,
    rng: np.random.Generator,
) -> NDArray:
    """Fit a scale mixture to the noisy patches, and average its estimates."""
    mixture = _learn(noisy, patching, n_components, 3, batches, _NOISY_CUT, rng)
    canvas = Canvas(patching)
    for indices in _stream(patching, patching.corners(*patching.lines(stride))):
        patches, means = _read(noisy, patching, indices)
        posterior, _ = e_step(mixture, patches)
        estimates, kept_noise = posterior_mean(mixture, patches, posterior, _SKIP)
        canvas.add(indices, patching.unwhiten(estimates) + means, 1 / (1 + kept_noise))
    return canvas.average()


def guided_pass(
    noisy: NDArray,
    guide: NDArray,
    patching: Patching,
    n_components: int,
    batches: Sequence[int],
    rng: np.random.Generator,
) -> NDArray:
    """Classify the patches of ``guide``, then learn from and filter the noisy ones.

    The guide tells many more components apart than the noisy block could, but has
    lost detail, so the covariances come from the noisy patches.
    """
    sharp = guide * _GUIDE_VARIANCE**-0.5
    mixture = _learn(sharp, patching, n_components, 1, batches, _GUIDE_CUT, rng)
    corners = patching.corners(*patching.lines())
    moments, posteriors = Moments.zeros(mixture), []
    for indices in _stream(patching, corners):
        posterior, _ = e_step(mixture, _read(sharp, patching, indices)[0])
        posterior *= posterior > _SKIP / 2
        moments += accumulate(_read(noisy, patching, indices)[0], posterior)
        posteriors.append(posterior)
    mixture = sparse_m_step(mixture, _with_half_turn(moments, patching), _NOISY_CUT)
    canvas = Canvas(patching)
    for indices, posterior in zip(_stream(patching, corners), posteriors, strict=True):
        patches, _ = _read(noisy, patching, indices)
        estimates, kept_noise = posterior_mean(mixture, patches, posterior, _SKIP)
        estimates = patching.unwhiten(estimates) + patching.means(guide.take(indices))
        canvas.add(indices, estimates, (1 + kept_noise) ** -1.5)
    return canvas.average()


def _learn(
    block: NDArray,
    patching: Patching,
    n_components: int,
    n_scales: int,
    batches: Sequence[int],
    cut: float,
    rng: np.random.Generator,
) -> Mixture:
    """Run stochastic EM: each iteration draws fresh patches, and one label for each."""
    corners = patching.corners(*patching.lines())
    n_components = min(n_components, 1 + len(corners) // _LEAST_PATCHES_PER_COMPONENT)

    def draw(size: int) -> NDArray:
        return np.sort(rng.choice(corners, min(size, len(corners)), replace=False))

    patches, _ = _read(block, patching, patching.indices(draw(batches[0])))
    mixture = initial_mixture(patches, n_components, scale_grid(n_scales), rng)
    for size in batches:
        moments = Moments.zeros(mixture)
        for indices in _stream(patching, draw(size)):
            patches, _ = _read(block, patching, indices)
            posterior, _ = e_step(mixture, patches)
            moments += accumulate(patches, _draw_labels(posterior, rng))
        mixture = sparse_m_step(mixture, _with_half_turn(moments, patching), cut)
    return mixture


def _stream(patching: Patching, corners: NDArray) -> Iterator[NDArray]:
    return (patching.indices(corners[chunk]) for chunk in chunks(0, len(corners), 8192))


def _read(
    block: NDArray, patching: Patching, indices: NDArray
) -> tuple[NDArray, NDArray]:
    """Return whitened mean-free patches, and the means that they lost."""
    patches = block.take(indices)
    means = patching.means(patches)
    patches -= means
    return patching.whiten(patches), means


def _draw_labels(posterior: NDArray, rng: np.random.Generator) -> NDArray:
    """Return a boolean array like ``posterior`` with one draw for each patch."""
    remaining = rng.random(posterior.shape[2:]).astype(posterior.dtype)
    labels = np.zeros(posterior.shape, dtype=bool)
    undecided = np.ones(len(remaining), dtype=bool)
    for pair in np.ndindex(posterior.shape[:2]):
        remaining -= posterior[pair]
        labels[pair] = undecided & (remaining < 0)
        undecided &= ~labels[pair]
    return labels


def _with_half_turn(moments: Moments, patching: Patching) -> Moments:
    """Average with the patches turned by 180 degrees, as stationarity implies."""
    shape = moments.scatter.shape
    blocks = moments.scatter.reshape(
        shape[:2] + 2 * (patching.n_channels, shape[2] // patching.n_channels)
    )
    return Moments(
        moments.counts, (blocks + blocks[..., ::-1, :, ::-1]).reshape(shape) / 2
    )
