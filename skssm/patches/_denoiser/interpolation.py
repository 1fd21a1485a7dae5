"""A smooth surface through the known pixels, for holes of any size."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse.linalg import LinearOperator, cg

from skssm._utils.memory import chunks
from skssm.patches._denoiser.blocks import Span
from skssm.patches._input.images import as_float

# Each scale is this much coarser than the last.
_FACTOR = 4
# Conjugate-gradient steps at each scale. They need span only a few coarse pixels.
_ITERATIONS = 40
# Weight of the slope beside the curvature. Without it, large holes overshoot.
_TENSION = 0.02


def interpolate_whole(values: NDArray) -> NDArray:
    """Fill the NaN of ``values`` (*spatial, channels), from coarse scales to fine."""
    if values.size == values.shape[-1] or not np.isnan(values).any():
        return values
    whole = tuple(slice(0, side) for side in values.shape[:-1])
    return interpolate(values, enlarge(coarse_surface(values), whole))


def fill_from_neighbours(channel: NDArray, known: NDArray) -> None:
    """Give unknown pixels the mean of their known neighbours, or the nearest such.

    This works in place. Pixels that only pad a patch need no spline, which takes as
    long as the denoising and leaves their neighbours no better.
    """
    if known.all():
        return
    weights = ndimage.gaussian_filter(known.astype(np.float64), 1.0)
    sums = ndimage.gaussian_filter(np.where(known, channel, 0), 1.0)
    nearest = ndimage.distance_transform_edt(
        weights == 0, return_distances=False, return_indices=True
    )
    np.copyto(channel, sums[*nearest] / weights[*nearest], where=~known)


def coarse_surface(pixels: NDArray) -> NDArray:
    """Return a small copy of ``pixels`` (*spatial, channels) that has no holes.

    Only a channel without any known pixel stays NaN.
    """
    slabs = chunks(0, len(pixels), 4 * _FACTOR)
    means = np.concatenate([_box_means(as_float(pixels[slab])) for slab in slabs])
    return interpolate_whole(means)


def enlarge(coarse: NDArray, span: Span) -> NDArray:
    """Return a `coarse_surface` at the pixels of a block."""
    for axis, cut in enumerate(span):
        centres = (np.arange(cut.start, cut.stop) + 0.5) / _FACTOR - 0.5
        places = np.clip(centres, 0, coarse.shape[axis] - 1)
        below = places.astype(int)
        low, high = coarse.take(below, axis), coarse.take(below + 1, axis, mode="clip")
        shares = (places - below).reshape(-1, *[1] * (coarse.ndim - 1 - axis))
        coarse = (1 - shares) * low + shares * high
    return coarse


def interpolate(values: NDArray, start: NDArray) -> NDArray:
    """Fill the NaN of ``values`` with a spline in tension, beginning from ``start``."""
    result = np.where(np.isnan(values), start, values)
    for c in range(values.shape[-1]):
        channel, holes = result[..., c], np.isnan(values[..., c])
        low, high = channel.min(), channel.max()
        if holes.any() and low < high:
            unit = high / 2 - low / 2
            change = _least_bending(channel / unit - low / unit, holes)
            channel[holes] = np.clip(channel[holes] + unit * change, low, high)
    return result


def _least_bending(surface: NDArray, holes: NDArray) -> NDArray:
    """Return what to add at ``holes`` to lower the surface's bending energy."""
    places, change = np.flatnonzero(holes), np.zeros(surface.shape)

    def gradient(surface: NDArray) -> NDArray:
        curvature = ndimage.laplace(surface)
        return (ndimage.laplace(curvature) - _TENSION * curvature).take(places)

    def product(at_holes: NDArray) -> NDArray:
        change.put(places, at_holes)
        return gradient(change)

    hessian = LinearOperator((len(places),) * 2, product, dtype=np.float64)
    return cg(hessian, -gradient(surface), rtol=1e-3, maxiter=_ITERATIONS)[0]


def _box_means(values: NDArray) -> NDArray:
    size = _FACTOR ** (values.ndim - 1)
    terms = np.stack([np.nan_to_num(values / size), ~np.isnan(values) / size])
    for axis, side in enumerate(values.shape[:-1], start=1):
        terms = np.add.reduceat(terms, np.arange(0, side, _FACTOR), axis)
    sums, shares = terms
    return sums / np.where(shares > 0, shares, np.nan)
