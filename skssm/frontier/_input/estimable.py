"""Whether the data can support the model, and its efficiencies."""

import numpy as np
from numpy.typing import NDArray

from skssm._utils.codes import refuse_codes
from skssm.frontier._input.design import Design, term_names
from skssm.frontier._input.settings import Specification, needs_repeated_rows
from skssm.frontier._model.least_squares import is_redundant
from skssm.frontier._model.sample import Encoded, Sample, weighted


def check_codes(rows: Encoded, target: NDArray, design: Design) -> None:
    """Refuse a code for missing values, such as -999, in any column of the model."""
    refuse_codes(target[:, None], ["y"])
    for role, values in ({"frontier": rows.terms} | rows.determinants).items():
        refuse_codes(values, term_names(design, role))


def check_structure(sample: Sample, specification: Specification, robust: bool) -> None:
    """Refuse a sample that has too few firms, periods or rows in a firm."""
    setting = needs_repeated_rows(specification["distribution"], sample.panel)
    if setting and sample.firms.are_single:
        raise ValueError(
            f"{setting} needs an entity with several rows, but each label in "
            "entity_column appears once."
        )
    if sample.ages is not None and not sample.ages.any():
        raise ValueError("time_decay needs two or more periods in time_column.")
    if robust and len(sample.clusters.sizes) == 1 < sample.n_rows:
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


def check_columns(sample: Sample, design: Design, terms: NDArray, advice: str) -> None:
    """Refuse redundant determinants, or a model of these terms if any is redundant."""
    names = np.array(["intercept", *term_names(design, "frontier")])[terms]
    flaw = "constant"
    if sample.panel == "true_fixed":
        flaw = "constant within firms (which panel='true_fixed' absorbs)"
    _refuse_redundant("columns", names, sample.gram[np.ix_(terms, terms)], flaw, advice)
    for role, values in sample.determinants.items():
        gram = weighted(values, sample.weights) @ values.T / sample.n_rows
        _refuse_redundant(
            role, np.array(term_names(design, role)), gram, "constant", ""
        )


def _refuse_redundant(
    kind: str, names: NDArray, gram: NDArray, flaw: str, advice: str
) -> None:
    if (redundant := is_redundant(gram)).any():
        raise ValueError(
            f"The {kind} {names[redundant].tolist()} are {flaw}, duplicated or "
            f"collinear, counting any intercept. Drop one of them. {advice}".rstrip()
        )


def check_positive_frontier(frontier: NDArray) -> None:
    if (frontier <= 0).any():
        row = frontier.argmin()
        raise ValueError(
            "With log_target=False, efficiency is relative to the frontier, but that "
            f"is {frontier[row]:.4g} at position {row} of X. Fit the logarithms of y "
            "and of the inputs, with log_target=True."
        )
