"""
Undo the blur of a shaken camera
================================

If you know the blur, :func:`skssm.deconvolve_image` undoes it and removes the noise in
one call. The blur is given as its point spread function: the image of a single point,
such as a star or a small bead. There is no strength to choose, since it follows from
the noise, which is found from the image.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage

from skssm import deconvolve_image
from skssm.datasets import load_camera

t = np.linspace(-1, 1, 500)
psf = np.histogram2d(6 * t, 4 * t**3 + 2 * t**2, 15, [(-7.5, 7.5)] * 2)[0]
psf /= psf.sum()

# The scene goes on beyond the frame, so some of the light comes from outside it.
scene, frame = load_camera().astype(float), np.s_[60:284, 150:374]
sharp = scene[frame]
image = np.random.default_rng(0).normal(ndimage.convolve(scene, psf)[frame], 2)

results = {"as recorded": image, "deconvolved": deconvolve_image(image, psf)}
_, axes = plt.subplots(1, 3, figsize=(10, 3.7), layout="constrained")
axes[0].imshow(psf, cmap="gray")
axes[0].set_title("point spread function, 15 x 15 pixels")
for ax, (name, result) in zip(axes[1:], results.items(), strict=True):
    psnr = 10 * np.log10(255**2 / np.mean((result - sharp) ** 2))
    ax.imshow(result, cmap="gray", vmin=0, vmax=255)
    ax.set_title(f"{name}: {psnr:.1f} dB")
for ax in axes:
    ax.set_axis_off()
plt.show()
