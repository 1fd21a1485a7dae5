"""What each stored format added to the estimators, so that older files still open."""

from typing import Any

from skssm.patches._model.mixture import count_parameters

PATCH_COVARIANCE_ADDED_IN: dict[int, dict[str, Any]] = {
    2: {
        "n_parameters_": lambda old: count_parameters(
            old["scales_"], old["n_features_in_"], old["assume_centered"]
        )
    }
}
IMAGE_DENOISER_ADDED_IN: dict[int, dict[str, Any]] = {
    3: {"_settings_": lambda old: old["_settings_"] | {"lighter": False}}
}
