"""Nonlinear conjugate gradients, by the rule of Polak-Ribiere, of Fletcher-Reeves or of the Hessian."""

from math import inf, sqrt

from rnngen.optim import options
from rnngen.optim.linesearch import LinePoint, backtrack, wolfe
from rnngen.optim.problem import BoundedProblem
from rnngen.optim.run import Reason, Run


def conjugate_gradients(problem: BoundedProblem, run: Run, *, rule: str = "polak-ribiere") -> Reason:
    options.choice("rule", rule, ("polak-ribiere", "fletcher-reeves", "hessian"))
    hvp = problem.product("hvp", "the other rules of cg need only gradients") if rule == "hessian" else None

    here = LinePoint(0.0, *run.start())
    d = r = problem.downhill(here.x, here.gradient)
    since_restart = 0
    # The last step's first-order decrease, from which a search guesses its first step.
    decrease = None
    while True:
        mu = float(r.dot(d))
        there, beta = None, 0.0
        if hvp is not None:
            hd = hvp(here.x, d)
            curvature = float(d.dot(hd))
            if 0 < curvature < inf:
                there = backtrack(problem, here, d, mu / curvature)
        searched = there is None
        if searched:
            there = wolfe(problem, here, d, 1 / sqrt(d.dot(d)) if decrease is None else decrease / mu)
        if there is None:
            if d is r and decrease is None:
                return run.stalled()
            d, since_restart, decrease = r, 0, None
            continue

        new_r = run.moved(there.x, there.value, there.gradient)
        if rule == "polak-ribiere":
            beta = new_r.dot(new_r - r) / r.dot(r)
        elif rule == "fletcher-reeves":
            beta = new_r.dot(new_r) / r.dot(r)
        elif not searched:
            beta = -new_r.dot(hd) / curvature
        since_restart += 1
        box = problem.box
        bent = box is not None and (
            box.blocks(there.x, d).any()
            or (box.blocks(here.x, -here.gradient) != box.blocks(there.x, -there.gradient)).any()
        )
        here, r, decrease = there, new_r, there.step * mu
        d = r + beta * d
        if bent or since_restart == d.size or not 0 < r.dot(d) < inf:
            d, since_restart = r, 0
