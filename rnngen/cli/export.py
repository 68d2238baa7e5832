"""Write a trained model as C: DIR/NAME.c and DIR/NAME.h, with a self-test and a CMake file.

The weights and the scaling are constants, and the caller owns the state. It prints flash, RAM and operations
per step, and for float32 the drift from float64.

  rnngen export plant.rnn --dtype float32 -o out
  cc -O2 out/plant_selftest.c out/plant.c -lm -o selftest && ./selftest

Your program includes plant.h, calls plant_reset once, and then plant_step for each sample, in the data's
units. The header describes each function.
"""

import argparse
import re
from pathlib import Path

import rnngen
from rnngen.cli.options import given
from rnngen.errors import OptionError
from rnngen.learning.defaults import ONLINE, P_PER_Q, TRAINED_Q

_LEARNING = {
    "rate": "rtrl: the learning rate (default: a gentle one, from the model's slopes)",
    "p": f"ekf: the weights' first variance (default: {P_PER_Q * TRAINED_Q:g}, "
    "or what suits a slow or physical model)",
    "q": f"ekf: process noise, which keeps the filter tracking (default: the default p / {P_PER_Q})",
    "r": f"ekf: the scaled targets' noise variance (default: {ONLINE['ekf']['r']:g})",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a file that `rnngen fit` saved")
    parser.add_argument("--name", help="names the files and prefixes the symbols (default: MODEL's stem)")
    parser.add_argument("--dtype", choices=("float64", "float32"), help="default: the model's")
    parser.add_argument(
        "--jacobians", action="store_true", help="add the step's derivatives by state and input"
    )
    parser.add_argument(
        "--data",
        metavar="FILE",
        help="typical inputs, for the self-test, the drift and a learner's defaults (default: generated)",
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="made if missing")
    add = parser.add_argument_group("learning on the target").add_argument
    add("--learn", choices=("rtrl", "ekf"), help="add a learner: gradient steps, or a Kalman filter")
    for name, about in _LEARNING.items():
        add(f"--{name}", metavar="X", type=float, help=about)
    add(
        "--factored",
        action="store_true",
        default=None,
        help="ekf: keep the covariance in the export's dtype and not in double; slower",
    )
    add(
        "--staggered",
        action=argparse.BooleanOptionalAction,
        help="ekf: the weights take turns to get their process noise, which is far cheaper on a "
        "microcontroller (default: in float32, without --q and --factored)",
    )


def run(arguments: argparse.Namespace) -> int:
    options = given(arguments, (*_LEARNING, "factored", "staggered"))
    if options and not arguments.learn:
        raise OptionError(f"--{next(iter(options))} sets up a learner: add --learn ekf or --learn rtrl")
    model, u = rnngen.load(arguments.model), None
    if arguments.data is not None:
        from rnngen.data import read_records

        # Only the inputs' values matter here, and not when they came.
        records = read_records(arguments.data, model.input_names, model.output_names, None, True, time=False)
        u = [record.u for record in records]
    report = model.export(
        arguments.output,
        _name_from(arguments.model.stem) if arguments.name is None else arguments.name,
        arguments.dtype,
        jacobians=arguments.jacobians,
        learn=arguments.learn,
        u=u,
        **options,
    )
    print(report)
    return 0


def _name_from(stem: str) -> str:
    """Any file's stem gives a name that C can use."""
    from rnngen.export.names import check_name

    name = re.sub(r"[^A-Za-z0-9]+", "_", stem)[:50].strip("_")
    try:
        return check_name(name)
    except OptionError:
        return f"{name}_model" if name[:1].isalpha() else f"model_{name}".strip("_")
