"""Rows to train on: what the estimator measures in an example, and the truth."""

from collections import defaultdict

import numpy as np

from skssm._utils.buffers import reusing_buffers
from skssm.patches._noise_estimation.estimate import choose_level, grouped
from skssm.patches._noise_estimation.features import (
    level_features,
    shared_fits,
    sources,
)
from skssm.patches._noise_estimation.levels import LEVEL_MODELS
from skssm.patches._noise_estimation.survey import survey
from training.draws import chance, pick

LABELS = [*LEVEL_MODELS, "none"]
# Where each group of blocks starts, from the quietest to the busiest.
GROUPS = np.array([0, 0.1, 0.25, 0.45, 0.65, 0.8, 0.92])
# An error of this variance costs nothing, in a picture from 0 to 1.
INVISIBLE = (0.5 / 255) ** 2


@reusing_buffers()
def simulated_rows(rng, count, draw, gallery, level_networks=None):
    """Return the columns for both networks, from ``count`` calls of ``draw``.

    The spectrum network must undo the mistakes of the ``level_networks``, so it learns
    under their choices. While there are none, it learns under the true model.
    """
    columns = defaultdict(list)
    for _ in range(count):
        drawn = draw(rng, gallery)
        channels = survey(drawn.seen)
        features = np.array(list(map(level_features, channels)))
        columns["channel"] += list(features[:2])
        columns["label"] += len(features[:2]) * [LABELS.index(drawn.level)]
        name = true = "constant" if drawn.level == "none" else drawn.level
        if chance(rng, 0.12):  # The user gave sigma, or a kind, perhaps wrongly.
            name = pick(rng, [*["constant"] * 4, *[true] * 3, "photons", "magnitude"])
        elif channels and level_networks is not None:
            channels, name = choose_level(channels, "auto", features, level_networks)
        for group in grouped(channels) if channels else []:
            for row in _source_rows(drawn, group, name):
                for key, value in row.items():
                    columns[key].append(value)
    return {key: np.array(values) for key, values in columns.items()}


def _source_rows(drawn, channels, name):
    """Yield each source's features, and the sums from which its risk follows."""
    fits = shared_fits(channels, name, wide=True)
    grid = fits[0].blocks.grid
    units = np.array([channel.narrow.channel.unit for channel in channels])
    sigma = np.sqrt([fit.variances for fit in fits]) * units[:, None]
    picture, noise = (
        np.array(
            [grid.basis.transform(grid.read(part[..., c.index]))[1] for c in channels]
        )
        / np.float32(sigma[..., None])
        for part in (drawn.picture, drawn.noise)
    )
    # The error counts in the image's units, where blocks of a high level weigh more.
    weights = np.mean(sigma**2, axis=0)
    unit, weights = weights.mean(), weights / weights.sum()
    for rank, source in enumerate(sources(channels, name)):
        spectrum = source.spectrum
        n, y = (np.tensordot(source.mix, part, 1) for part in (noise, picture + noise))
        means = np.array([y * y, y * n, n * n]) @ spectrum.bands
        terms = np.vstack([means, np.ones_like(means[:1])]) * weights[:, None]
        groups = np.searchsorted(GROUPS * len(y), np.arange(len(y)), "right") - 1
        members = groups == np.arange(len(GROUPS))[:, None]
        yield {
            "source": source.features,
            "anchors": source.anchors,
            "sums": np.float32(members @ terms[:, spectrum.order]),
            "shares": np.float32(spectrum.shares),
            "invisible": np.float32(INVISIBLE / unit),
            "depth": np.float32(drawn.depth),
            "kind": drawn.kind,
            "pixels": np.float32(drawn.intact[..., 0].sum() + 1),
            "is_first": rank == 0,
            "is_alone": drawn.seen.shape[:-3] == (1,),
        }
