"""The error that a denoiser makes when it is told some spectrum of noise.

A simple filter stands in for the denoiser. The functions take NumPy or JAX arrays.
"""

# These make the filter's error follow the denoiser's, as measured on simulations: too
# low a level costs it much more than too high a one. They are the share of the noise
# that it leaves in a blank image, the factor by which what it drops may exceed the
# noise, and the power with which it spares what is stronger.
RESIDUE, SLACK, STEEPNESS = 0.015, 1.13, 1.5


def true_power(rows):
    """Return the noise's power in each band."""
    return rows["sums"][:, 2].sum(axis=1)


def variance(power, rows):
    return (power * rows["shares"]).sum(axis=1)


def filter_risk(logs, rows):
    """Return the log of the filter's error over the input's.

    From each band of each group of blocks it takes a share that grows with noise /
    power, for noise whose log power is ``logs``.
    """
    xp = logs.__array_namespace__()
    yy, yn, nn, sizes = xp.moveaxis(rows["sums"], 1, 0)
    ratios = logs[:, None] + xp.log(SLACK * (sizes + 1e-15) / (yy + 1e-15))
    cut = xp.exp(STEEPNESS * ratios.clip(max=0))
    before = variance(true_power(rows), rows)
    after = variance((nn - 2 * cut * yn + cut**2 * yy).sum(axis=1), rows).clip(0)
    floor = rows["invisible"] + RESIDUE * before
    return xp.log((after + floor) / (before + floor))
