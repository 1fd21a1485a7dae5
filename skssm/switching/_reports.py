"""The methods of SwitchingStateSpace that describe a fitted model."""

from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning

from skssm._utils.frames import check_aligned
from skssm._utils.memory import check_memory
from skssm._utils.validation import (
    Seed,
    check_choice,
    check_integer,
    spawn_generators,
)
from skssm._utils.warn import warn
from skssm.switching._fit.constraints import Constraints
from skssm.switching._input import settings
from skssm.switching._input.columns import (
    read_future,
)
from skssm.switching._input.estimable import check_data, without_redundant_inputs
from skssm.switching._methods import SeriesMethods
from skssm.switching._model import responses
from skssm.switching._model.simulation import Simulator
from skssm.switching._model.transitions import (
    is_irreducible,
)
from skssm.switching._results.bootstrap import BootstrapDesign, bootstrap
from skssm.switching._results.coefficients import METHODS, estimate_errors, var_table
from skssm.switching._results.intervals import Bootstrap
from skssm.switching._results.passes import Passes
from skssm.switching._results.records import (
    ImpulseResponses,
    RegimeMoments,
    RegimeSpectra,
)
from skssm.switching._results.tables import summary_table, warn_of_gaps


class ModelReports(SeriesMethods):
    """Draws from the model, and gives its regimes' moments and their uncertainty."""

    def _as_fitted(
        self, X: ArrayLike, regimes: ArrayLike | None
    ) -> tuple[Passes, Constraints]:
        """The training data and the constraints, as `fit` had them."""
        sizes = self._parameters().sizes
        check_aligned(X, regimes, "regimes")
        series = self._read(X).with_regimes(regimes, sizes.n_regimes)
        constraints = settings.read_constraints(self._fit_settings(), sizes)
        check_data(series, constraints)
        constraints = without_redundant_inputs(series, constraints, warns=False)
        return self._start(series, "conditional"), constraints

    def sample(
        self,
        n_samples: int = 1,
        random_state: Seed = None,
        future: ArrayLike | None = None,
    ) -> tuple[NDArray, NDArray]:
        """Simulate one sequence.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        random_state : int, RandomState or Generator, default=None
            The seed. None takes the estimator's own.
        future : array-like of shape (n_samples, n_columns), default=None
            The rows' inputs and transition columns, as in `forecast`.

        Returns
        -------
        X : ndarray of shape (n_samples, n_channels)
            The channels alone.
        regimes : ndarray of shape (n_samples,)
            Each row's regime.
        """
        parameters = self._parameters()
        n_samples = check_integer(n_samples, "n_samples", 1)
        size = 8.0 * n_samples * (4 * parameters.sizes.n_channels + 3)
        check_memory(size, f"A sample of {n_samples:,} rows", "Lower n_samples.")
        columns = self._known_columns()
        rows = read_future(future, n_samples, 0, columns, self.transition_means_)
        simulator = Simulator(parameters, *self._generators(random_state, 1))
        X, regimes = simulator.draw(rows.inputs, rows.covariates)
        if not np.isfinite(X).all():
            raise ValueError(
                "The sample overflows, as a regime is explosive. Lower n_samples."
            )
        return X, regimes

    def _generators(self, random_state: Seed, count: int) -> list[np.random.Generator]:
        return spawn_generators(
            self.random_state if random_state is None else random_state, count
        )

    def regime_moments(self, max_lag: int = 5) -> RegimeMoments:
        """Each regime's stationary moments of the channels: its connectivity.

        Parameters
        ----------
        max_lag : int, default=5
            The longest lag of the autocorrelations.

        Returns
        -------
        RegimeMoments
            `mean`, `covariance`, `correlation`, `partial_correlation` and
            `autocorrelation`; NaN, with a warning, for a regime that is not stationary.
        """
        max_lag = check_integer(max_lag, "max_lag", 0)
        moments = responses.regime_moments(
            self._parameters(), max_lag, self.exog_means_
        )
        warn_of_gaps(
            moments["mean"], moments["partial_correlation"], self.channel_names_
        )
        return RegimeMoments(**moments, channel_names=list(self.channel_names_))

    def impulse_responses(self, steps: int = 10) -> ImpulseResponses:
        """Each regime's response of the channels to a surprise in one of them.

        Parameters
        ----------
        steps : int, default=10
            The last step; the first is 0.

        Returns
        -------
        ImpulseResponses
            `responses` to unit surprises, `orthogonalized` ones, and `to_frame()`.
        """
        steps = check_integer(steps, "steps", 0)
        arrays = responses.impulse_responses(self._parameters(), steps)
        return ImpulseResponses(**arrays, channel_names=list(self.channel_names_))

    def regime_spectra(
        self, frequencies: ArrayLike | None = None, sampling_rate: float = 1.0
    ) -> RegimeSpectra:
        """Each regime's power spectra of the channels, and their coherences.

        Parameters
        ----------
        frequencies : array-like of shape (n_frequencies,), default=None
            From 0 to half the sampling rate. None takes 129 even steps.
        sampling_rate : float, default=1.0
            The number of rows per unit of time, such as per second for hertz.

        Returns
        -------
        RegimeSpectra
            `frequencies`, `power`, `coherence` and `to_frame()`; NaN, with a warning,
            for a regime that is not stationary.
        """
        grid, rate = responses.read_frequencies(frequencies, sampling_rate)
        arrays = responses.spectra(self._parameters(), grid, rate)
        warn_of_gaps(arrays["power"][:, 0])
        return RegimeSpectra(grid, **arrays, channel_names=list(self.channel_names_))

    def coefficients(
        self,
        X: ArrayLike,
        standard_errors: str = "hessian",
        level: float = 0.95,
        *,
        regimes: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """A table of the free parameters of "var", with standard errors and tests.

        A parameter at a bound, or one that the data leave open, gets NaN and a warning.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training data.
        standard_errors : {"hessian", "robust"}, default="hessian"
            From the Hessian of the likelihood that `fit` maximizes, or from the
            sandwich, which does not rely on the law of the noise.
        level : float, default=0.95
            The coverage of the intervals. Those of probabilities and variances are
            symmetric in their logits and logarithms.
        regimes : array-like of shape (n_samples,), default=None
            The known regimes that `fit` was given.

        Returns
        -------
        DataFrame
            "estimate", "std_error", "z", "p_value", "lower" and "upper", indexed by
            quantity, regime ("all" if shared), channel and term.
        """
        method = check_choice(standard_errors, "standard_errors", METHODS)
        if self._parameters().kind.has_hidden_state:
            raise ValueError(
                "coefficients needs model='var': the parameters of a hidden state "
                "depend on its arbitrary basis. Use bootstrap for what does not."
            )
        passes, constraints = self._as_fitted(X, regimes)
        series, parameters = passes.series, passes.parameters
        errors = estimate_errors(
            series.rows, parameters, constraints, self.transition_means_, method
        )
        table, messages = var_table(errors, series, parameters.sizes.n_regimes, level)
        for message in messages:
            warn(message, ConvergenceWarning)
        return table

    def summary(self) -> pd.DataFrame:
        """A table that describes each regime.

        Returns
        -------
        DataFrame
            A column for each regime. The rows are its occupancy, expected duration,
            stay probability and spectral radius, then each channel's stationary mean,
            standard deviation and autocorrelation at lag 1 (NaN from a radius of 1).
            Last come the leading starts' log-likelihood and their agreement with the
            winner, start 0. Close likelihoods that agree little mean arbitrary regimes.
        """
        parameters = self._parameters()
        starts = {
            "start log-likelihood": self.start_log_likelihoods_,
            "start agreement": self.start_agreements_,
        }
        return summary_table(
            parameters, self.exog_means_, self.occupancy_, self.channel_names_, starts
        )

    def bootstrap(
        self,
        X: ArrayLike,
        n_resamples: int = 200,
        *,
        regimes: ArrayLike | None = None,
        max_lag: int = 5,
        random_state: Seed = None,
    ) -> Bootstrap:
        """Measure the uncertainty of the fit by a parametric bootstrap.

        Each replicate is simulated from the model, and fitted from its parameters
        under the same constraints. If some regime cannot be reached from another,
        each sequence starts as it did in `X`. It uses `n_jobs` and `verbose`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training data, whose sequences, gaps and inputs the replicates copy.
        n_resamples : int, default=200
            The number of replicates.
        regimes : array-like of shape (n_samples,), default=None
            The known regimes that `fit` was given. Replicates know the same rows.
        max_lag : int, default=5
            The longest lag of the autocorrelations.
        random_state : int, RandomState or Generator, default=None
            The seed. None takes the estimator's own.

        Returns
        -------
        Bootstrap
            `estimates`, `replicates`, `interval(quantity)`, `summary(quantity)`,
            `relative_to(regime)`, `impulse_responses(steps)` and `regime_spectra()`.

        Examples
        --------
        >>> from skssm import SwitchingStateSpace
        >>> from skssm.datasets import make_switching
        >>> X, _ = make_switching(600, 3, model="var", random_state=0)
        >>> model = SwitchingStateSpace(model="var", random_state=0).fit(X)
        >>> lower, upper = model.bootstrap(X, 50).interval("correlation", level=0.9)
        >>> lower.shape
        (2, 3, 3)
        """
        passes, constraints = self._as_fitted(X, regimes)
        series, parameters, first_regimes = passes.series, passes.parameters, None
        if not is_irreducible(parameters.transmat):
            # From a uniform start, half the replicates would lack their change point.
            proba = series.gather(passes.proba(self._smoother()))
            first_regimes = proba[series.rows.bounds[:-1]]
        design = BootstrapDesign(
            parameters,
            first_regimes,
            constraints,
            settings.read_schedule(self._fit_settings())._replace(anneal=1.0),
            check_integer(max_lag, "max_lag", 0),
            self.transition_means_,
            self.exog_means_,
        )
        n_resamples = check_integer(n_resamples, "n_resamples", 2)
        generators = partial(self._generators, random_state)
        return bootstrap(
            series, design, generators, n_resamples, self.n_jobs, self.verbose
        )
