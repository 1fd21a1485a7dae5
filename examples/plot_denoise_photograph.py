"""
Denoise a photograph, and see what the model learns
===================================================

:func:`skssm.denoise_image` needs nothing but the noisy image. It is built on
:class:`skssm.GSMPatchCovariance`, whose components we then look at.
"""

import matplotlib.pyplot as plt
import numpy as np

from skssm import GSMPatchCovariance, denoise_image
from skssm.datasets import load_camera
from skssm.patches import EigenpatchDisplay, estimate_sigma, extract_patches

clean = load_camera()[60:316, 130:386]
noisy = clean + np.random.default_rng(0).normal(0, 25, clean.shape)
sigma = estimate_sigma(noisy)
print(f"The noise has a standard deviation of 25; the estimate is {sigma:.1f}.")

images = {
    "noisy": noisy,
    "fast": denoise_image(noisy, quality="fast"),
    "best": denoise_image(noisy),
}
_, axes = plt.subplots(1, 3, figsize=(10, 3.7), layout="constrained")
for ax, (name, image) in zip(axes, images.items(), strict=True):
    psnr = 10 * np.log10(255**2 / np.mean((image - clean) ** 2))
    ax.imshow(image, cmap="gray", vmin=0, vmax=255)
    ax.set_title(f"{name}: {psnr:.1f} dB")
    ax.set_axis_off()

# %%
# The components
# --------------
# Given the noise's variance, EM finds the covariances of the *clean* patches. Each
# component takes edges of one orientation, and its scales cover their contrasts. The
# percentages are shares of a component's variance.

patches = extract_patches(noisy, 8, stride=2, remove_mean=True)
model = GSMPatchCovariance(5, noise_covariance=sigma**2, tol=1e-3, random_state=0)
EigenpatchDisplay.from_estimator(model.fit(patches))
plt.show()
