"""What the residuals show of noise that the model does not allow for."""

from html import escape

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, stdtr

from skssm.frontier._fit.start import lag_correlation
from skssm.frontier._model.sample import Sample

# A note needs a pattern that chance gives this seldom, and that is large enough to
# matter: this correlation, or this change in the errors' size per standard deviation.
_CHANCE = 1e-3
_MIN_CORRELATION = 0.2
_MIN_UNEVENNESS = 0.2


class ResidualWarning(UserWarning):
    """The residuals show correlated or uneven noise, which the model leaves out."""


class NotedTable(pd.DataFrame):
    """A table that prints ``attrs["notes"]`` beneath it."""

    @property
    def _constructor(self) -> type:  # so that rounding or slicing keeps the notes
        return NotedTable

    def __repr__(self) -> str:
        return "\n\n".join([super().__repr__(), *self.attrs.get("notes", ())])

    def _repr_html_(self) -> str | None:
        table, notes = super()._repr_html_(), self.attrs.get("notes", ())
        return table and table + "".join(f"<p>{escape(note)}</p>" for note in notes)


def with_notes(table: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    if notes:
        table = NotedTable(table)
        table.attrs["notes"] = list(notes)
    return table


@np.errstate(all="ignore")
def residual_notes(
    residuals: NDArray, sample: Sample, names: NDArray, lacks: list[str]
) -> list[str]:
    """Describe noise that varies with a term, or that is correlated over time.

    The second needs no note unless the model `lacks` settings that allow for it.
    """
    ages = [] if sample.ages is None else [sample.ages]
    modelled = np.vstack([sample.terms[:1], *sample.determinants.values(), *ages])
    # The determinants move the errors' mean and size by design.
    projector = np.linalg.pinv(modelled @ modelled.T, hermitian=True) @ modelled

    def unexplained(values: NDArray) -> NDArray:
        return values - projector @ values @ modelled

    entities, residuals = sample.entities, unexplained(residuals / residuals.std())
    notes = []
    if lacks and not entities.are_single:
        notes = _correlation_notes(residuals, sample, lacks)
    used: NDArray = np.ones(sample.n_rows)
    if not entities.are_single:  # a firm's own level is no noise
        sizes = entities.sizes.repeat(entities.sizes)
        residuals = entities.demean(residuals) * np.sqrt(sizes / (sizes - 1).clip(1))
        used = 1.0 * (sizes > 1)
    # Glejser's test, with the larger of the plain and the clustered variance.
    excess = unexplained(
        np.abs(residuals) / np.abs(residuals).sum() * used.sum() - used
    )
    slopes = sample.terms[1:] @ excess / used.sum()
    if slopes.size and abs(slopes[j := np.abs(slopes).argmax()]) > _MIN_UNEVENNESS:
        term = unexplained(sample.terms[1 + j]) * used
        left = excess - slopes[j] * term
        parts = entities.sum(term * left)
        t = abs(term @ excess) / np.sqrt(max(parts @ parts, term @ term * left.var()))
        if 2 * len(slopes) * stdtr(len(parts) - 1, -t) < _CHANCE:
            notes.append(
                f"The noise is uneven: the size of the residuals changes by "
                f"{slopes[j]:+.0%} per standard deviation of {names[j]!r}. That biases "
                "slopes and efficiencies, whatever the standard errors. List that "
                "column in noise_determinants (or in determinants, if it acts on "
                "inefficiency), and keep it in the frontier with terms."
            )
    return notes


def _correlation_notes(residuals: NDArray, sample: Sample, lacks: list) -> list[str]:
    sizes = sample.entities.sizes[sample.entities.sizes > 1]
    correlation = lag_correlation(residuals, sample, within=True)
    z = abs(correlation) * (sizes - 1).sum() / np.sqrt((sizes - 2).sum())
    # Taking out a firm's mean takes out about 2.5 / T of a positive correlation too.
    correlation /= 1 - 2.5 / max(sizes.mean(), 3) * (correlation > 0)
    if not (2 * ndtr(-z) < _CHANCE and abs(correlation) > _MIN_CORRELATION):
        return []
    return [
        "The noise is correlated over time: a firm's successive residuals have a "
        f"correlation of about {min(correlation, 1):.1f}. The standard errors allow "
        "for that, but efficiency_interval and inefficiency_test do not, and so claim "
        f"too much. They do with {' and '.join(lacks)}."
    ]
