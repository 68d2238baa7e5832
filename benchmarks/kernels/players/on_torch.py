"""PyTorch: the fused operators behind nn.LSTM, nn.GRU and nn.RNN where they fit, else a Python loop."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from benchmarks.kernels import cells
from benchmarks.kernels.problem import Call, Offer, Problem

torch.set_num_threads(1)
torch.set_num_interop_threads(1)
torch.set_flush_denormal(True)


class Arrays(cells.LastAxis):
    tanh = staticmethod(torch.tanh)
    sigmoid = staticmethod(torch.sigmoid)
    join = side_by_side = staticmethod(partial(torch.cat, dim=-1))

    @staticmethod
    def times(matrix: Any, x: Any) -> Any:
        return torch.nn.functional.linear(x, matrix)

    @staticmethod
    def split(x: Any, *sizes: int) -> list[Any]:
        # Unlike slices, this has a gradient that fills no arrays with zeros.
        return list(x.split(sizes, dim=-1))


def versions() -> dict[str, str]:
    return {"torch": str(torch.__version__)}


class Forms:
    """Builders of one problem's kernels, fused or not."""

    def __init__(self, problem: Problem, fused: bool) -> None:
        self.problem, self.fused = problem, fused
        self.x, self.y = (torch.tensor(array) for array in cells.time_major(problem))
        self.weights = [torch.tensor(w, requires_grad=True) for w in problem.weights]
        self.directions = [torch.tensor(v) for v in problem.directions]

    def run(self, w: Any) -> tuple[cells.Cell, Any]:
        cell, x = cells.build(Arrays, self.problem, w), self.x
        if self.fused:
            return cell, self.fused_layer(cell)
        emitted = cell.drive(x)
        if cell.state:
            state, steps = [x.new_zeros(*x.shape[1:-1], size) for size in cell.state], []
            drives = zip(*emitted, strict=True) if isinstance(emitted, list) else emitted
            for drive in drives:
                state, now = cell.step(state, drive)
                steps.append(now)
            emitted = torch.stack(steps)
        return cell, emitted

    def outputs(self, w: Any) -> Any:
        cell, emitted = self.run(w)
        return cell.read(emitted, self.x)

    def fused_layer(self, cell: cells.Cell) -> Any:
        operator, parameters = cell.fused()
        x = self.x.reshape(len(self.x), self.problem.case.batch, -1)
        start = [x.new_zeros(1, x.shape[1], size) for size in cell.state]
        hidden = getattr(torch, operator)(
            x,
            start if len(start) > 1 else start[0],
            [parameter.contiguous() for parameter in parameters],
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=torch.is_grad_enabled(),
            bidirectional=False,
            batch_first=False,
        )[0]
        return hidden.reshape(*self.x.shape[:-1], -1)

    def loss(self, w: Any) -> Any:
        cell, emitted = self.run(w)
        return 0.5 * sum(error.square().sum() for error in cell.errors(emitted, self.x, self.y))

    def without_graph(self, function: Callable[[Any], Any]) -> Callable[[], Call]:
        weights = [w.detach() for w in self.weights]

        def call(i: int) -> Any:
            with torch.inference_mode():
                return function(weights[i]).numpy()

        return lambda: call

    def gradient(self) -> Callable[[], Call]:
        def call(i: int) -> Any:
            value = self.loss(self.weights[i])
            return value.item(), torch.autograd.grad(value, self.weights[i])[0].numpy()

        return lambda: call

    def hvp(self) -> Callable[[], Call]:
        w = self.weights[0]
        (gradient,) = torch.autograd.grad(self.loss(w), w, create_graph=True)
        return lambda: lambda i: pull_back(gradient, w, self.directions[i]).numpy()

    def gnvp(self) -> Callable[[], Call]:
        w = self.weights[0]
        outputs = self.outputs(w)
        # J^T e is linear in e, so pulling v back through it gives J v.
        errors = torch.zeros_like(outputs, requires_grad=True)
        (pulled,) = torch.autograd.grad(outputs, w, errors, create_graph=True)
        return lambda: lambda i: pull_back(outputs, w, pull_back(pulled, errors, self.directions[i])).numpy()


def pull_back(output: Any, source: Any, cotangent: Any) -> Any:
    """Sweeps back over a graph that is kept from call to call."""
    return torch.autograd.grad(output, source, cotangent, retain_graph=True)[0]


def offers(problem: Problem) -> Iterator[Offer]:
    cell, case = cells.outline(problem), problem.case
    light = cell.state and case.batch * problem.n_weights < 500_000
    overhead = "dispatch makes it slower than JAX when batch x weights is under 500,000" if light else None
    # oneDNN has a float32 LSTM, but not its second derivatives.
    native = case.cell == "lstm" and case.dtype == "float32"
    for fused in (True, False) if cell.fused else (False,):
        forms = Forms(problem, fused)
        name = "fused" if fused else "Python loop" if cell.state else "no loop"
        skip = None if fused and (native or case.batch >= 16) else overhead
        yield Offer("forward", name, partial(forms.without_graph, forms.loss), skip)
        yield Offer("gradient", name, forms.gradient, skip)
        yield Offer("hvp", name, forms.hvp, overhead)
        yield Offer("gnvp", name, forms.gnvp, overhead)
        simulate = partial(forms.without_graph, forms.outputs)
        yield Offer("simulate", name, simulate, skip, partial(cells.batch_major, problem))
