"""JAX, in any release: `lax.scan` under `jit`, on data that is already on the device."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.kernels import cells
from benchmarks.kernels.problem import Call, Offer, Problem

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)
# On one core, handing a call to another thread only adds to its time.
jax.config.update("jax_cpu_enable_async_dispatch", False)

OLD_RUNTIME = jax.__version_info__ < (0, 4, 32)
if not OLD_RUNTIME:
    # XLA now interprets a loop operation by operation unless it counts as small. Compiling the loops whole
    # makes one sequence's derivatives several times faster, and leaves batches about as they were.
    WHOLE_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"
    os.environ.setdefault("XLA_FLAGS", WHOLE_LOOPS)


class Arrays(cells.LastAxis):
    tanh = staticmethod(jnp.tanh)
    sigmoid = staticmethod(jax.nn.sigmoid)
    join = side_by_side = staticmethod(partial(jnp.concatenate, axis=-1))

    @staticmethod
    def times(matrix: Any, x: Any) -> Any:
        return matrix @ x if x.ndim == 1 else x @ matrix.T


class BatchLast(Arrays):
    """Signals are (elements, batch), which fills the vector lanes when there are few units."""

    times = staticmethod(jnp.matmul)

    @staticmethod
    def join(parts: Sequence[Any]) -> Any:
        return jnp.concatenate(parts, axis=max(0, parts[0].ndim - 2))

    @staticmethod
    def split(x: Any, *sizes: int) -> list[Any]:
        return jnp.split(x, list(accumulate(sizes[:-1])), axis=max(0, x.ndim - 2))

    @staticmethod
    def shaped(flat: Any, shape: Sequence[int]) -> Any:
        return flat.reshape(shape if len(shape) == 2 else (-1, 1))


def versions() -> dict[str, str]:
    jax.devices()  # starts the runtime while the worker has one core
    return {"jax": jax.__version__, "XLA_FLAGS": os.environ.get("XLA_FLAGS", "unset")}


class Forms:
    """Builders of one problem's kernels at one unrolling of the loop and one layout."""

    def __init__(self, problem: Problem, unroll: int, batch_last: bool) -> None:
        self.problem, self.unroll, self.batch_last = problem, unroll, batch_last
        self.data = [jax.device_put(self.turned(array).copy()) for array in cells.time_major(problem)]
        self.weights = [jax.device_put(w) for w in problem.weights]
        self.directions = [jax.device_put(v) for v in problem.directions]

    def turned(self, array: Any) -> Any:
        return array.swapaxes(-1, -2) if self.batch_last else array

    def by_sequence(self, result: Any) -> Any:
        return cells.batch_major(self.problem, self.turned(result))

    def zeros(self, *shape: int) -> Any:
        return jnp.zeros(shape, self.problem.case.dtype)

    def run(self, w: Any, x: Any) -> tuple[cells.Cell, Any]:
        cell = cells.build(BatchLast if self.batch_last else Arrays, self.problem, w)
        emitted = cell.drive(x)
        if cell.state:
            start = [self.turned(self.zeros(*self.turned(x).shape[1:-1], size)) for size in cell.state]
            emitted = lax.scan(cell.step, start, emitted, unroll=self.unroll)[1]
        return cell, emitted

    def outputs(self, w: Any, x: Any) -> Any:
        cell, emitted = self.run(w, x)
        return cell.read(emitted, x)

    def loss(self, w: Any, x: Any, y: Any) -> Any:
        cell, emitted = self.run(w, x)
        return 0.5 * sum(jnp.sum(error**2) for error in cell.errors(emitted, x, y))

    def at_fresh_weights(self, function: Callable[..., Any]) -> Callable[[], Call]:
        compiled, weights, (x, y) = jax.jit(function), self.weights, self.data
        # All results of a call become ready together, so it is enough to wait for one.
        if isinstance(compiled(weights[0], x, y), tuple):

            def call(i: int) -> Any:
                value, gradient = compiled(weights[i], x, y)
                return value, gradient.block_until_ready()

            return lambda: call
        return lambda: lambda i: compiled(weights[i], x, y).block_until_ready()

    def forward(self) -> Callable[[], Call]:
        return self.at_fresh_weights(self.loss)

    def simulate(self) -> Callable[[], Call]:
        return self.at_fresh_weights(lambda w, x, y: self.outputs(w, x))

    def gradient(self) -> Callable[[], Call]:
        return self.at_fresh_weights(jax.value_and_grad(self.loss))

    def hessian(self, w: Any, x: Any, y: Any) -> Callable[[Any], Any]:
        return jax.linearize(lambda w: jax.grad(self.loss)(w, x, y), w)[1]

    def gauss_newton(self, w: Any, x: Any, y: Any) -> Callable[[Any], Any]:
        def product(tangent: Any, v: Any) -> Any:
            return jax.linear_transpose(tangent, v)(tangent(v))[0]

        return jax.tree_util.Partial(product, jax.linearize(lambda w: self.outputs(w, x), w)[1])

    def linearized(self, operator: Callable[..., Any]) -> Callable[[], Call]:
        """The product alone: the values that it needs at the point are computed once, untimed."""
        point, directions = (self.weights[0], *self.data), self.directions
        untimed = jax.jit(operator).lower(*point).compile({"xla_backend_optimization_level": 0})
        stored, layout = jax.tree.flatten(untimed(*point))
        compiled = jax.jit(lambda v, *stored: jax.tree.unflatten(layout, stored)(v))
        return lambda: lambda i: compiled(directions[i], *stored).block_until_ready()

    def recomputed(self, product: Callable[..., Any]) -> Callable[[], Call]:
        compiled, point, directions = jax.jit(product), (self.weights[0], *self.data), self.directions
        return lambda: lambda i: compiled(directions[i], *point).block_until_ready()

    def jvp_of_grad(self, v: Any, w: Any, x: Any, y: Any) -> Any:
        return jax.jvp(lambda w: jax.grad(self.loss)(w, x, y), (w,), (v,))[1]

    def sensitivities(self, w: Any, x: Any, y: Any) -> Any:
        """The Jacobian by S = F S + G, with each step's F and G from reverse mode."""
        sizes = cells.outline(self.problem).state
        n = sum(sizes)

        def one_step(state: Any, w: Any, x: Any) -> Any:
            cell = cells.build(Arrays, self.problem, w)
            following, emitted = cell.whole_step(Arrays, state, x)
            return Arrays.join([*following, cell.read(emitted, x)]), following

        def advance(carry: Any, x: Any) -> Any:
            state, slopes = carry
            (by_state, by_weights), following = jax.jacrev(one_step, (0, 1), has_aux=True)(state, w, x)
            total = by_state @ slopes + by_weights
            return (Arrays.join(following), total[:n]), total[n:]

        def sequence(x: Any) -> Any:
            if not sizes:
                return jax.vmap(lambda x: jax.jacrev(one_step, 1, has_aux=True)(None, w, x)[0])(x)
            return lax.scan(advance, (self.zeros(n), self.zeros(n, w.size)), x)[1]

        return sequence(x) if x.ndim == 2 else jax.vmap(sequence, 1, 1)(x)


def offers(problem: Problem) -> Iterator[Offer]:
    jax.clear_caches()
    case, n_state = problem.case, sum(cells.outline(problem).state)
    plain = Forms(problem, unroll=1, batch_last=False)
    name = "scan" if n_state else "no loop"
    yield from sweeps(plain, name)
    if case.batch > 1:
        yield from sweeps(Forms(problem, unroll=1, batch_last=True), f"{name}, batch last")
    if n_state:
        worthwhile = ("forward", "simulate", *(("gradient", "hvp") if case.batch == 1 else ()))
        for offer in sweeps(Forms(problem, unroll=4, batch_last=False), "scan, unroll 4"):
            skip = "unrolling gains little in Gauss-Newton products and in a batch's derivatives"
            yield offer if offer.kernel in worthwhile else replace(offer, skip=skip)

    skip = "slower than linearize wherever there is a loop" if n_state else None
    yield Offer("hvp", f"{name}, jvp of grad", partial(plain.recomputed, plain.jvp_of_grad), skip)

    # Per weight and step, forward mode costs about one operation per weight, and S = F S + G one per state².
    density = n_state**2 / problem.n_weights
    jacfwd = partial(plain.at_fresh_weights, lambda w, x, y: jax.jacfwd(plain.outputs)(w, x))
    skip = "slower than jacrev of each step when state² is at most the weights" if density <= 1 else None
    yield Offer("jacobian", "jacfwd", jacfwd, skip, plain.by_sequence)
    stepwise = partial(plain.at_fresh_weights, plain.sensitivities)
    skip = "slower than jacfwd when state² is over 8 times the weights" if density > 8 else None
    yield Offer("jacobian", "jacrev of each step", stepwise, skip, plain.by_sequence)


def sweeps(forms: Forms, name: str) -> Iterator[Offer]:
    yield Offer("forward", name, forms.forward)
    yield Offer("gradient", name, forms.gradient)
    yield Offer("hvp", f"{name}, linearize", partial(forms.linearized, forms.hessian))
    yield Offer("gnvp", f"{name}, linearize", partial(forms.linearized, forms.gauss_newton))
    yield Offer("simulate", name, forms.simulate, result=forms.by_sequence)
