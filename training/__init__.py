"""The simulator and the script that make the weights of the blind noise estimate.

    pip install -e ".[training]"
    python -m training

`pictures` draws what is to be kept, `noises` what is to be removed, and `simulate` puts
them together as users hold them. `trials` draws plainer examples. `rows` measures the
results as skssm does, in `parts` that run side by side, and `columns` joins those.
`risk` and `losses` say what each answer costs, and `fit` trains a network with JAX. No
real noisy image is used. `evaluate` then runs the denoiser itself on new simulations.

To teach a new kind of noise, write one function in `noises`, list it in `KINDS`, and
train again. Mend a fault here too, by a trial, and not by a rule after the networks.
"""
