"""The experiments' networks and generated data."""

from dataclasses import dataclass

import numpy as np

from rnngen.optim.objective import Array

SAMPLES = 1000


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    network: str
    units: int
    lags: int
    u: Array
    y: Array

    @property
    def title(self) -> str:
        return f"{self.name}, {self.network.upper()}"

    @property
    def sizes(self) -> dict[str, int]:
        return {"nu": 1, "ny": 1, "nh": self.units, "lags": self.lags}


def example_3() -> tuple[Array, Array]:
    """Narendra and Parthasarathy's plant: u(k) and y(k+1), scaled into the range of tanh."""
    u = np.random.default_rng(0).uniform(-2, 2, SAMPLES)
    y = np.zeros(SAMPLES + 1)
    for k in range(SAMPLES):
        y[k + 1] = y[k] / (1 + y[k] ** 2) + u[k] ** 3
    return u[:, None] / 2, y[1:, None] / 8.5


def lorenz() -> tuple[Array, Array]:
    """The scaled x of the Lorenz system, and the same one sample ahead."""
    step, settling, stride = 0.01, 1000, 5

    def slope(state: Array) -> Array:
        x, y, z = state.tolist()
        return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 * z / 3])

    state: Array = np.ones(3)
    path = np.empty(settling + stride * (SAMPLES + 1))
    for k in range(path.size):
        a = slope(state)
        b = slope(state + step / 2 * a)
        c = slope(state + step / 2 * b)
        d = slope(state + step * c)
        state = state + step / 6 * (a + 2 * b + 2 * c + d)
        path[k] = state[0]
    series = path[settling::stride, None] / 25
    return series[:-1], series[1:]


def chapter_tasks(all_networks: bool = False) -> list[Task]:
    plant = example_3()
    networks = ("ofrnn", "grnn", "frnn") if all_networks else ("ofrnn",)
    return [
        *(Task("Example 3", network, 5, 5, *plant) for network in networks),
        Task("Lorenz", "frnn", 10, 1, *lorenz()),
    ]
