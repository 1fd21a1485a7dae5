"""The denoiser's passes that give each group of similar patches its own Gaussian."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from skssm.patches._denoiser.patching import Canvas, Patching
from skssm.patches._fit.em import chunks

# Reference patches within this many pixels share one search window.
_TILE = 24
# Share of the noisy block in what is matched: it restores detail that the guide lost.
_NOISY_SHARE = 0.2
# Share of a patch's mean that matching ignores.
_IGNORED_MEAN = 0.3
# A small group overstates its leading variances, so the noise is overstated too.
_NOISE_VARIANCE = 1.4
# Variance per pixel at which a group's mean comes half from the guide.
_FLAT_VARIANCE = 0.03
# Coarse noise leaves a group fewer independent values, so the last two grow with its
# grain, by empirical powers, up to this grain.
_COARSEST_GRAIN = 6.0


def find_groups(
    noisy: NDArray,
    guide: NDArray,
    patching: Patching,
    size: int,
    stride: int,
    radius: int,
) -> NDArray:
    """Return the corners of the ``size`` best matches of each reference patch.

    References lie ``stride`` apart, and each is in its own group.
    """
    block = guide + _NOISY_SHARE / patching.grain**3 * (noisy - guide)
    size = min(size, int(np.prod(np.minimum(patching.positions, radius + 1))))
    rows, columns = patching.lines(stride)
    tiles = product(
        _tiles(rows, stride, radius, patching.positions[0]),
        _tiles(columns, stride, radius, patching.positions[1]),
    )
    return np.concatenate([_match(block, patching, *tile, size) for tile in tiles])


def group_pass(
    noisy: NDArray, guide: NDArray, patching: Patching, groups: NDArray
) -> NDArray:
    """Wiener-filter each group with the covariance that it has in ``guide``."""
    canvas, grain = Canvas(patching), min(patching.grain, _COARSEST_GRAIN)
    for chunk in chunks(0, len(groups), 128):
        indices = patching.indices(groups[chunk])
        estimates, kept_noise = _filter_groups(
            patching.whiten(noisy.take(indices)),
            patching.whiten(guide.take(indices)),
            grain,
        )
        canvas.add(
            indices, patching.unwhiten(estimates), (1 + kept_noise[:, None]) ** -2
        )
    return canvas.average()


def _tiles(
    lines: NDArray, stride: int, radius: int, count: int
) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield runs of reference lines, each with the lines to search."""
    for run in np.array_split(lines, -(-len(lines) * stride // _TILE)):
        yield run, np.arange(max(run[0] - radius, 0), min(run[-1] + radius + 1, count))


def _match(
    block: NDArray,
    patching: Patching,
    rows: tuple[NDArray, NDArray],
    columns: tuple[NDArray, NDArray],
    size: int,
) -> NDArray:
    top, left = rows[1][0], columns[1][0]
    extent = (len(rows[1]), len(columns[1]))
    region = block[
        :,
        top : top + extent[0] + patching.shape[0] - 1,
        left : left + extent[1] + patching.shape[1] - 1,
    ]
    region = region - region.mean(axis=(1, 2), keepdims=True)  # against cancellation
    pixels = sliding_window_view(region, extent, axis=(1, 2)).copy()
    pixels = pixels.reshape(patching.n_channels, -1, extent[0] * extent[1])
    pixels -= _IGNORED_MEAN * pixels.mean(axis=1, keepdims=True)
    pixels = pixels.reshape(-1, pixels.shape[-1])
    candidates = patching.corners(rows[1], columns[1])
    references = np.searchsorted(candidates, patching.corners(rows[0], columns[0]))
    distances = (-2 * pixels[:, references].T) @ pixels
    distances += np.einsum("an,an->n", pixels, pixels)
    distances[np.arange(len(references)), references] = -np.inf
    return candidates[np.argpartition(distances, size - 1)[:, :size]]


def _filter_groups(
    noisy: NDArray, guide: NDArray, grain: float
) -> tuple[NDArray, NDArray]:
    """Return estimates, (groups, m, d), and each group's sum of squared gains.

    With A the centred guide patches and s = m x noise variance, the gain is
    A'A (A'A + s)^-1 = A' (AA' + s)^-1 A, which needs only an m x m inverse.
    """
    size, n_features = guide.shape[1:]
    average = np.full((1, size), 1 / size, guide.dtype)
    noisy_mean, guide_mean = average @ noisy, average @ guide
    noisy -= noisy_mean
    guide -= guide_mean
    gram = guide @ guide.mT
    ridge = size * _NOISE_VARIANCE * grain**0.4
    inverse = np.linalg.inv(gram + ridge * np.eye(size, dtype=gram.dtype))
    estimates = (noisy @ guide.mT) @ inverse @ guide
    # In flat areas the matches overlap, so their noisy mean is the poorer one.
    variance = np.einsum("gaa->g", gram)[:, None, None] / (size * n_features)
    trust = 1 / (1 + variance / (_FLAT_VARIANCE * grain**1.4))
    estimates += noisy_mean + trust * (guide_mean - noisy_mean)
    return estimates, np.square(gram @ inverse).sum(axis=(1, 2))
