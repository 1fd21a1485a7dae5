import numpy as np
import pytest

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
        (validation.check_real, (0, "setting", 0, None, "right")),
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
