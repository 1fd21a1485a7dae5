"""What GSMPatchCovariance computes."""

import copy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from patches.oracle import (
    NOISE,
    SCENE,
    correlated,
    covariance_error,
    dense_log_joint,
    dense_posterior_mean,
    psnr,
    white,
)
from scipy.linalg import null_space
from scipy.special import logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline

from skssm import GSMPatchCovariance
from skssm.datasets import make_patches
from skssm.patches import extract_patches, patch_covariance
from skssm.patches._input.parameters import without_outliers

X, LABELS, TRUTH = make_patches(
    20_000, noise_covariance=NOISE, return_truth=True, random_state=1
)
FEW = X[:1000]


def fit(X, *args, **settings):
    settings = {"tol": 1e-3, "random_state": 0} | settings
    return GSMPatchCovariance(*args, **settings).fit(X)


@pytest.fixture(scope="module")
def model():
    return fit(X + 3, noise_covariance=NOISE, tol=1e-4)


@pytest.mark.parametrize("noise", [None, 0.3, NOISE, 0.2 * (np.eye(9) - 1 / 9)])
def test_inference_matches_dense_matrices(noise):
    model = fit(FEW + 3, noise_covariance=noise)
    rows = np.vstack([X[-50:], 20 * X[:2]]) + 3
    joint = dense_log_joint(model, rows)
    posterior = softmax(joint, axis=(1, 2))
    assert_allclose(model.score_samples(rows), logsumexp(joint, (1, 2)), 0, 1e-9)
    assert_allclose(model.predict_scale_proba(rows), posterior, atol=1e-10)
    assert_allclose(model.predict_proba(rows), posterior.sum(axis=2), atol=1e-10)
    assert_array_equal(model.predict(rows), posterior.sum(axis=2).argmax(axis=1))
    assert_allclose(model.transform(rows), dense_posterior_mean(model, rows), 1e-9)


def test_parameters_are_recovered(model):
    assert covariance_error(model.covariances_, TRUTH.covariances) < 0.1
    assert_allclose(model.weights_, 1 / 3, atol=0.02)
    assert_allclose(model.location_, 3, atol=0.03)
    assert_allclose(model.noise_covariance_, NOISE, rtol=1e-12)
    kurtosis = np.sum(model.scale_weights_ * model.scales_**2, axis=1)
    assert_allclose(kurtosis, np.mean(TRUTH.scales**2), rtol=0.1)


def test_attributes_are_normalised_and_ordered(model):
    assert_allclose(model.scale_weights_.sum(axis=1), 1)
    assert_allclose(np.sum(model.scale_weights_ * model.scales_, axis=1), 1)
    assert np.all(np.diff(model.weights_) <= 0)
    assert model.converged_
    assert model.log_likelihood_history_.shape == (model.n_iter_,)
    assert model.log_likelihood_history_[-1] == pytest.approx(model.score(X + 3), 1e-12)


def test_one_component_and_scale_is_the_sample_covariance_less_the_noise():
    model = fit(X, 1, scales=1, noise_covariance=NOISE / 2, assume_centered=True)
    assert_allclose(model.covariances_[0], X.T @ X / len(X) - NOISE / 2, atol=1e-10)
    assert not model.location_.any()


def test_samples_follow_the_model(model):
    rows, components = model.sample(300_000, random_state=0)
    assert_allclose(np.bincount(components) / len(rows), model.weights_, atol=0.01)
    for k, covariance in enumerate(model.covariances_):
        assert_allclose(np.cov(rows[components == k].T), covariance + NOISE, atol=0.1)
    assert model.score(rows[:20_000]) == pytest.approx(model.score(X + 3), abs=0.15)


def test_criteria_and_weighted_score(model):
    scores = model.score_samples(FEW)
    count = 9 + 3 * 45 + 3 * 8 - 1
    assert model.aic(FEW) == pytest.approx(-2 * scores.sum() + 2 * count)
    assert model.bic(FEW) == pytest.approx(-2 * scores.sum() + np.log(1000) * count)
    first_half = np.arange(1000) < 500
    assert model.score(FEW, None, first_half) == pytest.approx(scores[:500].mean())


def test_image_and_noise_image_with_the_wide_grid():
    clean = SCENE[64:160, :96]
    noisy = extract_patches(clean + correlated(clean.shape), 3)
    noise = patch_covariance(correlated((128, 128), seed=1), 3)
    grid = np.exp(np.arange(-20.5, 4, 2))
    model = fit(noisy, 2, scales=grid, noise_covariance=noise)
    assert_allclose(model.scales_ / model.scales_[:, :1], [grid / grid[0]] * 2)
    assert_allclose(model.predict_scale_proba(noisy).sum(axis=(1, 2)), 1)
    assert psnr(model.transform(noisy), extract_patches(clean, 3)) > 21


@pytest.mark.parametrize("sigma", [0, 25])
def test_held_out_likelihood_beats_gaussian_mixture(sigma):
    train, test = (
        extract_patches(half, 4, max_patches=3000, random_state=0)
        @ null_space(np.ones((1, 16)))
        for half in np.split(SCENE + white(SCENE.shape, sigma), 2)[::-1]
    )
    peer = GaussianMixture(3, random_state=0).fit(train)
    assert fit(train, noise_covariance=sigma**2).score(test) > peer.score(test)


@pytest.mark.parametrize("noise", [None, 0.2, 0.2 * (np.eye(9) - 1 / 9)])
@pytest.mark.parametrize("reg_covar", [1e-6, 0])
def test_mean_free_patches_with_any_noise(noise, reg_covar):
    rows = FEW - FEW.mean(axis=1, keepdims=True)
    model = fit(rows, noise_covariance=noise, reg_covar=reg_covar)
    assert np.linalg.eigvalsh(model.noise_covariance_)[0] > 0
    assert_allclose(model.transform(rows).sum(axis=1), 0, atol=1e-6)
    assert model.log_likelihood_history_[-1] == pytest.approx(
        model.score(rows), abs=1e-6 if reg_covar else 1e-2
    )


def test_a_direction_without_variance_adds_the_density_of_its_floor():
    rows, basis = FEW - FEW.mean(axis=1, keepdims=True), null_space(np.ones((1, 9)))
    whole = fit(rows, 1, noise_covariance=0.2 * (np.eye(9) - 1 / 9))
    projected = fit(rows @ basis, 1, noise_covariance=0.2)
    constant = -0.5 * np.log(2 * np.pi * 1e-6 * 0.2 * 8 / 9)
    assert whole.score(rows) == pytest.approx(projected.score(rows @ basis) + constant)


def test_a_direction_without_noise_is_left_alone():
    model = fit(FEW, noise_covariance=0.2 * (np.eye(9) - 1 / 9))
    assert_allclose(model.transform(FEW).mean(axis=1), FEW.mean(axis=1), atol=1e-3)


def test_faint_noise_is_used_as_given():
    model = fit(1e3 * FEW, noise_covariance=1e-3)
    assert_allclose(model.noise_covariance_, 1e-3 * np.eye(9))


@pytest.mark.parametrize("noise", [None, NOISE])
def test_each_feature_may_have_its_own_units(noise):
    units = np.geomspace(1e-9, 1e9, 9)
    plain = fit(FEW, noise_covariance=noise)
    rows = (FEW + 100) * units
    scaled_noise = None if noise is None else noise * np.outer(units, units)
    scaled = fit(rows, noise_covariance=scaled_noise)
    assert_allclose(scaled.predict_proba(rows), plain.predict_proba(FEW), atol=1e-6)
    assert_allclose(scaled.transform(rows) / units, plain.transform(FEW) + 100, 1e-8)


def test_row_order_does_not_matter():
    forward, backward = (fit(rows, noise_covariance=NOISE) for rows in (FEW, FEW[::-1]))
    assert_allclose(forward.covariances_, backward.covariances_, atol=1e-8)


@pytest.mark.parametrize("noise", [None, NOISE])
def test_float32_on_an_offset(noise):
    rows = (FEW + 1000).astype(np.float32)
    single, double = (
        fit(r, noise_covariance=noise) for r in (rows, rows.astype(float))
    )
    assert single.transform(rows).dtype == np.float32
    assert single.score(rows) == pytest.approx(double.score(rows), abs=1e-3)


def test_the_default_stops_once_new_rows_gain_no_more():
    train, test = (
        extract_patches(half, 6, max_patches=4000, random_state=0)
        for half in np.split(SCENE + white(SCENE.shape), 2)
    )
    quick, slow = (fit(train, noise_covariance=625, tol=tol) for tol in ("auto", 1e-4))
    assert quick.n_iter_ < slow.n_iter_ / 2
    assert quick.score(test) > slow.score(test) - 0.05
    assert quick.log_likelihood_history_[-1] == pytest.approx(quick.score(train), 1e-12)
    assert quick.score(train) > slow.log_likelihood_history_[quick.n_iter_ - 1]
    assert fit(FEW, tol="auto").n_iter_ == fit(FEW, tol=1e-4).n_iter_


@pytest.mark.parametrize("contrast", [3, 3e4])
def test_sums_over_many_features_resolve_the_noise(contrast):
    rows = white((2000, 24), 2) + contrast * white((2000, 1), 1, seed=1)
    model = fit(rows, 1, scales=1, noise_covariance=1)
    expected = np.linalg.eigvalsh(np.cov(rows.T, bias=True)) - 1
    assert_allclose(np.linalg.eigvalsh(model.covariances_[0]), expected, rtol=1e-4)


def test_warm_start_continues_where_it_stopped():
    settings = {"noise_covariance": NOISE, "tol": 0, "warm_start": True}
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        whole = fit(FEW, max_iter=6, **settings)
        halves = fit(FEW, max_iter=3, **settings).fit(FEW)
    assert_allclose(halves.log_likelihood_history_, whole.log_likelihood_history_[3:])
    for change in [{"n_components": 2}, {"scales": np.arange(1, 9)}]:
        with pytest.raises(ValueError, match="warm_start=False"):
            copy.deepcopy(halves).set_params(**change).fit(FEW)


@pytest.mark.parametrize("unit", [255, 1 / 255, 3, np.geomspace(1e-3, 1e3, 9)])
def test_warm_start_follows_a_change_of_units(unit):
    model = fit(FEW, warm_start=True)
    expected = model.score(FEW) - np.log(unit * np.ones(9)).sum()
    assert model.fit(unit * FEW).score(unit * FEW) == pytest.approx(expected, abs=0.02)
    assert model.n_iter_ < 10


def test_warm_start_on_other_data_matches_a_cold_fit():
    other = white((1000, 9)) @ white((9, 9), seed=1)
    warm = fit(FEW * (np.arange(9) < 4), warm_start=True).fit(other)
    assert warm.score(other) > fit(other).score(other) - 0.1


@pytest.mark.parametrize(("n_rows", "n_components"), [(8, 4), (9, 1), (30, 4)])
def test_too_few_rows_are_pointed_out_at_the_users_line(n_rows, n_components):
    model = make_pipeline(GSMPatchCovariance(n_components, tol=0.1, random_state=0))
    with pytest.warns(ConvergenceWarning, match="no more rows than the 9") as caught:
        model.fit_transform(X[:n_rows])
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("cells", [np.s_[7:8], np.s_[7:17], np.s_[7:8, 2]])
def test_a_few_wild_rows_are_left_out(method, cells):
    rows = FEW.copy()
    rows[cells] += 1e5
    wild, clean = (GSMPatchCovariance(1, random_state=0) for _ in range(2))
    with pytest.warns(UserWarning, match=r"positions \[7"):
        getattr(wild, method)(rows)
    getattr(clean, method)(FEW[(rows == FEW).all(axis=1)])
    assert_array_equal(wild.covariances_, clean.covariances_)


@pytest.mark.parametrize("n_rows", [6, 20, 49])
def test_a_wild_row_is_found_in_a_small_batch_and_no_other(n_rows, model):
    rows, online = FEW[:n_rows] + 3, copy.deepcopy(model)
    with pytest.warns(UserWarning, match=r"positions \[0\]"):
        online.partial_fit(np.vstack([rows[0] + 1e5, rows]))
    expected = copy.deepcopy(model).partial_fit(rows)
    assert_array_equal(online.covariances_, expected.covariances_)
    for batch in X[: 300 * n_rows].reshape(300, n_rows, -1):
        assert len(without_outliers(batch)) == n_rows


def test_heavy_tails_and_rare_values_are_no_outliers():
    rows = np.random.default_rng(0).standard_t(2.5, (3000, 4))
    rows[:60, 0] *= 1e3
    rows[:, 1] = np.arange(3000) < 3
    assert fit(rows).n_samples_seen_ == 3000


def test_settings_changed_after_fit_change_no_answer(model):
    changed = copy.deepcopy(model).set_params(
        n_components=1, scales=2, noise_covariance=9, assume_centered=True, reg_covar=1
    )
    for method in ["aic", "bic", "score", "transform"]:
        assert_array_equal(getattr(changed, method)(FEW), getattr(model, method)(FEW))


def test_partial_fit_approaches_the_batch_fit(model):
    online = GSMPatchCovariance(noise_covariance=NOISE, random_state=0)
    for batch in 2 * np.split(X + 3, 20):
        online.partial_fit(batch)
    assert (online.n_iter_, online.n_samples_seen_) == (40, 40_000)
    assert_allclose(online.location_, model.location_)
    assert online.score(X + 3) > model.score(X + 3) - 0.02
    assert covariance_error(online.covariances_, TRUTH.covariances) < 0.2


@pytest.mark.parametrize("noise", [None, NOISE])
@pytest.mark.parametrize("first", [1, 2, 20])
def test_partial_fit_outgrows_a_tiny_first_batch_in_any_units(first, noise):
    scores = []
    for unit in [1, 1e-9]:
        online = GSMPatchCovariance(
            noise_covariance=None if noise is None else noise * unit**2, random_state=0
        )
        for batch in np.split(unit * X[:12_000], range(first, 12_000, 500)):
            online.partial_fit(batch)
        scores.append(online.score(unit * X[-2000:]) + 9 * np.log(unit))
    assert online.weights_.min() > 0.15
    assert scores[1] == pytest.approx(scores[0], abs=0.01)
    assert scores[0] > fit(X[:12_000], noise_covariance=noise).score(X[-2000:]) - 0.2


@pytest.mark.parametrize("centred", [False, True])
def test_single_rows_add_up_to_their_covariance(centred):
    rows = np.column_stack([X[:30, :3] + 1, np.zeros(30)])
    online = GSMPatchCovariance(assume_centered=centred, random_state=0)
    for row in rows:
        online.partial_fit([row])
    assert_allclose(online.location_, 0 if centred else rows.mean(axis=0))
    rows = rows - online.location_
    assert_allclose(online.covariances_, [rows.T @ rows / 30] * 3, atol=1e-4)


def test_partial_fit_survives_blank_batches_and_a_constant_feature():
    rows = 1e-9 * np.column_stack([X[:4000], np.ones(4000)])
    online = GSMPatchCovariance(random_state=0).partial_fit(rows[[0] * 200])
    for batch in np.split(rows, 40):
        online.partial_fit(batch)
    assert online.score(rows) == pytest.approx(fit(rows).score(rows), abs=0.3)


def test_each_batch_may_have_its_own_noise(model):
    noisier = TRUTH.clean + 3 + white(X.shape, 1)
    moved = copy.deepcopy(model).set_params(noise_covariance=1).partial_fit(noisier)
    assert_allclose(moved.noise_covariance_, np.eye(9))
    assert covariance_error(moved.covariances_, TRUTH.covariances) < 0.12


def test_a_small_batch_barely_moves_a_fitted_model(model):
    moved = copy.deepcopy(model).partial_fit(FEW[:1] + 3)
    assert covariance_error(moved.covariances_, model.covariances_) < 0.02


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:.*left out:UserWarning")
@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(1, 60), st.integers(1, 6)),
    n_components=st.integers(1, 8),
    n_scales=st.integers(1, 5),
    noise=st.sampled_from([0, 1e-3, 1, 1e3]),
    unit=st.sampled_from([1e-30, 1, 1e30]),
    dtype=st.sampled_from([np.float32, np.float64]),
    flaw=st.sampled_from(["none", "constant", "copy", "outlier", "ties", "blank"]),
)
def test_any_data_gives_a_sound_fit(
    shape, n_components, n_scales, noise, unit, dtype, flaw
):
    rows = np.random.default_rng(0).standard_t(3, shape)
    rows[:, 0] = {"constant": 0.1, "copy": rows[:, -1]}.get(flaw, rows[:, 0])
    rows[0] *= 1e4 if flaw == "outlier" else 1
    rows = {"ties": np.sign(rows), "blank": 0 * rows}.get(flaw, rows)
    rows = (unit * rows).astype(dtype)
    rows.flags.writeable = False
    model = fit(
        rows,
        n_components,
        scales=n_scales,
        noise_covariance=noise * unit**2,
        max_iter=8,
        tol="auto",
    )
    assert np.all(np.diff(model.log_likelihood_history_) >= 0)
    kept = rows[-model.n_samples_seen_ :]  # the outlier is the first row
    assert model.score(kept) == pytest.approx(model.log_likelihood_history_[-1], 1e-3)
    assert np.isfinite(model.transform(rows)).all()
    assert_allclose(model.predict_proba(rows).sum(axis=1), 1)


@pytest.mark.parametrize("tol", ["Auto", np.ones(2)])
def test_a_bad_tol_is_refused_by_name(tol):
    with pytest.raises((TypeError, ValueError), match=r"tol.*(auto|float)"):
        fit(FEW, tol=tol)


def test_shuffled_sample_weights_are_refused():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)))
    model = GSMPatchCovariance(1, scales=1).fit(X)
    with pytest.raises(ValueError, match="index of sample_weight"):
        model.score(X, sample_weight=X[0].abs()[::-1])
