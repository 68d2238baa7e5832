"""`from_torch`, which imports a PyTorch recurrent module and its linear head as a `Model`."""

from copy import copy
from pathlib import Path
from typing import Any

import numpy as np

from rnngen import spec as specs
from rnngen.errors import DataError
from rnngen.model.model import Model
from rnngen.optional import require
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import compile
from rnngen.spec.model import Spec

_ELMAN = Path(__file__).with_name("rnn.toml")
# By the module's `mode`: a spec, and its sizes beyond the usual ones.
_CELLS: dict[str, tuple[str | Path, dict[str, int]]] = {
    "LSTM": ("lstm", {}),
    "GRU": ("gru", {}),
    "RNN_TANH": (_ELMAN, {}),
    "RNN_RELU": (_ELMAN, {"rectified": 1}),
}
# A hook's module and class in torch.nn.utils, its attribute that names the weight, and its sources' endings.
_WEIGHT_HOOKS = (
    ("weight_norm", "WeightNorm", "name", ("g", "v")),
    ("spectral_norm", "SpectralNorm", "name", ("orig", "u", "v")),
    ("prune", "BasePruningMethod", "_tensor_name", ("orig", "mask")),
)


def from_torch(rnn: Any, linear: Any = None, *, sample_time: float | None = None) -> Model:
    """The model of an nn.RNN, nn.LSTM or nn.GRU in evaluation mode, followed by the nn.Linear if given.

    It keeps the modules' dtype, and takes their weights as parametrizations, norms and pruning make them.
    Whatever it cannot reproduce is refused by name.
    """
    nn = require("torch", "from_torch").nn
    _check_class(rnn, "rnn", (nn.RNN, nn.LSTM, nn.GRU))
    if rnn.bidirectional:
        raise DataError("rnn is bidirectional: its *_reverse tensors read the future, and a model is causal")
    if rnn.proj_size:
        raise DataError(f"rnn has proj_size={rnn.proj_size}: its projection weight_hr_l0 cannot be imported")
    kinds = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")[: 4 if rnn.bias else 2]
    names = {f"{kind}_l{layer}": f"{kind}[{layer}]" for layer in range(rnn.num_layers) for kind in kinds}
    values = _tensors(rnn, "rnn", names)
    if linear is not None:
        _check_class(linear, "linear", (nn.Linear,))
        if linear.in_features != rnn.hidden_size:
            raise DataError(f"linear takes {linear.in_features} features, but rnn gives {rnn.hidden_size}")
        # Reading a parametrized bias would run its parametrization, which may update buffers.
        kinds = ("weight",) if _replica(linear).eval().bias is None else ("weight", "bias")
        values |= _tensors(linear, "linear", {kind: f"{kind}_out" for kind in kinds})

    dtypes = {value.dtype.name: name for name, value in values.items()}
    if len(dtypes) > 1:
        mixture = " and ".join(f"{name} is {dtype}" for dtype, name in dtypes.items())
        raise DataError(f"{mixture}: convert both modules with .double() or .float()")
    network = compile(_spec(rnn, linear, "bias_out" in values), dtype=next(iter(dtypes)))
    return Model(network, network.pack(values), sample_time=sample_time)


def _check_class(module: Any, role: str, classes: tuple[Any, ...]) -> None:
    if not isinstance(module, classes):
        wanted = " or ".join(f"nn.{each.__name__}" for each in classes)
        raise DataError(
            f"{role} must be an {wanted}, not {type(module).__name__}. "
            "Pass the layers themselves, as in from_torch(net.lstm, net.linear)"
        )


def _tensors(module: Any, role: str, names: dict[str, str]) -> dict[str, Array]:
    """Under the values of `names`, copies of what the module computes with under its keys."""
    hooks = list(module._forward_pre_hooks.values())
    used = {*names, *(name for hook in hooks for name in _sources(hook))}
    held = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers()])
    if unused := [name for name in held if name.removeprefix("parametrizations.").split(".")[0] not in used]:
        raise DataError(
            f"{role} has tensors that the model would not use: {', '.join(unused)}. "
            "Only the plain PyTorch layer's tensors can be imported"
        )
    _check_behaviour(module, role)
    replica = _replica(module).eval()
    # A hook's weight is stale until the hook runs, and a later hook may make an earlier one's source.
    for hook in hooks[::-1] * len(hooks):
        hook(replica, ())
    parametrized = getattr(replica, "parametrizations", {})
    tensors = {
        name: parametrized[name]() if name in parametrized else getattr(replica, name, None) for name in names
    }
    if missing := [name for name, tensor in tensors.items() if tensor is None]:
        raise DataError(f"{role} lacks the parameters {', '.join(missing)}")
    return {own: _array(tensors[name], f"{role}.{name}") for name, own in names.items()}


def _sources(hook: Any) -> list[str]:
    """The tensors from which one of PyTorch's own hooks makes a weight. Any other hook has none."""
    for module, kind, attribute, endings in _WEIGHT_HOOKS:
        if type(hook).__call__ is getattr(require(f"torch.nn.utils.{module}", "from_torch"), kind).__call__:
            return [f"{getattr(hook, attribute)}_{ending}" for ending in endings]
    return []


def _replica(value: Any) -> Any:
    """A copy that can be run without changing the original.

    `deepcopy` refuses the computed weights that hooks and recurrent layers keep.
    """
    torch = require("torch", "from_torch")
    if isinstance(value, torch.Tensor):
        tensor = value.detach().clone()
        return torch.nn.Parameter(tensor, False) if isinstance(value, torch.nn.Parameter) else tensor
    if not isinstance(value, torch.nn.Module):
        return copy(value) if isinstance(value, list | dict | set) else value
    replica = object.__new__(type(value))
    for name, member in vars(value).items():
        if name in ("_parameters", "_buffers", "_modules"):
            vars(replica)[name] = {key: _replica(item) for key, item in member.items()}
        else:
            vars(replica)[name] = member if isinstance(member, torch.nn.Module) else _replica(member)
    return replica


def _check_behaviour(module: Any, role: str) -> None:
    """The tensors say all only if PyTorch's own code runs on them."""
    if not getattr(module.forward, "__module__", "").startswith("torch.nn.modules."):
        raise DataError(
            f"{role}, a {type(module).__name__}, has a forward of its own, which cannot be imported. "
            "If it computes the same as the plain layer, load its state_dict into one"
        )
    if module._forward_hooks or not all(map(_sources, module._forward_pre_hooks.values())):
        raise DataError(f"{role} has a forward hook, which may change what it computes: remove the hook")


def _array(tensor: Any, name: str) -> Array:
    if str(tensor.dtype) not in ("torch.float32", "torch.float64"):
        raise DataError(f"{name} is {tensor.dtype}: convert the module with .float() or .double()")
    if tensor.is_meta:
        raise DataError(f"{name} is on the meta device, so it has no values")
    array = np.array(tensor.detach().cpu().numpy())
    if not np.isfinite(array).all():
        raise DataError(f"{name} holds NaN or infinity")
    return array


def _spec(rnn: Any, linear: Any, has_bias_out: bool) -> Spec:
    """The cell's spec, less the parameters that the modules lack, so that `fit` cannot train those."""
    import tomlkit

    cell, sizes = _CELLS[rnn.mode]
    text, origin = specs.source_of(cell)
    document: Any = tomlkit.parse(text)
    parameters, equations = document["parameters"], document["equations"]
    absent = [] if rnn.bias else ["bias_ih[l]", "bias_hh[l]"]
    if linear is None:
        absent += ["weight_out", "bias_out"]
        equations["y"] = "h[layers-1]"
        document["description"] = document["description"].removesuffix(", with a linear read-out")
    elif not has_bias_out:
        absent.append("bias_out")
    for name in absent:
        del parameters[next(key for key in parameters if key.startswith(name))]
        for key in [key for key in equations if f" + {name}" in equations[key]]:
            equations[key] = equations[key].replace(f" + {name}", "")
    ny = rnn.hidden_size if linear is None else linear.out_features
    sizes = {"nu": rnn.input_size, "ny": ny, "nh": rnn.hidden_size, "layers": rnn.num_layers, **sizes}
    return specs.parse(tomlkit.dumps(document), origin, sizes)
