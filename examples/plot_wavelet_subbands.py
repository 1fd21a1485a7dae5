"""
Denoising wavelet subbands
==========================

Wavelet coefficients of a photograph are mostly tiny and sometimes huge, and the huge
ones cluster along edges. A Gaussian scale mixture describes just that. Here every
subband gets its own :class:`~skssm.GSMPatchCovariance`, fitted to the 3 x 3
neighbourhoods of its noisy coefficients.

The transform is undecimated, so even white noise is correlated within a subband. We
send an image of noise through the same transform to learn how.
"""

import matplotlib.pyplot as plt
import numpy as np
import pywt

from skssm import GSMPatchCovariance
from skssm.datasets import load_camera
from skssm.patches import extract_patches, patch_covariance

clean = load_camera()[40:296, 130:386]
noise, noise_sample = np.random.default_rng(0).normal(0, 25, (2, *clean.shape))
noisy = clean + noise


def decompose(image):
    return pywt.swt2(image, "db2", level=3, trim_approx=True)


# %%
# Each coefficient is replaced by the centre of its estimated neighbourhood.


def denoise_subband(subband, noise_subband):
    neighbourhoods = extract_patches(np.pad(subband, 1, mode="wrap"), 3)
    model = GSMPatchCovariance(
        n_components=3,
        noise_covariance=patch_covariance(noise_subband, 3),
        assume_centered=True,
        tol=1e-3,
        random_state=0,
    ).fit(neighbourhoods[::5])
    return model.transform(neighbourhoods)[:, 4].reshape(subband.shape)


coarse, *levels = decompose(noisy)
_, *noise_levels = decompose(noise_sample)
estimates = [
    tuple(map(denoise_subband, level, noise_level))
    for level, noise_level in zip(levels, noise_levels, strict=True)
]
denoised = pywt.iswt2([coarse, *estimates], "db2")

# %%
# The usual alternative shrinks each coefficient on its own, whatever its neighbours.

shrunk = [
    tuple(
        pywt.threshold(subband, 3 * noise_subband.std(), mode="hard")
        for subband, noise_subband in zip(level, noise_level, strict=True)
    )
    for level, noise_level in zip(levels, noise_levels, strict=True)
]
thresholded = pywt.iswt2([coarse, *shrunk], "db2")

figure, axes = plt.subplots(1, 3, figsize=(10, 3.7), layout="constrained")
results = {"Noisy": noisy, "Thresholded": thresholded, "Scale mixture": denoised}
for ax, (name, image) in zip(axes, results.items(), strict=True):
    psnr = 10 * np.log10(255**2 / np.mean((image - clean) ** 2))
    print(f"{name:14}{psnr:6.2f} dB")
    ax.imshow(image, cmap="gray", vmin=0, vmax=255)
    ax.set_title(f"{name}: {psnr:.1f} dB")
    ax.set_axis_off()
plt.show()
