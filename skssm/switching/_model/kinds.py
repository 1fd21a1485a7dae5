"""The kinds of switching model. Other code asks a kind, and never tests its name."""

from skssm.switching._model.parameters import ModelKind


class Var(ModelKind):
    """An autoregression of the channels themselves."""

    name = "var"
    noise_name = "state_covariances"
    intercepts_depend_on_lags = True


class Poisson(Var):
    """Counts that are independent, given the regime. They have no units."""

    has_counts = True


class _HiddenState(ModelKind):
    """Channels that are a hidden autoregression, seen through noise."""

    has_hidden_state = True
    noise_name = "noise_covariance"


class Dynamics(_HiddenState):
    """One hidden process, whose equation the regime picks."""

    name = "dynamics"


class Observations(_HiddenState):
    """One hidden process per regime. All run, and the regime picks the visible one."""

    name = "observations"
    has_process_per_regime = True


OBSERVATIONS, DYNAMICS, VAR = Observations(), Dynamics(), Var()
POISSON = Poisson()
KINDS: dict[str, ModelKind] = {
    kind.name: kind for kind in (OBSERVATIONS, DYNAMICS, VAR)
}
