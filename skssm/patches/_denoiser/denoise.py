"""Denoising an image or a volume whose noise is known, block by block."""

from itertools import product

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skssm._utils.callbacks import text_progress
from skssm._utils.memory import check_memory
from skssm._utils.parallel import Workers
from skssm._utils.validation import Seed, check_choice, check_integer, spawn_generators
from skssm.patches._denoiser.blocks import block_spans, stitch
from skssm.patches._denoiser.recipes import RECIPES
from skssm.patches._denoiser.sources import denoise_block
from skssm.patches._input.images import as_dtype, as_float
from skssm.patches._noise.model import NoiseModel


def denoise(
    pixels: NDArray,
    noise: NoiseModel,
    *,
    quality: str = "best",
    dtype: DTypeLike | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: int = 0,
) -> NDArray:
    """Return ``pixels`` (*spatial, channels) without ``noise``.

    The settings are those of `skssm.denoise_image`.
    """
    check_choice(quality, "quality", RECIPES)
    check_integer(verbose, "verbose", 0)
    workers = Workers(n_jobs, prefer="threads")
    dtype = pixels.dtype if dtype is None else np.dtype(dtype)
    check_memory(pixels.size * dtype.itemsize, "The result", "Denoise it in parts.")
    result = (
        pixels.copy(order="K") if dtype == pixels.dtype else as_dtype(pixels, dtype)
    )
    if not noise.covariance.sigma.any():
        return result
    cuts = block_spans(pixels.shape[:-1])
    spans = list(product(*cuts))
    tasks = (
        (as_float(pixels[span]), noise.crop(span), quality, rng)
        for span, rng in zip(
            spans, spawn_generators(random_state, len(spans)), strict=True
        )
    )
    with workers, text_progress("denoise_image", len(spans), verbose) as step:
        for span, corrections in stitch(workers.map(denoise_block, tasks), cuts):
            changed = corrections != 0
            denoised = as_float(pixels[span])[changed] + corrections[changed]
            result[span][changed] = as_dtype(denoised, dtype)
            step()
    return result
