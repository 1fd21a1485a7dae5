"""Gaussian scale mixtures of image patches, and a denoiser built on them."""

from skssm.patches._plot import EigenpatchDisplay

from ._blind import estimate_sigma
from ._denoise import denoise_image
from ._estimator import GSMPatchCovariance
from ._extraction import extract_patches, patch_covariance

__all__ = [
    "EigenpatchDisplay",
    "GSMPatchCovariance",
    "denoise_image",
    "estimate_sigma",
    "extract_patches",
    "patch_covariance",
]
