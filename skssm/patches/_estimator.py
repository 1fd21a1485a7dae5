"""The scikit-learn estimator for Gaussian scale mixtures."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import DensityMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skssm._utils.buffers import reusing_buffers
from skssm._utils.memory import check_memory, chunks
from skssm._utils.parallel import Workers
from skssm._utils.persistence import Estimator, fit_method
from skssm._utils.validation import (
    Seed,
    check_choice,
    check_flag,
    check_integer,
    check_n_init,
    check_real,
    check_sample_weight,
    spawn_generators,
)
from skssm._utils.warn import warn
from skssm.patches._fit import online
from skssm.patches._fit.em import EM, EMRun, Pace
from skssm.patches._fit.start import draw_start
from skssm.patches._input.parameters import (
    check_fitted_arrays,
    check_noise_covariance,
    check_rows,
    check_scales,
    without_outliers,
)
from skssm.patches._migrations import PATCH_COVARIANCE_ADDED_IN
from skssm.patches._model.mixture import CHUNK_ROWS, count_parameters
from skssm.patches._model.scaling import Model, PatchScaling

# A component that holds fewer rows than this is empty, and needs no warning.
_MIN_ROWS_HELD = 0.5


class GSMPatchCovariance(
    OneToOneFeatureMixin, TransformerMixin, DensityMixin, Estimator
):
    """Mixture of Gaussian scale mixtures, learned from clean or noisy vectors.

    Each row is ``location + sqrt(z) u + w``. A component ``k`` and a scale ``z`` are
    drawn first, then ``u ~ N(0, C_k)`` and the noise ``w ~ N(0, noise_covariance)``.
    EM learns the covariances of the *clean* signal and all the weights.

    Parameters
    ----------
    n_components : int, default=3
        Number of covariance matrices, K.
    scales : int or array-like of shape (J,), default=8
        The positive values of ``z``, or how many to place on a geometric grid that
        spans a factor of at most e^7. Only their ratios matter. With 1, the model is
        a Gaussian mixture with a common mean.
    noise_covariance : float or array-like of shape (d, d), default=None
        Variance or covariance of the noise, in squared units of `X`. It may be
        singular. None means clean data.
    assume_centered : bool, default=False
        Whether the location is zero. Otherwise it is the mean of `X`.
    reg_covar : float, default=1e-6
        Least noise variance in any direction, as a share of the given noise's
        variance or, for features without noise, of their own variance. Below
        1e-12, which float64 cannot resolve, 1e-12 is used.
    n_init : int, default=1
        Number of random starts in `fit`. The one with the highest likelihood is kept.
    max_iter : int, default=200
        Most EM iterations per start.
    tol : float or "auto", default="auto"
        EM stops when the mean log-likelihood per row gains less than this. "auto" is
        1e-4 for clean data. For noisy data it is 1e-4 for each feature, as smaller
        gains come from fitting the noise, and EM is sped up by extrapolation.
    warm_start : bool, default=False
        Whether `fit` continues from the last fit, in place of random starts. If the
        data's scale has changed, that fit is first rescaled.
    n_jobs : int, default=None
        Number of joblib workers, for the starts or else for chunks of rows.
    random_state : int, RandomState or Generator, default=None
        Seed of the starts.
    verbose : int, default=0
        If positive, `fit` draws a progress bar.

    Attributes
    ----------
    location_ : ndarray of shape (d,)
        The mean that all components share.
    covariances_ : ndarray of shape (K, d, d)
        Covariance of the clean signal in each component.
    weights_ : ndarray of shape (K,)
        Probability of each component. `fit` puts the most probable first.
    scales_ : ndarray of shape (K, J)
        The grid, divided so that each component's mean scale is 1.
    scale_weights_ : ndarray of shape (K, J)
        Probability of each scale within its component.
    noise_covariance_ : ndarray of shape (d, d)
        The noise covariance that the density uses, `reg_covar` included.
    log_likelihood_history_ : ndarray of shape (n_iter,)
        Mean log-likelihood per row after each iteration. `partial_fit` appends that
        of its batch: before the update, except while it is choosing a start.
    n_iter_ : int
        Number of iterations made from the best start.
    converged_ : bool
        Whether `tol` was reached. False after `partial_fit`, which has no such test.
    n_samples_seen_ : int
        Number of rows learned from.
    n_parameters_ : int
        Number of free parameters, as `aic` and `bic` count them.
    n_features_in_ : int
        Number of features, d.
    feature_names_in_ : ndarray of shape (d,)
        Column names of `X`, if it had any.

    See Also
    --------
    skssm.denoise_image : Denoise a whole image with this model.
    skssm.patches.extract_patches : Cut an image into rows for `fit`.
    skssm.patches.patch_covariance : Turn a noise image into `noise_covariance`.

    References
    ----------
    J. Portilla, V. Strela, M. Wainwright and E. Simoncelli (2003). Image denoising
    using scale mixtures of Gaussians in the wavelet domain. IEEE Transactions on
    Image Processing 12(11).

    Examples
    --------
    >>> import numpy as np
    >>> from skssm import GSMPatchCovariance
    >>> from skssm.datasets import make_patches
    >>> X, _, truth = make_patches(
    ...     2000, noise_covariance=0.25, return_truth=True, random_state=0
    ... )
    >>> model = GSMPatchCovariance(noise_covariance=0.25, random_state=0).fit(X)
    >>> model.covariances_.shape
    (3, 9, 9)
    >>> bool(np.mean((model.transform(X) - truth.clean) ** 2) < 0.15)
    True
    """

    _added_in: ClassVar = PATCH_COVARIANCE_ADDED_IN

    def __init__(
        self,
        n_components: int = 3,
        *,
        scales: int | ArrayLike = 8,
        noise_covariance: float | ArrayLike | None = None,
        assume_centered: bool = False,
        reg_covar: float = 1e-6,
        n_init: int = 1,
        max_iter: int = 200,
        tol: float | str = "auto",
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.scales = scales
        self.noise_covariance = noise_covariance
        self.assume_centered = assume_centered
        self.reg_covar = reg_covar
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @fit_method
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn the mixture by EM.

        Parameters
        ----------
        X : array-like of shape (n_samples, d)
            One flattened patch per row. float32 is faster, and is computed with
            wherever it can resolve the noise. Up to 20 rows that lie very far from
            all the others are left out, with a warning.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        resume = check_flag(self.warm_start, "warm_start") and hasattr(self, "weights_")
        rows, grid = self._check_fit_input(X, resume)
        scaling = self._scaling(rows)
        patches, pace = scaling.whiten(rows), self._pace()
        starts = [
            draw_start(patches, self.n_components, grid, rng)
            for rng in spawn_generators(self.random_state, 1 if resume else self.n_init)
        ]

        def store(run: EMRun, estimator: Self) -> None:
            model = Model(scaling, run.mixture if resume else run.mixture.by_weight())
            # EM's likelihoods are those of whitened rows, and perhaps in float32.
            parts = (rows[chunk] for chunk in chunks(0, len(rows), CHUNK_ROWS))
            score = sum(model.log_density(part).sum() for part in parts) / len(rows)
            history = np.array(run.history) - run.history[-1] + score
            estimator._store(model, history, run.converged, len(rows))

        steps = (self.max_iter, "iteration")
        if len(starts) > 1:
            steps = (len(starts), "start")
        with EM(patches, self.n_jobs) as em, self._progress(*steps, X) as step:
            if resume:
                starts = [em.warm_start(self._model(), scaling, starts[0])]
            run = em.best(
                starts, pace, lambda run: step(partial(store, run) if run else None)
            )
            store(run, self)
        if not run.converged and self.n_iter_ == self.max_iter:
            warn(
                f"EM did not converge in max_iter={self.max_iter} iterations. Raise "
                "max_iter or tol.",
                ConvergenceWarning,
            )
        _warn_of_few_rows(self.weights_ * len(rows), rows.shape[1])
        return self

    @fit_method
    def partial_fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Update the mixture with one batch, for patch sets beyond memory.

        Each call is a step of online EM, and counts for less the more rows have
        been seen. Shuffle the rows across batches, which may have any size. The
        components stay alike until 3 x K x d rows have come.

        Parameters
        ----------
        X : array-like of shape (n_samples, d)
            One flattened patch per row.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The updated estimator.
        """
        resume = hasattr(self, "weights_")
        rows, grid = self._check_fit_input(X, resume)
        n_before = self.n_samples_seen_ if resume else 0
        enough = online.rows_to_start(self.n_components, rows.shape[1])
        if n_before >= enough and self.covariances_.any():
            last = self._model()
            scaling = self._scaling(rows, last, len(rows) / (len(rows) + n_before))
            with EM(scaling.whiten(rows), self.n_jobs) as em:
                new, score = online.next_mixture(em, last.mixture_in(scaling), n_before)
            model, score = Model(scaling, new), score - scaling.log_volume
        else:
            model = self._start_online(rows, grid, min(n_before, enough))
            score = model.log_density(rows).mean()
        history = self.log_likelihood_history_ if resume else np.empty(0)
        self._store(model, np.append(history, score), False, n_before + len(rows))
        return self

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the most probable component of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, d)
            Patches with the same noise as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Component numbers.
        """
        return self.predict_proba(X).argmax(axis=1)

    def predict_proba(self, X: ArrayLike) -> NDArray:
        """Return the posterior probability of each component.

        Parameters
        ----------
        X : array-like of shape (n_samples, d)
            Patches with the same noise as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, K)
            Rows sum to 1.
        """
        return self._map_rows(Model.component_proba, X)

    def predict_scale_proba(self, X: ArrayLike) -> NDArray:
        """Return the joint posterior probability of each component and scale.

        Parameters
        ----------
        X : array-like of shape (n_samples, d)
            Patches with the same noise as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, K, J)
            Each row's K x J entries sum to 1.
        """
        return self._map_rows(Model.scale_proba, X)

    def transform(self, X: ArrayLike) -> NDArray:
        """Return the Bayes least-squares estimate of each clean patch.

        Parameters
        ----------
        X : array-like of shape (n_samples, d)
            Patches with the same noise as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, d)
            Posterior means: float32 if `X` is, and otherwise float64.
        """
        return self._map_rows(Model.denoise, X)

    def score_samples(self, X: ArrayLike) -> NDArray:
        """Return the log-density of each row, noise included.

        Parameters
        ----------
        X : array-like of shape (n_samples, d)
            Patches with the same noise as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Log-densities, in nats.
        """
        return self._map_rows(Model.log_density, X)

    def score(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the mean log-density per row.

        Parameters
        ----------
        X : array-like of shape (n_samples, d)
            Patches with the same noise as in `fit`.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row in the mean.

        Returns
        -------
        float
            Higher is better.
        """
        scores = self.score_samples(X)
        weights = check_sample_weight(sample_weight, len(scores), X)
        return float(np.average(scores, weights=weights))

    def aic(self, X: ArrayLike) -> float:
        """Return Akaike's information criterion.

        Parameters
        ----------
        X : array-like of shape (n_samples, d)
            The rows of the fit, which are counted as independent.

        Returns
        -------
        float
            Lower is better.
        """
        return float(-2 * self.score_samples(X).sum() + 2 * self.n_parameters_)

    def bic(self, X: ArrayLike) -> float:
        """Return the Bayesian information criterion.

        Parameters
        ----------
        X : array-like of shape (n_samples, d)
            The rows of the fit, which are counted as independent.

        Returns
        -------
        float
            Lower is better.
        """
        scores = self.score_samples(X)
        return float(-2 * scores.sum() + np.log(len(scores)) * self.n_parameters_)

    def sample(
        self, n_samples: int = 1, random_state: Seed = None
    ) -> tuple[NDArray, NDArray]:
        """Draw rows from the fitted density, noise included.

        Parameters
        ----------
        n_samples : int, default=1
            Number of rows.
        random_state : int, RandomState or Generator, default=None
            Seed of the draws. None takes the estimator's `random_state`.

        Returns
        -------
        X : ndarray of shape (n_samples, d)
            The rows.
        components : ndarray of shape (n_samples,)
            The component of each.
        """
        model = self._model()
        n_samples = check_integer(n_samples, "n_samples", 1)
        size = 24 * n_samples * len(self.location_)
        check_memory(size, f"A sample of {n_samples:,} rows", "Draw it in parts.")
        seed = self.random_state if random_state is None else random_state
        return model.sample(n_samples, spawn_generators(seed, 1)[0])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_fit_input(self, X: ArrayLike, resume: bool) -> tuple[NDArray, NDArray]:
        """Check the settings; return the rows and the grid of scales."""
        check_integer(self.n_components, "n_components", 1)
        check_n_init(self.n_init)
        check_integer(self.max_iter, "max_iter", 1)
        check_integer(self.verbose, "verbose", 0)
        if isinstance(self.tol, str):
            check_choice(self.tol, "tol", ("auto",))
        else:
            check_real(self.tol, "tol", 0)
        check_real(self.reg_covar, "reg_covar", 0, 1)
        check_flag(self.assume_centered, "assume_centered")
        grid = check_scales(self.scales)
        shape = (self.n_components, len(grid))
        if resume and not (
            self.scales_.shape == shape
            and np.allclose(self.scales_ / self.scales_[:, :1], grid / grid[0], atol=0)
        ):
            raise ValueError(
                "n_components and scales must stay as they were to continue a fit. "
                "Fit again with warm_start=False."
            )
        rows = check_rows(self, X, reset=not resume)
        n_features = rows.shape[1]
        per_scale = 6 * n_features**2 + CHUNK_ROWS
        per_component = len(grid) * per_scale + (2 * self.n_init + 8) * n_features**2
        check_memory(
            8 * (self.n_components * per_component + rows.size),
            f"Fitting {shape[0]} components with {shape[1]} scales to {len(rows):,} "
            f"rows of {n_features:,} features",
            "Use smaller patches, fewer components or scales, or partial_fit.",
        )
        return without_outliers(rows), grid

    def _given_noise(self) -> NDArray:
        return check_noise_covariance(self.noise_covariance, self.n_features_in_)

    def _pace(self) -> Pace:
        if self.tol == "auto" and self._given_noise().any():  # plain EM would creep
            return Pace(self.max_iter, 1e-4 * self.n_features_in_, momentum=0.8)
        return Pace(self.max_iter, 1e-4 if self.tol == "auto" else float(self.tol))

    def _scaling(
        self, rows: NDArray, earlier: Model | None = None, share: float = 1.0
    ) -> PatchScaling:
        settings = self._given_noise(), self.reg_covar, self.assume_centered
        return PatchScaling.from_rows(rows, *settings, earlier, share)

    def _start_online(self, rows: NDArray, grid: NDArray, n_before: int) -> Model:
        """Start afresh, from ``rows`` and from surrogates of the few earlier ones."""
        (rng,) = spawn_generators(self.random_state, 1)
        if n_before:
            total = self._model().signal_covariance + self._given_noise()
            earlier = online.surrogate_rows(total, n_before, self.assume_centered, rng)
            rows = np.vstack([self.location_ + earlier, rows])
        scaling = self._scaling(rows)
        with EM(scaling.whiten(rows), self.n_jobs) as em:
            mixture = online.first_mixture(em, self.n_components, grid, rng)
        return Model(scaling, mixture)

    def _store(
        self, model: Model, history: NDArray, converged: bool, n_rows: int
    ) -> None:
        weights, scales = model.mixture.weights, model.mixture.scales
        self.weights_ = weights.sum(axis=1)
        self.scale_weights_ = weights / self.weights_[:, None]
        # Only the products z C_k are identified, so E[z | k] = 1 is imposed.
        mean_scales = np.sum(self.scale_weights_ * scales, axis=1)
        self.scales_ = scales / mean_scales[:, None]
        self.covariances_ = model.covariances * mean_scales[:, None, None]
        self.location_ = model.scaling.location
        self.noise_covariance_ = model.scaling.noise_covariance
        self.log_likelihood_history_ = history
        self.n_iter_, self.converged_ = len(history), converged
        self.n_samples_seen_ = n_rows
        self.n_parameters_ = count_parameters(
            scales, self.n_features_in_, self.assume_centered
        )

    def _model(self) -> Model:
        """Rebuild the model from the public attributes, which users may have set."""
        check_is_fitted(self, "weights_")
        check_fitted_arrays(self)
        return Model.from_covariances(
            PatchScaling(self.location_, self.noise_covariance_),
            self.weights_[:, None] * self.scale_weights_,
            self.scales_,
            self.covariances_,
        )

    @reusing_buffers()
    def _map_rows(
        self, function: Callable[[Model, NDArray], NDArray], X: ArrayLike
    ) -> NDArray:
        model = self._model()
        rows = check_rows(self, X, reset=False)
        tasks = [(model, rows[chunk]) for chunk in chunks(0, len(rows), CHUNK_ROWS)]
        with Workers(self.n_jobs) as workers:
            return np.concatenate(list(workers.map(function, tasks)))


def _warn_of_few_rows(counts: NDArray, n_features: int) -> None:
    """Warn of components that hold rows, but too few to span all directions."""
    few = np.count_nonzero((counts >= _MIN_ROWS_HELD) & (counts <= n_features))
    if few:
        warn(
            f"{few} of {len(counts)} components rest on no more rows than the "
            f"{n_features} features of X. Their covariances fit those rows alone, and "
            "new rows will score far lower. Lower n_components, use smaller patches, "
            "or give more rows.",
            ConvergenceWarning,
        )
