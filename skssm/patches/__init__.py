"""Gaussian scale mixtures of image patches, and a denoiser built on them."""

from skssm.patches._deconvolve import deconvolve_image
from skssm.patches._denoise import denoise_image
from skssm.patches._estimator import GSMPatchCovariance
from skssm.patches._extraction import extract_patches, patch_covariance
from skssm.patches._noise.record import Noise
from skssm.patches._noise_estimation.resolve import estimate_noise, estimate_sigma
from skssm.patches._plot import EigenpatchDisplay
from skssm.patches._transformer import ImageDenoiser

__all__ = [
    "EigenpatchDisplay",
    "GSMPatchCovariance",
    "ImageDenoiser",
    "Noise",
    "deconvolve_image",
    "denoise_image",
    "estimate_noise",
    "estimate_sigma",
    "extract_patches",
    "patch_covariance",
]
