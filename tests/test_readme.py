import re
from pathlib import Path

import numpy as np

README = Path(__file__).parents[1] / "README.md"


def test_the_readme_code_runs(plt):
    code = re.search(r"```python\n(.*?)```", README.read_text("utf-8"), re.DOTALL)[1]
    exec(code, names := {})
    assert np.std(names["denoised"] - names["noisy"]) > 20
    assert names["frontier"].n_models_ == 32
    assert len(plt.get_fignums()) == 1
