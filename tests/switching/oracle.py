"""Slow, plain references: Kim's recursions, and enumeration of all regime paths."""

from itertools import product
from types import SimpleNamespace

import numpy as np
from scipy.linalg import block_diag

from skssm import SwitchingStateSpace
from skssm.datasets import make_switching

MODELS = ["observations", "dynamics", "var"]
logsumexp = np.logaddexp.reduce


def random_parameters(model, seed=0, regimes=2, order=1, dim=2, channels=3):
    """Arbitrary stable parameters, as `from_parameters` takes them."""
    rng = np.random.default_rng(seed)
    dim = channels if model == "var" else dim

    def covariances(*shape):
        root = rng.normal(size=(*shape, 2 * shape[-1])) / np.sqrt(2 * shape[-1])
        return root @ root.mT + 0.1 * np.eye(shape[-1])

    lags = rng.normal(size=(regimes, order, dim, dim))
    norms = np.linalg.norm(lags, 2, axis=(2, 3), keepdims=True)
    parameters = {
        "startprob": rng.dirichlet(np.full(regimes, 5)),
        "transmat": 0.6 * np.eye(regimes)
        + 0.4 * rng.dirichlet(np.full(regimes, 5), regimes),
        "ar_coefs": 0.85 * lags / norms / max(order, 1),
        "state_covariances": covariances(regimes, dim),
        "intercepts": rng.normal(size=(regimes, channels)),
        "initial_means": rng.normal(size=(regimes, dim)),
        "initial_covariances": covariances(regimes, dim),
    }
    if model != "var":
        shape = (channels, dim) if model == "dynamics" else (regimes, channels, dim)
        parameters["loadings"] = rng.normal(size=shape)
        parameters["noise_covariance"] = 0.5 * covariances(channels)
    return parameters


def random_model(model, seed=0, smoother="lookahead", **sizes):
    parameters = random_parameters(model, seed, **sizes)
    return SwitchingStateSpace.from_parameters(
        model=model, smoother=smoother, **parameters
    )


def with_gaps(X, share=0.2, seed=0):
    """Scattered missing cells, and a stretch of empty rows."""
    X = np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)
    X[len(X) // 2 : len(X) // 2 + 2] = np.nan
    return X


def stacked_form(model, parameters):
    """Per regime, X' = F X + b + N(0, W) and y = H X + c + N(0, R); X_1 ~ N(m, V)."""
    A, Q = parameters["ar_coefs"], parameters["state_covariances"]
    M, p, r, _ = A.shape
    c = parameters["intercepts"]
    N, d = c.shape[1], (p + (model == "var")) * r
    F, W, b = np.zeros((M, d, d)), np.zeros((M, d, d)), np.zeros((M, d))
    F[:, r:, :-r] = np.eye(d - r)
    F[:, :r, : p * r] = A.transpose(0, 2, 1, 3).reshape(M, r, -1)
    W[:, :r, :r] = Q
    m = np.tile(parameters["initial_means"], d // r)
    V = [np.kron(np.eye(d // r), v) for v in parameters["initial_covariances"]]
    H = np.zeros((M, N, d))
    H[:, :, :r] = parameters.get("loadings", np.eye(N, r))
    R = parameters.get("noise_covariance", np.zeros((N, N)))
    if model == "var":
        b[:, :r], c = c, 0 * c
        V = [np.diag(np.diag(v)) for v in V]
    if model == "observations":
        F, W, V = ([block_diag(*blocks)] * M for blocks in (F, W, V))
        m, b = [m.ravel()] * M, np.zeros((M, M * d))
        H = [np.kron(np.eye(M)[j], H[j]) for j in range(M)]
    visible = np.arange(len(m[0])).reshape(-1, d)[:, :r]
    visible = visible if model == "observations" else visible[0]
    return SimpleNamespace(F=F, W=W, b=b, H=H, c=c, R=R, m=m, V=V, visible=visible, d=d)


def condition(mean, covariance, H, noise, y):
    """Condition on the observed entries of y = H x + noise; also their log density."""
    seen = ~np.isnan(y)
    if not seen.any():
        return mean, covariance, 0.0
    H, y = H[seen], y[seen]
    S = H @ covariance @ H.T + noise[np.ix_(seen, seen)]
    gain = np.linalg.solve(S, H @ covariance).T
    error = y - H @ mean
    density = (
        -(np.linalg.slogdet(2 * np.pi * S)[1] + error @ np.linalg.solve(S, error)) / 2
    )
    return mean + gain @ error, covariance - gain @ S @ gain.T, density


def collapse(weights, means, covariances):
    weights = weights / weights.sum()
    mean = weights @ means
    spread = np.array(means) - mean
    return mean, np.tensordot(weights, covariances, 1) + (weights * spread.T) @ spread


def kim(model, parameters, X, lookahead=False, factored=False):
    """Kim's filter and undamped smoother for the two models with a hidden state."""
    s, Z = stacked_form(model, parameters), parameters["transmat"]
    T, M, D = len(X), len(Z), len(s.m[0])
    f, u = np.zeros((T, M)), np.zeros((T, M, M))
    m, V, rows = np.zeros((T, M, D)), np.zeros((T, M, D, D)), np.zeros(T)
    blocks = np.kron(np.eye(D // s.d), np.ones((s.d, s.d)))
    for t in range(T):
        g, pair_m, pair_V = (
            np.zeros((M, M)),
            np.zeros((M, M, D)),
            np.zeros((M, M, D, D)),
        )
        for i, j in np.ndindex(M, M):
            a, P, prior = s.m[j], s.V[j], parameters["startprob"][j] / M
            if t:
                a, P = s.F[j] @ m[t - 1, i], s.F[j] @ V[t - 1, i] @ s.F[j].T + s.W[j]
                prior = f[t - 1, i] * Z[i, j]
            pair_m[i, j], pair_V[i, j], density = condition(
                a, P, s.H[j], s.R, X[t] - s.c[j]
            )
            g[i, j] = np.log(prior) + density
        rows[t] = logsumexp(g.ravel())
        f[t], u[t] = np.exp(logsumexp(g, 0) - rows[t]), np.exp(g - logsumexp(g, 0))
        f[t], u[t] = f[t] + 1e-100, u[t] + 1e-100  # no weights may all vanish
        for j in range(M):
            m[t, j], V[t, j] = collapse(u[t, :, j], pair_m[:, j], pair_V[:, j])
        V[t] *= blocks if factored else 1
    # Covariances between the processes of "observations" are dropped going back.
    V = V * blocks
    gamma, ms, Vs = f.copy(), m.copy(), V.copy()
    for t in reversed(range(T - 1)):
        b = u[t + 1] if lookahead else f[t, :, None] * Z / (f[t] @ Z)
        xi = b * gamma[t + 1]
        gamma[t] = xi.sum(1)
        for j, k in np.ndindex(M, M):
            P = s.F[k] @ V[t, j] @ s.F[k].T + s.W[k]
            J = np.linalg.solve(P, s.F[k] @ V[t, j]).T
            pair_m[j, k] = m[t, j] + J @ (ms[t + 1, k] - s.F[k] @ m[t, j])
            pair_V[j, k] = V[t, j] + J @ (Vs[t + 1, k] - P) @ J.T
        for j in range(M):
            ms[t, j], Vs[t, j] = collapse(xi[j], pair_m[j], pair_V[j])
    return SimpleNamespace(
        log_likelihoods=rows,
        filtered_proba=f,
        proba=gamma,
        filtered_states=np.einsum("tj,tjd->td", f, m)[:, s.visible],
        states=np.einsum("tj,tjd->td", gamma, ms)[:, s.visible],
    )


def path_posterior(model, parameters, X, path):
    """Condition the joint Gaussian of all states and rows on X, given the regimes.

    Returns the log density of the scored rows, and the moments of the vector of all
    stacked states followed by all rows. `path` covers the scored rows.
    """
    s, (T, N) = stacked_form(model, parameters), X.shape
    skipped, D = T - len(path), len(s.m[0])
    mean, root = s.m[path[0]], np.zeros((D, (T + 1) * D))
    root[:, -D:] = np.linalg.cholesky(s.V[path[0]])
    if model == "var":
        lags = X[:skipped][::-1].ravel()
        seen = np.flatnonzero(~np.isnan(lags))
        mean = mean.copy()
        mean[seen], root[seen] = lags[seen], 0
    means, roots = [], []
    for t, j in enumerate(path):
        if t or model == "var":
            mean, root = s.F[j] @ mean + s.b[j], s.F[j] @ root
            values, vectors = np.linalg.eigh(s.W[j])
            root[:, t * D : (t + 1) * D] = vectors * np.sqrt(values.clip(0))
        means.append(mean)
        roots.append(root)
    H = block_diag(*(s.H[j] for j in path))
    mean, root = np.concatenate(means), np.vstack(roots)
    mean = np.r_[mean, H @ mean + s.c[list(path)].ravel()]
    root = np.vstack([root, H @ root])
    noise = np.kron(np.eye(len(path)), s.R)
    covariance = root @ root.T + block_diag(np.zeros((len(path) * D,) * 2), noise)
    rows = np.eye(len(mean))[-len(path) * N :]
    mean, covariance, density = condition(
        mean, covariance, rows, 0 * noise, X[skipped:].ravel()
    )
    return density, mean, covariance


def enumerate_paths(model, parameters, X):
    """The exact posterior of the scored rows, from every path of regimes."""
    s, Z = stacked_form(model, parameters), parameters["transmat"]
    T = len(X) - (parameters["ar_coefs"].shape[1] if model == "var" else 0)
    paths, logs, means, covariances = [], [], [], []
    for path in product(range(len(Z)), repeat=T):
        prior = parameters["startprob"][path[0]] * Z[path[:-1], path[1:]].prod()
        if prior > 0:
            density, mean, covariance = path_posterior(model, parameters, X, path)
            paths.append(path)
            logs.append(np.log(prior) + density)
            means.append(mean)
            covariances.append(covariance)
    weights = np.exp(logs - logsumexp(logs))
    mean, covariance = collapse(weights, means, covariances)
    D = len(s.m[0])
    states = np.add.outer(D * np.arange(T), s.visible)
    rows = T * D + np.arange(T * X.shape[1]).reshape(T, -1)
    return SimpleNamespace(
        log_likelihood=logsumexp(logs),
        proba=np.tensordot(weights, np.eye(len(Z))[paths], 1),
        states=mean[states],
        covariances=covariance[states[..., None], states[..., None, :]],
        rows=mean[rows],
        row_covariances=covariance[rows[..., None], rows[..., None, :]],
        moments=covariance + np.outer(mean, mean),
    )


def simulate(*sizes, **settings):
    """A series, its regimes and the model that made them."""
    X, regimes, truth = make_switching(*sizes, return_truth=True, **settings)
    return X, regimes, truth.model
