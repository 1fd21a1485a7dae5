"""The simulator and the script that make the weights of the blind noise estimate.

    pip install -e ".[training]"
    python -m training

`pictures` draws what is to be kept, `noises` what is to be removed, and `simulate` puts
them together as users hold them. `rows` measures the results as skssm does, and `fit`
trains the two networks. No real noisy image is used.

To teach a new kind of noise, write one function in `noises`, list it in `KINDS`, and
train again.
"""
