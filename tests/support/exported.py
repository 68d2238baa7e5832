"""Models with scaling and a first state, and their exported C as Python functions."""

import ctypes
import re

import numpy as np

import rnngen
from rnngen import spec as specs
from rnngen.model import Scaling
from rnngen.oracle import Problem
from tests.support.toolchains import find_toolchain, native_flag

LEARN_ALL = """
void m_learn_all(m_learner *learner, size_t steps, const m_real *u, const m_real *measured, m_real *y) {
    m_learner_reset(learner);
    for (size_t t = 0; t < steps; t++) m_learn(learner, u + t * M_NU, measured + t * M_NY, y + t * M_NY);
}
"""


def make_model(spec, sizes=None, dtype="float64", offset=3.0, state=0.1):
    """`spec` is a built-in's name or a spec's text."""
    loaded = specs.parse(spec, "spec", sizes) if "\n" in spec else specs.load(spec, sizes)
    net, random = rnngen.compile(loaded, dtype=dtype), np.random.default_rng(0)
    inputs, outputs = (
        Scaling(offset * random.uniform(1, 2, n), random.uniform(0.5, 3, n))
        for n in (net.n_inputs, net.n_outputs)
    )
    w = net.init(0)
    w = w + 0.1 * random.uniform(-1, 1, len(w)) * (w == 0)
    first = state * random.normal(size=net.n_state)
    return rnngen.Model(net, w, input_scaling=inputs, output_scaling=outputs, state=first)


def inputs_for(model, steps, dtype=np.float64):
    inner = np.random.default_rng(5).uniform(-1, 1, (steps, model.network.n_inputs))
    return model.input_scaling.to_physical(inner).astype(dtype)


def oracle(model, u, y=None, state=None):
    """The outputs in physical units, and the last state."""
    targets = None if y is None else model.output_scaling.to_inner(y)
    start = model.state if state is None else state
    result = Problem(model.spec, model.input_scaling.to_inner(u), targets, state=start).simulate(model.w)
    return model.output_scaling.to_physical(result.outputs), result.state[0]


def selftest(folder, name, toolchain, *flags):
    """Builds and runs it. Gives the names of the checks that passed."""
    files = [folder / f"{name}.c", folder / f"{name}_selftest.c"]
    printed = toolchain.run(toolchain.link(folder / f"{name}.run", *flags, *files)).decode()
    return [line.split()[1].rstrip(":") for line in printed.splitlines() if line.endswith("passed")]


class Exported:
    """`self.step(state, u, y)` calls m_step, with arrays for its pointers."""

    def __init__(self, model, folder, **options):
        self.report = model.export(folder, "m", **{"drift_steps": 0} | options)
        self.load(model, self.report.dtype, folder, "gcc", "-O1", native_flag())

    def load(self, model, dtype, folder, toolchain, *flags):
        self.model, self.dtype = model, np.dtype(dtype)
        kinds = re.findall(r"^} m_(\w+);", (folder / "m.h").read_text(), re.M)
        sizes = "".join(f"size_t m_{kind}_bytes(void) {{ return sizeof(m_{kind}); }}\n" for kind in kinds)
        (folder / "sized.c").write_text(f'#include "m.c"\n{sizes}{LEARN_ALL * ("learner" in kinds)}')
        library = find_toolchain(toolchain).link(
            folder / "m.so", *flags, "-shared", "-fPIC", folder / "sized.c"
        )
        self._library = ctypes.CDLL(str(library))

    def __getattr__(self, name):
        def pointer(x):
            return (
                ctypes.c_size_t(x)
                if isinstance(x, int)
                else ctypes.c_void_p(x if x is None else x.ctypes.data)
            )

        return lambda *arguments: getattr(self._library, f"m_{name}")(*map(pointer, arguments))

    def struct(self, kind):
        """Of the exact size, and full of NaN."""
        return np.full(getattr(self, f"{kind}_bytes")() // self.dtype.itemsize, np.nan, self.dtype)

    def started(self):
        state = self.struct("state")
        self.reset(state)
        return state

    def outputs(self, u, state=None):
        y = np.empty((len(u), self.model.network.n_outputs), self.dtype)
        self.run(self.started() if state is None else state, len(u), np.ascontiguousarray(u, self.dtype), y)
        return y

    def learned(self, u, measured, learner=None):
        """The outputs of a learner that starts anew, over a long record."""
        learner, y = (
            self.struct("learner") if learner is None else learner,
            np.empty(measured.shape, self.dtype),
        )
        self.learn_all(learner, len(u), u.astype(self.dtype), measured.astype(self.dtype), y)
        return y

    def by_samples(self, function, struct, *signals):
        y = np.empty((len(signals[0]), self.model.network.n_outputs), self.dtype)
        results = [function(struct, *rows) for rows in zip(*signals, y, strict=True)]
        return y, results

    def flat(self, state):
        x = np.empty(self.model.network.n_state, self.dtype)
        self.get_state(state, x)
        return x
