"""Cutting an image or a volume into overlapping blocks, and blending them again."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

Span = tuple[slice, ...]

# Pixels in a block, by the number of axes. That is enough patches to learn a mixture
# from, and few enough kinds of patch for a small mixture.
_BLOCK_PIXELS = {2: 256**2, 3: 64**3}
# Pixels by which a block reaches into each neighbour. With fewer, the poorer estimates
# at a block's edge show as a seam.
_MARGIN = {2: 10, 3: 4}


def block_spans(shape: Sequence[int]) -> list[list[slice]]:
    """Return each axis's cuts. A short axis leaves the others longer blocks."""
    margin, pixels = _MARGIN[len(shape)], float(_BLOCK_PIXELS[len(shape)])
    spans: list[list[slice]] = [[] for _ in shape]
    for done, axis in enumerate(np.argsort(shape, kind="stable")):
        length, side = shape[axis], pixels ** (1 / (len(shape) - done))
        count = max(round(length / side), 1)
        edges = [length * index // count for index in range(count + 1)]
        spans[axis] = [
            slice(max(start - margin, 0), min(stop + margin, length))
            for start, stop in pairwise(edges)
        ]
        pixels /= min(length, side)
    return spans


def stitch(
    blocks: Iterable[NDArray], spans: list[list[slice]]
) -> Iterator[tuple[Span, NDArray]]:
    """Cross-fade blocks that come in reading order; yield each finished box.

    Each block, (images, *spatial, channels), is overwritten. Along each axis in turn it
    fades in from its predecessor, and holds back what it shares with its successor.
    """
    width = 2 * _MARGIN[len(spans)]
    fade = np.cos(np.linspace(0, np.pi / 2, width)) ** 2
    fade = fade.reshape(-1, *[1] * (len(spans) + 1))
    held: dict[tuple[int, ...], NDArray] = {}
    for span, block in zip(product(*spans), blocks, strict=True):
        starts = [cut.start for cut in span]
        for axis, cut in enumerate(span):
            line = (axis, *starts[:axis], *starts[axis + 1 :])
            block = block.swapaxes(0, axis + 1)
            if line in held:
                block[:width] += fade * (held.pop(line) - block[:width])
            if cut != spans[axis][-1]:
                block, held[line] = block[:-width], block[-width:].copy()
            block = block.swapaxes(0, axis + 1)
        yield tuple(map(slice, starts, np.add(starts, block.shape[1:-1]))), block
