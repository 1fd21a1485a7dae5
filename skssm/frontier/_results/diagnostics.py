"""What the residuals show of noise that the model does not allow for."""

from html import escape

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtr

from skssm.frontier._fit.start import lag_correlation
from skssm.frontier._model.sample import Sample

# A note needs a pattern that chance gives this seldom, and that is large enough to
# matter: this correlation, or this change in the errors' size per standard deviation.
_CHANCE = 1e-4
_MIN_CORRELATION = 0.15
_MIN_UNEVENNESS = 0.2


class ResidualWarning(UserWarning):
    """The residuals show correlated or uneven noise, which the model leaves out."""


class NotedTable(pd.DataFrame):
    """A table that prints ``attrs["notes"]`` beneath it."""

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
    residuals: NDArray, sample: Sample, names: NDArray, checks_order: bool
) -> list[str]:
    """Describe noise that varies with a term or, if `checks_order`, is correlated."""
    ages = [] if sample.ages is None else [sample.ages]
    modelled = np.vstack([sample.terms[:1], *sample.determinants.values(), *ages])
    # The determinants move the errors' mean and size by design.
    projector = np.linalg.pinv(modelled @ modelled.T, hermitian=True) @ modelled

    def unexplained(values: NDArray) -> NDArray:
        return values - projector @ values @ modelled

    notes, entities = [], sample.entities
    residuals = unexplained(residuals / np.abs(residuals).max())
    if checks_order and (note := _correlation_note(residuals, sample)):
        notes.append(note)
    used: NDArray = np.ones(sample.n_rows)
    if not entities.are_single:  # a firm's own level is no noise
        sizes = entities.sizes.repeat(entities.sizes)
        residuals = entities.demean(residuals) * np.sqrt(sizes / (sizes - 1).clip(1))
        used = 1.0 * (sizes > 1)
    # Glejser's test, with a variance that is clustered by entity.
    size = np.abs(residuals) / (np.abs(residuals) @ used) * used.sum()
    excess = unexplained(size - used)
    slopes = sample.terms[1:] @ excess / used.sum()
    if slopes.size and abs(slopes[j := np.abs(slopes).argmax()]) > _MIN_UNEVENNESS:
        parts = entities.sum(unexplained(sample.terms[1 + j]) * excess)
        t = abs(parts.sum()) / np.sqrt(len(parts) * parts.var(ddof=1))
        if 2 * len(slopes) * stdtr(len(parts) - 1, -t) < _CHANCE:
            notes.append(
                f"The noise is uneven: the size of the residuals changes by "
                f"{slopes[j]:+.0%} per standard deviation of {names[j]!r}. That biases "
                "slopes and efficiencies, whatever the standard errors. List that "
                "column in noise_determinants, and keep it in the frontier with terms."
            )
    return notes


def _correlation_note(residuals: NDArray, sample: Sample) -> str | None:
    correlation = lag_correlation(residuals, sample, within=True)
    n_pairs = (sample.entities.sizes - 2).clip(0).sum()
    is_chance = 2 * stdtr(np.inf, -abs(correlation) * np.sqrt(n_pairs)) > _CHANCE
    if is_chance or abs(correlation) < _MIN_CORRELATION:
        return None
    needs = []
    if sample.gaps is None:
        needs.append("a time_column of numbers or dates")
    if not sample.shares_inefficiency:
        needs.append("panel='persistent' without determinants of inefficiency")
    return (
        f"The noise is correlated over time: a firm's successive residuals have a "
        f"correlation of {correlation:.2f}. The standard errors allow for that, but "
        "efficiency_interval and inefficiency_test do not, and so claim too much. "
        f"They do with {' and '.join(needs)}."
    )
