import numpy as np
import pytest

import skssm
from skssm._utils import validation


@pytest.mark.parametrize(
    ("check", "arguments"),
    [
        (validation.check_choice, ("c", "setting", ("a", "b"))),
        (validation.check_choice, (["a"], "setting", ("a", "b"))),
        (validation.check_flag, ("False", "setting")),
        (validation.check_integer, (1.5, "setting", 0)),
        (validation.check_integer, (0, "setting", 1)),
        (validation.check_real, (np.nan, "setting")),
        (validation.check_real, (np.inf, "setting", 0)),
        (validation.check_real, (0, "setting", 0, np.inf, "right")),
    ],
)
def test_a_bad_setting_is_named(check, arguments):
    with pytest.raises((TypeError, ValueError), match="setting"):
        check(*arguments)


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, np.nan], [[1], [1]]])
def test_bad_sample_weights_are_refused(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        validation.check_sample_weight(weights, 2)


@pytest.mark.parametrize("seed", [int, np.random.RandomState, np.random.default_rng])
def test_generators_repeat_and_differ_from_each_other(seed):
    first, second = (
        [g.random() for g in validation.spawn_generators(seed(0), 3)] for _ in range(2)
    )
    assert first == second
    assert len(set(first)) == 3


@pytest.mark.parametrize(
    "name", ["SwitchingStateSpace", "MarkovSwitchingRegressor", "GSMPatchCovariance"]
)
def test_an_absurd_number_of_starts_is_refused_at_once(name):
    X = np.random.default_rng(0).normal(size=(60, 2))
    with pytest.raises(ValueError, match="n_init == 10000000, must be <= 10000"):
        getattr(skssm, name)(n_init=10**7).fit(X, X[:, 0] ** 2)
