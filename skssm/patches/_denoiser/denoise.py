"""Denoising images or volumes whose noise is known, block by block."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, product
from math import prod

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skssm._utils.buffers import reusing_buffers
from skssm._utils.callbacks import text_progress
from skssm._utils.memory import check_memory, chunks
from skssm._utils.parallel import Workers, one_blas_thread
from skssm._utils.validation import (
    Seed,
    check_choice,
    check_flag,
    check_integer,
    spawn_generators,
)
from skssm.patches._denoiser.blocks import block_spans, stitch
from skssm.patches._denoiser.holes import refine
from skssm.patches._denoiser.impulses import find_impulses
from skssm.patches._denoiser.interpolation import (
    coarse_surface,
    enlarge,
    interpolate,
    interpolate_whole,
)
from skssm.patches._denoiser.mixture_pass import Learned
from skssm.patches._denoiser.recipes import QUALITIES, choose_recipe
from skssm.patches._denoiser.sources import denoise_values
from skssm.patches._input.images import as_dtype, as_float, check_representable
from skssm.patches._noise.model import NoiseModel

# Images with more pixels than this learn better mixtures from their own patches than
# from a stack's. So do smaller ones, unless the stack has sqrt(pixels) images or more.
_MAX_SHARING_PIXELS = 64**2
# Pixels that shared mixtures are learned from, and that one task applies them to.
_LEARNED_PIXELS, _TASK_PIXELS = 2**18, 2**16


@dataclass(frozen=True)
class Treatment:
    """What is done to each block, in the terms of `skssm.denoise_image`."""

    quality: str = "best"
    fill: bool = False
    remove_impulses: bool = False
    random_state: Seed = 0
    lighter: bool = True  # False in stored models that predate the lighter recipes
    learned: Learned | None = None  # by `learn_shared`; else each block learns its own

    def __post_init__(self) -> None:
        check_choice(self.quality, "quality", QUALITIES)
        check_flag(self.fill, "fill")
        check_flag(self.remove_impulses, "remove_impulses")

    def seeds(self, count: int) -> list[int]:
        """Return one seed for each block."""
        (rng,) = spawn_generators(self.random_state, 1)
        return rng.integers(2**63, size=count).tolist()


@reusing_buffers()
def denoise_stack(
    images: NDArray,
    noise: NoiseModel,
    plan: Treatment,
    dtype: DTypeLike | None,
    n_jobs: int | None,
    verbose: int,
) -> NDArray:
    """Denoise each of ``images`` (images, *spatial, channels) as if it came alone."""
    check_integer(verbose, "verbose", 0)
    dtype = images.dtype if dtype is None else np.dtype(dtype)
    check_memory(images.size * dtype.itemsize, "The result", "Denoise it in parts.")
    if not plan.fill:
        check_representable(images, dtype)
    result = images.copy("K") if dtype == images.dtype else as_dtype(images, dtype)
    if np.ma.isMaskedArray(result):
        np.ma.soften_mask(result)
    cuts = block_spans(images.shape[1:-1])
    size = max(_TASK_PIXELS // prod(images.shape[1:-1]), 1) if plan.learned else 1
    batches, n_blocks = chunks(0, len(images), size), prod(map(len, cuts))
    tasks = chain.from_iterable(_tasks(images[batch], noise, plan) for batch in batches)
    with (
        Workers(n_jobs) as workers,
        text_progress("denoise_image", len(batches) * n_blocks, verbose) as step,
    ):
        blocks = workers.map(_denoise_block, tasks)
        for batch in batches:
            for span, estimates in stitch(islice(blocks, n_blocks), cuts):
                # Copy only what changed, as float64 cannot hold every 64-bit integer.
                changed = estimates != as_float(images[batch, *span])
                changed &= ~np.isnan(estimates)
                result[batch, *span][changed] = as_dtype(estimates[changed], dtype)
                step()
    return result


def learn_shared(images: NDArray, noise: NoiseModel, plan: Treatment) -> Learned | None:
    """Return mixtures for all images like these, or None if each is best left alone."""
    shape = images.shape[1:-1]
    if prod(shape) > _MAX_SHARING_PIXELS or len(images) ** 2 < prod(shape):
        return None
    order = np.random.default_rng(*plan.seeds(1)).permutation(len(images))
    sample = images[order[: _LEARNED_PIXELS // prod(shape)]]
    plan = replace(plan, learned={})
    _denoise_block(*next(_tasks(sample, noise, plan)))
    return plan.learned


def _tasks(images: NDArray, noise: NoiseModel, plan: Treatment) -> Iterator[tuple]:
    """Yield each block's arguments. A fill starts from a rough surface of the whole."""
    surfaces = list(map(coarse_surface, images)) if plan.fill else []
    if any(np.isnan(surface).any() for surface in surfaces):
        raise ValueError(
            "fill=True needs a known pixel in each channel of each image, but one has "
            "only NaN, infinite or masked pixels. Leave it out."
        )
    spans = list(product(*block_spans(images.shape[1:-1])))
    for span, seed in zip(spans, plan.seeds(len(spans)), strict=True):
        rough = [enlarge(surface, span) for surface in surfaces]
        yield as_float(images[:, *span]), rough, noise.crop(span), plan, seed


@one_blas_thread()  # the products are too small for threads
def _denoise_block(
    values: NDArray, rough: list[NDArray], noise: NoiseModel, plan: Treatment, seed: int
) -> NDArray:
    """Replace impulses and fill holes, as far as the plan asks for it; then denoise."""
    values = values.copy()
    for index, image in enumerate(values):
        if plan.remove_impulses:
            impulses = find_impulses(image, noise)
            image[impulses] = np.nan
            image[impulses] = interpolate_whole(image)[impulses]
        if plan.fill and (holes := np.isnan(image)).any():
            smooth = interpolate(image, rough[index])
            image[holes] = refine(smooth, holes, plan.quality, seed)[holes]
    if not noise.covariance.sigma.any():
        return values
    shared = plan.learned is not None
    recipe = choose_recipe(plan.quality, noise.covariance, seed, shared, plan.lighter)
    return denoise_values(
        values, noise, recipe, {} if plan.learned is None else plan.learned
    )
