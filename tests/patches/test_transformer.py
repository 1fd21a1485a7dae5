"""ImageDenoiser."""

import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from patches.oracle import FACE, SCENE, correlated, psnr, white
from scipy.ndimage import uniform_filter, zoom
from sklearn import config_context
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from skssm import ImageDenoiser, denoise_image
from skssm.patches import Noise
from skssm.patches._denoiser.risk import squared_errors
from skssm.patches._noise.record import noise_model

TILES = SCENE.reshape(8, 32, 8, 32).swapaxes(1, 2).reshape(64, 32, 32)
NOISY = TILES + white(TILES.shape)


def fast(sigma=25, **settings):
    return ImageDenoiser(sigma, quality="fast", **settings)


@pytest.fixture(scope="module")
def fitted():
    return fast().fit(NOISY)


@estimator_checks.parametrize_with_checks([ImageDenoiser(), fast(0.5)])
@pytest.mark.filterwarnings("ignore:.*(sigma|[Rr]ounding):UserWarning")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_feature_names(name):
    getattr(estimator_checks, name)("ImageDenoiser", fast(0))


def test_small_images_gain_from_sharing(fitted):
    alone = [denoise_image(x, noise=fitted.noise_, quality="fast") for x in NOISY]
    assert psnr(fitted.transform(NOISY), TILES) > psnr(alone, TILES) + 0.1


def test_shared_mixtures_serve_a_processor_with_other_eigenvectors(fitted, monkeypatch):
    def reversed_eigh(matrices):
        values, vectors = np.linalg.eigh(matrices)
        return values[..., ::-1], -vectors[..., ::-1]

    expected = fitted.transform(NOISY[:4])
    monkeypatch.setattr("skssm.patches._denoiser.mixture_pass.eigh", reversed_eigh)
    assert_allclose(fitted.transform(NOISY[:4]), expected, atol=1e-6)


def test_the_noise_is_found_from_the_whole_stack():
    noise = fast(None).fit(NOISY).noise_
    assert noise.kind == "gaussian"
    assert noise.sigma == pytest.approx(25, rel=0.05)


@pytest.mark.parametrize("settings", [{}, {"fill": True, "remove_impulses": True}])
def test_an_image_does_not_depend_on_the_others(settings):
    X = np.clip(NOISY[:9, :9, :9], 0, 255)
    X[::2, 5, 5] = np.nan
    model = fast(**settings).fit(X)
    together = model.transform(X)
    assert_allclose(model.transform(X[4:5]), together[4:5], atol=1e-9)
    assert_allclose(model.transform(X[::-1]), together[::-1], atol=1e-9)


def test_large_images_and_other_sizes_learn_for_themselves(fitted):
    clean = SCENE[:160, :80].reshape(2, 80, 80)
    X = clean + white(clean.shape)
    alone = psnr([denoise_image(x, 25, quality="fast") for x in X], clean)
    for model in [fitted, fast(n_jobs=2).fit(X)]:
        assert psnr(model.transform(X), clean) == pytest.approx(alone, abs=0.15)


def test_flat_rows_lists_and_frames_match_the_stack(fitted):
    expected, rows = fitted.transform(NOISY), NOISY.reshape(64, -1)
    assert_array_equal(fitted.transform(list(NOISY)), expected)
    frame = pd.DataFrame(rows, index=range(5, 69)).add_prefix("pixel").convert_dtypes()
    model = fast(image_shape=(32, 32), n_jobs=2).set_output(transform="pandas")
    result = model.fit_transform(frame)
    assert_array_equal(result, expected.reshape(64, -1))
    assert result.columns.equals(frame.columns)
    assert result.index.equals(frame.index)


def test_channel_axis_counts_within_one_image():
    X = NOISY[:60, :16, :16].reshape(20, 3, 16, 16)
    first = fast(channel_axis=0).fit_transform(X)
    last = fast(channel_axis=-1).fit_transform(np.moveaxis(X, 1, -1))
    assert_array_equal(np.moveaxis(last, -1, 1), first)
    rows = fast(channel_axis=0, image_shape=(3, 16, 16)).fit_transform(
        X.reshape(20, -1)
    )
    assert_array_equal(rows, first.reshape(20, -1))


def test_a_stack_of_small_volumes():
    clean = np.repeat(TILES[:30, None, :12, :12], 6, axis=1)
    assert psnr(fast().fit_transform(clean + white(clean.shape)), clean) > 32


def test_dtype_is_kept_unless_one_is_given():
    X = NOISY[:8].round().astype(np.int16)
    assert fast().fit_transform(X).dtype == np.int16
    assert fast(dtype=np.float32).fit_transform(X).dtype == np.float32


def test_counts_of_few_photons_become_float32_in_every_batch():
    X = np.random.default_rng(0).poisson(TILES / 50)
    model = fast(None).fit(X)
    assert model.transform(X[:1]).dtype == model.transform(X).dtype == np.float32


def test_a_stack_stays_an_array_where_tables_are_asked_for(fitted):
    expected = fitted.transform(NOISY)
    with config_context(transform_output="pandas"):
        assert_array_equal(fast().fit_transform(NOISY), expected)
    model = fast().set_output(transform="pandas")
    assert_array_equal(model.fit_transform(NOISY), expected)


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_a_stack_stays_an_array_after_a_fit_on_flat_rows(output, fitted):
    rows = NOISY.reshape(64, -1)
    model = fast(image_shape=(32, 32)).set_output(transform=output).fit(rows)
    for stack in [NOISY[:2], list(NOISY[:2])]:
        assert_array_equal(model.transform(stack), fitted.transform(NOISY[:2]))
    assert len(model.transform(rows[:2].tolist()).columns) == 32 * 32


def test_a_fitted_map_refuses_other_sizes_in_its_own_words():
    X = SCENE[:128, :128] + np.linspace(5, 30, 128) * white((2, 128, 128), 1)
    with pytest.raises(ValueError, match="noise in fit has a map"):
        fast(None).fit(X).transform(X[:, :96, :96])


def test_it_answers_from_what_fit_stored(fitted):
    expected, score = fitted.transform(NOISY[:3]), fitted.score(NOISY[:8])
    changed = pickle.loads(pickle.dumps(fitted))
    changed.set_params(sigma=1, quality="best", channel_axis=0, image_shape=(4, 4))
    stored = skops.io.loads(
        skops.io.dumps(fitted), trusted=["skssm.patches._transformer.ImageDenoiser"]
    )
    for model in [changed, stored]:
        assert_array_equal(model.transform(NOISY[:3]), expected)
        assert model.score(NOISY[:8]) == score


@pytest.mark.parametrize(
    ("quality", "expected"),
    [
        ("fast", [154.0295, 147.1898, 141.5752, 136.5422]),
        ("best", [155.5717, 149.412, 143.4863, 137.6923]),
    ],
)
def test_a_model_of_format_2_keeps_its_recipes(quality, expected):
    X = np.random.default_rng(0).normal(SCENE[70:150, 60:140], 25)[None]
    new, old = ImageDenoiser(25, quality=quality).fit(X), ImageDenoiser()
    old.__setstate__(new.__getstate__() | {"_format_version": 2})
    assert_allclose(old.transform(X)[0, 40, 38:42], expected, atol=0.1)
    assert np.abs(new.transform(X)[0, 40, 38:42] - expected).max() > 0.2


def test_callbacks_and_progress_bars(capsys, monitored_fit):
    model = fast(verbose=1)
    assert monitored_fit(model, NOISY[:2])["fit"] == model.score(NOISY[:2])
    assert "2/2" in capsys.readouterr().err


def test_it_helps_a_classifier():
    X, y = load_digits(return_X_y=True)
    X = zoom(X[:600].reshape(-1, 8, 8), (1, 2, 2), order=1).reshape(600, -1)
    X, y = X + white(X.shape, 8), y[:600]
    nearest = KNeighborsClassifier(1)
    pipeline = make_pipeline(fast(8, image_shape=(16, 16)), nearest)
    with_it, without = (cross_val_score(m, X, y, cv=3) for m in (pipeline, nearest))
    assert with_it.mean() > without.mean() + 0.02


def test_the_score_is_minus_the_squared_error(fitted):
    errors = np.square(fitted.transform(NOISY) - TILES)
    assert -fitted.score(NOISY) == pytest.approx(errors.mean(), rel=0.25)
    weights = np.ptp(TILES, axis=(1, 2)) > 200
    weighted = fitted.score(NOISY, sample_weight=weights)
    assert -weighted == pytest.approx(errors[weights].mean(), rel=0.25)


def test_a_grid_search_finds_sigma_without_clean_images():
    grid = [20, 25, 32]
    folds = KFold(2, shuffle=True, random_state=0)
    search = GridSearchCV(fast(), {"sigma": grid}, cv=folds).fit(NOISY)
    best = max(psnr(fast(sigma).fit_transform(NOISY), TILES) for sigma in grid)
    assert psnr(search.transform(NOISY), TILES) > best - 0.4


@pytest.mark.parametrize("kind", ["white", "correlated", "poisson"])
def test_the_risk_of_a_blur_is_estimated_without_bias(kind):
    clean, line = np.tile(FACE, (4, 4)), np.array([1, 4, 6, 4, 1]) / 6
    noisy, noise = {
        "white": (clean + white(clean.shape), Noise("gaussian", 25)),
        "correlated": (
            clean + correlated(clean.shape),
            Noise("gaussian", 25, autocorrelation=np.outer(line, line)[None]),
        ),
        "poisson": (
            4.0 * np.random.default_rng(0).poisson(clean / 4),
            Noise("poisson", gain=4),
        ),
    }[kind]
    values = noisy[None, ..., None]

    def blur(values):
        return uniform_filter(values, (1, 5, 5, 1))

    model = noise_model(noise, values, None)
    estimate = squared_errors(blur, values, model, np.random.default_rng(1)).mean()
    truth = np.square(blur(values)[0, ..., 0] - clean).mean()
    assert estimate == pytest.approx(truth, rel=0.05)


@pytest.mark.parametrize(
    ("X", "settings", "message"),
    [
        (NOISY.reshape(64, -1), {"image_shape": (28, 28)}, "rows of 784 pixels"),
        (NOISY, {"image_shape": 32}, "image_shape must be a tuple"),
        ([FACE, FACE[1:]], {}, "differ in shape"),
        (NOISY[:0], {}, "no image"),
        (np.ones((5, 9, 9, 3)), {}, "channel_axis=-1"),
        (NOISY[:2], {"fill": "yes"}, "fill"),
    ],
)
def test_bad_input_is_named(X, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fast(**settings).fit(X)


def test_other_axes_than_in_fit_are_refused(fitted):
    with pytest.raises(ValueError, match="axes or channels differ"):
        fitted.transform(NOISY.reshape(8, 8, 32, 32))


def test_the_rows_of_one_image_do_not_pass_for_images(fitted):
    with pytest.raises(ValueError, match=r"Pass one image as \[X\]"):
        fitted.transform(NOISY[0])
