"""A linearised model's poles, steady gains, and step and frequency responses, without its dead times."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from rnngen.runtime.arrays import Array

Complexes = NDArray[np.complex128]

# A pole this near to 1 is an integrator, and one this near to 0 a delay.
NEAR = 1e-6
_HIDDEN = 1e-9
_FEWEST_STEPS, _STEP_POINTS, _FREQUENCIES, _SETTLED = 10, 1000, 200, 0.005


@dataclass(frozen=True, eq=False)
class Dynamics:
    """A discrete system. Time is in samples, and frequency in radians a sample."""

    A: Array
    B: Array
    C: Array
    D: Array

    @classmethod
    def connected(cls, A: Array, B: Array, C: Array, D: Array) -> "Dynamics":
        """With only the states on a path from an input to an output, and those balanced."""
        kept = _downstream(A, B) & _downstream(A.T, C.T)
        A, B, C = A[np.ix_(kept, kept)], B[kept], C[:, kept]
        if not len(A):
            return cls(A, B, C, D)
        A, (units, _) = linalg.matrix_balance(A, permute=False, separate=True)
        return cls(A, B / units[:, None], C * units, D)

    @cached_property
    def poles(self) -> Complexes:
        """Those that an input reaches and an output sees, slowest first, and one of each conjugate pair."""
        if not len(self.A):
            return np.empty(0, complex)
        poles, left, right = linalg.eig(self.A, left=True)
        shown = _felt(self.B.T, left) & _felt(self.C, right) & (np.abs(poles) > NEAR)
        # Rounding can turn a repeated real pole into a pair.
        poles = np.where(np.abs(poles.imag) < NEAR, poles.real, poles)[shown]
        poles = poles[poles.imag >= 0]
        return np.asarray(poles[np.argsort(-np.abs(poles), kind="stable")])

    @property
    def unstable(self) -> bool:
        return bool((np.abs(self.poles) > 1 + NEAR).any())

    @cached_property
    def gains(self) -> Array:
        """(ny, nu), and infinite where the output integrates the input.

        It is the limit of the transfer function at 1, since I - A may be singular for one channel alone.
        """
        far, near = (self._transfer(1 + gap).real for gap in (1e-9, 1e-10))
        usual = np.outer(np.linalg.norm(self.C, axis=1), np.linalg.norm(self.B, axis=0))
        # Rounding leaks 1e-16 of an integrator into the other channels, and the gap magnifies that.
        integrates = (np.abs(near) > 3 * np.abs(far)) & (np.abs(near) > usual)
        vanishes = (np.abs(far) > 3 * np.abs(near)) | (np.abs(near) < 1e-12 * usual)
        return np.where(integrates, np.copysign(np.inf, near), np.where(vanishes, 0.0, near))

    def steps(self, most: int) -> tuple[Array, Array]:
        """Samples, and the (ny, nu) response at each, until it has settled or for `most` samples."""
        decay = -np.log(np.abs(self.poles)).max(initial=-np.inf)
        # An unstable response says all that it can while it grows a thousandfold.
        span = len(self.A) + 7 / max(abs(decay), 1 / most)
        samples, responses = self._steps(min(2 * span if decay > 0 else span, most))
        moving = np.abs(responses - responses[-1]) > _SETTLED * np.abs(responses).max(axis=0)
        settled = samples[moving.any(axis=(1, 2))].max(initial=0) + samples[1]
        return self._steps(min(1.3 * settled, samples[-1]))

    def frequency_response(self, longest: int) -> tuple[Array, Complexes]:
        """Frequencies, down to about a cycle in the `longest` record, and the (ny, nu) response at each."""
        slowest = np.abs(np.log(self.poles)).min(initial=1 / max(len(self.A), 1))
        lowest = min(max(slowest / 20, 1 / longest), 0.03)
        # Even spacing keeps track of the phase at the top, and a sharp peak needs a point of its own.
        grids = np.geomspace(lowest, np.pi, _FREQUENCIES), np.linspace(0, np.pi, _FREQUENCIES)
        angles = np.unique(np.concatenate([*grids, np.angle(self.poles[:_FREQUENCIES])]))
        angles = angles[(angles >= lowest) & (angles < np.pi)]
        return angles, np.array([self._transfer(z) for z in (1 + 1e-12) * np.exp(1j * angles)])

    @cached_property
    def _triangular(self) -> tuple[Complexes, Complexes, Complexes]:
        """In this form, each frequency costs the square of the states and not their cube."""
        triangle, basis = linalg.rsf2csf(*linalg.schur(self.A))
        return -triangle, basis.conj().T @ self.B, self.C @ basis

    def _transfer(self, z: complex) -> Complexes:
        if not len(self.A):
            return self.D.astype(complex)
        negated, B, C = self._triangular
        shifted = negated.copy("F")
        shifted[np.diag_indices_from(shifted)] += z
        return np.asarray(C @ linalg.solve_triangular(shifted, B, check_finite=False) + self.D)

    def _steps(self, span: float) -> tuple[Array, Array]:
        stride, (n, nu) = int(span // _STEP_POINTS) + 1, self.B.shape
        held = np.block([[self.A, self.B], [np.zeros((nu, n)), np.eye(nu)]])
        leap, state, seen = (
            np.linalg.matrix_power(held, stride),
            np.eye(n + nu, nu, -n),
            np.hstack([self.C, self.D]),
        )
        samples, responses = np.arange(0, max(span, _FEWEST_STEPS) + stride, stride), []
        for _ in samples:
            responses.append(seen @ state)
            state = leap @ state
        return samples, np.array(responses)


def _downstream(A: Array, B: Array) -> NDArray[np.bool_]:
    reached = fresh = B.any(axis=1)
    while fresh.any():
        fresh = A[:, fresh].any(axis=1) & ~reached
        reached = reached | fresh
    return np.asarray(reached)


def _felt(rows: Array, modes: Complexes) -> NDArray[Any]:
    """Which modes, of unit length, move some row by more than rounding."""
    return np.asarray(
        (np.abs(rows @ modes) > _HIDDEN * np.linalg.norm(rows, axis=1, keepdims=True)).any(axis=0)
    )
