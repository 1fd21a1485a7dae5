"""The image denoiser as a scikit-learn transformer."""

from dataclasses import replace
from functools import partial, wraps
from inspect import unwrap
from math import prod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skssm._utils.buffers import reusing_buffers
from skssm._utils.persistence import Estimator, fit_method
from skssm._utils.validation import Seed, check_sample_weight, spawn_generators
from skssm.patches._denoiser.denoise import Treatment, denoise_stack, learn_shared
from skssm.patches._denoiser.impulses import find_impulses
from skssm.patches._denoiser.risk import squared_errors
from skssm.patches._denoiser.rounding import (
    check_dtype,
    default_dtype,
    warn_if_rounding_costs,
)
from skssm.patches._input.images import as_float, check_stack
from skssm.patches._migrations import IMAGE_DENOISER_ADDED_IN
from skssm.patches._noise.record import Noise, as_given, noise_model
from skssm.patches._noise_estimation.resolve import resolve_noise


class ImageDenoiser(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Denoise a stack of images that have the same noise, as a step of a pipeline.

    `fit` estimates the noise from all the images. Small images, of up to 64 x 64
    pixels, also share the patch mixtures that `fit` learns, if it gets as many images
    as one has pixels along a side. Otherwise each image learns its own mixtures, as in
    :func:`~skssm.denoise_image`.

    Parameters
    ----------
    sigma : float or array-like, default=None
        Standard deviation of Gaussian noise, in the images' units: one number, one
        for each channel, or a map of one image's shape. None estimates the noise.
    noise : {"auto", "gaussian", "poisson", "rician"} or Noise, default="auto"
        The kind of noise to estimate, or a :class:`~skssm.patches.Noise` to use.
    noise_sample : array-like, default=None
        One image of the noise alone, which shows its correlation.
    quality : {"best", "fast"}, default="best"
        "fast" makes fewer and lighter passes.
    channel_axis : int, default=None
        The axis of the channels in *one* image, if there is one.
    fill : bool, default=False
        Whether to estimate NaN, infinite and masked pixels, in place of leaving them.
    remove_impulses : bool, default=False
        Whether to find hot and dead pixels, and fill them.
    dtype : dtype, default=None
        The dtype of the output. None keeps the input's, or is float32 if `fit` gets
        integer counts of few photons.
    image_shape : tuple of int, default=None
        The shape of one image, if `X` holds them as flat rows in C order. Without it,
        each row of a two-dimensional `X` is a line of pixels, such as a spectrum.
    n_jobs : int, default=None
        Number of joblib workers for images and their blocks.
    random_state : int, RandomState, Generator or None, default=0
        Seed for the patches that are learned from, and for `score`.
    verbose : int, default=0
        If positive, `fit` and `transform` draw progress bars.

    Attributes
    ----------
    noise_ : Noise
        The noise that `transform` removes.
    image_shape_ : tuple of int
        The shape of one image in `fit`.
    n_features_in_ : int
        The length of the second axis of `X` in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Column names of `X`, if it had any.

    See Also
    --------
    skssm.denoise_image : Denoise one image or volume.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_digits
    >>> from skssm import ImageDenoiser
    >>> clean = load_digits().data
    >>> X = clean + np.random.default_rng(0).normal(0, 4, clean.shape)
    >>> denoiser = ImageDenoiser(sigma=4, quality="fast", image_shape=(8, 8))
    >>> bool(np.std(denoiser.fit_transform(X) - clean) < 3)
    True
    """

    _added_in: ClassVar = IMAGE_DENOISER_ADDED_IN

    def __init__(
        self,
        sigma: float | ArrayLike | None = None,
        *,
        noise: str | Noise = "auto",
        noise_sample: ArrayLike | None = None,
        quality: str = "best",
        channel_axis: int | None = None,
        fill: bool = False,
        remove_impulses: bool = False,
        dtype: DTypeLike | None = None,
        image_shape: tuple[int, ...] | None = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: int = 0,
    ) -> None:
        self.sigma = sigma
        self.noise = noise
        self.noise_sample = noise_sample
        self.quality = quality
        self.channel_axis = channel_axis
        self.fill = fill
        self.remove_impulses = remove_impulses
        self.dtype = dtype
        self.image_shape = image_shape
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @fit_method
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn the noise and, from small images, their patches.

        Parameters
        ----------
        X : array-like of shape (n_images, ...)
            Noisy images or volumes, or flat rows of `image_shape`.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        axis, dtype = self.channel_axis, check_dtype(self.dtype)
        images, _ = check_stack(self, X, self.image_shape, axis, reset=True)
        (rng,) = spawn_generators(self.random_state, 1)
        self._settings_: dict[str, Any] = {
            "quality": self.quality,
            "fill": self.fill,
            "remove_impulses": self.remove_impulses,
            "random_state": int(rng.integers(2**32)),
        }
        self._layout_, self._noise_sample_ = (self.image_shape, axis), self.noise_sample
        self.image_shape_ = as_given(images[0], axis).shape
        with self._progress(2, "stage", X) as step:
            stated = (self.sigma, self.noise, self.noise_sample)
            noise = resolve_noise(images, *stated, axis)
            model = noise_model(noise, images, axis)
            self._noise_, self._limits_ = noise.to_dict(), model.limits
            dtype = default_dtype(images, noise, axis) if dtype is None else dtype
            self._dtype_ = None if dtype is None else dtype.str
            step()
            self._learned_ = learn_shared(images, model, Treatment(**self._settings_))
            step()
        return self

    @property
    def noise_(self) -> Noise:
        """The noise that `transform` removes."""
        check_is_fitted(self)
        return Noise(**self._noise_)

    def transform(self, X: ArrayLike) -> NDArray:
        """Denoise each image. The others in `X` have no effect on it.

        Parameters
        ----------
        X : array-like of shape (n_images, ...)
            Images with the same noise and channels as in `fit`.

        Returns
        -------
        ndarray
            The denoised images, with the shape and the units of `X`. A stack stays an
            array, whatever output scikit-learn is set to.
        """
        images, shape = self._check_images(X)
        result = self._denoise(images, self._dtype_, self.verbose)
        warn_if_rounding_costs(result, self.noise_, axis := self._layout_[1])
        in_stack = None if axis is None else axis + (axis >= 0)
        return as_given(result, in_stack).reshape(shape)

    @reusing_buffers()
    def score(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return minus an estimate of the mean squared error, with no clean image.

        This is Stein's unbiased estimate, under the noise that `X` itself or
        `noise_sample` shows. It ignores `sigma` and `noise`, and so can choose them.
        Missing pixels, and the impulses that are removed, do not count.

        Parameters
        ----------
        X : array-like of shape (n_images, ...)
            Noisy images.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_images,), default=None
            Weight of each image in the mean.

        Returns
        -------
        float
            In squared units of `X`; higher is better.
        """
        images, _ = self._check_images(X)
        weights = check_sample_weight(sample_weight, len(images), X)
        axis, values = self._layout_[1], as_float(images)
        shown = resolve_noise(images, None, "auto", self._noise_sample_, axis)
        model, counted = noise_model(shown, images, axis), ~np.isnan(values)
        if self._settings_["remove_impulses"]:
            counted &= ~np.stack([find_impulses(image, model) for image in values])
        denoiser = partial(self._denoise, dtype=None, verbose=0)
        rng = np.random.default_rng(self._settings_["random_state"])
        errors = np.where(counted, squared_errors(denoiser, values, model, rng), 0)
        totals, counts = (a.reshape(len(a), -1).sum(axis=1) for a in (errors, counted))
        if not weights @ counts:
            raise ValueError("X has no known pixel to score.")
        return -float(weights @ totals / (weights @ counts))

    def _has_columns(self) -> bool:
        # Without feature names, scikit-learn leaves a stack's result an array even
        # where tables are asked for. No table could hold it.
        return not hasattr(self, "image_shape_") or (
            self.n_features_in_ == prod(self.image_shape_)
        )

    get_feature_names_out = available_if(_has_columns)(
        OneToOneFeatureMixin.get_feature_names_out
    )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        kept = ["float64", "float32"] if self.dtype is None else []
        tags.transformer_tags.preserves_dtype = kept
        return tags

    def _check_images(self, X: ArrayLike) -> tuple[NDArray, tuple[int, ...]]:
        check_is_fitted(self)
        images, shape = check_stack(self, X, *self._layout_, reset=False)
        given = as_given(images[0], self._layout_[1]).shape
        is_alike = len(given) == len(self.image_shape_)
        if len(shape) == 2:  # the rows of one image must not pass for images
            is_alike = given == self.image_shape_
        if not is_alike or images.shape[-1] != self._limits_.shape[1]:
            raise ValueError(
                f"X holds images of shape {given}, whose axes or channels differ from "
                f"those in fit, of shape {self.image_shape_}. Pass one image as [X]."
            )
        if np.ndim(self.noise_.sigma) > 1 and given != self.image_shape_:
            raise ValueError(
                f"X holds images of shape {given}, but the noise in fit has a map of "
                f"levels, which suits only the shape {self.image_shape_}. Fit on "
                "images of this shape, or pass one number as sigma."
            )
        return images, shape

    def _denoise(
        self, images: NDArray, dtype: DTypeLike | None, verbose: int
    ) -> NDArray:
        axis = self._layout_[1]
        model = noise_model(self.noise_, images[:1], axis)
        # The clipping limits come from fit, so that no image affects another's result.
        model = replace(model, limits=self._limits_)
        as_in_fit = as_given(images[0], axis).shape == self.image_shape_
        learned = self._learned_ if as_in_fit else None
        plan = Treatment(**self._settings_, learned=learned)
        return denoise_stack(images, model, plan, dtype, self.n_jobs, verbose)


# scikit-learn has wrapped `transform` to return tables, whatever the result's shape.
@wraps(_transform_to_table := ImageDenoiser.transform)
def _transform(self: ImageDenoiser, X: Any) -> NDArray:
    n_axes = np.ndim(X[:1]) if isinstance(X, list | tuple) else getattr(X, "ndim", 2)
    return (unwrap(_transform_to_table) if n_axes > 2 else _transform_to_table)(self, X)


ImageDenoiser.transform = _transform  # type: ignore[method-assign]
