import os
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of reference values and data that the project may not distribute."""
    folder = os.environ.get("SKSSM_REFERENCE_DATA")
    if not folder:
        pytest.skip("SKSSM_REFERENCE_DATA is not set")
    return Path(folder)
