"""The simulator and the script that make the weights of the blind noise estimate.

    pip install -e ".[training]"
    python -m training

`pictures` draws what is to be kept, `noises` what is to be removed, and `simulate` puts
them together as users hold them. `trials` draws plainer examples. `rows` measures the
results as skssm does, `losses` says what each answer costs, and `fit` trains a network.
No real noisy image is used. `evaluate` then runs the denoiser itself on fresh
simulations.

To teach a new kind of noise, write one function in `noises`, list it in `KINDS`, and
train again. Mend a fault here too, rather than by a rule after the networks.
"""
