"""
Denoise a photon-limited microscope image
=========================================

In dim light the noise comes from counting photons, so bright pixels are noisier than
dark ones. :func:`skssm.denoise_image` finds that out from the image. Here a simulated
specimen sends at most 20 photons to a pixel, and the camera adds a gain, an offset and
some read noise.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage

from skssm import denoise_image
from skssm.patches import Noise, estimate_noise

rng = np.random.default_rng(0)


def smooth_field(width):
    field = ndimage.gaussian_filter(rng.normal(size=(256, 256)), width)
    return field / field.std()


bodies = 1 / (1 + np.exp(-6 * (smooth_field(14) - 0.3)))
filaments = np.exp(-((smooth_field(7) / 0.2) ** 2))
photons = 0.5 + bodies * (6 + 13.5 * filaments)
gain, offset, read_noise = 3.0, 100.0, 2.0
clean = offset + gain * photons
image = rng.normal(offset + gain * rng.poisson(photons), read_noise).round()
image = image.astype(np.uint16)

noise = estimate_noise(image)
print(noise)

# %%
# The gain is right. The offset is a little low, because it also stands for the read
# noise: either one only shifts the line that the variance follows.
#
# The result is finer than the camera's steps, so counts of few photons come back as
# floats. For comparison, we also denoise as if the noise had one level everywhere.

average = Noise("gaussian", sigma=np.std(image - clean))
results = {
    "as recorded": image,
    "one noise level": denoise_image(image, noise=average, dtype="float32"),
    "photon noise, estimated": denoise_image(image),
}
_, axes = plt.subplots(1, 3, figsize=(10, 3.7), layout="constrained")
for ax, (name, result) in zip(axes, results.items(), strict=True):
    psnr = 10 * np.log10(np.ptp(clean) ** 2 / np.mean((result - clean) ** 2))
    ax.imshow(result, cmap="magma", vmin=offset, vmax=clean.max())
    ax.set_title(f"{name}: {psnr:.1f} dB")
    ax.set_axis_off()

# %%
# Checking the noise model
# ------------------------
# What the denoiser removed should have the variance that the model predicts at each
# brightness. This check needs no clean image. The dots lie a little below the line
# where there is fine detail, because some noise stays in the result there.

denoised = results["photon noise, estimated"]
groups = np.array_split(np.argsort(denoised, axis=None), 24)
brightness = np.array([denoised.flat[group].mean() for group in groups])
removed = [(image - denoised).flat[group].var() for group in groups]

_, ax = plt.subplots(figsize=(5.5, 3.7), layout="constrained")
ax.plot(brightness, removed, "o", label="removed from the image")
predicted = noise.gain * (brightness - noise.offset) + noise.sigma**2
ax.plot(brightness, predicted, label="estimated noise")
ax.set(xlabel="brightness", ylabel="variance")
ax.legend()
plt.show()
