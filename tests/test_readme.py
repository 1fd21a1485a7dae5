"""Run this file to draw the README's pictures again."""

import re
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")
PICTURES = re.findall(r"!\[.*\]\((.*)\)", README)


def run_examples():
    exec("\n".join(re.findall(r"```python\n(.*?)```", README, re.DOTALL)), names := {})
    return names


def test_the_readme_code_runs(plt):
    names = run_examples()
    assert np.std(names["denoised"] - names["noisy"]) > 20
    assert not names["frontier"].elasticities(names["X"])["breaks_monotonicity"].any()
    assert len(plt.get_fignums()) == len(PICTURES) == 3


if __name__ == "__main__":
    pyplot = run_examples()["plt"]
    for number, path in zip(pyplot.get_fignums(), PICTURES, strict=True):
        pyplot.figure(number).savefig(ROOT / path, dpi=80, bbox_inches="tight")
