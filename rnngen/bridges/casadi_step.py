"""`Model.to_casadi`: a model's free-running step as a CasADi function, in physical units.

The step's nodes become MX operations on column vectors, so matrix products stay whole. All that depends on
the weights alone is worked out here, once.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rnngen.bridges.casadi_maths import Value, ca, guarded, guarded_product, plain
from rnngen.ir.index import Index
from rnngen.ir.node import WEIGHTS, Node, Op, walk
from rnngen.ir.step import INPUT, translate
from rnngen.ir.sweep import forward_sweep
from rnngen.spec.model import Spec
from rnngen.system import System


def to_casadi(model: System) -> Any:
    spec, inputs, outputs = model.spec, model.input_scaling, model.output_scaling
    step = translate(spec, free_run=True)
    state, u = ca.MX.sym("state", spec.n_state), ca.MX.sym("u", spec.n_inputs)
    sources = {
        WEIGHTS: ca.DM(model.w.astype(np.float64)),
        INPUT: (u - ca.DM(inputs.offset)) / ca.DM(inputs.scale) if spec.n_inputs else u,
    }
    end = _Graph(spec, sources, state).value(forward_sweep(step, step.outputs).state_and_output)
    following, y = ca.vertsplit(end, [0, spec.n_state, end.numel()])
    y = ca.DM(outputs.offset) + ca.DM(outputs.scale) * y
    results = [ca.densify(ca.MX(x)) for x in (following, y)]
    return ca.Function("step", [state, u], results, ["state", "u"], ["next_state", "y"])


class _Graph:
    def __init__(self, spec: Spec, sources: dict[str, Value], state: Value) -> None:
        self._spec, self._sources, self._state = spec, sources, state
        self._values: dict[Node, Value] = {}
        self._at_risk: set[Node] = set()  # of being NaN or infinite

    def value(self, root: Node) -> Value:
        for node in walk([root], stop=self._values.__contains__):
            if node not in self._values:
                value = self._values[node] = self._evaluate(node, [self._values[arg] for arg in node.args])
                if not value.is_regular() if isinstance(value, ca.DM) else self._is_risky(node):
                    self._at_risk.add(node)
        return self._values[root]

    def _is_risky(self, node: Node) -> bool:
        args = node.args
        if node.calls("if_lt", "if_le", "if_eq"):
            args = args[2:]
        elif node.calls("div") and isinstance(divisor := self._values[args[1]], ca.DM):
            return not ca.mmin(ca.fabs(divisor)) > 0 or not self._at_risk.isdisjoint(args)
        return node.may_be_non_finite or not self._at_risk.isdisjoint(args)

    def _evaluate(self, node: Node, args: list[Value]) -> Value:
        constants = [isinstance(arg, ca.DM) for arg in args]
        match node.op:
            case Op.CONSTANT:
                return node.value * ca.DM.ones(node.size)
            case Op.SOURCE:
                return self._sources[node.name][node.dims[0] : node.dims[0] + node.size]
            case Op.WINDOW:
                start = self._spec.state_offset(node.label, node.dims[1])
                return self._state[start : start + node.size]
            case Op.MAP:
                # CasADi 3.8's reverse mode can lose the slope of a scalar that it broadcasts itself.
                args = [ca.repmat(arg, node.size // arg.numel(), 1) for arg in args]
                safe = all(constants) or not self._is_risky(node)
                return ca.densify((plain if safe else guarded)(node.name, args))
            case Op.PRODUCT:
                # CasADi goes column by column, so it sees each matrix transposed.
                m, k, n = node.dims
                left, right = ca.reshape(args[0], k, m).T, ca.reshape(args[1], n, k).T
                # Each factor is the other's slope.
                risks = [arg in self._at_risk for arg in node.args]
                risky = (risks[0] and not constants[1]) or (risks[1] and not constants[0])
                return ca.vec((guarded_product if risky else ca.mtimes)(left, right).T)
            case Op.GATHER:
                return _gather(args[0], node.indexes[0])
            case Op.SCATTER:
                return _scatter(node, ca.vertcat(*args))
        raise AssertionError(f"a step has no {node}")


def _gather(x: Value, index: Index) -> Value:
    if index.contiguous:
        return x[index.start : index.start + len(index)]
    return ca.vec(x[index.positions.tolist()])


def _scatter(node: Node, parts: Value) -> Value:
    places = Index(np.concatenate([index.positions for index in node.indexes]))
    count = len(places)
    if count == node.size and places.injective:
        return _gather(parts, Index(np.argsort(places.positions)))
    pattern = ca.Sparsity.triplet(node.size, count, places.positions.tolist(), list(range(count)))
    return ca.densify(ca.mtimes(ca.DM.ones(pattern), parts))
