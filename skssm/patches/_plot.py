"""A display of what each component of a patch mixture has learned."""

from dataclasses import dataclass
from math import isqrt, prod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from skssm._utils.pipelines import last_step
from skssm._utils.plotting import COLORS, Display, panels
from skssm._utils.validation import check_integer


@dataclass(eq=False, repr=False)
class EigenpatchDisplay(Display):
    """Each component's leading eigenpatches, beside the weights of its scales.

    Make one with :meth:`from_estimator`.

    Parameters
    ----------
    eigenpatches : ndarray of shape (K, n_eigenpatches, height, width[, 3])
        Unit eigenvectors of each covariance, by falling eigenvalue.
    variance_shares : ndarray of shape (K, n_eigenpatches)
        Their eigenvalues, as shares of the component's variance.
    weights : ndarray of shape (K,)
        The components' probabilities.
    scales, scale_weights : ndarray of shape (K, J)
        Each component's scales, and their probabilities.

    Attributes
    ----------
    axes_ : ndarray of shape (K, n_eigenpatches + 1)
        A row of Axes for each component, which ends with that of its scales.
    figure_ : Figure
        The figure that holds them.

    Examples
    --------
    >>> from skssm import GSMPatchCovariance
    >>> from skssm.datasets import make_patches
    >>> from skssm.patches import EigenpatchDisplay
    >>> model = GSMPatchCovariance(random_state=0).fit(make_patches(random_state=0)[0])
    >>> EigenpatchDisplay.from_estimator(model).eigenpatches.shape
    (3, 6, 3, 3)
    """

    eigenpatches: NDArray
    variance_shares: NDArray
    weights: NDArray
    scales: NDArray
    scale_weights: NDArray

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        patch_shape: tuple[int, ...] | None = None,
        n_eigenpatches: int = 6,
        max_components: int = 10,
        ax: Any = None,
    ) -> Self:
        """Draw the components of a fitted mixture.

        Parameters
        ----------
        estimator : GSMPatchCovariance, or a Pipeline that ends in one
            The fitted model.
        patch_shape : (height, width) or (height, width, 3), default=None
            How to fold a row into a patch. None is a grey or RGB square.
        n_eigenpatches : int, default=6
            The most eigenpatches to draw for a component.
        max_components : int, default=10
            The most components to draw, from the first.
        ax : Axes or array of Axes, default=None
            One to divide, or one for each panel. None makes a figure.

        Returns
        -------
        EigenpatchDisplay
            The drawn display.
        """
        model, _ = last_step(estimator)
        shown = slice(check_integer(max_components, "max_components", 1))
        leading = slice(check_integer(n_eigenpatches, "n_eigenpatches", 1))
        shape = _check_shape(patch_shape, model.n_features_in_)
        values, vectors = np.linalg.eigh(model.covariances_[shown])
        values = values[:, ::-1].clip(np.finfo(float).tiny)
        vectors = vectors.mT[:, ::-1][:, leading]
        # An eigenvector's sign is arbitrary: make its largest entry positive.
        peaks = np.take_along_axis(vectors, abs(vectors).argmax(2, keepdims=True), 2)
        return cls(
            (vectors * np.sign(peaks)).reshape(*vectors.shape[:2], *shape),
            values[:, leading] / values.sum(axis=1, keepdims=True),
            model.weights_[shown],
            model.scales_[shown],
            model.scale_weights_[shown],
        ).plot(ax)

    def _draw(self, ax: Any) -> None:
        n_rows, n_patches = self.variance_shares.shape
        size, widths = (n_patches + 3.6, 1.15 * n_rows + 0.6), [1] * n_patches + [2.4]
        self.axes_ = panels(ax, (n_rows, n_patches + 1), size, width_ratios=widths)
        for k, (*row, bars) in enumerate(self.axes_):
            shown = zip(row, self.eigenpatches[k], self.variance_shares[k], strict=True)
            for panel, patch, share in shown:
                brightness = (1 + patch / np.abs(patch).max()) / 2
                panel.imshow(brightness, cmap="gray", vmin=0, vmax=1)
                panel.set(xticks=[], yticks=[])
                panel.set_title(f"{share:.0%}", fontsize="small", pad=2)
            name = f"component {k}\nweight {self.weights[k]:.2f}"
            row[0].set_ylabel(name, fontsize="small")
            bars.vlines(self.scales[k], 0, self.scale_weights[k], COLORS[0], lw=5)
            bars.set(
                xscale="log",
                xlim=(self.scales.min() / 2, self.scales.max() * 2),
                ylim=(0, 1.05 * self.scale_weights.max()),
            )
            bars.minorticks_off()
            bars.tick_params(labelsize="small", labelbottom=k == n_rows - 1)
        self.axes_[0, -1].set_title("scale weights", fontsize="small", pad=2)
        self.axes_[-1, -1].set_xlabel("scale", fontsize="small")


def _check_shape(shape: tuple[int, ...] | None, n_features: int) -> tuple[int, ...]:
    grey, colour = isqrt(n_features), isqrt(n_features // 3)
    for option in [(grey, grey), (colour, colour, 3)] if shape is None else [(*shape,)]:
        if prod(option) == n_features and len(option) > 1 and option[2:] in [(), (3,)]:
            return option
    raise ValueError(
        "patch_shape must be a tuple (height, width) or (height, width, 3) with "
        f"{n_features} entries in all; got {shape}."
    )
