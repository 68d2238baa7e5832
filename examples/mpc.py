"""Identifies two tanks in series from noisy data, then controls their level with CasADi and IPOPT.

python examples/mpc.py
"""

import time

import casadi as ca
import numpy as np

import rnngen

SAMPLE_TIME = 2.0


def controller(model, horizon, lowest, highest, smoothing):
    """Gives decide(state, last input, reference) -> input, and its solver, for one input and one output."""
    n = len(model.state)
    states, u = ca.MX.sym("states", n, horizon), ca.MX.sym("u", 1, horizon)
    first, last, reference = ca.MX.sym("first", n), ca.MX.sym("last"), ca.MX.sym("reference")
    # Multiple shooting: the states are unknowns too, and the model ties each to the one before.
    following, y = model.to_casadi().map(horizon)(ca.horzcat(first, states[:, :-1]), u)
    problem = {
        "x": ca.veccat(u, states),
        "p": ca.vertcat(first, last, reference),
        "f": ca.sumsqr(y - reference) + smoothing * ca.sumsqr(u - ca.horzcat(last, u[:-1])),
        "g": ca.vec(following - states),
    }
    options = {"print_level": 0, "sb": "yes", "hessian_approximation": "exact"}
    solver = ca.nlpsol("mpc", "ipopt", problem, {"ipopt": options, "print_time": False, "expand": True})
    free = np.full(n * horizon, np.inf)
    bounds = {"lbx": np.append([lowest] * horizon, -free), "ubx": np.append([highest] * horizon, free)}

    def decide(state, last, reference):
        guess = np.append([last] * horizon, np.tile(state, horizon))
        return float(solver(x0=guess, p=[*state, last, reference], lbg=0, ubg=0, **bounds)["x"][0])

    return decide, solver


def tanks(levels, pump):
    """The plant, which the controller never sees: its levels one sample later."""
    for _ in range(10):
        flows = 0.1 * np.sqrt(np.maximum(levels, 0))
        levels = levels + SAMPLE_TIME / 10 * (np.array([0.04 * pump, flows[0]]) - flows)
    return levels


def main():
    random = np.random.default_rng(0)
    u = np.repeat(random.uniform(1, 5, 100), 20)
    levels, y = np.ones(2), []
    for pump in u:
        y.append(levels[1] + 0.005 * random.normal())
        levels = tanks(levels, pump)
    sizes = {"nx": 2, "nh": 4}
    model = rnngen.fit("statespace", u, np.array(y), sizes=sizes, sample_time=SAMPLE_TIME, time_limit=5)

    system = model.linearize(2.5)
    seconds = ", ".join(f"{-SAMPLE_TIME / np.log(abs(pole)):.1f} s" for pole in system.poles)
    print(f"At a steady pump of 2.5 the level is {system.y[0]:.3f}, with time constants {seconds}.")

    decide, _ = controller(model, horizon=20, lowest=1, highest=5, smoothing=0.05)
    levels, state, pump = np.ones(2), system.state, 2.5
    for reference in (2.0, 0.8, 1.5):
        started = time.perf_counter()
        for _ in range(60):
            predicted = model.predict([[pump]], state=state)
            # Shifting the reference by the model's present error removes the steady offset.
            pump = decide(state, pump, reference - (levels[1] - predicted[0, 0]))
            _, state = model.predict([[pump]], state=state, return_state=True)
            levels = tanks(levels, pump)
        each = (time.perf_counter() - started) / 60
        print(f"Reference {reference}: level {levels[1]:.3f}, pump {pump:.2f}, {1e3 * each:.0f} ms a step.")


if __name__ == "__main__":
    main()
