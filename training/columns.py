"""The simulated rows as each network learns them: joined, weighted and shaken."""

import numpy as np

from skssm.patches._noise_estimation.features import N_BAND_FIGURES
from training.noises import IMPORTANCE, MARGINS

# Noise on the standardized features. Real images differ from simulated ones in every
# detail, so no decision may rest on a narrow margin.
LEVEL_JITTER, SPECTRUM_JITTER = 0.35, 0.2
# It doubles at this many pixels, whose rough figures are easily learned by heart.
JITTERY_PIXELS = 100
# Multiples of the error that costs nothing. Nobody minds a change of one step in a
# clean picture, as it takes only its own grain. Faint noise comes in more than 8 bits.
TOLERANCES = {"noiseless": 10, "faint": 1e-6}
# A Rician sigma also sets the bias that is removed, so it must be more exact.
RICIAN_EXACTNESS = 2.5


def joined(parts, name):
    return np.concatenate([part[name] for part in parts if len(part.get(name, []))])


def level_rows(parts):
    """Return the features of the level network, and the columns of its loss."""
    labels = joined(parts, "label")
    rows = {"label": labels, "jitter": np.full(len(labels), LEVEL_JITTER, np.float32)}
    return joined(parts, "channel"), rows


def spectrum_rows(parts):
    """Return the features of the spectrum network, and the columns of its loss."""
    names = ["anchors", "sums", "shares", "invisible", "depth", "pixels"]
    rows = {name: joined(parts, name) for name in names}
    features, kinds = joined(parts, "source"), joined(parts, "kind")
    is_photograph = joined(parts, "is_alone") & (kinds != "graphic")
    kept = ~(is_photograph & _has_own_grain(features, rows))

    def by_kind(table, default):
        return np.float32([table.get(kind, default) for kind in kinds])

    rows["invisible"] *= by_kind(TOLERANCES, 1)
    rows["importance"] = by_kind(IMPORTANCE, 1)
    rows["margin"] = np.where(joined(parts, "is_first"), *by_kind(MARGINS, (0, 0)).T)
    rows["is_plain"] = (rows["margin"] == 0) & (kinds != "noiseless")
    is_rician = np.char.endswith(kinds, "magnitude")
    rows["exactness"] = np.where(is_rician, np.float32(RICIAN_EXACTNESS), 1)
    roughness = np.sqrt(JITTERY_PIXELS / rows["pixels"]).clip(max=2)
    rows["jitter"] = SPECTRUM_JITTER * (1 + roughness)
    return features[kept], {name: column[kept] for name, column in rows.items()}


def _has_own_grain(features, rows):
    """Say where the picture's calmer half has a visible grain that is all but white.

    That is mostly the noise of a photograph, raised with its contrast. Learning to keep
    it teaches the network to doubt real noise, at a cost of up to 9 dB.
    """
    yy, yn, nn, sizes = np.moveaxis(rows["sums"][:, :, :3].sum(axis=2), 1, 0)
    power = (yy - 2 * yn + nn) / (sizes + 1e-9)
    coarse, fine = power[:, 2], power[:, 5:7].mean(axis=1)
    # A band's fourth figure says how uneven its power is. A weave has peaks.
    by_band = features[:, : power.shape[1] * N_BAND_FIGURES].reshape(*power.shape, -1)
    is_flat = (coarse < 5 * fine) & (by_band[:, 3:, 3].mean(axis=1) < 0.15)
    # In one block or less, any texture can be flat by chance.
    return is_flat & (fine > 16 * rows["invisible"]) & (rows["pixels"] > 250)
