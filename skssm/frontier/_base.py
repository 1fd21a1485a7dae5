"""What the regressor and the selector share: settings, input and predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from skssm._utils.frames import (
    as_frame,
    check_aligned,
    checked_frame,
    labelled,
    read_target,
)
from skssm._utils.labels import factorize
from skssm._utils.memory import check_memory
from skssm._utils.persistence import Deferred, Estimator
from skssm._utils.pipelines import unwrap
from skssm._utils.validation import check_choice, check_level
from skssm._utils.warn import warn
from skssm.frontier import _migrations
from skssm.frontier._input import estimable
from skssm.frontier._input.design import (
    Design,
    check_firm_weights,
    check_panel,
    describe,
    learn_design,
    read_rows,
    read_weights,
    term_names,
)
from skssm.frontier._input.logarithm import check_logarithm
from skssm.frontier._input.periods import learn_clock
from skssm.frontier._input.settings import SIGNS, read_specification
from skssm.frontier._model.distributions import DISTRIBUTIONS
from skssm.frontier._model.layout import Layout
from skssm.frontier._model.least_squares import NOISE_FLOOR
from skssm.frontier._model.sample import ROLES, Encoded, Sample, make_sample
from skssm.frontier._results.diagnostics import ResidualWarning, residual_notes
from skssm.frontier._results.intervals import efficiency_interval
from skssm.frontier._results.predictions import COMPONENTS, Ensemble
from skssm.frontier._results.tables import Reported, name_estimates, reported_columns

# The stems of the attributes that hold each role's coefficients and their names.
_STEMS = {role: role.removesuffix("s") for role in ROLES}


def has_inefficiency(estimator: "BaseFrontier") -> bool:
    """Tell `available_if` whether the efficiency methods apply."""
    name = getattr(estimator, "specification_", vars(estimator))["distribution"]
    distribution = DISTRIBUTIONS.get(str(name))
    if distribution is not None and not distribution.one_sided:
        raise AttributeError(f"distribution={name!r} has no inefficiency.")
    return True


class BaseFrontier(RegressorMixin, Estimator, ABC):
    """A frontier estimator whose fit is a mixture of one or more models."""

    _added_in = _migrations.BASE
    draws_: dict[str, NDArray] | None
    intercept_: float
    sigma_v_: float
    sigma_u_: float
    sigma_w_: float
    sigma_h_: float
    residual_notes_: list[str]
    # What intervals and tests take from the model with AR(1) noise.
    _serial_fit_: Deferred | dict[str, Any] | None = None

    def __init__(
        self,
        distribution: str = "half_normal",
        *,
        frontier: str = "production",
        entity_column: Any = None,
        time_column: Any = None,
        time_decay: bool = False,
        determinants: Any = None,
        panel: str = "persistent",
        noise_determinants: Any = None,
        scale_determinants: Any = None,
        terms: Any = None,
        weight_column: Any = None,
        log_target: bool = True,
        standard_errors: str = "auto",
        serial_correlation: bool = False,
        fit_intercept: bool = True,
        max_iter: int = 200,
        tol: float = 1e-10,
    ) -> None:
        self.distribution = distribution
        self.frontier = frontier
        self.entity_column = entity_column
        self.time_column = time_column
        self.time_decay = time_decay
        self.determinants = determinants
        self.panel = panel
        self.noise_determinants = noise_determinants
        self.scale_determinants = scale_determinants
        self.terms = terms
        self.weight_column = weight_column
        self.log_target = log_target
        self.standard_errors = standard_errors
        self.serial_correlation = serial_correlation
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol

    @abstractmethod
    def _weighted_models(self) -> dict[str, NDArray]:
        """Return the fitted models' "weight", "coef" and "errors", as in `draws_`."""

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the expected y: the frontier less (cost: plus) mean inefficiency.

        The mean is that of any firm with these determinants in this period. No firm's
        own record enters, so new and known firms are treated alike.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        y : ndarray of shape (n_samples,)
        """
        rows = self._rows(X)
        mixture = self._mixture()
        return self._frontier_at(rows) - mixture.sign * mixture.mean_inefficiency(rows)

    def predict_frontier(self, X: ArrayLike) -> NDArray:
        """Return the frontier: the expected y of a fully efficient firm.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        y : ndarray of shape (n_samples,)
        """
        return self._frontier_at(self._rows(X))

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the R² of :meth:`predict`.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights in the score. The `weight_column` serves `fit` alone.

        Returns
        -------
        score : float
        """
        predicted = self.predict(X)
        check_aligned(X, sample_weight, "sample_weight")
        target = read_target(X, y, len(predicted), self)
        return float(r2_score(target, predicted, sample_weight=sample_weight))

    @available_if(has_inefficiency)
    def efficiency(
        self,
        X: ArrayLike,
        y: ArrayLike,
        method: str = "battese_coelli",
        *,
        component: str = "overall",
    ) -> NDArray | pd.Series:
        """Estimate each row's efficiency, which lies in (0, 1].

        It is a share of the best output, or the least cost as a share of the actual
        one: ``exp(-u)`` if y is a logarithm. With ``log_target=False`` it is
        ``1 - u / frontier``, or for cost ``1 / (1 + u / frontier)``, at the expected u.
        A firm's u is inferred from its rows in this call, so rows and firms may be new.
        A y that is plainly on another scale than in `fit` is refused.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        method : {"battese_coelli", "jlms"}, default="battese_coelli"
            ``E[exp(-u) | y]``, or ``exp(-E[u | y])``.
        component : {"overall", "transient", "persistent"}, default="overall"
            All inefficiency, the part drawn anew in each row, or the part that a firm's
            rows share. Only ``panel="four_component"`` has both; the efficiency of a
            component that a model lacks is 1.

        Returns
        -------
        efficiency : ndarray of shape (n_samples,)
            A Series with the index of X if that is a pandas DataFrame.
        """
        check_choice(method, "method", ("battese_coelli", "jlms"))
        rows, target = self._rows_for_efficiency(X, y, component)
        values = self._mixture().efficiency(rows, target, method, component)
        return labelled(X, values, "efficiency")

    @available_if(has_inefficiency)
    def efficiency_interval(
        self,
        X: ArrayLike,
        y: ArrayLike,
        level: float = 0.95,
        *,
        component: str = "overall",
        parameters: str = "uncertain",
    ) -> NDArray | pd.DataFrame:
        """Return equal-tailed intervals for each row's efficiency.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        level : float, default=0.95
            The probability that an interval covers.
        component : {"overall", "transient", "persistent"}, default="overall"
            As in :meth:`efficiency`.
        parameters : {"uncertain", "known"}, default="uncertain"
            "uncertain" averages over the parameters' posterior, and stretches an
            interval where needed to hold :meth:`efficiency`.
            In a persistent panel with a `time_column` it allows for AR(1) noise too,
            unless ``standard_errors="hessian"``.
            "known" takes the estimates as true (Horrace and Schmidt, 1996), as other
            packages do; such intervals cover far less often than they claim.

        Returns
        -------
        interval : ndarray of shape (n_samples, 2)
            If X is a pandas DataFrame, a DataFrame with its index and the columns
            ``lower`` and ``upper``.
        """
        level = check_level(level)
        check_choice(parameters, "parameters", ("uncertain", "known"))
        serial = self._serial_fit() if parameters == "uncertain" else {}
        rows, target = self._rows_for_efficiency(X, y, component, bool(serial))
        fitted = self._mixture()
        if parameters == "known":
            ends = efficiency_interval(fitted, rows, target, level, component)
        else:
            draws = serial.get("draws") or self.draws_
            draws = draws or _migrations.draws_from_covariance(self)
            drawn = self._mixture(draws, is_serial=bool(serial))
            few_nodes = self.specification_["standard_errors"] != "hessian"
            ends = efficiency_interval(drawn, rows, target, level, component, few_nodes)
            # The prior keeps the scales off zero, where an estimate may lie.
            estimate = fitted.efficiency(rows, target, "battese_coelli", component)
            ends = np.c_[ends[:, 0].clip(max=estimate), ends[:, 1].clip(min=estimate)]
        return labelled(X, ends, ["lower", "upper"])

    @available_if(has_inefficiency)
    def marginal_effects(self, X: ArrayLike) -> NDArray | pd.DataFrame:
        """Return the derivative of mean inefficiency, E[u], in each determinant.

        A column that is among both the `determinants` and the `scale_determinants` has
        the sum of its two effects. A dummy is treated as continuous too.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        effects : ndarray of shape (n_samples, n_determinant_terms)
            In units of y per unit of the determinant. If X is a pandas DataFrame, a
            DataFrame with its index and the determinants' names.
        """
        rows = self._rows(X)
        effects: dict[str, NDArray] = {}
        for role, values in self._mixture().marginal_effects(rows).items():
            for j, name in enumerate(term_names(self.design_, role)):
                effects[name] = effects.get(name, 0) + values[:, j]
        if not effects:
            raise ValueError(
                "marginal_effects needs a model with `determinants` or "
                "`scale_determinants`. Those of the noise leave E[u] unchanged."
            )
        return labelled(X, np.column_stack(list(effects.values())), list(effects))

    def _log_likelihoods(self, X: ArrayLike, y: ArrayLike) -> NDArray:
        rows = self._rows(X)
        target = read_target(X, y, len(rows.terms), self)
        return self._mixture().log_likelihoods(rows, target)

    def _mixture(self, models: dict | None = None, is_serial: bool = False) -> Ensemble:
        fitted, models = self.specification_.copy(), models or self._weighted_models()
        fitted["serial_correlation"] |= is_serial
        columns = reported_columns(self.design_, fitted)
        return Ensemble(
            weights=models["weight"],
            coef=models["coef"],
            errors={name: models["errors"][:, at] for name, at in columns.items()},
            distribution=DISTRIBUTIONS[fitted["distribution"]],
            panel=fitted["panel"],
            sign=SIGNS[fitted["frontier"]],
            log_target=fitted["log_target"],
        )

    def _serial_fit(self) -> dict[str, Any]:
        found = self._serial_fit_
        return found.result if isinstance(found, Deferred) else found or {}

    def _frontier_at(self, rows: Encoded) -> NDArray:
        return self.intercept_ + rows.terms @ self.coef_

    def _frame(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        if self.n_features_in_ == 0:  # a selector's best model may have no column
            return pd.DataFrame(index=range(len(X)))
        frame = as_frame(X)
        # set_output labels an array's columns with the names that fit gave them.
        if list(frame.columns) != self.design_["names"]:
            validate_data(self, X, reset=False, skip_check_array=True)
        return frame

    def _rows(self, X: ArrayLike, is_serial: bool = False) -> Encoded:
        frame = self._frame(X)
        is_serial |= self.specification_["serial_correlation"]
        return read_rows(frame, self.design_, is_serial)

    def _rows_for_efficiency(
        self, X: ArrayLike, y: ArrayLike, component: str, is_serial: bool = False
    ) -> tuple[Encoded, NDArray]:
        check_choice(component, "component", COMPONENTS)
        rows = self._rows(X, is_serial)
        target = read_target(X, y, len(rows.terms), self)
        frontier = self._frontier_at(rows)
        if self.specification_["log_target"]:
            other = ", or set log_target=False for efficiency relative to the frontier"
            self._check_logarithm(rows, "Efficiency is exp(-u)", other)
        else:
            estimable.check_positive_frontier(frontier)
        estimable.check_scale(target - frontier, self.design_)
        return rows, target

    def _check_logarithm(self, rows: Encoded, claim: str, remedy: str) -> None:
        shortfall = float(np.median(self._mixture().mean_inefficiency(rows)))
        check_logarithm(self.design_, np.hypot(self.sigma_v_, shortfall), claim, remedy)

    def _read_training(self, X: Any, y: Any) -> tuple[pd.DataFrame, Design, NDArray]:
        """Return the rows that have any weight, their design, and their y."""
        frame = checked_frame(self, X, reset=True)
        target = read_target(X, y, len(frame), self)
        design = learn_design(X, frame, self)
        if (weights := read_weights(frame, design)) is not None and not weights.all():
            frame, target = frame[weights > 0], target[weights > 0]
            design = learn_design(X, frame, self)
        return frame, design, target

    def _prepare(
        self, frame: pd.DataFrame, design: Design, target: NDArray
    ) -> tuple[Encoded, Sample]:
        """Store the design, and return the data once they can support the model."""
        self.specification_ = fitted = read_specification(self)
        self.term_names_ = np.array(term_names(design, "frontier"), object)
        width = len(self.term_names_)
        for role, stem in _STEMS.items():
            names = ["intercept", *term_names(design, role)] if design.get(role) else []
            setattr(self, f"{stem}_names_", np.array(names, object))
            width += len(names)
        check_memory(
            6 * 8 * width * (len(frame) + width),
            f"A fit to {len(frame):,} rows and {width:,} terms",
            "Use fewer rows or columns. If a text column is an identifier, name it in "
            "entity_column.",
        )
        rows, weights = read_rows(frame, design), read_weights(frame, design)
        estimable.check_codes(rows, target, design)
        check_panel(frame, design, rows)
        if weights is not None:
            check_firm_weights(frame, design, rows.firms(fitted["panel"]), weights)
        is_serial, errors = fitted["serial_correlation"], self.standard_errors
        is_timed = design["time"] is not None and (is_serial or errors != "hessian")
        if is_timed and rows.entities is not None:
            column = frame.iloc[:, design["time"]]
            try:
                design["clock"], periods = learn_clock(column, rows.entities)
            except ValueError:
                if is_serial:
                    raise
                # Labels such as "wave 1" give no times, but order the residuals' check.
                periods = factorize(column, "time_column")[0]
            rows = rows._replace(periods=periods)
        sign, intercept = SIGNS[fitted["frontier"]], fitted["fit_intercept"]
        sample = make_sample(
            rows, target, sign, intercept, fitted["panel"], weights, is_serial
        )
        estimable.check_structure(sample, fitted, errors)
        describe(design, rows, sample, target)
        self.design_ = design
        self.n_samples_, self.n_observations_ = len(frame), sample.n_observations
        self._serial_fit_, self.residual_notes_ = None, []
        return rows, sample

    def _estimable(self, sample: Sample, terms: NDArray, advice: str) -> Sample:
        """Omit what is redundant in a model of these terms, and count its rows."""
        sample, self.design_["omitted"] = estimable.omit_redundant(sample, terms)
        count = len(terms) - len(self.design_["omitted"].get("frontier", ()))
        count += Layout(sample, DISTRIBUTIONS[self.distribution]).n_errors
        count += sample.n_rows - sample.n_observations  # the fixed effects
        estimable.check_enough_rows(count, sample.n_rows, advice)
        return sample

    def _allow_for_noise(
        self, rows: Encoded, target: NDArray, sample: Sample, fit_serial: Callable
    ) -> None:
        """Look at the residuals, and plan the fit with AR(1) noise if there is one."""
        residuals = (target - self._frontier_at(rows))[sample.order]
        extent = residuals.min(), residuals.max(), residuals.std()
        self.design_["residual_range"] = list(map(float, extent))
        if self.standard_errors == "hessian":
            return
        lacks = []  # what the model needs to allow for correlated noise
        if DISTRIBUTIONS[self.distribution].one_sided and not sample.is_serial:
            if self.design_["clock"] is None:
                lacks.append(
                    "a time_column of numbers or dates that count elapsed time"
                )
            if not sample.shares_inefficiency:
                lacks.append("panel='persistent' without determinants of inefficiency")
            self._serial_fit_ = None if lacks else Deferred(fit_serial)
        if residuals.std() > NOISE_FLOOR * target.std() > 0:
            self.residual_notes_ = residual_notes(
                residuals, sample, self.term_names_, lacks
            )

    def _warn_about_data(self) -> None:
        names, _, is_omitted = self._reported()
        if omitted := names[is_omitted].tolist():
            is_fixed = self.specification_["panel"] == "true_fixed"
            where = " within firms" if is_fixed else ""
            warn(
                f"The terms {omitted} are constant{where}, or collinear with "
                "earlier ones, so their coefficients are held at 0."
            )
        if self.residual_notes_:
            warn(" ".join(self.residual_notes_), ResidualWarning)

    def _store_estimates(self, values: NDArray, std_errors: NDArray) -> None:
        """Store the intercept, the slopes and the error parameters, in that order."""
        k = 1 + len(self.term_names_)
        std_errors = np.where(self._reported().omitted, np.nan, std_errors)
        self.intercept_, self.intercept_se_ = float(values[0]), float(std_errors[0])
        self.coef_, self.coef_se_ = values[1:k], std_errors[1:k]
        columns = reported_columns(self.design_, self.specification_)
        for name in "sigma_v", "sigma_u", "mu", "eta", "sigma_w", "sigma_h", "rho":
            value = values[k:][columns[name]].item() if name in columns else 0.0
            setattr(self, f"{name}_", value)
        for role, stem in _STEMS.items():
            setattr(self, f"{stem}_coef_", values[k:][columns.get(role, slice(0))])

    def _estimates(self) -> NDArray:
        errors = [
            getattr(self, f"{_STEMS[name]}_coef_" if name in ROLES else f"{name}_")
            for name in reported_columns(self.design_, self.specification_)
        ]
        return np.hstack([self.intercept_, self.coef_, *errors])

    def _reported(self) -> Reported:
        return name_estimates(self.design_, self.specification_)


def find_frontier(estimator: Any, name: str) -> tuple[list, Any, Callable]:
    """Return the steps before a wrapped frontier, that model, and an encoder.

    The encoder takes the steps' output and the user's y to the model's X and y.
    """
    steps, model, wrappers = unwrap(estimator)
    if hasattr(model, "translog_") and not wrappers:
        return steps, model.estimator_, model._encode
    functions = [wrapper.func for wrapper in wrappers]
    if not isinstance(model, BaseFrontier) or functions not in ([], [np.log]):
        raise TypeError(
            f"{name} is not a frontier, and does not end in one; got "
            f"{type([*wrappers, model][0]).__name__}. A TransformedTargetRegressor "
            "needs func=np.log."
        )
    return steps, model, lambda X, y: (X, np.log(y) if wrappers else y)
