"""What is fuzzed. Each target takes a file's bytes, uses what loads, and lets only rnngen.Error pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from rnngen import Error, Learner, Network, load
from rnngen import spec as specs
from rnngen.codegen.kernels.source import generate
from rnngen.codegen.variant import KERNELS, Variant
from rnngen.derive.listing.notation import LATEX
from rnngen.derive.listing.page import page
from rnngen.oracle import Problem
from rnngen.spec.graph import operands_of, topological_order
from tests.fuzz import mutations
from tests.support.paths import FIXTURES, ROOT
from tests.support.random_specs import random_spec


@dataclass(frozen=True)
class Target:
    seeds: Callable
    mutate: Callable
    use: Callable

    def run(self, data, path):
        """Whether the input was accepted."""
        path.write_bytes(data)
        try:
            with np.errstate(all="ignore"):
                self.use(path)
        except Error as error:
            assert all(line.isprintable() for line in str(error).split("\n")), repr(error)
            return False
        return True


def files(*patterns):
    return [path.read_bytes() for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def small_specs():
    return files("rnngen/spec/builtin/*.toml", "examples/**/*.toml", "tests/fixtures/cells/*.toml")


def all_specs():
    written = [*small_specs(), *files("tests/fixtures/format*/*.toml")]
    return written + [random_spec(seed).encode() for seed in range(10)]


def is_small(spec):
    values = topological_order([*(e.value for e in spec.equations), *spec.losses.values()], operands_of)
    return spec.n_weights + spec.n_state + spec.n_inputs + sum(value.size for value in values) < 50_000


def interpret(path):
    spec = specs.load(path)
    if is_small(spec):
        w = Network(spec, np.dtype(float)).init()
        assert np.isfinite(w).all()
        Problem(spec, np.ones((1, spec.n_inputs))).simulate(w)


def write_c(path):
    spec = specs.load(path)
    if is_small(spec):
        assert page(spec, LATEX).isascii()
        generate(spec, Variant("float64", tuple(KERNELS), False), "net")


def identity(network):
    return network.spec.source, tuple(network.spec.sizes.items()), network.spec.sample_time, network.dtype


@cache
def known_networks():
    """Any other would have to be compiled, which takes as long as a thousand inputs."""
    folder = FIXTURES / "format1"
    models = (load(folder / name).network for name in ("minimal.rnn", "fitted.rnn", "physical.rnn"))
    return {*map(identity, models), identity(Learner.load(folder / "ekf.npz").net)}


def predict(path):
    model = load(path)
    model.save(path)
    assert np.array_equal(load(path).w, model.w)
    repr((model, model.parameters, model.standard_errors))
    if identity(model.network) in known_networks():
        u = np.ones((6, model.network.n_inputs))
        assert model.predict(u, y_init=np.ones((3, 1))).shape == (6, 1)


def resume(path):
    learner = Learner.load(path)
    if identity(learner.net) in known_networks():
        assert learner.run(u=np.ones((3, 1)), y=np.ones((3, 1))).shape == (3, 1)


TARGETS = {
    "specs": Target(all_specs, mutations.spec, interpret),
    "compiler": Target(small_specs, mutations.spec, write_c),
    "models": Target(lambda: files("tests/fixtures/*/*.rnn"), mutations.model, predict),
    "learners": Target(lambda: files("tests/fixtures/*/ekf.npz"), mutations.learner, resume),
}
