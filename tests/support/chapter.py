"""The chapter's four networks, with its equations (30) to (51) written out for the gradient and H v.

From dos Santos and Von Zuben, "Efficient second-order learning algorithms for discrete-time recurrent
neural networks". It uses nothing of rnngen. J is a Jacobian by all weights, R the derivative along v.
"""

from types import SimpleNamespace

import numpy as np

NETWORKS = ("grnn", "lrnn", "ofrnn", "frnn")


def weight_columns(network, nu, ny, nh, lags):
    """The index in w of each element of A, B and C, or -1 for an element that is not a weight; and len(w)."""
    fed_back = ny if network == "ofrnn" else nh
    free = [
        np.repeat(np.eye(nh, dtype=bool), lags, 1)
        if network == "lrnn"
        else np.ones((nh, fed_back * lags), bool),
        np.ones((nh, nu + 1), bool),
        np.full((ny, nh + 1), network != "frnn"),
    ]
    columns, n = [], 0
    for mask in free:
        index = np.full(mask.shape, -1)
        index[mask] = n + np.arange(mask.sum())
        columns.append(index)
        n += mask.sum()
    return columns, n


def run(network, w, v, u, target, nh, lags):
    """Outputs, value, gradient, H v, Gauss-Newton product and Jacobian of one sequence, from a zero state."""
    nu, ny = u.shape[1], target.shape[1]
    (in_a, in_b, in_c), n = weight_columns(network, nu, ny, nh, lags)
    assert len(w) == len(v) == n
    A, B, C = (np.append(w, 0)[index] for index in (in_a, in_b, in_c))
    Va, Vb, Vc = (np.append(v, 0)[index] for index in (in_a, in_b, in_c))
    if network == "frnn":
        C = np.eye(ny, nh + 1)
    Cb, Vcb = C[:, :-1], Vc[:, :-1]

    def G(index, signal):
        """Row i holds the signal in the columns of the matrix's row i."""
        direct = np.zeros((len(index), n + 1))
        np.put_along_axis(direct, index, signal[None], axis=1)
        return direct[:, :n]

    def push(line, newest):
        by_signal = line.reshape(len(newest), lags, *line.shape[1:])
        return np.concatenate([newest[:, None], by_signal[:, :-1]], axis=1).reshape(line.shape)

    x, Rx = np.zeros((2, A.shape[1]))
    Jx, RJx = np.zeros((2, A.shape[1], n))
    gradient, hvp, gnvp = np.zeros((3, n))
    outputs, jacobian, value = [], [], 0.0
    for u_k, target_k in zip(u, target, strict=True):
        u1 = np.append(u_k, 1)
        z = np.tanh(A @ x + B @ u1)
        z1 = np.append(z, 1)
        y = C @ z1
        e = y - target_k
        f1 = 1 - z**2
        f2 = -2 * z * f1

        S = A @ Jx + G(in_a, x) + G(in_b, u1)
        Jz = f1[:, None] * S
        Jy = Cb @ Jz + G(in_c, z1)

        Rs = A @ Rx + Va @ x + Vb @ u1
        Rz = f1 * Rs
        Ry = Cb @ Rz + Vc @ z1
        RJz = (f2 * Rs)[:, None] * S + f1[:, None] * (A @ RJx + Va @ Jx + G(in_a, Rx))
        RJy = Cb @ RJz + Vcb @ Jz + G(in_c, np.append(Rz, 0))

        value += e @ e / 2
        gradient += Jy.T @ e
        hvp += RJy.T @ e + Jy.T @ Ry
        gnvp += Jy.T @ Ry
        outputs.append(y)
        jacobian.append(Jy)

        newest = (y, Jy, Ry, RJy) if network == "ofrnn" else (z, Jz, Rz, RJz)
        x, Jx, Rx, RJx = map(push, (x, Jx, Rx, RJx), newest)
    return SimpleNamespace(
        outputs=np.array(outputs),
        value=value,
        gradient=gradient,
        hvp=hvp,
        gnvp=gnvp,
        jacobian=np.vstack(jacobian),
    )
