"""Whether the data can support the model, and its efficiencies."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skssm._utils.codes import refuse_codes
from skssm.frontier._input.design import Design, term_names
from skssm.frontier._input.settings import Specification, needs_repeated_rows
from skssm.frontier._model.least_squares import gram_schmidt, is_redundant
from skssm.frontier._model.sample import Encoded, Sample, weighted

# A term is redundant if earlier ones leave less than this share of its standard
# deviation. The cube of the calendar year keeps 1e-7 over five years.
_ROUNDING = 1e-9
# y is on another scale if most residuals lie this many standard deviations beyond all
# those of the fit. A few rows need more, as they may be outliers.
_BEYOND, _BEYOND_IF_ALONE = 3.0, 12.0


def check_codes(rows: Encoded, target: NDArray, design: Design) -> None:
    """Refuse a code for missing values, such as -999, in any column of the model."""
    refuse_codes(target[:, None], ["y"])
    for role, values in ({"frontier": rows.terms} | rows.determinants).items():
        refuse_codes(values, term_names(design, role))


def check_structure(sample: Sample, specification: Specification, errors: str) -> None:
    """Refuse a sample that has too few firms, periods or rows in a firm."""
    setting = needs_repeated_rows(specification["distribution"], sample.panel)
    if setting and sample.firms.are_single:
        raise ValueError(
            f"{setting} needs an entity with several rows, but each label in "
            "entity_column appears once."
        )
    if sample.ages is not None and not sample.ages.any():
        raise ValueError("time_decay needs two or more periods in time_column.")
    if sample.is_serial and sample.firms.are_single:
        raise ValueError("serial_correlation needs an entity with several rows.")
    robust = errors == "robust" or sample.weights is not None
    if robust and len(sample.entities.sizes) == 1 < sample.n_rows:
        raise ValueError(
            "standard_errors='robust' needs two or more entities in entity_column, and "
            "so does weight_column."
        )


def check_enough_rows(n_parameters: int, n_rows: int, advice: str) -> None:
    if n_parameters > n_rows:
        raise ValueError(
            f"The model has at least {n_parameters} parameters, more than the rows of "
            f"X (n_samples={n_rows}). Use fewer columns, and name any identifier in "
            f"entity_column. {advice}"
        )


def omit_redundant(
    sample: Sample, terms: NDArray
) -> tuple[Sample, dict[str, list[int]]]:
    """Find, by role, the determinants and those of `terms` that earlier ones span.

    The sample that is returned lacks those determinants. If the other terms are nearly
    collinear they are made orthogonal, or the normal equations would lose all digits.
    """
    omitted, determinants, mappings = {}, dict(sample.determinants), sample.mappings
    for role, values in sample.determinants.items():
        gram = weighted(values, sample.weights) @ values.T / sample.n_rows
        if is_redundant(gram).any():
            is_new, _ = gram_schmidt(values, sample)
            omitted[role] = np.flatnonzero(~is_new).tolist()
            determinants[role] = values[is_new]
            mappings = mappings | {role: mappings[role][:, np.append(True, is_new)]}
            sample = replace(sample, determinants=determinants, mappings=mappings)
    terms = terms[terms > 0]  # beside an intercept, they are centered
    if is_redundant(sample.gram[np.ix_(terms, terms)]).any():
        is_new, root = gram_schmidt(sample.terms[terms], sample, _ROUNDING)
        omitted["frontier"] = (terms[~is_new] - 1).tolist()
        block = np.ix_(terms[is_new], terms[is_new])
        if is_redundant(sample.gram[block]).any():
            basis = np.eye(len(sample.terms))
            basis[block] = np.linalg.inv(root)
            mappings = mappings | {"frontier": mappings["frontier"] @ basis}
            sample = replace(sample, terms=basis.T @ sample.terms, mappings=mappings)
    return sample, omitted


def check_scale(residuals: NDArray, design: Design) -> None:
    """Refuse a y whose distances from the frontier are unlike any in the fit."""
    if design["residual_range"] is None or design["target_moments"] is None:
        return
    low, high, spread = design["residual_range"]
    spread = max(spread, design["target_moments"][1] / 10)  # a tight fit may drift
    margin = spread * (_BEYOND + (_BEYOND_IF_ALONE - _BEYOND) / len(residuals))
    if np.mean((residuals < low - margin) | (residuals > high + margin)) > 0.5:
        raise ValueError(
            f"y seems to be on another scale than in fit: y less the frontier is "
            f"typically {np.median(residuals):.3g} here, and ran from {low:.3g} to "
            f"{high:.3g} there. Give y and X in the units of the fit, and as "
            "logarithms if they were."
        )


def check_positive_frontier(frontier: NDArray) -> None:
    if (frontier <= 0).any():
        row = frontier.argmin()
        raise ValueError(
            "With log_target=False, efficiency is relative to the frontier, but that "
            f"is {frontier[row]:.4g} at position {row} of X. Fit the logarithms of y "
            "and of the inputs, with log_target=True."
        )
